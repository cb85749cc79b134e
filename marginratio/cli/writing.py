"""Write mapped points as CSV, .npy or Parquet, a batch at a time."""

import csv
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from ..problems.support.errors import DataWarning, warn
from .reading.source import PARQUET_SUFFIXES
from .reading.table import Table, as_text
from .report import listing, require_pyarrow

# A spreadsheet keeps the value of these: no zero in front, and at most 15 digits before the point.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")
_MONTH = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|nov(ember)?|dec(ember)?"
)
_AT_RISK = re.compile(
    rf"""
      [=+\-@] .*                                     # a formula
    | [$(.]? \d [\d\s.,:/%)-]* (e[-+]?\d+ | [ap]m)?  # 007, 1-2, 12:30, 5% or 1E5
    | (\d+ [\s/-]?) ({_MONTH}) [\s\d,/-]*            # 1-Mar
    | ({_MONTH}) [\s/-]? \d [\s\d,/-]*               # SEPT2
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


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
    if suffix not in ("", ".csv", ".txt"):
        warn(f"{path} is written as CSV. The other formats are .npy and .parquet.", DataWarning)
    return lambda mapped, file: write_csv(mapped, file, marked=True)


def write_csv(mapped: Mapped, file: IO[bytes], *, marked: bool = False) -> None:
    texts = _guarded(mapped.others.cells.apply(as_text).rename(columns=mapped.others.names))
    # Excel takes a file for UTF-8 only if it starts with a byte-order mark.
    if marked and not all(map(str.isascii, [*texts.columns, *texts.to_numpy().ravel()])):
        file.write("".encode("utf-8-sig"))
    for rows, values in mapped.batches:
        part = texts.iloc[rows]
        numbers = pd.DataFrame(values, part.index, mapped.names)
        text = pd.concat([numbers, part], axis=1).to_csv(
            header=rows.start == 0, index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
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
    """Return the cells and names with an apostrophe before text that would be run or retyped."""
    distinct = dict.fromkeys([*texts.columns, *texts.to_numpy().ravel()])
    risky = filter(_AT_RISK.fullmatch, distinct)
    safe = {text: f"'{text}" for text in risky if not _PLAIN_NUMBER.fullmatch(text)}
    if safe:
        warn(
            "These are written after an apostrophe, so that a spreadsheet keeps them as text: "
            f"{listing(map(repr, safe))}.",
            DataWarning,
        )
    return texts.map(lambda text: safe.get(text, text)).rename(columns=safe)
