"""CSV and TSV: find the separator and the rows that do not fit."""

import io
import re

import numpy as np
import pandas as pd

from ..report import counted, listing
from .numerals import SAMPLE_ROWS, is_number, is_word, numeric_columns
from .source import Source
from .table import Table

# Where as many lines have one as another, the earlier wins: a comma may be a decimal mark.
_SEPARATORS = "\t;,"


def read_delimited(source: Source, lines: list[str], *, look_for_titles: bool = False) -> Table:
    """Return the table in these lines, with its header still among the cells."""
    separator = _separator(lines)
    cells, widths = _split(lines, separator)
    filled = cells != ""
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    if cells.empty:
        raise ValueError("there are no data rows.")
    if look_for_titles:
        _refuse_titles(source, cells.head(SAMPLE_ROWS))
    _refuse_ragged(source, cells, widths[cells.index])
    return Table(source, cells, unit="line", separator=separator)


def _separator(lines: list[str]) -> str:
    # csv.Sniffer would take the decimal commas of "1,5;2,5" for separators.
    sample = [re.sub('"[^"]*"', "", line) for line in filter(str.strip, lines)][:SAMPLE_ROWS]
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


def _refuse_titles(source: Source, cells: pd.DataFrame) -> None:
    """Raise if anything but one row of names stands above the data."""
    numeric = cells[numeric_columns(cells)]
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
            f"names. {source.remedy(skip_lines=','.join(map(str, extra)))}"
        )


def _refuse_ragged(source: Source, cells: pd.DataFrame, widths: pd.Series) -> None:
    """Raise if a row's cells may stand in the wrong columns. Trailing separators do no harm."""
    usual = widths[widths.isin(widths.mode())].iloc[0]
    needed = max(cells.columns[cells.columns <= usual], default=0)
    ragged = (widths < needed) | (cells.loc[:, usual + 1 :] != "").any(axis=1)
    if ragged.any():
        line = ragged.idxmax()
        raise ValueError(
            f"line {line} has {counted(widths[line], 'cell')}, and most lines have {usual}. "
            + source.remedy(skip_lines=line)
        )
