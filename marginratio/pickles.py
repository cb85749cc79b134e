"""What a pickle holds: public paths and plain fields, so that it does not depend on the layout.

Estimators and plain records, such as solver objects, are pickled as usual under their public
names. Any other object is pickled as a call of `restore` with its stored form.
"""

import copyreg
import dataclasses
import sys
from functools import partial
from typing import Any

from .learned import Distance
from .problems import stored
from .problems.measures import Diagnostics, TransferBounds
from .problems.problem import Problem
from .problems.stored import Fields, Form, arguments, attributes
from .problems.support.immutable import packed, unpacked
from .solvers.backends import Auto
from .solvers.certificate.certify import Certificate
from .solvers.components import LowRank
from .solvers.dual import Dual, DualAt
from .solvers.reports.comparison import Comparison, Failure
from .solvers.reports.profiles import Profile
from .solvers.result import PredictedStart, Result


def restore(kind: str, fields: dict[str, Any]) -> Any:
    """Build an object from its stored form. Pickles call this, and programs need not.

    Parameters
    ----------
    kind : str
        Such as "Hinge" or "Result".
    fields : dict
        The object's data, by name. It is taken on trust, as all of a pickle is.

    Returns
    -------
    object

    Raises
    ------
    ValueError
        If the kind is unknown.
    """
    if kind not in FORMS:
        raise ValueError(f"This pickle holds a {kind!r}, which needs a newer marginratio.")
    return FORMS[kind].build(**unpacked(fields))


def publish(*packages: str) -> None:
    """Make pickles name each public class by the last package that offers it, not by its file."""
    for package in map(sys.modules.__getitem__, packages):
        for value in (getattr(package, name) for name in package.__all__):
            if isinstance(value, type) or value is restore:
                value.__module__ = package.__name__


def _reduce(kind: str, value: Any) -> tuple[Any, ...]:
    return restore, (kind, packed(FORMS[kind].read(value)))


def _record(cls: type) -> Form:
    return arguments(cls, *(field.name for field in dataclasses.fields(cls)))


def _read_result(result: Result) -> Fields:
    """Give a wide result's rows, span and outside in place of its two (p, p) matrices."""
    names = [field.name for field in dataclasses.fields(Result)]
    if (held := vars(result).get("_low_rank")) is None:
        return {name: getattr(result, name) for name in names}
    small = {name: getattr(result, name) for name in names if name not in ("metric", "components")}
    return small | {"low_rank": (held.rows, held.span, held.outside)}


def _build_result(low_rank: tuple[Any, ...] | None = None, **fields: Any) -> Result:
    if low_rank is None:
        return Result(**fields)
    return Result._of(_low_rank=LowRank(*low_rank), **fields)


def _read_comparison(comparison: Comparison) -> Fields:
    outcomes = {**comparison, **comparison.refusals, **comparison.errors}
    in_order = [(label, outcomes[label]) for label in comparison._labels]
    return {"outcomes": in_order, "failed": list(comparison.errors), "runs": comparison._runs}


def _build_comparison(
    outcomes: list[tuple[str, Any]], failed: list[str], runs: Fields | None = None
) -> Comparison:
    typed = {name: Failure(each) if name in failed else each for name, each in outcomes}
    return Comparison(typed, runs)


FORMS = stored.FORMS | {
    "Problem": attributes(Problem, "X", "terms", "diagonal", "_parameters"),
    "Result": Form(Result, _read_result, _build_result),
    "Dual": _record(Dual),
    "Certificate": arguments(Certificate, *Certificate._fields),
    "Comparison": Form(Comparison, _read_comparison, _build_comparison),
    "Profile": arguments(Profile, "_comparisons", "_tol"),
    "Diagnostics": _record(Diagnostics),
    "TransferBounds": _record(TransferBounds),
    "Auto": arguments(Auto),
    "Distance": arguments(Distance),
}

# copyreg goes by the exact class, so a caller's subclass keeps its own class and attributes.
for _kind, _form in FORMS.items():
    copyreg.pickle(_form.cls, partial(_reduce, _kind))
copyreg.pickle(DualAt, partial(_reduce, "Dual"))
copyreg.pickle(PredictedStart, partial(_reduce, "Result"))
