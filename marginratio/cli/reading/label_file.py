"""Labels that come in a file of their own, beside the points."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ..report import counted
from .arrays import read_npy_labels
from .delimited import read_delimited
from .numerals import is_number
from .parquet import read_parquet
from .table import Table, canonical
from .text import is_named_as_table, read_lines

BINARY_SUFFIXES = (".npy", ".parquet")


def with_labels(table: Table, args: Namespace) -> Table:
    """Return the table with the labels of --labels as its last column."""
    if table.labelled:
        raise ValueError("it has labels of its own, so --labels does not apply.")
    n = len(table.cells)
    try:
        name, labels = _read(Path(args.labels), args, n)
        if len(labels) != n:
            raise ValueError(
                f"there are {counted(len(labels), 'label')} for {counted(n, 'row')}. Blank lines "
                "do not count, so write ? for a missing label."
            )
    except ValueError as error:
        raise ValueError(f"in the labels, {args.labels}, {error}") from None
    column, cells = max(table.columns) + 1, table.cells.copy(deep=False)
    cells[column] = labels.to_numpy()
    names = table.names and table.names | {column: name or "label"}
    return replace(table, cells=cells, names=names, labelled=True)


def _read(path: Path, args: Namespace, n: int) -> tuple[str | None, pd.Series]:
    if path.suffix.lower() == ".npy":
        if args.label is not None:
            raise ValueError("there are no columns for --label to pick from.")
        return None, read_npy_labels(path)
    table = read_parquet(path) if path.suffix.lower() == ".parquet" else _text(path, args, n)
    column = table.columns[-1] if args.label is None else table.find(args.label, "--label")
    return table.names.get(column), table.cells[column]


def _text(path: Path, args: Namespace, n: int) -> Table:
    """Return a table, or one label a line. The number of points tells whether it has a header."""
    lines = read_lines(path, args.encoding, args.skip_lines or [])
    if is_named_as_table(path):
        cells = read_delimited(lines, header=False).cells
    else:
        labels = {number: line.strip() for number, line in enumerate(lines, 1) if line.strip()}
        cells = pd.DataFrame({1: pd.Series(labels, dtype=object)})
    header = args.header
    if header is None and (header := len(cells) == n + 1):
        # One label too many would shift them all. pandas leaves its index's name empty.
        top, rest = cells.iloc[0], cells.iloc[1:]
        column = top.index[-1]
        is_picked = args.label is not None and not args.label.isdecimal()
        if not (is_picked or top.iloc[0] == "") and (
            is_number(top[column]) or (rest[column] == top[column]).any()
        ):
            raise ValueError(
                f"there are {n + 1:,} lines for {counted(n, 'row')}, and the first, "
                f"{top[column]!r}, looks like a label. If it is a column name, pass --header."
            )
    names = cells.iloc[0].map(canonical).to_dict() if header and len(cells) else {}
    return Table(cells.iloc[int(header) :], names, "line")
