"""Files of pairs, triplets or matches, whose lines name the rows of other files."""

import re
from argparse import Namespace
from collections.abc import Callable, Collection, Mapping, Sequence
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
from .source import Source
from .table import Table, first_true
from .text import read_delimited, read_lines, split_off_header

# An id in TREC's qrels may hold a comma, and tabs and spaces may be mixed there.
_TREC_LINE = re.compile(r"\s*[^\s,;]+\s+Q?0\s+\S+\s+-?\d+\s*")
_SIMILAR = ("true", "yes", "y", "t", "same", "similar", "match", "target", "tgt", "genuine")
_DISSIMILAR = (
    *("false", "no", "n", "f", "different", "dissimilar", "non-match", "nonmatch", "no match"),
    *("mismatch", "nontarget", "non-target", "imp", "impostor", "imposter"),
)
_LABEL_NAMES = ("label", "similar", "same", "match", "is_match", "is_duplicate", "target", "y")
# In the order in which they choose, so that `less_similar` is far and `query_positive` is near.
_TRIPLET_WORDS = {
    "far": ("negative", "neg", "far", "farther", "dissimilar", "different", "rejected", "less"),
    "near": ("positive", "pos", "near", "nearer", "closer", "similar", "same", "chosen"),
    "anchor": ("anchor", "anc", "query", "reference", "ref"),
}
_TRIPLET_LETTERS = {"anchor": "a", "near": "p", "far": "n"}
_ROLES = {"pair": ("first", "second", "label"), "triplet": ("anchor", "near", "far")}
# In the order in which they choose, so that `query_document_score` is a grade.
_MATCH_WORDS = {
    "grade": ("score", "grade", "relevance", "rel", "label", "rating", "weight"),
    "document": (
        *("corpus", "document", "doc", "docid", "docno", "did", "passage", "pid"),
        *("answer", "positive", "pos", "item", "product"),
    ),
    "query": ("query", "queryid", "qid", "topic", "question", "anchor"),
}
_KNOWN_WORDS = {"id"}.union(*_MATCH_WORDS.values(), *_TRIPLET_WORDS.values(), *_ROLES.values())


@dataclass(frozen=True, eq=False)
class Roster:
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
        is_verdict = noun == "pair" and text.casefold() in {*_SIMILAR, *_DISSIMILAR}
        # A word such as "similar" or "n" may as well be a column's name.
        is_name = text.casefold() in _LABEL_NAMES or len(text) == 1
        return any(rows.find(text) is not None for rows in rosters) or (is_verdict and not is_name)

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
            _match_columns(table) if is_match else _tuple_columns(table, noun, rosters[0])
        )
        table = _spread(table, [*columns, *filter(None, [weight])], noun)
        similar = _verdicts(table, columns.pop()) if noun == "pair" else None
        weights = _amounts(table, weight, is_match)
        targets = dict(zip(columns, cycle(rosters)))
        found = pd.DataFrame({c: _read_each(table, c, rows.find) for c, rows in targets.items()})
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
    names = re.split(r"[\s,;]+", line.strip("# \t").lower())
    is_header = len(names) > 1 and all(_KNOWN_WORDS & {*re.findall("[a-z]+", n)} for n in names)
    return line.lstrip("# ") * is_header


def _spread(table: Table, columns: list[int], noun: str) -> Table:
    """Return the table with a row for each entry of any lists in these columns."""
    kinds = table.cells.dtypes
    if not (listed := [c for c in columns if kinds[c].type is list]):
        return table
    cells = table.cells[table.cells[listed[0]].list.len().fillna(0) > 0].explode(listed)
    return replace(table, cells=cells.set_axis(range(1, len(cells) + 1)), unit=noun)


