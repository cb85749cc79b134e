"""Whether the first line of a text file is data or the columns' names."""

from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from ..report import counted, listing
from .numerals import is_missing, is_word, numeric_columns
from .table import Table, canonical


def split_off_header(
    table: Table, *, is_value: Callable[[str], bool] = lambda _: False, rows: int | None = None
) -> Table:
    """Return the table with its first line as the names, if that line is a header.

    Each cell of the line may speak for or against a header. So does the number of lines, if a
    number of `rows` is expected. `is_value` recognises cells that are data, such as known ids.
    """
    if table.cells.empty:
        return table
    first, header = table.cells.iloc[0].map(canonical), table.source.header
    if header is None:
        signs = _signs_of_header(table, first, is_value, rows)
        has_flag = "header" in table.source.flags
        if len(signs) > 1 and (has_flag or rows):
            lines = f"of {counted(len(table.cells), 'line')} for {counted(rows or 0, 'row')}, "
            advice = (
                "Say which with --header or --no-header."
                if has_flag
                else "Write a line of names, and then one line for each row."
            )
            raise ValueError(
                f"{lines if rows else ''}line {first.name} may be data or column names: "
                f"{listing(map(repr, first))}. {advice}"
            )
        # A line that names other files' rows can be taken for data, as it is then checked.
        header = False not in signs
    return replace(table, cells=table.cells.iloc[1:], names=first.to_dict()) if header else table


def _signs_of_header(
    table: Table, first: pd.Series, is_value: Callable[[str], bool], rows: int | None
) -> set[bool]:
    """Return True if anything shows that the line is a header, and False if anything denies it."""
    texts, label = first.tolist(), table.source.label or ""
    counting = [str(number) for number in range(len(texts) + 1)]
    # pandas leaves the name of its index empty, and numbers columns that have no names.
    if texts == ["", *counting[:-2]] or (is_word(label) and label in texts):
        return {True}
    numeric, signs = numeric_columns(table.cells), set()
    for column, text in first.items():
        if is_value(text):
            signs.add(False)
        elif column in numeric and not is_missing(text):
            signs.add(is_word(text))
        elif _heads_classes(table.cells[column]):
            signs.add(True)
    if rows is None and texts in (counting[:-1], counting[1:]):
        signs.add(True)
    if rows is not None and len(table.cells) in (rows, rows + 1):
        signs.add(len(table.cells) > rows)
    return signs or {numeric.empty}


def _heads_classes(column: pd.Series) -> bool:
    """Say whether the first cell is a name that never returns, above values that repeat."""
    first, rest = column.iloc[0], column.iloc[1:]
    return not is_missing(first) and first not in set(rest) and 2 * rest.nunique() <= len(rest)
