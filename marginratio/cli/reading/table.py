"""A data file of any format as a grid of cells, with the means to point at one."""

import re
import shlex
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..report import listing
from .source import Source

BYTE_ORDER_MARK = "\N{ZERO WIDTH NO-BREAK SPACE}"
LABEL_NAMES = ("label", "class", "target")


def canonical(text: str) -> str:
    """Return text without the differences that no reader sees, such as how accents are encoded."""
    return unicodedata.normalize("NFC", text.replace(BYTE_ORDER_MARK, "").strip())


def loose(name: str) -> str:
    """Return a name without its letter case, and with `_` as a space."""
    return re.sub(r"[\s_]+", " ", canonical(name).casefold())


def as_text(column: pd.Series) -> pd.Series:
    """Return a column as text, with "" for a null and no decimals on whole numbers."""
    if isinstance(column.dtype, pd.ArrowDtype):
        values = column.array.__arrow_array__().to_pylist()
        texts = ["" if value is None else str(value).strip() for value in values]
        return pd.Series(texts, column.index, object, column.name)
    if column.dtype.kind == "f":
        return column.map(lambda value: "" if np.isnan(value) else str(value).removesuffix(".0"))
    return column if column.dtype.kind == "O" else column.map(str)


def first_true(mask: pd.DataFrame) -> tuple[int, int]:
    """Return the row and column of the first true cell, in reading order."""
    row = mask.any(axis=1).idxmax()
    return row, mask.loc[row].idxmax()


@dataclass(frozen=True, eq=False)
class Table:
    """The cells of a file, before any is taken for a feature or a label.

    Attributes
    ----------
    source : Source
    cells : DataFrame
        Text, numbers or Arrow arrays. Rows and columns keep their numbers in the file, from 1.
    names : dict
        The name of each column, by its number. It is empty if the file names none.
    unit : str
        What the row numbers count: "line" or "row".
    separator : str or None
        Set for CSV and TSV, whose cells are all text.
    entries : sparse matrix or None
        Set for LIBSVM, whose features stay out of `cells`. Its column k is the table's k + 1.
    sparse_columns : tuple of int
        The table's columns that are in `entries`. They come first.
    stored : dict
        The name and Arrow array of each column of a Parquet file, by the range of columns that
        it has become. A column of lists becomes several.
    index : frozenset of int
        The columns of a pandas index or of a folder's partitions, which are no features.
    titles : dict
        What messages call a column that comes from another file, by its number.
    labelled : bool or None
        Whether the last column is a label, for the formats that say so.
    """

    source: Source
    cells: pd.DataFrame
    names: dict[int, str] = field(default_factory=dict)
    unit: str = "row"
    separator: str | None = None
    entries: Any = None
    sparse_columns: tuple[int, ...] = ()
    stored: dict[range, tuple[str, Any]] = field(default_factory=dict)
    index: frozenset[int] = frozenset()
    titles: dict[int, str] = field(default_factory=dict)
    labelled: bool | None = None

    @property
    def columns(self) -> list[int]:
        return [*self.sparse_columns, *self.cells.columns.tolist()]

    @property
    def dropped(self) -> set[int]:
        """The columns of --drop."""
        parts = self.references(self.source.drop)
        return {c for part in parts for c in self.columns_of(part) or [self.find(part, "--drop")]}

    @property
    def ids(self) -> set[int]:
        """The columns whose names say that they identify the rows."""
        return {
            c for c in self.columns if "id" in self.words(c) or self.words(c) == {"unnamed", "0"}
        }

    def stated_label(self) -> int | None:
        """Return the label that --label, the format or a column's name gives."""
        if self.source.label is not None:
            return self.find(self.source.label, "--label")
        named = (
            self.columns[-1:] if self.labelled else [*filter(None, map(self.named, LABEL_NAMES))]
        )
        if len(named) > 1:
            titles = listing(map(self.title, named))
            raise ValueError(f"each of {titles} may be the label. Choose with --label or --drop.")
        return named[0] if named else None

    def references(self, values: Iterable[str]) -> list[str]:
        """Return a flag's values one by one. One that is itself no column is a list of them."""
        return [part for v in values for part in ([v] if self._referred(v) else v.split(","))]

    def columns_of(self, reference: str) -> Collection[int]:
        """Return the column of this name or number, or all of a vector's, or none."""
        for span, (name, _) in self.stored.items():
            if len(span) > 1 and loose(name) == loose(reference):
                return span
        return [column] if (column := self._referred(reference)) else []

    def texts(self, column: int) -> pd.Series:
        return as_text(self.cells[column]).map(cache(canonical)).astype(object)

    def words(self, column: int) -> set[str]:
        """Return the words of a column's name, as in `query_id`, `query-id` or `queryId`."""
        words = re.findall(
            r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_a-zA-Z]+", self.names.get(column, "")
        )
        return {word.lower() for word in words}

    def named(self, name: str) -> int | None:
        """Return the column of this name. Case, and `_` for a space, count only to break a tie."""
        alike = self._by_loose_name.get(loose(name), [])
        matches = [column for column in alike if self.names[column] == canonical(name)] or alike
        if len(matches) > 1:
            raise ValueError(
                f"columns {listing(matches)} are all named {name!r}. Rename them, or pick by "
                f"number, as in --drop {matches[-1]}."
            )
        return matches[0] if matches else None

    def find(self, reference: str, flag: str) -> int:
        """Return the column that a flag's value names, or else numbers."""
        if (column := self._referred(reference)) is None:
            known = listing(repr(self.names[c]) if self.names else c for c in self.columns)
            raise ValueError(f"{flag} {reference!r} matches none of the columns {known}.")
        return column

    def without(self, dropped: Collection[int]) -> "Table":
        return replace(
            self,
            cells=self.cells.drop(columns=list(dropped), errors="ignore"),
            sparse_columns=tuple(c for c in self.sparse_columns if c not in dropped),
            labelled=self.labelled and self.columns[-1] not in dropped,
        )

    def title(self, column: int) -> str:
        name = self.names.get(column)
        return self.titles.get(column, f"column {name!r}" if name else f"column {column}")

    def place(self, row: int, column: int) -> str:
        return f"{self.unit} {row}, {self.title(column)}"

    def quoted(self, faults: pd.DataFrame) -> str:
        """Return the place and the text of the first cell that is at fault."""
        row, column = first_true(faults)
        return f"{self.place(row, column)} has {self.texts(column)[row]!r}"

    def reference(self, column: int) -> str:
        """Return what to type after a flag to mean this column."""
        name = self.names.get(column, "")
        typable = name and name.isprintable() and not name.startswith("-")
        return shlex.quote(name) if typable else str(column)

    def _referred(self, reference: str) -> int | None:
        if column := self.named(reference):
            return column
        number = int(reference) if reference.strip().isdecimal() else None
        return number if number in self.columns else None

    @cached_property
    def _by_loose_name(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for column in filter(self.names.get, self.columns):
            columns.setdefault(loose(self.names[column]), []).append(column)
        return columns