def _named_roles(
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


def _read_each(table: Table, column: int, read: Callable[[str], object]) -> pd.Series:
    """Return the number that `read` makes of each cell's text, with NaN for None."""
    codes, distinct = pd.factorize(table.texts(column))
    values = np.array([read(text) for text in distinct], float)
    return pd.Series(values[codes], table.cells.index, name=column)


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


def _tuple_columns(table: Table, noun: str, rows: Roster) -> tuple[list[int], int | None]:
    """Return the three columns in the order of their roles, and that of any weights."""
    roles, weight = _ROLES[noun], table.named("weight")
    columns = [c for c in table.columns if c != weight and table.names.get(c) != ""]
    named = _label_role(table, columns) if noun == "pair" else _triplet_roles(table, columns)
    others = [column for column in columns if column not in named.values()]
    needed = len(roles) - len(named)
    if table.names and len(others) > needed:
        useful = [c for c in others if needed and not _is_spare(table, c, noun, rows)]
        if len(useful) == needed:
            titles = listing(table.title(column) for column in others if column not in useful)
            warn(f"Not used: the {noun}s' {titles}. Weights need the name 'weight'.", DataWarning)
            others = useful
    if len(others) != needed or not len(table.cells):
        found = (
            f"{counted(len(table.cells), table.unit)} of {counted(len(table.columns), 'column')}"
        )
        if table.names:
            found += f": {listing(repr(table.names[column]) for column in table.columns)}"
        raise ValueError(
            f"{noun}s need 3 columns ({', '.join(roles)}) and perhaps one named 'weight', with at "
            f"most one line of names above them and no title. There are {found}."
        )
    return [named.get(role) or others.pop(0) for role in roles], weight


def _label_role(table: Table, columns: list[int]) -> dict[str, int]:
    """Find the label by its name, or else first in the line, as in lists of speaker trials."""

    def share(column: int) -> float:
        return _read_each(table, column, _verdict).notna().mean()

    # In a list of edges, `target` is a point.
    named = [c for c in map(table.named, _LABEL_NAMES) if c and share(c) > 0.5]
    if named:
        return {"label": named[0]}
    if len(columns) == 3 and share(columns[0]) == 1 and share(columns[-1]) < 0.5:
        return {"label": columns[0]}
    return {}


def _triplet_roles(table: Table, columns: list[int]) -> dict[str, int]:
    by_letter = {role: table.named(letter) or 0 for role, letter in _TRIPLET_LETTERS.items()}
    return by_letter if all(by_letter.values()) else _named_roles(table, columns, _TRIPLET_WORDS)


def _is_spare(table: Table, column: int, noun: str, rows: Roster) -> bool:
    """Say whether a column numbers the tuples, or holds remarks that are no points or labels."""
    words = table.words(column) - {"id", "no", "number", "index", "idx"}
    if column in table.index or words <= {noun, "trial", "row"}:
        # The points of `id1,id2` have a digit in their names.
        return True
    is_label = noun == "pair" and _read_each(table, column, _verdict).notna().all()
    return not is_label and _read_each(table, column, rows.find).isna().all()


def _verdict(text: str) -> int | None:
    word, number = text.casefold(), _as_number(text)
    if word in _SIMILAR or word in _DISSIMILAR:
        return word in _SIMILAR
    return number == 1 if number in (-1, 0, 1) else None


def _as_number(text: str) -> int | None:
    return whole_number(text.replace("\N{MINUS SIGN}", "-"))


def _verdicts(table: Table, column: int) -> Bools:
    values, written = (
        _read_each(table, column, read).to_frame() for read in (_verdict, _as_number)
    )
    if values.isna().any(axis=None):
        raise ValueError(
            f"{table.quoted(values.isna())}, but a pair's label is 1, true or yes if it is "
            "similar, and 0, -1, false or no if not. The label is the last column, the first, or "
            "the one named 'label'."
        )
    if (written == 0).any(axis=None) and (written == -1).any(axis=None):
        raise ValueError(
            f"{table.quoted(written == 0)}, and {table.quoted(written == -1)}. Use just one of "
            "them for dissimilar pairs, and remove any pairs that have no label."
        )
    return values[column].to_numpy() == 1


def _match_columns(table: Table) -> tuple[list[int], int | None]:
    """Return the columns of the query, the document and any grade: by name, or else in order."""
    if table.cells.empty:
        raise ValueError("there are no matches, as its one line names no query or document.")
    # pandas leaves the name of its row index empty.
    columns = [column for column in table.columns if table.names.get(column) != ""]
    roles = _named_roles(table, columns, _MATCH_WORDS)
    others = [column for column in columns if column not in roles.values()]
    if "query" in roles and "document" in roles:  # The order then says nothing of the others.
        if others and "grade" not in roles:
            titles = listing(map(table.title, others))
            warn(f"Not used: the matches' {titles}. Grades need the name 'score'.", DataWarning)
        others = []
    # TREC's second column is an iteration, which is nearly always 0 or Q0.
    if len(columns) > 2 and columns[1] in others:
        is_iteration = table.texts(columns[1]).isin(["0", "Q0"]).all() and len(table.cells) > 1
        if is_iteration or (len(columns) == 4 and not table.names):
            others.remove(columns[1])
    free = [role for role in ("query", "document", "grade") if role not in roles]
    roles |= zip(free, others, strict=False)
    if len(others) > len(free) or not {"query", "document"} <= roles.keys():
        raise ValueError(
            "a match is a query, a document and perhaps a grade or, in TREC's qrels, a query, 0, a "
            f"document and a grade. There are {counted(len(columns), 'column')}, and a line of "
            f"names is all that may stand above them. {table.source.remedy(skip_lines='LINES')}"
        )
    return [roles["query"], roles["document"]], roles.get("grade")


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


def finder(ids: pd.Series) -> Callable[[str], int | None]:
    """Return a function from an id to its place. A spreadsheet may have made 007 into 7 or 7.0."""
    exact = {text: place for place, text in enumerate(ids) if text}
    wholes = pd.Series({place: whole_number(text) for text, place in exact.items()}, dtype=object)
    by_value = {v: place for place, v in wholes.dropna().drop_duplicates(keep=False).items()}
    return lambda text: exact[text] if text in exact else by_value.get(whole_number(text))
