"""Write mapped points as CSV, .npy or Parquet, a batch at a time."""

import csv
import gzip
import re
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from ..problems.support.errors import DataWarning, warn
from .reading.numerals import is_number
from .reading.source import PARQUET_SUFFIXES
from .reading.table import Table, as_text
from .report import listing, require_pyarrow

_FORMULA = re.compile(r"[=+\-@].+", re.DOTALL)
_SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t"}


class Mapped(NamedTuple):
    """Points on their way to a file.

    Attributes
    ----------
    batches : iterable of (slice, ndarray)
        The places of some rows, and their (m, len(names)) float64 coordinates.
    names : list of str
    others : Table
        The columns that are no features, with one row for each point.
    dtype : dtype
        What the binary formats store: float32 if the features were no more precise.
    """

    batches: Iterable[tuple[slice, np.ndarray]]
    names: list[str]
    others: Table
    dtype: np.dtype


def writer_for(path: str) -> Callable[[Mapped, IO[bytes]], None]:
    """Return the writer that the suffix names."""
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        return _write_npy
    if suffix in PARQUET_SUFFIXES:
        require_pyarrow()
        return _write_parquet
    separator = _SEPARATORS.get(Path(path.lower().removesuffix(".gz")).suffix)
    if separator is None:
        raise ValueError(
            f"--output {path} must end in .csv, .tsv, .csv.gz, .tsv.gz, .npy or .parquet."
        )

    def write_text(mapped: Mapped, file: IO[bytes]) -> None:
        # Without a name or a time in it, the same points give the same file.
        packed = gzip.GzipFile("", "wb", fileobj=file, mtime=0) if suffix == ".gz" else None
        with packed or nullcontext(file) as stream:
            write_csv(mapped, stream, separator, marked=True)

    return write_text


def write_csv(
    mapped: Mapped, file: IO[bytes] | gzip.GzipFile, separator: str = ",", *, marked: bool = False
) -> None:
    texts = _guarded(mapped.others.cells.apply(as_text).rename(columns=mapped.others.names))
    # Excel takes a file for UTF-8 only if it starts with a byte-order mark.
    if marked and not all(map(str.isascii, [*texts.columns, *texts.to_numpy().ravel()])):
        file.write("".encode("utf-8-sig"))
    for rows, values in mapped.batches:
        part = texts.iloc[rows]
        numbers = pd.DataFrame(values, part.index, mapped.names)
        text = pd.concat([numbers, part], axis=1).to_csv(
            sep=separator,
            header=rows.start == 0,
            index=False,
            quoting=csv.QUOTE_NONNUMERIC,
            lineterminator="\n",
        )
        file.write(text.encode())


def _write_npy(mapped: Mapped, file: IO[bytes]) -> None:
    shape = len(mapped.others.cells), len(mapped.names)
    header = {"descr": mapped.dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    for _, values in mapped.batches:
        file.write(values.astype(mapped.dtype).tobytes())


def _write_parquet(mapped: Mapped, file: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    titles, others = _arrow_columns(mapped.others)
    names = pd.Index([*mapped.names, *titles])
    if names.has_duplicates:
        raise ValueError(
            "Parquet needs distinct column names, and the output would repeat "
            f"{listing(map(repr, names[names.duplicated()]))}. Leave those out with --drop."
        )
    types = [pa.from_numpy_dtype(mapped.dtype)] * len(mapped.names) + [each.type for each in others]
    schema = pa.schema(zip(names, types, strict=True))
    with pq.ParquetWriter(file, schema, use_dictionary=titles) as writer:
        for rows, values in mapped.batches:
            columns = [*np.ascontiguousarray(values.T, mapped.dtype), *(c[rows] for c in others)]
            writer.write_table(pa.table(columns, schema=schema))


def _arrow_columns(table: Table) -> tuple[list[str], list[Any]]:
    """Return the names and the arrays. A Parquet file's columns keep their types and nulls."""
    import pyarrow as pa

    spans = {column: span for span in table.stored for column in span}
    names, arrays = [], []
    for column, cells in table.cells.items():
        if column not in spans:
            names.append(table.names[column])
            arrays.append(pa.array(cells))
        elif column == spans[column].start:
            name, array = table.stored[spans[column]]
            names.append(name)
            arrays.append(
                array if len(array) == len(cells) else array.take(cells.index.to_numpy() - 1)
            )
    return names, arrays


def _guarded(texts: pd.DataFrame) -> pd.DataFrame:
    """Return the cells and names with an apostrophe before text that would be run as a formula."""
    distinct = dict.fromkeys([*texts.columns, *texts.to_numpy().ravel()])
    safe = {
        text: f"'{text}" for text in distinct if _FORMULA.fullmatch(text) and not is_number(text)
    }
    if safe:
        warn(
            "These are written after an apostrophe, so that a spreadsheet does not run them: "
            f"{listing(map(repr, safe))}.",
            DataWarning,
        )
    return texts.map(lambda text: safe.get(text, text)).rename(columns=safe)
