"""The solvers that callers can name or configure.

Each imports its machinery when it first runs, which keeps `import marginratio` quick.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..problems.problem import Problem, beyond_conic
from ..problems.support import checks
from .driver.interval import MetricInterval
from .driver.monitor import Monitor
from .options import Solver


class Backend(ABC):
    """A built-in solver. It is only settings, so one object can serve many solves at once."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The name that results carry."""

    @property
    def _conic(self) -> bool:
        """Whether it takes only what a semidefinite programme can hold."""
        return False

    def _inner(self) -> Any:
        """Return the solver of the small problems, or None to let the problem decide."""
        return None

    def _rounds(self, interval: MetricInterval, monitor: Monitor) -> Iterator[int]:
        """Narrow the interval, and yield each round's number of constraints."""
        from .routing import native_rounds
        from .stages import staged

        rounds = partial(
            native_rounds, inner=self._inner(), partial=getattr(self, "working_set", True)
        )
        return staged(rounds, interval, monitor)

    def _check(self, problem: Problem) -> None:
        """Refuse, by name, a term that this solver cannot take."""
        if self._conic and (term := beyond_conic(problem)):
            others = ", ".join(map(repr, ("auto", "admm", "factored", "clarabel", "scs")))
            raise ValueError(f'"{self.name}" cannot take a {term} term. Choose from {others}.')


class Auto(Backend):
    """The fastest native route for a problem's shape and tolerance."""

    name = "auto"


@dataclass(frozen=True, kw_only=True)
class ADMM(Backend):
    """The numba ADMM, "admm".

    Parameters
    ----------
    penalty : float, optional
        Multiplies the penalties that the solver derives from the problem's scale.
    adaptive : bool, default True
        Derive the penalties again as the iterates move. If false, they are fixed in each round.
    relaxation : float in (0, 2), default 1.6
    acceleration : int, default 10
        The memory of Anderson acceleration; 0 or False turns it off, and True is the default.
    working_set : bool, default True
        If false, every constraint is written out and iterated on.
    """

    penalty: float | None = None
    adaptive: bool = True
    relaxation: float = 1.6
    acceleration: int = 10
    working_set: bool = True

    name = "admm"

    def __post_init__(self) -> None:
        if self.penalty is not None:
            checks.as_number(self.penalty, "penalty", positive=True)
        if checks.as_number(self.relaxation, "relaxation", positive=True) >= 2:
            raise ValueError(f"relaxation must be under 2, not {self.relaxation}.")
        checks.as_count(self.acceleration, "acceleration", least=0)
        checks.as_flag(self.adaptive, "adaptive")
        checks.as_flag(self.working_set, "working_set")

    def _inner(self) -> Any:
        from .admm.method import AlternatingDirections

        depth = ADMM.acceleration if self.acceleration is True else int(self.acceleration)
        penalty, relaxation = float(self.penalty or 1.0), float(self.relaxation)
        return AlternatingDirections(penalty, self.adaptive, relaxation, depth)


@dataclass(frozen=True, kw_only=True)
class InteriorPoint(Backend):
    """The structured interior-point method, "ipm".

    Parameters
    ----------
    working_set : bool, default True
        If false, every constraint is written out and iterated on.
    """

    working_set: bool = True

    name = "ipm"
    _conic = True

    def __post_init__(self) -> None:
        checks.as_flag(self.working_set, "working_set")

    def _inner(self) -> Any:
        from .ipm.method import InteriorPointMethod

        return InteriorPointMethod()


@dataclass(frozen=True)
class Factored(Backend):
    """The method of multipliers on a factor of M, "factored", which suits many features.

    With only smooth losses it needs no multipliers, and is a preconditioned L-BFGS.
    """

    name = "factored"

    def _inner(self) -> Any:
        from .factored.method import FactoredMethod

        return FactoredMethod()


