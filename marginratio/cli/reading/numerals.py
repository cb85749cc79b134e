"""Read cells as numbers, in either decimal convention, and never by a guess."""

import math
import re
from collections.abc import Callable, Iterable
from typing import NoReturn

import numpy as np
import pandas as pd

from .table import Table

_MISSING = frozenset(["", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none"])
_MARKS = {"point": ".", "comma": ","}
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_SIGN = "[-+\N{MINUS SIGN}]?"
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


def numbers(table: Table, columns: list[int], decimal: str | None) -> pd.DataFrame:
    """Return the columns as floats, with NaN for missing values, or name the cell at fault."""
    cells = table.cells[columns]
    texts = cells.select_dtypes(exclude=["number", "bool"])
    if not texts.empty:
        parsed = _parse(table, texts, decimal)
        cells = pd.concat([cells.drop(columns=texts.columns), parsed], axis=1)[columns]
    # Embeddings come as float32, and can be too large to hold in float64 as well.
    values = cells if (cells.dtypes == np.float32).all() else cells.astype(float)
    if (infinite := np.isinf(values)).any(axis=None):
        raise ValueError(f"{table.place(*first_true(infinite))} is infinite.")
    return values


def first_true(mask: pd.DataFrame) -> tuple[int, int]:
    """Return the row and column of the first true cell, in reading order."""
    row = mask.any(axis=1).idxmax()
    return row, mask.loc[row].idxmax()


def _parse(table: Table, texts: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    codes, distinct = pd.factorize(texts.to_numpy(object).ravel())
    decimal = decimal or _decimal_mark(table, texts, distinct)
    values = np.array([_NOTATIONS[decimal].value(text) for text in distinct], float)
    if unreadable := {text for text in distinct[np.isnan(values)] if not is_missing(text)}:
        _refuse(table, *first_true(texts.isin(unreadable)), decimal)
    return pd.DataFrame(values[codes].reshape(texts.shape), texts.index, texts.columns)


def _decimal_mark(table: Table, texts: pd.DataFrame, distinct: Iterable[str]) -> str:
    def example(name: str, wanted: Callable[[str], object] = is_number) -> str | None:
        return next((text for text in distinct if _MARKS[name] in text and wanted(text)), None)

    def quoted(text: str) -> str:
        return f"{table.place(*first_true(texts == text))} has {text!r}"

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
    text, reference = table.cells.at[row, column], table.reference(column)
    if not table.cells[column].map(is_number).any():
        raise ValueError(
            f"{table.title(column)} holds text, such as {text!r} in {table.unit} {row}, and "
            f"features must be numbers. Leave it out with --drop {reference}, or make it the "
            f"label with --label {reference}."
        )
    skipping = f"--skip-lines {row} or " if table.unit == "line" else ""
    convention = f" with a decimal {decimal}" if is_number(text) else ""
    raise ValueError(
        f"{table.place(row, column)} has {text!r}, which is not a number{convention}. Correct it, "
        f"or leave it out with {skipping}--drop {reference}."
    )
