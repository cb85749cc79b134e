"""The stored form of each term and constraint set: the name of its kind, and plain fields.

A field is an array, a number, a text, None or a constraint set. Only `Smooth` holds code.
Stored data depends on the kinds and the fields' names. When a class changes, keep those as they
are, and change how its form reads and builds it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .maps.affine import Affine
from .rows.explicit import ExplicitSet, Pairs, Triplets
from .rows.implicit import AllPairs, Impostors
from .rows.listed import Listed
from .rows.matches import Matches
from .support.immutable import Immutable
from .terms import Frobenius, Hinge, Largest, Linear, PointSlack
from .terms.hard import Hard
from .terms.l1 import L1
from .terms.logdet import LogDet
from .terms.point_slack import ListedPointSlack
from .terms.smooth import Smooth
from .terms.softmax import Softmax
from .terms.tuple_losses import (
    BrokenBounds,
    Crowding,
    PairLogistic,
    SquaredResiduals,
    TripletLogistic,
)

Fields = dict[str, Any]


class Form(NamedTuple):
    """How to read the fields of one class's objects, and to build an object from them."""

    cls: type
    read: Callable[[Any], Fields]
    build: Callable[..., Any]


def arguments(cls: type, *names: str, **renamed: str) -> Form:
    """Return the form of a class whose constructor takes these attributes, less any underscore."""
    held = {name.lstrip("_"): name for name in names} | renamed
    return Form(cls, lambda value: {field: getattr(value, held[field]) for field in held}, cls)


def attributes(cls: type[Immutable], *names: str) -> Form:
    """Return the form of a class that holds these attributes, which its constructor derives."""

    def build(**fields: Any) -> Immutable:
        return cls._holding(**{name: fields[name.lstrip("_")] for name in names})

    return Form(cls, arguments(cls, *names).read, build)


def _listed(cls: type[ExplicitSet]) -> Form:
    def build(anchor: Any, near: Any, far: Any, offset: Any) -> ExplicitSet:
        return cls._holding(_listed=Listed(*map(np.array, (anchor, near, far, offset))))

    return Form(cls, lambda rows: rows._listed._asdict(), build)


def _read_affine(rows: Affine) -> Fields:
    """Return the compressed rows of a sparse (k, size * size) matrix, and the offsets."""
    table = dict(zip(("values", "columns", "starts"), rows._stored, strict=True))
    return table | {"size": rows._size, "offsets": rows.offsets}


def _build_affine(values: Any, columns: Any, starts: Any, size: int, offsets: Any) -> Affine:
    table = tuple(map(np.array, (values, columns, starts)))
    return Affine._holding(_stored=table, _size=size, offsets=offsets)


def _read_linear(term: Linear) -> Fields:
    """Leave out a (p, p) matrix that a builder's term has not formed."""
    return {"root": term._root, "C": vars(term).get("C")}


def _build_linear(root: Any, C: Any) -> Linear:
    return Linear._holding(_root=root) if C is None else Linear._holding(_root=root, C=C)


_PAIRS = ("_first", "_second")

FORMS = {
    "Pairs": _listed(Pairs),
    "Triplets": _listed(Triplets),
    "AllPairs": arguments(AllPairs, "relation", "similar", "margin", y="labels"),
    "Impostors": arguments(Impostors, "targets", "margin", y="labels"),
    "Matches": arguments(Matches, "pairs", "grades", "n_queries", "n_documents", "own_documents"),
    "Affine": Form(Affine, _read_affine, _build_affine),
    "Linear": Form(Linear, _read_linear, _build_linear),
    "Frobenius": attributes(Frobenius, "weight", "prior"),
    "LogDet": attributes(LogDet, "weight", "prior"),
    "L1": attributes(L1, "weights"),
    "Hard": attributes(Hard, "rows", "equal"),
    "Hinge": attributes(Hinge, "rows", "weights"),
    "Largest": attributes(Largest, "rows", "weight", "tail", "per_anchor"),
    "PointSlack": attributes(PointSlack, "rows", "_budgets"),
    "ListedPointSlack": attributes(ListedPointSlack, "rows", "_budgets"),
    "Softmax": attributes(Softmax, "rows", "weights"),
    "Smooth": arguments(Smooth, "pairs", "function", "_expression"),
    "BrokenBounds": attributes(BrokenBounds, *_PAIRS, "similar", "bounds", "weight"),
    "Crowding": attributes(Crowding, *_PAIRS, "count"),
    "PairLogistic": attributes(PairLogistic, *_PAIRS, "signs", "threshold", "weights"),
    "TripletLogistic": attributes(TripletLogistic, *_PAIRS, "weights"),
    "SquaredResiduals": attributes(SquaredResiduals, *_PAIRS, "weights", "_apart"),
}
