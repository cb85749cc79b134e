"""Text files: their lines, the cells of CSV and TSV, and whether the first line names them."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from ..report import counted, listing
from .numerals import SAMPLE_ROWS, is_missing, is_number, is_word, numeric_columns
from .source import Source
from .table import BYTE_ORDER_MARK, Table, canonical

# Where as many lines have one as another, the earlier wins: a comma may be a decimal mark.
_SEPARATORS = "\t;,"
_EXCELS_HINT = re.compile(r'"?sep=([^\w"])"?[,;\s]*', re.IGNORECASE)


def read_lines(source: Source) -> list[str]:
    """Return the file's lines. Skipped ones are blanked, so that the others keep their numbers."""
    opener, encoding = gzip.open if source.path.lower().endswith(".gz") else open, source.encoding
    try:
        with opener(source.path, "rt", encoding=encoding or "utf-8") as file:
            text = file.read()
    except UnicodeError:
        raise ValueError(
            f"this is not {encoding or 'UTF-8'} text, and is not named .npy, .npz or .parquet. "
            "Save it as CSV in UTF-8, or name its encoding, as in --encoding cp1252 or "
            "--encoding utf-16."
        ) from None
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known text encoding.") from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise ValueError(f"this is not a whole gzip file ({error}).") from None
    if encoding and text.startswith(codecs.BOM_UTF8.decode("latin-1")):
        raise ValueError("this starts with UTF-8's byte-order mark. Leave out --encoding.")
    # Files that were joined have a mark each.
    lines = text.replace(BYTE_ORDER_MARK, "").split("\n")
    for number, line in enumerate(lines, 1):
        if any(number in span for span in source.skip_lines or ()):
            lines[number - 1] = ""
        elif "\0" in line:  # pandas would cut the cell short there, and say nothing.
            remedy = source.remedy(skip_lines=number)
            raise ValueError(f"line {number} has a NUL character. {remedy}")
    return lines


def read_delimited(source: Source, lines: list[str], *, look_for_titles: bool = False) -> Table:
    """Return the table in these lines, with its header still among the cells."""
    hint = _EXCELS_HINT.fullmatch(lines[0])
    separator = hint[1] if hint else _separator(lines)
    cells, widths = _split(["", *lines[1:]] if hint else lines, separator)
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
