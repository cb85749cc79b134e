"""Files of pairs, triplets or matches, whose lines name the rows of other files."""

import re
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...problems.support.arrays import Bools, Floats, Ints
from ...problems.support.errors import DataWarning, warn
from ..arguments import flag
from ..report import counted, listing
from .arrays import read_npy
from .numerals import is_missing, numbers, whole_number
from .parquet import read_parquet
from .roles import Finder, is_header, is_verdict, match_columns, read_each, tuple_columns, verdicts
from .source import Source
from .table import Table, first_true
from .text import read_delimited, read_lines, split_off_header

# An id in TREC's qrels may hold a comma, and tabs and spaces may be mixed there.
_TREC_LINE = re.compile(r"\s*[^\s,;]+\s+Q?0\s+\S+\s+-?\d+\s*")


@dataclass(frozen=True, eq=False)
class Roster:
    """The rows of a file of points: their ids if they have any, and which of them are complete."""

    source: Source
    ids: pd.Series | None
    kept: Bools
    noun: str = "point"

    @cached_property
    def find(self) -> Finder:
        """A function from a cell to its row's place, or to its number if there are no ids."""
        return whole_number if self.ids is None else finder(self.ids)

    @property
    def id_advice(self) -> str:
        advice = f"name the column of ids in {self.source.path} with {self.source.flags['id']}"
        return advice + f", or list them with --{self.noun}-ids" * (self.noun != "point")

    def places_in(self, other: "Roster") -> Ints:
        """Return, for each complete row, the place of the other's that has its id, or -1."""
        if self.ids is None or other.ids is None:
            return np.full(self.kept.sum(), -1)
        places = {text: place for place, text in enumerate(other.ids[other.kept]) if text}
        return np.array([places.get(text, -1) for text in self.ids[self.kept]])

    def with_ids(self, path: str | None) -> "Roster":
        """Return the rows under the ids in a file of one a line, or in an .npy file."""
        if path is None:
            return self
        source = Source(path, encoding=self.source.encoding)
        with source.named_in_errors():
            is_array = source.format == "npy"
            texts = np.load(path).astype(str).ravel() if is_array else read_lines(source)
            cells = pd.DataFrame({1: texts}, range(1, len(texts) + 1), dtype=object)
            ids = distinct_ids(Table(source, cells[cells[1].str.strip() != ""], unit="line"), 1)
            if self.ids is not None or len(ids) != len(self.kept):
                raise ValueError(
                    f"there are {counted(len(ids), 'id')} for {counted(len(self.kept), 'row')} of "
                    f"{self.source.path}. Give one a line, with no header and no --id column."
                )
        return replace(self, ids=ids)


class Links(NamedTuple):
    """Pairs, triplets or matches.

    Attributes
    ----------
    noun : {"pair", "triplet", "match"}
    indices : ndarray, shape (m, 2) or (m, 3)
        The places of each one's rows among the complete rows. Documents that the corpus lacks
        are numbered on from its last.
    weights : ndarray, shape (m,)
        A match's weight is its grade. It is 1 if the file gives none.
    similar : ndarray, shape (m,), or None
        Set for pairs.
    first : int or None
        The first row's number, if the file numbers them.
    """

    noun: str
    indices: Ints
    weights: Floats
    similar: Bools | None = None
    first: int | None = None

    def select(self, which: Bools) -> "Links":
        similar = None if self.similar is None else self.similar[which]
        return Links(self.noun, self.indices[which], self.weights[which], similar, self.first)


