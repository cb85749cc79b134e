"""CSV and TSV: find the separator, the header and the rows that do not fit."""

import io
import re

import numpy as np
import pandas as pd

from ..report import counted, listing
from .numerals import is_missing, is_number, is_word
from .table import Table, canonical

# Where as many lines have one as another, the earlier wins: a comma may be a decimal mark.
_SEPARATORS = "\t;,"
_SAMPLE_ROWS = 100


def read_delimited(lines: list[str], header: bool | None) -> Table:
    """Return the table in these lines. With `header` None, the cells must show if it has one."""
    separator = _separator(lines)
    cells, widths = _split(lines, separator)
    filled = cells != ""
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    if cells.empty:
        raise ValueError("there are no data rows.")
    if header is None:
        _refuse_titles(cells.head(_SAMPLE_ROWS))
    _refuse_ragged(cells, widths[cells.index])
    if header is None:
        header = _has_header(cells)
    names = cells.iloc[0].map(canonical).to_dict() if header else {}
    return Table(cells.iloc[int(header) :], names, "line", separator)


def _separator(lines: list[str]) -> str:
    # csv.Sniffer would take the decimal commas of "1,5;2,5" for separators.
    sample = [re.sub('"[^"]*"', "", line) for line in filter(str.strip, lines)][:_SAMPLE_ROWS]
    return max(_SEPARATORS, key=lambda mark: sum(mark in line.strip() for line in sample))


def _split(lines: list[str], separator: str) -> tuple[pd.DataFrame, pd.Series]:
    """Return the stripped cells and how many each row had, both by the row's first line."""
    marks = np.array([line.count(separator) for line in lines])
    columns = range(1, marks.max() + 2)
    try:
        cells = pd.read_csv(
            # A full first row fixes the width, so that pandas neither trims nor shifts a row.
            io.StringIO("\n".join([separator.join(map(str, columns)), *lines, ""])),
            sep=separator,
            header=None,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).iloc[1:]
    except pd.errors.ParserError as error:
        unpaired = [number for number, line in enumerate(lines, 1) if line.count('"') % 2]
        cause = f"a quote is left open in line {listing(unpaired)}." if unpaired else str(error)
        raise ValueError(cause) from None
    # pandas pads short rows and counts no lines. Quotes can hide separators and line ends.
    contents = ["".join(row) for row in cells.to_numpy()]
    ends = np.cumsum([0, *(1 + row.count("\n") for row in contents)])
    widths = 1 + np.add.reduceat(marks, ends[:-1]) - [row.count(separator) for row in contents]
    cells.index, cells.columns = ends[:-1] + 1, columns
    return cells.map(str.strip), pd.Series(widths, cells.index)


def _numeric_columns(cells: pd.DataFrame) -> pd.DataFrame:
    numerals = cells.map(is_number).sum()
    return cells.loc[:, (numerals > 0) & (numerals >= cells.map(is_word).sum())]


def _refuse_titles(cells: pd.DataFrame) -> None:
    """Raise if anything but one row of names stands above the data."""
    numeric = _numeric_columns(cells)
    words, numerals = numeric.map(is_word).sum(axis=1), numeric.map(is_number).sum(axis=1)
    filled = (cells != "").sum(axis=1)
    lone = (filled == 1) & (filled.median() > 2)
    above = cells.index[(lone | ((words > 0) & (words >= numerals))).cummin()]
    header = max(above[~lone[above]], key=lambda line: (words[line], filled[line]), default=None)
    extra = above[above != header]
    if len(extra):
        text = next(filter(None, cells.loc[extra[0]]))
        raise ValueError(
            f"line {extra[0]}, which starts {text!r}, is neither data nor the one row of column "
            f"names. Leave out such lines with --skip-lines {','.join(map(str, extra))}."
        )


def _refuse_ragged(cells: pd.DataFrame, widths: pd.Series) -> None:
    """Raise if a row's cells may stand in the wrong columns. Trailing separators do no harm."""
    usual = widths[widths.isin(widths.mode())].iloc[0]
    needed = max(cells.columns[cells.columns <= usual], default=0)
    ragged = (widths < needed) | (cells.loc[:, usual + 1 :] != "").any(axis=1)
    if ragged.any():
        line = ragged.idxmax()
        raise ValueError(
            f"line {line} has {counted(widths[line], 'cell')}, and most lines have {usual}. "
            f"Correct it, or leave it out with --skip-lines {line}."
        )


def _has_header(cells: pd.DataFrame) -> bool:
    first = cells.iloc[0]
    numeric = _numeric_columns(cells.head(_SAMPLE_ROWS)).columns
    has_words, has_numbers = any(map(is_word, first[numeric])), any(map(is_number, first[numeric]))
    if numeric.empty or (has_words and not has_numbers):
        return True
    numbered = any(
        first.tolist() == [str(start + k) for k in range(len(first))] for start in (0, 1)
    )
    classes = cells.drop(columns=numeric)
    if has_words or numbered or any(heads_classes(classes[column]) for column in classes):
        raise ValueError(
            f"line {cells.index[0]} may be data or column names: {listing(map(repr, first))}. "
            "Say which with --header or --no-header."
        )
    return False


def heads_classes(column: pd.Series) -> bool:
    """Say whether the first cell is a name that never returns, above values that repeat."""
    first, rest = column.iloc[0], column.iloc[1:]
    return not is_missing(first) and first not in set(rest) and 2 * rest.nunique() <= len(rest)
