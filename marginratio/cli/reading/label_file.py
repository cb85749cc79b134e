"""Labels that come in a file of their own, beside the points."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ..report import counted
from .arrays import read_npy_labels
from .delimited import heads_classes, read_delimited
from .numerals import is_number, is_word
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
            advice = (
                "Blank lines do not count, so write ? for a missing label."
                if len(labels) < n
                else "Leave out any titles with --skip-lines."
            )
            raise ValueError(
                f"it has {counted(len(labels), 'label')} for {counted(n, 'row')}. {advice}"
            )
    except ValueError as error:
        raise ValueError(f"labels {args.labels}: {error}") from None
    column, cells = max(table.columns) + 1, table.cells.copy(deep=False)
    cells[column] = labels.to_numpy()
    names = table.names and table.names | {column: name or "label"}
    title = f"column {name!r} of {args.labels}" if name else args.labels
    return replace(table, cells=cells, names=names, titles={column: title}, labelled=True)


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
    header = _has_header(cells, n, args.label) if args.header is None else args.header
    names = cells.iloc[0].map(canonical).to_dict() if header and len(cells) else {}
    return Table(cells.iloc[int(header) :], names, "line")


def _has_header(cells: pd.DataFrame, n: int, label: str | None) -> bool:
    """Count the lines, but take no risk: one label too many or too few would shift them all."""
    if len(cells) not in (n, n + 1):
        return False
    # pandas leaves the name of its index empty.
    if (label is not None and not label.isdecimal()) or cells.iloc[0, 0] == "":
        return True
    labels = cells.iloc[:, -1]
    first = labels.iloc[0]
    if len(cells) == n and is_word(first) and heads_classes(labels):
        doubt = "a column name. If it is a label, pass --no-header"
    elif len(cells) > n and (is_number(first) or (labels.iloc[1:] == first).any()):
        doubt = "a label. If it is a column name, pass --header"
    else:
        return len(cells) > n
    raise ValueError(
        f"it has {counted(len(cells), 'line')} for {counted(n, 'row')}, and the first, {first!r}, "
        f"looks like {doubt}."
    )
