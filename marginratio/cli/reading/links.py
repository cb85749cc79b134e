"""What files of pairs, triplets and matches share: cells that name another file's rows."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...problems.support.arrays import Bools, Floats, Ints
from ...problems.support.errors import DataWarning, warn
from ..report import counted, listing
from .arrays import read_npy
from .delimited import read_delimited
from .header import split_off_header
from .ids import finder
from .numerals import is_missing, numbers, whole_number
from .parquet import read_parquet
from .source import Source
from .table import Table, first_true
from .text import read_lines

# An id in TREC's qrels may hold a comma, and tabs and spaces may be mixed there.
_TREC_LINE = re.compile(r"\s*[^\s,;]+\s+Q?0\s+\S+\s+-?\d+\s*")


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of a file of points: their ids if they have any, and which of them are complete."""

    source: Source
    ids: pd.Series | None
    kept: Bools
    noun: str = "point"

    @cached_property
    def find(self) -> Callable[[str], int | None]:
        """A function from a cell to its row's place, or to its number if there are no ids."""
        return whole_number if self.ids is None else finder(self.ids)

    @property
    def id_advice(self) -> str:
        return f"name the column of ids in {self.source.path} with {self.source.flags['id']}"


class Places(NamedTuple):
    """The rows that a file's m lines name.

    Attributes
    ----------
    indices : ndarray, shape (m, k)
        Their places among the complete rows.
    whole : ndarray, shape (m,)
        Whether each line names only complete rows.
    first : int or None
        The first row's number, if the file numbers them.
    description : str
    """

    indices: Ints
    whole: Bools
    first: int | None
    description: str


def read_links(source: Source, is_value: Callable[[str], bool]) -> Table:
    """Return the file as a table. `is_value` recognises the cells that no header would hold."""
    if source.format in ("npy", "parquet"):
        return read_npy(source) if source.format == "npy" else read_parquet(source)
    lines = read_lines(source)
    filled = [line.strip() for line in lines if line.strip()]
    spaced = sum(
        not re.search("[\t;,]", line) or bool(_TREC_LINE.fullmatch(line)) for line in filled
    )
    if 2 * spaced > len(filled):
        lines = ["\t".join(line.split()) for line in lines]
    table = split_off_header(read_delimited(source, lines), is_value=is_value)
    if _starts_by_counting(table):
        warn(
            f"{source.path}: line {table.cells.index[0]} is read as data. If it is the column "
            "numbers that pandas writes, remove it.",
            DataWarning,
        )
    return table


def named_roles(
    table: Table, columns: Sequence[int], roles: Mapping[str, Collection[str]]
) -> dict[str, int]:
    """Return the column of each role that the header shows, by a word of the column's name.

    Earlier roles choose first. Of several columns, a role takes the one with the fewest words
    besides `id`, or none if they tie.
    """
    found: dict[str, int] = {}
    for role, words in roles.items():
        free = [c for c in columns if c not in found.values() and table.words(c) & set(words)]
        sizes = [len(table.words(column) - {"id"}) for column in free]
        if free and sizes.count(min(sizes)) == 1:
            found[role] = free[sizes.index(min(sizes))]
    return found


def read_each(table: Table, column: int, read: Callable[[str], object]) -> pd.Series:
    """Return the number that `read` makes of each cell's text, with NaN for None."""
    codes, distinct = pd.factorize(table.texts(column))
    values = np.array([read(text) for text in distinct], float)
    return pd.Series(values[codes], table.cells.index, name=column)


def read_amounts(table: Table, column: int, noun: str) -> Floats:
    """Return a column of weights or grades."""
    values = numbers(table, [column])
    if (faults := ~(values >= 0)).any(axis=None):
        raise ValueError(f"{table.quoted(faults)}, but a {noun} is a number from 0 up.")
    return values[column].to_numpy(float)


def read_places(table: Table, targets: Mapping[int, Rows], first: int | None) -> Places:
    """Find the rows that these columns name, where `first` is the first row's number, if known."""
    found = pd.DataFrame({c: read_each(table, c, rows.find) for c, rows in targets.items()})
    _refuse_unknown(table, found.isna(), targets)
    counts = pd.Series({c: len(rows.kept) for c, rows in targets.items() if rows.ids is None})
    how = ["by id"] * (len(counts) < len(targets))
    if len(counts):
        given = found[counts.index]
        if first is None:
            sure = given.iloc[int(_starts_by_counting(table)) :]
            first = _first_number(sure, counts, targets[counts.index[0]])
        if (outside := (given < first) | (given - first >= counts)).any(axis=None):
            rows = targets[first_true(outside)[1]]
            raise ValueError(
                f"{table.quoted(outside)}, which is out of range for "
                f"{counted(len(rows.kept), rows.noun)} numbered from {first}. If it is an id, "
                f"{rows.id_advice}."
            )
        found[counts.index] -= first
        how.append(f"numbered from {first}")
    places = [(rows.kept, found[column].to_numpy(np.int64)) for column, rows in targets.items()]
    return Places(
        np.column_stack([(kept.cumsum() - 1)[each] for kept, each in places]),
        np.logical_and.reduce([kept[each] for kept, each in places]),
        first,
        " and ".join(how),
    )


def _starts_by_counting(table: Table) -> bool:
    """Say whether the first line is 0, 1 and so on, which may be data or pandas' default header."""
    counting = [str(number) for number in range(len(table.columns))]
    return not table.names and len(table.cells) > 1 and table.cells.iloc[0].tolist() == counting


def _refuse_unknown(table: Table, unknown: pd.DataFrame, targets: Mapping[int, Rows]) -> None:
    if not unknown.any(axis=None):
        return
    row, column = first_true(unknown)
    rows = targets[column]
    if is_missing(table.texts(column)[row]):
        fault = f"which names no {rows.noun}. Fill it in, or remove the {table.unit}"
    elif rows.ids is None:
        fault = f"which is not a {rows.noun}'s number. If it is an id, {rows.id_advice}"
    else:
        fault = f"which is not among the ids of {rows.source.path}"
    others = listing(unknown.index[unknown.any(axis=1)][1:])
    more = f" The same goes for {table.unit} {others}." * bool(others)
    raise ValueError(f"{table.quoted(unknown)}, {fault}.{more}")


def _first_number(given: pd.DataFrame, counts: pd.Series, rows: Rows) -> int:
    """Return whether rows are numbered from 0 or 1. A wrong guess would shift every one."""
    if (given <= 0).any(axis=None):
        return 0
    if (given >= counts).any(axis=None):
        return 1
    raise ValueError(
        f"it names neither {rows.noun} 0 nor {rows.noun} {len(rows.kept)}, so it does not show how "
        f"the rows are numbered. Pass --numbered-from 0 or --numbered-from 1, or {rows.id_advice}."
    )