@dataclass(frozen=True, init=False)
class Cvxpy(Backend):
    """A general solver through cvxpy: "clarabel", "scs" and "osqp".

    Parameters
    ----------
    name : str
        Any installed cvxpy solver, in any letter case. For Clarabel, SCS and OSQP the settings
        follow from `tol` and the limits, and are tightened until the certificate holds.
    working_set : bool, default False
        Solve the native loop's small problems, in place of the full model.
    options : dict, optional
        Settings for that solver, which win over the derived ones.
    """

    solver: str
    working_set: bool
    options: Mapping[str, Any]

    def __init__(
        self, name: str, *, working_set: bool = False, options: Mapping[str, Any] | None = None
    ):
        if not isinstance(name, str):
            raise TypeError(f"name must be that of a cvxpy solver, not {name!r}.")
        object.__setattr__(self, "solver", name.upper())
        object.__setattr__(self, "working_set", checks.as_flag(working_set, "working_set"))
        object.__setattr__(self, "options", dict(options or {}))

    @property
    def name(self) -> str:
        return self.solver.lower() + "+working-set" * self.working_set

    @property
    def _conic(self) -> bool:
        return self.working_set or self.solver == "OSQP"

    def _check(self, problem: Problem) -> None:
        super()._check(problem)
        if self.solver == "OSQP" and not problem.diagonal:
            raise ValueError(
                "OSQP has no semidefinite cone, so it needs diagonal=True. For a full matrix use "
                '"auto", "admm", "ipm", "clarabel" or "scs".'
            )

    def _inner(self) -> Any:
        from .cvxpy_backend.engine import Engine
        from .cvxpy_backend.model import GeneralMethod

        return GeneralMethod(Engine(self.solver, self.options))

    def _rounds(self, interval: MetricInterval, monitor: Monitor) -> Iterator[int]:
        from .candidates import judged
        from .cvxpy_backend.model import reference_candidates
        from .stages import seek_infeasibility

        if self.working_set:
            yield from super()._rounds(interval, monitor)
            return
        candidates = reference_candidates(interval.problem, monitor, self._inner().engine)
        with interval.noting_failure():
            yield from judged(candidates, interval, monitor)
        yield from seek_infeasibility(interval, monitor)  # A solver's word for it is no proof.


@dataclass(frozen=True, kw_only=True)
class PublishedADMM(Backend):
    """The iteration of Dong (2018) as published, for comparison: "admm-published".

    It takes margin ratio with pair slacks and no tail, and runs 10,000 iterations by default.

    Parameters
    ----------
    penalty : float, default 1
    """

    penalty: float = 1.0

    name = "admm-published"

    def __post_init__(self) -> None:
        checks.as_number(self.penalty, "penalty", positive=True)

    def _rounds(self, interval: MetricInterval, monitor: Monitor) -> Iterator[int]:
        from .admm.published import published_candidates
        from .candidates import judged

        candidates = published_candidates(interval.problem, monitor, float(self.penalty))
        return judged(candidates, interval, monitor)


AnySolver = str | Backend | Solver

NAMED: dict[str, Callable[[], Backend]] = {
    "auto": Auto,
    "admm": ADMM,
    "ipm": InteriorPoint,
    "factored": Factored,
    "clarabel": lambda: Cvxpy("CLARABEL"),
    "scs": lambda: Cvxpy("SCS"),
    "osqp": lambda: Cvxpy("OSQP"),
    "admm-published": PublishedADMM,
}


def resolve(solver: AnySolver) -> Backend | Solver:
    """Return the solver object for a name or an object."""
    if isinstance(solver, str):
        checks.check_choice(solver.lower(), "solver", NAMED)
        return NAMED[solver.lower()]()
    if isinstance(solver, type) or not isinstance(solver, Backend | Solver):
        raise TypeError(
            f"solver must be one of {', '.join(map(repr, NAMED))}, a solver object, or an object "
            f"with a name and a run method, not {solver!r}."
        )
    return solver
