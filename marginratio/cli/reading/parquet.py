"""Parquet files. A column of equally long lists of numbers is one feature for each place."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..report import require_pyarrow
from .table import Table, canonical


def read_parquet(path: Path) -> Table:
    require_pyarrow()
    import pyarrow as pa
    import pyarrow.parquet as pq

    with path.open("rb") as file:
        try:
            stored = pq.ParquetFile(file).read()
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"this is not a whole Parquet file ({error}).") from None
    # pandas stores a frame's index last, where it would be taken for the label.
    index = (stored.schema.pandas_metadata or {}).get("index_columns", [])
    columns = sorted(
        zip(stored.column_names, stored.columns, strict=True), key=lambda each: each[0] not in index
    )
    names: dict[int, str] = {}
    cells, vectors = {}, {}
    for name, column in columns:
        if name.startswith("__index_level_"):
            continue
        first = len(names) + 1
        for number, (ending, values) in enumerate(_parts(column), first):
            names[number], cells[number] = canonical(name) + ending, values
        if len(names) > first:
            vectors[canonical(name)] = range(first, len(names) + 1)
    return Table(pd.DataFrame(cells, range(1, stored.num_rows + 1)), names, vectors=vectors)


def _parts(column: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the ending of the name and the cells of each table column that this one makes."""
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = column.type
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    if not (is_list and _is_numeric(kind.value_type) and column.null_count < len(column)):
        yield "", _cells(column)
        return
    lengths = pc.list_value_length(column).to_numpy()
    present = ~np.isnan(lengths)
    width = int(lengths[present][0])
    if (lengths[present] != width).any() or width == 0:  # Such as token ids
        yield "", _cells(column)
        return
    values = pc.list_flatten(column).to_numpy()
    block = np.full((width, len(column)), np.nan, np.promote_types(values.dtype, np.float32))
    block[:, present] = values.reshape(-1, width).T
    for place, cells in enumerate(block, 1):
        yield f"_{place}", cells


def _cells(column: Any) -> np.ndarray:
    """Return numbers as they are, and all else as text, with "" for a null."""
    import pyarrow as pa

    # NaN for a null would turn whole numbers into floats, and round the long ones.
    if pa.types.is_floating(column.type):
        values = column.to_numpy()
        return values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    if _is_numeric(column.type) and column.null_count == 0:
        return column.to_numpy()
    if pa.types.is_boolean(column.type):
        column = column.cast(pa.int8())
    texts = ["" if value is None else str(value).strip() for value in column.to_pylist()]
    return np.array(texts, object)


def _is_numeric(kind: Any) -> bool:
    from pyarrow import types

    return types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind)