def read_links(
    args: Namespace, option: str, noun: str, rosters: Sequence[Roster], first: int | None
) -> tuple[Links, str]:
    """Return the links among complete rows in the file of this option, and a description.

    `rosters` is that of the points, or those of the queries and of the documents. `first` is the
    first row's number, if it is known.
    """

    def is_value(text: str) -> bool:
        is_row = any(rows.find(text) is not None for rows in rosters)
        return is_row or (noun == "pair" and is_verdict(text))

    is_match, points, path = noun == "match", rosters[0].source, getattr(args, option)
    skip = "test_" * option.startswith("test_") + "links_skip_lines"
    source = Source(
        path,
        encoding=points.encoding,
        decimal=points.decimal,
        skip_lines=getattr(args, skip),
        flags={"skip_lines": flag(skip)},
    )
    with source.named_in_errors():
        table = _read(source, is_value, is_match)
        if _starts_by_counting(table):
            # No pair has the label 2.
            fits = all(rows.find(str(k)) is not None for k, rows in enumerate(rosters))
            if (
                may_be_data := fits and noun != "pair" and first != 1
            ) and args.links_header is None:
                raise ValueError(
                    f"line {table.cells.index[0]} may be a {noun}, or the column numbers that "
                    "pandas writes. Say which with --no-links-header or --links-header."
                )
            if args.links_header or not may_be_data:
                table = replace(table, cells=table.cells.iloc[1:])
        columns, weight = (
            match_columns(table) if is_match else tuple_columns(table, noun, rosters[0].find)
        )
        table = _spread(table, [*columns, *filter(None, [weight])], noun)
        similar = verdicts(table, columns.pop()) if noun == "pair" else None
        weights = _amounts(table, weight, is_match)
        targets = dict(zip(columns, cycle(rosters)))
        found = pd.DataFrame({c: read_each(table, c, rows.find) for c, rows in targets.items()})
        absent = _absent(table, found, targets, (weights > 0) & is_match)
        indices, whole, first, how = _places(table, found.fillna(0), targets, first)
        if is_match:
            lacking = absent[:, 1]
            names = pd.factorize(table.texts(columns[1])[lacking])[0]
            indices[lacking, 1], whole[lacking, 1] = rosters[1].kept.sum() + names, True
        incomplete = ~whole.all(axis=1) & ~absent[:, 0]
        whole = whole.all(axis=1) & ~absent[:, 0]
        counts = (weights > 0) | (not is_match)  # A line of grade 0 is no match.
        if not counts[whole].any():
            cause = "names an incomplete row" if counts.any() else "has the grade 0 or less"
            subject = f"there are no matches, as each {table.unit}" if is_match else f"every {noun}"
            raise ValueError(f"{subject} {cause}.")
    if lost := counts[incomplete].sum():
        warn(f"{path}: left out {counted(lost, noun)} with an incomplete row.", DataWarning)
    count, detail = len(indices), ""
    if is_match:
        count, grades = len(np.unique(indices[counts & whole], axis=0)), weights[counts & whole]
        detail = f" of grades {grades.min():g} to {grades.max():g}" * bool(np.ptp(grades))
    elif similar is not None:
        detail = f" ({similar.sum():,} similar)"
    elif table.names:
        detail = " (anchor {!r}, near {!r}, far {!r})".format(*map(table.names.get, columns))
    links = Links(noun, indices, weights, similar, first).select(whole)
    return links, f"{counted(count, noun)}{detail}, {how}"


def _read(source: Source, is_value: Callable[[str], bool], is_match: bool) -> Table:
    """Return the file as a table. `is_value` recognises the cells that no header would hold."""
    if source.format in ("npy", "parquet"):
        table = read_npy(source) if source.format == "npy" else read_parquet(source)
        for span, (name, lists) in table.stored.items():
            if is_match and len(table.stored) > 1 and table.names[span[0]] != name:
                # These equally long lists hold ids or grades, and are no vectors.
                table = replace(table.without(span[1:]), names=table.names | {span[0]: name})
                table.cells[span[0]] = pd.arrays.ArrowExtensionArray(lists)
        return table
    lines = [_uncommented(line, is_value) for line in read_lines(source)]
    filled = [line.strip() for line in lines if line.strip()]
    spaced = sum(
        not re.search("[\t;,]", line) or bool(_TREC_LINE.fullmatch(line)) for line in filled
    )
    if 2 * spaced > len(filled):
        lines = ["\t".join(line.split()) for line in lines]
    return split_off_header(read_delimited(source, lines), is_value=is_value)


def _uncommented(line: str, is_value: Callable[[str], bool]) -> str:
    """Blank a comment. An id may start with #, and so does the header that NumPy writes."""
    if not line.lstrip().startswith("#") or is_value(re.split(r"[\s,;]", line.strip())[0]):
        return line
    return line.lstrip("# ") * is_header(line)


def _spread(table: Table, columns: list[int], noun: str) -> Table:
    """Return the table with a row for each entry of any lists in these columns."""
    kinds = table.cells.dtypes
    if not (listed := [c for c in columns if kinds[c].type is list]):
        return table
    cells = table.cells[table.cells[listed[0]].list.len().fillna(0) > 0].explode(listed)
    return replace(table, cells=cells.set_axis(range(1, len(cells) + 1)), unit=noun)


