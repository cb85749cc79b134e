"""Read cells as numbers, in either decimal convention, and never by a guess."""

import math
import re
from collections.abc import Callable, Iterable
from typing import NoReturn

import numpy as np
import pandas as pd

from .table import Table, as_text, first_true

SAMPLE_ROWS = 100
_LONGEST_QUOTED = 40
_MISSING = frozenset(["", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none"])
_MARKS = {"point": ".", "comma": ","}
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_SIGN = "[-+\N{MINUS SIGN}]?"
_WHOLE = re.compile(r"([-+]?\d{1,18})(?:[.,]0*)?")
# Decimals to one reader, and thousands to another.
_TWO_READINGS = re.compile(_SIGN + r"[1-9]\d{0,2}(?:[.,]\d{3})+")


class _Notation:
    """Numbers with one decimal mark. Spaces or the other mark may group thousands."""

    def __init__(self, mark: str):
        grouping = _SPACES + ("," if mark == "." else ".")
        whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+)"
        pattern = rf"{_SIGN}(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
        self.matches = re.compile(pattern).fullmatch
        self._plain = str.maketrans(mark + "\N{MINUS SIGN}", ".-", grouping)

    def value(self, text: str) -> float:
        """Return the number, or NaN if the text is none."""
        return float(text.translate(self._plain)) if self.matches(text) else math.nan


_NOTATIONS = {name: _Notation(mark) for name, mark in _MARKS.items()}


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING


def is_number(text: str) -> bool:
    """Say whether the text is a number in either convention."""
    return any(notation.matches(text) for notation in _NOTATIONS.values())


def is_word(text: str) -> bool:
    return not (is_number(text) or is_missing(text))


def is_fraction(text: str) -> bool:
    return is_number(text) and whole_number(text) is None


def whole_number(text: str) -> int | None:
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    try:
        value = float(text) if is_number(text) else np.nan  # numpy.savetxt writes 1.0e+00.
    except ValueError:
        return None
    return int(value) if value.is_integer() and abs(value) < 2**53 else None


def numeric_columns(cells: pd.DataFrame) -> pd.Index:
    """Return the columns of text whose first rows hold numbers at least as often as words."""
    sample = cells.head(SAMPLE_ROWS)
    numerals = sample.map(is_number).sum()
    return cells.columns[(numerals > 0) & (numerals >= sample.map(is_word).sum())]


def numbers(table: Table, columns: list[int]) -> pd.DataFrame:
    """Return the columns as floats, with NaN for missing values, or name the cell at fault."""
    cells = table.cells[columns]
    is_number_type = [isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in cells.dtypes]
    texts = cells.loc[:, ~np.array(is_number_type, bool)]
    if not texts.empty:
        for column in texts:
            # A column of images must be refused before all of it is turned into text.
            if _is_binary_or_nested(texts[column].dtype):
                _refuse_text(table, texts.index[0], column)
        parsed = _parse(table, texts.apply(as_text))
        cells = pd.concat([cells.drop(columns=texts.columns), parsed], axis=1)[columns]
    # Embeddings come as float32, and can be too large to hold in float64 as well.
    values = cells if (cells.dtypes == np.float32).all() else cells.astype(float)
    if (infinite := np.isinf(values)).any(axis=None):
        raise ValueError(f"{table.place(*first_true(infinite))} is infinite.")
    return values


def _parse(table: Table, texts: pd.DataFrame) -> pd.DataFrame:
    codes, distinct = pd.factorize(texts.to_numpy(object).ravel())
    decimal = table.source.decimal or _decimal_mark(table, texts, distinct)
    values = np.array([_NOTATIONS[decimal].value(text) for text in distinct], float)
    if unreadable := {text for text in distinct[np.isnan(values)] if not is_missing(text)}:
        _refuse(table, *first_true(texts.isin(unreadable)), decimal)
    return pd.DataFrame(values[codes].reshape(texts.shape), texts.index, texts.columns)


def _decimal_mark(table: Table, texts: pd.DataFrame, distinct: Iterable[str]) -> str:
    def example(name: str, wanted: Callable[[str], object] = is_number) -> str | None:
        return next((text for text in distinct if _MARKS[name] in text and wanted(text)), None)

    def quoted(text: str) -> str:
        return table.quoted(texts == text)

    advice = "Name the decimal mark with --decimal point or --decimal comma"
    point, comma = example("point"), example("comma")
    if point and comma:
        raise ValueError(
            f"{quoted(comma)} with a comma, and {quoted(point)} with a point. {advice}, if the "
            "other groups thousands."
        )
    name, seen = ("comma", comma) if comma else ("point", point)
    if seen is None or (point and table.separator in (",", None)):
        return name
    if not example(name, lambda text: is_number(text) and not _TWO_READINGS.fullmatch(text)):
        raise ValueError(f"{quoted(seen)}, whose {name} may mark decimals or thousands. {advice}.")
    return name


def _refuse(table: Table, row: int, column: int, decimal: str) -> NoReturn:
    texts = table.texts(column)
    if not any(map(is_number, texts)) and "drop" in table.source.flags:
        _refuse_text(table, row, column)
    lines = {"skip_lines": row} if table.unit == "line" else {}
    convention = f" with a decimal {decimal}" if is_number(texts[row]) else ""
    raise ValueError(
        f"{table.place(row, column)} has {texts[row]!r}, which is not a number{convention}. "
        + table.source.remedy(**lines, drop=table.reference(column))
    )


def _refuse_text(table: Table, row: int, column: int) -> NoReturn:
    source, reference = table.source, table.reference(column)
    text = as_text(table.cells.loc[[row], column]).item()
    text = text if len(text) <= _LONGEST_QUOTED else text[:_LONGEST_QUOTED] + "..."
    use = f"make it the label with --label {reference}"
    if "id" in source.flags and source.id is None:
        use = f"name the points by it with {source.flags['id']} {reference}"
    raise ValueError(
        f"{table.title(column)} holds text, such as {text!r} in {table.unit} {row}, and features "
        f"must be numbers. Leave it out with --drop {reference}, or {use}."
    )


def _is_binary_or_nested(kind: object) -> bool:
    return isinstance(kind, pd.ArrowDtype) and kind.type in (bytes, dict, list)
