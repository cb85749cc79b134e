"""A data file of any format as a grid of cells, with the means to point at one."""

import re
import shlex
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

from ..report import listing

BYTE_ORDER_MARK = "\N{ZERO WIDTH NO-BREAK SPACE}"


def canonical(text: str) -> str:
    """Return text without the differences that no reader sees, such as how accents are encoded."""
    return unicodedata.normalize("NFC", text.replace(BYTE_ORDER_MARK, "").strip())


@dataclass(frozen=True, eq=False)
class Table:
    """The cells of a file, before any is taken for a feature or a label.

    Attributes
    ----------
    cells : DataFrame
        Text or numbers. Rows and columns keep their numbers in the file, from 1.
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
    vectors : dict
        By its name, the columns that each of a Parquet file's columns of lists has become.
    titles : dict
        What messages call a column that comes from another file, by its number.
    labelled : bool or None
        Whether the last column is a label, for the formats that say so.
    """

    cells: pd.DataFrame
    names: dict[int, str] = field(default_factory=dict)
    unit: str = "row"
    separator: str | None = None
    entries: Any = None
    sparse_columns: tuple[int, ...] = ()
    vectors: dict[str, range] = field(default_factory=dict)
    titles: dict[int, str] = field(default_factory=dict)
    labelled: bool | None = None

    @property
    def columns(self) -> list[int]:
        return [*self.sparse_columns, *self.cells.columns.tolist()]

    def named(self, name: str) -> int | None:
        """Return the column of this name. Case, and `_` for a space, count only to break a tie."""
        loose = self._by_loose_name.get(_loose(name), [])
        matches = [column for column in loose if self.names[column] == canonical(name)] or loose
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

    def without(self, references: Iterable[str]) -> "Table":
        """Leave out the columns of --drop. A value that is itself no column is a list of them."""
        vectors = {_loose(name): columns for name, columns in self.vectors.items()}
        dropped = {
            column
            for value in references
            for part in ([value] if self._referred(value) else value.split(","))
            for column in vectors.get(_loose(part)) or [self.find(part, "--drop")]
        }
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
            columns.setdefault(_loose(self.names[column]), []).append(column)
        return columns


def _loose(name: str) -> str:
    return re.sub(r"[\s_]+", " ", canonical(name).casefold())
