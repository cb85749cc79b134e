"""A file of pairs or triplets."""

from typing import NamedTuple

from ...problems.support.arrays import Bools, Floats, Ints
from ...problems.support.errors import DataWarning, warn
from ..report import counted, listing
from .links import Rows, named_roles, read_amounts, read_each, read_links, read_places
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


class Comparisons(NamedTuple):
    """Pairs (m, 2) with whether each is similar, or triplets (m, 3), as rows of X."""

    indices: Ints
    similar: Bools | None
    weights: Floats | None

    @property
    def noun(self) -> str:
        return "triplet" if self.similar is None else "pair"

    def select(self, which: Ints | Bools) -> "Comparisons":
        similar = None if self.similar is None else self.similar[which]
        weights = None if self.weights is None else self.weights[which]
        return Comparisons(self.indices[which], similar, weights)


def read_comparisons(
    path: str, noun: str, rows: Rows, first: int | None
) -> tuple[Comparisons, str]:
    """Return the pairs or triplets of the complete rows, and a description."""

    def is_value(text: str) -> bool:
        is_verdict = noun == "pair" and text.casefold() in {*_SIMILAR, *_DISSIMILAR}
        # A word such as "similar" or "n" may as well be a column's name.
        is_name = text.casefold() in _LABEL_NAMES or len(text) == 1
        return rows.find(text) is not None or (is_verdict and not is_name)

    source = rows.source.beside(path)
    with source.named_in_errors():
        table = read_links(source, is_value)
        weight = table.named("weight")
        columns = _columns(table, noun, rows, weight)
        similar = _verdicts(table, columns.pop()) if noun == "pair" else None
        indices, whole, _, how = read_places(table, dict.fromkeys(columns, rows), first)
        weights = None if weight is None else read_amounts(table, weight, "weight")
        if not whole.any():
            raise ValueError(f"every {noun} names an incomplete row.")
    if not whole.all():
        warn(
            f"{path}: left out {counted((~whole).sum(), noun)} with an incomplete row.", DataWarning
        )
    if similar is not None:
        detail = f" ({similar.sum():,} similar)"
    elif table.names:
        detail = " (anchor {!r}, near {!r}, far {!r})".format(*map(table.names.get, columns))
    else:
        detail = ""
    found = Comparisons(indices, similar, weights).select(whole)
    return found, f"{counted(len(indices), noun)}{detail}, {how}"


def _columns(table: Table, noun: str, rows: Rows, weight: int | None) -> list[int]:
    """Return the three columns in the order of their roles."""
    roles = _ROLES[noun]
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
    return [named.get(role) or others.pop(0) for role in roles]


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
    return by_letter if all(by_letter.values()) else named_roles(table, columns, _TRIPLET_WORDS)


def _is_spare(table: Table, column: int, noun: str, rows: Rows) -> bool:
    """Say whether a column numbers the tuples, or holds remarks that are no points or labels."""
    words = table.words(column) - {"id", "no", "number", "index", "idx"}
    if column in table.index or words <= {noun, "trial", "row"}:
        # The points of `id1,id2` have a digit in their names.
        return True
    is_label = noun == "pair" and read_each(table, column, _verdict).notna().all()
    return not is_label and read_each(table, column, rows.find).isna().all()


def _verdict(text: str) -> int | None:
    word, number = text.casefold(), _as_number(text)
    if word in _SIMILAR or word in _DISSIMILAR:
        return word in _SIMILAR
    return number == 1 if number in (-1, 0, 1) else None


def _as_number(text: str) -> int | None:
    return whole_number(text.replace("\N{MINUS SIGN}", "-"))


def _verdicts(table: Table, column: int) -> Bools:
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
