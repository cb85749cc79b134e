"""Which column of a file of links holds which point, the label, the weight or the grade."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from ...problems.support.arrays import Bools
from ...problems.support.errors import DataWarning, warn
from ..report import counted, listing
from .numerals import whole_number
from .table import Table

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

Finder = Callable[[str], int | None]  # From a cell to the row that it names


def is_verdict(text: str) -> bool:
    """Say whether a word can only be a pair's label. "similar" or "n" may be a column's name."""
    word = text.casefold()
    return word in {*_SIMILAR, *_DISSIMILAR} and word not in _LABEL_NAMES and len(word) > 1


def is_header(line: str) -> bool:
    """Say whether each word of a comment names a column."""
    names = re.split(r"[\s,;]+", line.strip("# \t").lower())
    return len(names) > 1 and all(_KNOWN_WORDS & {*re.findall("[a-z]+", name)} for name in names)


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


def read_each(table: Table, column: int, read: Callable[[str], object]) -> pd.Series:
    """Return the number that `read` makes of each cell's text, with NaN for None."""
    codes, distinct = pd.factorize(table.texts(column))
    values = np.array([read(text) for text in distinct], float)
    return pd.Series(values[codes], table.cells.index, name=column)


def tuple_columns(table: Table, noun: str, find: Finder) -> tuple[list[int], int | None]:
    """Return the three columns in the order of their roles, and that of any weights."""
    roles, weight = _ROLES[noun], table.named("weight")
    columns = [c for c in table.columns if c != weight and table.names.get(c) != ""]
    named = _label_role(table, columns) if noun == "pair" else _triplet_roles(table, columns)
    others = [column for column in columns if column not in named.values()]
    needed = len(roles) - len(named)
    if table.names and len(others) > needed:
        useful = [c for c in others if needed and not _is_spare(table, c, noun, find)]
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
        return read_each(table, column, _verdict).notna().mean()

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


def _is_spare(table: Table, column: int, noun: str, find: Finder) -> bool:
    """Say whether a column numbers the tuples, or holds remarks that are no points or labels."""
    words = table.words(column) - {"id", "no", "number", "index", "idx"}
    if column in table.index or words <= {noun, "trial", "row"}:
        # The points of `id1,id2` have a digit in their names.
        return True
    is_label = noun == "pair" and read_each(table, column, _verdict).notna().all()
    return not is_label and read_each(table, column, find).isna().all()


def _verdict(text: str) -> int | None:
    word, number = text.casefold(), _as_number(text)
    if word in _SIMILAR or word in _DISSIMILAR:
        return word in _SIMILAR
    return number == 1 if number in (-1, 0, 1) else None


def _as_number(text: str) -> int | None:
    return whole_number(text.replace("\N{MINUS SIGN}", "-"))


def verdicts(table: Table, column: int) -> Bools:
    values, written = (read_each(table, column, read).to_frame() for read in (_verdict, _as_number))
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


def match_columns(table: Table) -> tuple[list[int], int | None]:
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