def _amounts(table: Table, column: int | None, is_grade: bool) -> Floats:
    """Return a column of weights or grades, or ones if there is none. A negative grade is 0."""
    if column is None:
        return np.ones(len(table.cells))
    values = numbers(table, [column]).clip(lower=0 if is_grade else None)
    if (faults := ~(values >= 0)).any(axis=None):
        rule = "a grade is a number" if is_grade else "a weight is a number from 0 up"
        raise ValueError(f"{table.quoted(faults)}, but {rule}.")
    return values[column].to_numpy(float)


def _places(
    table: Table, found: pd.DataFrame, targets: Mapping[int, Roster], first: int | None
) -> tuple[Ints, Bools, int | None, str]:
    """Turn the (m, k) rows that were `found` into places among the complete rows.

    Return those, whether each row is complete, the first row's number, and how rows are named.
    """
    counts = pd.Series({c: len(rows.kept) for c, rows in targets.items() if rows.ids is None})
    how = ["by id"] * (len(counts) < len(targets))
    if len(counts):
        given = found[counts.index]
        if first is None:
            first = _first_number(given, counts, targets[counts.index[0]])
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
    indices = np.column_stack([(kept.cumsum() - 1)[each] for kept, each in places])
    whole = np.column_stack([kept[each] for kept, each in places])
    return indices, whole, first, " and ".join(how)


def _starts_by_counting(table: Table) -> bool:
    """Say whether the first line is 0, 1 and so on, which may be data or pandas' default header."""
    counting = [str(number) for number in range(len(table.columns))]
    return not table.names and len(table.cells) > 1 and table.cells.iloc[0].tolist() == counting


def _absent(
    table: Table, found: pd.DataFrame, targets: Mapping[int, Roster], relevant: Bools
) -> Bools:
    """Return which (m, k) cells name no row. Only judgements may, if most relevant ones do not."""
    unknown = found.isna()
    if 2 * unknown[relevant].any(axis=1).sum() >= relevant.sum():
        _refuse_unknown(table, unknown, targets)
    for column, rows in targets.items():
        texts = table.texts(column)[unknown[column]]
        faults = texts.map(is_missing).astype(bool) | (rows.ids is None)
        _refuse_unknown(table, faults.to_frame(), targets)
        if len(texts):
            fate = (
                "Relevant ones count as missed" if rows.noun == "document" else "They are left out"
            )
            warn(
                f"{table.source.path} names {counted(texts.nunique(), rows.noun)} that "
                f"{rows.source.path} lacks: {listing(map(repr, texts.unique()))}. {fate}.",
                DataWarning,
            )
    return unknown.to_numpy()


def _refuse_unknown(table: Table, unknown: pd.DataFrame, targets: Mapping[int, Roster]) -> None:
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


def _first_number(given: pd.DataFrame, counts: pd.Series, rows: Roster) -> int:
    """Return whether rows are numbered from 0 or 1. A wrong guess would shift every one."""
    if (given <= 0).any(axis=None):
        return 0
    if (given >= counts).any(axis=None):
        return 1
    raise ValueError(
        f"it names neither {rows.noun} 0 nor {rows.noun} {len(rows.kept)}, so it does not show how "
        f"the rows are numbered. Pass --numbered-from 0 or --numbered-from 1, or {rows.id_advice}."
    )


def distinct_ids(table: Table, column: int) -> pd.Series:
    """Return a column as text, unless an id is repeated."""
    ids = table.texts(column)
    if (repeated := ids.duplicated() & (ids != "")).any():
        text = ids[repeated].iloc[0]
        raise ValueError(
            f"{table.title(column)} has the id {text!r} more than once, in {table.unit} "
            f"{listing(ids.index[ids == text])}."
        )
    return ids


def finder(ids: pd.Series) -> Finder:
    """Return a function from an id to its place. A spreadsheet may have made 007 into 7 or 7.0."""
    exact = {text: place for place, text in enumerate(ids) if text}
    wholes = pd.Series({place: whole_number(text) for text, place in exact.items()}, dtype=object)
    by_value = {v: place for place, v in wholes.dropna().drop_duplicates(keep=False).items()}
    return lambda text: exact[text] if text in exact else by_value.get(whole_number(text))
