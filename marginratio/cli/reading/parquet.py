"""Parquet files and folders. Equally long lists of numbers are one feature for each place."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from ..report import require_pyarrow
from .source import PARQUET_SUFFIXES, Source
from .table import Table, canonical, loose

# What pandas and Dask call an index that has no name.
_NO_NAME = re.compile(r"__index_level_\d+__|__null_dask_index__")
_PARTITION = re.compile(r"([^/\\=\n]+)=[^/\\\n]*[/\\]")


def read_parquet(source: Source) -> Table:
    require_pyarrow()
    import pyarrow as pa

    files = _files(Path(source.path))
    try:
        return _table(source, files)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(
            f"this is not a whole Parquet file, or its parts disagree ({error})."
        ) from None


def _files(path: Path) -> list[str]:
    """Return the file, or a folder's files in the order of their numbers: part.2, then part.10."""
    if not path.is_dir():
        path.open("rb").close()
        return [str(path.absolute())]
    found = [file.relative_to(path) for file in path.rglob("*") if file.is_file()]
    shown = [file for file in found if not any(part[0] in "._" for part in file.parts)]
    if not (files := [file for file in shown if file.suffix.lower() in PARQUET_SUFFIXES]):
        raise ValueError("this directory holds no Parquet files.")
    files.sort(key=lambda file: [(_padded(part), part) for part in file.parts])
    return [str(path.absolute() / file) for file in files]


def _padded(name: str) -> str:
    return re.sub(r"\d+", lambda run: run[0].zfill(20), name)


def _table(source: Source, files: list[str]) -> Table:
    import pyarrow as pa
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq

    # Left to itself, pyarrow takes the first file's schema, and reads the partition 01 as 1.
    own = pa.unify_schemas(list(map(pq.read_schema, files)), promote_options="permissive")
    base = str(Path(source.path).absolute())
    found = dict.fromkeys(_PARTITION.findall("\n".join(f.removeprefix(base) for f in files)))
    keys = pa.schema((key, pa.string()) for key in map(unquote, found) if key not in own.names)
    schema, hive = pa.unify_schemas([own, keys]), ds.partitioning(keys, flavor="hive")
    data = ds.dataset(files, schema, "parquet", partitioning=hive, partition_base_dir=base)
    n, described = data.count_rows(), (own.pandas_metadata or {}).get("index_columns", [])
    # pandas stores a frame's index last, where it would be taken for the label.
    fields = sorted(data.schema, key=lambda field: field.name not in described)
    fields = [field for field in fields if not _NO_NAME.fullmatch(field.name)]
    wanted = data.to_table({name: ds.field(name) for name in _needed(source, fields)})
    names: dict[int, str] = {}
    cells, stored, index = {}, {}, set()
    for field in fields:
        first, name = len(names) + 1, canonical(field.name)
        if wanted.schema.get_field_index(field.name) < 0:
            names[first], cells[first] = name, np.arange(n)  # It holds the place until --drop.
            continue
        column = wanted.column(field.name)
        for number, (ending, values) in enumerate(_parts(column).items(), first):
            names[number], cells[number] = name + ending, values
        stored[range(first, len(names) + 1)] = name, column
        index |= {first} if field.name in (*described, *keys.names) else set()
    if (counted := _range_index(data)) is not None and len(counted) == n:
        # It takes the last number, as the file's own columns have theirs already.
        number = len(names) + 1
        names[number], cells = canonical(str(counted.name)), {number: counted.to_numpy()} | cells
        index.add(number)
    frame = pd.DataFrame(cells, range(1, n + 1))
    return Table(source, frame, names, stored=stored, index=frozenset(index))


def _needed(source: Source, fields: list[Any]) -> Iterator[str]:
    """Yield the columns that --drop leaves, and those on whose contents something else depends."""
    from pyarrow import types

    dropped = {loose(part) for value in source.drop for part in (value, *value.split(","))}
    has_numbers = any(map(str.isdecimal, [*dropped, source.label or "", source.id or ""]))
    is_numbered = True
    for number, field in enumerate(fields, 1):
        if _is_vector(field.type):  # Its length sets the numbers of the later columns.
            matters, is_numbered = has_numbers, False
        else:  # It may hold the ids that a labels file is joined by.
            is_bulky = types.is_nested(field.type) or "binary" in str(field.type)
            matters = source.labels is not None and not is_bulky
        if matters or not (
            loose(field.name) in dropped or (is_numbered and str(number) in dropped)
        ):
            yield field.name


def _range_index(data: Any) -> pd.Series | None:
    """Return a named index of consecutive numbers, of which pandas stores only the ends."""
    parts = [
        pd.Series(range(each["start"], each["stop"], each["step"]), name=each["name"])
        for file in data.get_fragments()
        for each in (file.physical_schema.pandas_metadata or {}).get("index_columns", [])
        if isinstance(each, dict) and each["name"] is not None
    ]
    ids = pd.concat(parts) if parts else None
    return None if ids is None or _NO_NAME.fullmatch(str(ids.name)) else ids


def _parts(column: Any) -> dict[str, Any]:
    """Return the cells of each table column that this one makes, by the ending of its name."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if _is_vector(column.type) and column.null_count < len(column):
        lists = column.cast(getattr(column.type, "storage_type", column.type))
        lengths = pc.list_value_length(lists).to_numpy()
        present = ~np.isnan(lengths)
        width = int(lengths[present][0])
        if width and (lengths[present] == width).all():  # Lists of token ids are not.
            values = pc.list_flatten(lists).to_numpy()
            block = np.full((width, len(lists)), np.nan, np.promote_types(values.dtype, np.float32))
            block[:, present] = values.reshape(-1, width).T
            return {f"_{place}": cells for place, cells in enumerate(block, 1)}
    if pa.types.is_float16(column.type):
        return {"": column.to_numpy().astype(np.float32)}
    # NaN for a null would turn whole numbers into floats, and round the long ones.
    if pa.types.is_floating(column.type) or (_is_numeric(column.type) and not column.null_count):
        return {"": column.to_numpy()}
    if pa.types.is_boolean(column.type):
        column = column.cast(pa.int8())
    return {"": pd.arrays.ArrowExtensionArray(column)}


def _is_vector(kind: Any) -> bool:
    import pyarrow as pa

    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.FixedShapeTensorType
    return isinstance(kind, lists) and _is_numeric(kind.value_type)


def _is_numeric(kind: Any) -> bool:
    from pyarrow import types

    return types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind)
