"""The arguments that estimators share, and how a class's fields become its `__init__`."""

import inspect
import re
from dataclasses import field, make_dataclass
from typing import Any, TypeVar, dataclass_transform

from sklearn.base import BaseEstimator

from marginratio.solvers.backends import AnySolver
from marginratio.solvers.options import DEFAULT_TOLERANCE

Class = TypeVar("Class", bound=type)

# A signature ends with those of these that its class inherits, in this order.
_LAST = [
    *("diagonal", "passes", "preprocessor", "solver", "tol", "max_iter", "time_limit"),
    *("n_components", "refit", "warm_start", "n_jobs", "verbose"),
]

_ENTRIES = """\
diagonal : bool, default False
    Learn one weight per feature.
passes : int, default 1
    Each further pass chooses the targets again under the learned metric, and solves again.
    That helps on tables, and not on embeddings. The passes end early if no target changes.
preprocessor : array-like of shape (n_samples, n_features) or callable, optional
    The points, so that tuples can be given as row numbers; or a function from an array of
    keys to their points.
solver, tol, max_iter, time_limit, n_jobs, verbose
    As for `marginratio.solve`. The limits apply to each solve, with its builder.
n_components : int, optional
    Keep this many of the map's rows, after the solve. The default is all n_features.
warm_start : bool, default False
    Start from the last fit's result.
"""


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def estimator(cls: Class) -> Class:
    """Make keyword arguments of a class's fields, which are its public annotations with defaults.

    Its docstring gains the shared arguments that it does not describe itself. The class does not
    become a dataclass, as Dask would then copy and hash a fitted estimator by its arguments alone.
    """
    hints: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        hints |= inspect.get_annotations(base)
    ordered = [*inspect.get_annotations(cls), *(n for n in hints if n not in _LAST), *_LAST]
    names = [name for name in dict.fromkeys(ordered) if name[0] != "_" and hasattr(cls, name)]
    fields = [(name, hints[name], getattr(cls, name)) for name in names]
    init = vars(make_dataclass(cls.__name__, fields, kw_only=True))["__init__"]
    init.__module__, cls.__init__ = cls.__module__, init  # type: ignore[misc]
    cls.__doc__ = _completed(inspect.cleandoc(cls.__doc__ or ""), names)
    return cls


def _completed(docstring: str, names: list[str]) -> str:
    """Add the shared entries for those of the arguments that the docstring leaves out."""
    head, *rest = docstring.partition("\nAttributes\n")
    if "\nParameters\n" not in head:
        head = f"{head.rstrip()}\n\nParameters\n----------\n"
    for entry, name in re.findall(r"^((\w+).*\n(?: .*\n)+)", _ENTRIES, re.MULTILINE):
        if name in names and not re.search(rf"^(\w+, )*{name}(,| :|$)", head, re.MULTILINE):
            head += entry
    return "".join([head, *rest])


@estimator
class SolverArguments(BaseEstimator):
    """The arguments of every estimator that solves a convex problem."""

    diagonal: bool = False
    solver: AnySolver = "auto"
    tol: float = DEFAULT_TOLERANCE
    max_iter: int | None = None
    time_limit: float | None = None
    warm_start: bool = False
    n_jobs: int | None = None
    verbose: bool = False
