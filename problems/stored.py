"""The stored form of each term and constraint set: the name of its kind, and plain fields.

A field is an array, a number, a text, None or a constraint set. Only `Smooth` holds code.
Stored data depends on the kinds and the fields' names. When a class changes, keep those as they
are, and change how its form reads and builds it. A pickle is taken on trust. A file is not,
as kernels do not check indices, so `decoded` builds each object through checks.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .maps.affine import Affine
from .rows.explicit import ExplicitSet, Pairs, Triplets, as_similar
from .rows.implicit import AllPairs, Impostors
from .rows.listed import Listed
from .rows.matches import Matches
from .support import checks
from .support.immutable import Immutable, packed, unpacked
from .support.psd import is_scaled_identity
from .terms import Frobenius, Hinge, Largest, Linear, PointSlack
from .terms.hard import Hard
from .terms.l1 import L1, GroupLasso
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
    "GroupLasso": arguments(GroupLasso, "weight"),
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


def encoded(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Return a term or a field in JSON's types, and put its arrays into `arrays`."""
    if is_scaled_identity(value):
        return packed(value)
    if isinstance(value, np.ndarray):
        arrays[name := f"array_{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, tuple | list):
        return [encoded(each, arrays) for each in value]
    if not isinstance(value, Immutable):
        return checks.plain(value)
    kind = type(value).__name__
    if kind == "Smooth" or kind not in FORMS or FORMS[kind].cls is not type(value):
        raise ValueError(f"{kind} holds your own code, which a file cannot. Use pickle.")
    fields = FORMS[kind].read(value)
    return {"kind": kind} | {name: encoded(each, arrays) for name, each in fields.items()}


def decoded(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Undo `encoded`, and raise unless every field is valid. Lists become tuples."""
    if isinstance(value, list):
        return tuple(decoded(each, arrays) for each in value)
    if not isinstance(value, dict) or not value.keys() & {"array", "kind"}:
        return unpacked(value)
    if "array" in value:
        arrays[value["array"]].flags.writeable = False
        return arrays[value["array"]]
    if (kind := value.pop("kind")) not in FORMS:
        raise ValueError(f"it holds a {kind!r}, which may need a newer marginratio")
    fields = {name: decoded(each, arrays) for name, each in value.items()}
    return _CHECKED.get(kind, FORMS[kind].cls)(**fields)


def _checked_listed(kind: str, anchor: Any, near: Any, far: Any, offset: Any) -> ExplicitSet:
    listed = Triplets(np.column_stack([anchor, near, far]), margin=np.abs(offset))._listed
    return FORMS[kind].build(*listed[:3], np.copysign(listed.offset, offset))


def _checked_matches(pairs: Any, grades: Any, own_documents: Any, **sizes: Any) -> Matches:
    queries, documents = (checks.as_count(sizes[n], n) for n in ("n_queries", "n_documents"))
    return Matches.checked(pairs, grades, queries, documents, own_documents)


def _checked_affine(values: Any, columns: Any, starts: Any, size: int, offsets: Any) -> Affine:
    from scipy.sparse import csr_array

    columns, starts = (each.astype(np.int64, casting="safe") for each in (columns, starts))
    checks.as_number(np.diff(starts).min(), "A row's length")  # SciPy skips this if all are empty.
    table = csr_array((values, columns, starts), shape=(len(offsets), size * size))
    table.check_format(full_check=True)
    return Affine([table[k : k + 1].reshape(size, size) for k in range(len(offsets))], offsets)


def _checked_linear(root: Any, C: Any) -> Linear:
    if (root := checks.as_floats(root, "root")).ndim != 2:
        raise ValueError("Linear's root must be a matrix")
    if C is not None:
        C = checks.as_psd(C, "C", root.shape[1])
        if np.abs(root.T @ root - C).max() > _ROOT_ERROR * np.abs(C).max():
            raise ValueError("Linear's root does not give its C")
    return _build_linear(root, C)


def _checked_slacks(rows: Any, budgets: Any) -> PointSlack:
    budgets = checks.as_weights(budgets, "budgets", len(budgets))
    if not isinstance(rows, Pairs):  # The labels then give the budgets.
        return PointSlack(rows.labels, margin=rows.margin)
    rows.check(len(budgets))
    return ListedPointSlack(rows, budgets)


def _checked_loss(kind: str, pairs_per_tuple: int, first: Any, second: Any, **fields: Any) -> Any:
    pairs = checks.as_indices(np.column_stack([first, second]), "pairs", 2)
    count = pairs.reshape(pairs_per_tuple, -1, 2).shape[1]
    for name, value in fields.items():
        if name in ("similar", "apart", "signs"):
            flags = np.full(count, as_similar(value, count))
            fields[name] = 2.0 * flags - 1 if name == "signs" else flags
        elif name in ("weights", "bounds"):
            fields[name] = np.full(count, checks.as_weights(value, name, count))
        else:
            fields[name] = _NUMBERS[name](value, name)
    checks.as_number(np.min(fields.get("bounds", 1.0)), "bounds", positive=True)
    return FORMS[kind].build(first=pairs[:, 0], second=pairs[:, 1], **fields)


# The root lacks C's negative eigenvalues, which `as_psd` allows up to float32's rounding.
_ROOT_ERROR = 1e-3
_NUMBERS = {"weight": checks.as_number, "threshold": checks.as_real, "count": checks.as_count}
# The fields of every other kind are the arguments of a constructor that checks them.
_CHECKED: dict[str, Callable[..., Any]] = {
    **{kind: partial(_checked_listed, kind) for kind in ("Pairs", "Triplets")},
    **{k: partial(_checked_loss, k, 1) for k in ("BrokenBounds", "Crowding", "PairLogistic")},
    **{k: partial(_checked_loss, k, 2) for k in ("TripletLogistic", "SquaredResiduals")},
    "Matches": _checked_matches,
    "Affine": _checked_affine,
    "Linear": _checked_linear,
    "PointSlack": _checked_slacks,
    "ListedPointSlack": _checked_slacks,
}
