"""The options of one solve, validated, and what a caller's own solver does with them."""

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Any, Protocol, TypedDict, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from ..problems.problem import Problem
from ..problems.support import checks
from ..problems.support.arrays import Floats
from .dual import Candidate
from .result import Result, feature_count

DEFAULT_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False, kw_only=True)
class Options:
    """What a solver's `run` is told. The fields are the arguments of `solve`.

    Attributes
    ----------
    tol : float
    time_limit : float or None
    max_iter : int or None
    warm_start : Result, ndarray of shape (p, p), or None
    callback : callable or None
    trace, verbose : bool
    n_jobs : int
        The number of threads, at least 1.
    executor : distributed.Client or None
    """

    tol: float = DEFAULT_TOLERANCE
    time_limit: float | None = None
    max_iter: int | None = None
    warm_start: Result | Floats | None = None
    callback: Callable[[np.void, Floats], object] | None = None
    trace: bool = False
    verbose: bool = False
    n_jobs: int = 1
    executor: Any = None


class SolveOptions(TypedDict, total=False):
    """The options as a caller gives them, for type checkers."""

    tol: float
    time_limit: float | None
    max_iter: int | None
    warm_start: Result | ArrayLike | None
    callback: Callable[[np.void, Floats], object] | None
    trace: bool
    verbose: bool
    n_jobs: int | None
    executor: Any


_DEFAULTS: dict[str, Any] = {field.name: field.default for field in fields(Options)}


def checked_options(features: int, **given: Any) -> Options:
    """Return the options for a problem with this many features, or name the wrong one."""
    if unknown := given.keys() - _DEFAULTS.keys():
        raise TypeError(f"Unknown option {min(unknown)!r}. Choose from {', '.join(_DEFAULTS)}.")
    given = _DEFAULTS | given
    given["tol"] = checks.as_number(given["tol"], "tol")
    if given["time_limit"] in (None, math.inf):
        given["time_limit"] = None
    else:
        given["time_limit"] = checks.as_number(given["time_limit"], "time_limit")
    if given["max_iter"] is not None:
        given["max_iter"] = checks.as_count(given["max_iter"], "max_iter", least=0)
    if isinstance(start := given["warm_start"], Result):
        if feature_count(start) != features:
            raise ValueError(
                f"warm_start must have shape {(features,) * 2}, not {(feature_count(start),) * 2}."
            )
    elif start is not None:
        given["warm_start"] = checks.as_psd(start, "warm_start", features)
    if given["callback"] is not None and not callable(given["callback"]):
        raise TypeError(f"callback must be callable, not {given['callback']!r}.")
    if given["executor"] is not None and not hasattr(given["executor"], "scatter"):
        raise TypeError(f"executor must be a Dask client, not {given['executor']!r}.")
    given["trace"] = checks.as_flag(given["trace"], "trace")
    given["verbose"] = bool(given["verbose"])
    given["n_jobs"] = _threads(given["n_jobs"])
    return Options(**given)


def _threads(n_jobs: int | None) -> int:
    if n_jobs is None:
        return 1
    if (n_jobs := checks.as_count(n_jobs, "n_jobs", least=-(2**31))) == 0:
        raise ValueError("n_jobs must not be 0. None is one thread, and -1 is all.")
    if n_jobs > 0:
        return n_jobs
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max((cores or 1) + 1 + n_jobs, 1)


@runtime_checkable
class Solver(Protocol):
    """What `solve` needs of a caller's own solver."""

    @property
    def name(self) -> str:
        """The name that results carry."""

    def run(self, problem: Problem, options: Options) -> Iterable[Candidate]:
        """Yield ever better candidates; `solve` certifies each, and stops asking when it can.

        Yields
        ------
        metric : array_like, shape (p, p)
        multipliers : Dual, sequence or None
            A sequence has one entry per term: None, a `Multipliers`, or one multiplier for each of
            the term's constraints, in the order of `term.rows.take`. A smooth loss needs none, as
            its tangent at the metric serves. Otherwise, without multipliers the bound stays 0.
        """
