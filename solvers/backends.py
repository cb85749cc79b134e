"""The solvers that callers can name or configure.

Each imports its machinery when it first runs, which keeps `import marginratio` quick.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..problems.problem import Problem
from ..problems.support import checks
from ..problems.terms.term import CONIC, Structure
from .monitor.candidates import Solver, judge
from .monitor.monitor import Monitor


class Backend(ABC):
    """A built-in solver. It is only settings, so one object can serve many solves at once."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The name that results carry."""

    @property
    def _takes(self) -> frozenset[Structure]:
        return frozenset(Structure)

    def _refusal(self, problem: Problem) -> str | None:
        """Name what this solver cannot take, if the problem has any such thing."""
        for term in problem.terms:
            if term.structure not in self._takes:
                return f"a {type(term).__name__} term"
        return None

    def _check(self, problem: Problem) -> None:
        """Refuse, by name, a term that this solver cannot take."""
        if refusal := self._refusal(problem):
            others = (name for name in _GENERAL if not NAMED[name]()._refusal(problem))
            raise ValueError(
                f'"{self.name}" cannot take {refusal}. Choose from {", ".join(map(repr, others))}.'
            )

    @abstractmethod
    def _drive(self, monitor: Monitor) -> None:
        """Offer metrics and bounds to the monitor until it is solved, or no more can be done."""


def _run_loop(route: Any, monitor: Monitor, **settings: Any) -> None:
    from .continuation import solve_and_finish
    from .working_set.loop import run_loop

    solve_and_finish(monitor, lambda: run_loop(route, monitor, **settings))


class Auto(Backend):
    """The fastest native route for a problem's shape and tolerance."""

    name = "auto"

    def _drive(self, monitor: Monitor) -> None:
        from .routing import fastest_method, other_methods
        from .smooth.loop import run_smooth

        if monitor.objective.is_smooth:
            run_smooth(monitor)
        else:
            _run_loop(fastest_method, monitor, working_set=None, fallbacks=other_methods)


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

    def _drive(self, monitor: Monitor) -> None:
        from .admm.method import AlternatingDirections

        depth = ADMM.acceleration if self.acceleration is True else int(self.acceleration)
        penalty, relaxation = float(self.penalty or 1.0), float(self.relaxation)
        method = AlternatingDirections(penalty, self.adaptive, relaxation, depth)
        _run_loop(lambda *_: method, monitor, working_set=self.working_set)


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
    _takes = CONIC

    def __post_init__(self) -> None:
        checks.as_flag(self.working_set, "working_set")

    def _drive(self, monitor: Monitor) -> None:
        from .ipm.method import InteriorPointMethod

        method = InteriorPointMethod(whole=not self.working_set)
        _run_loop(lambda *_: method, monitor, working_set=self.working_set)


@dataclass(frozen=True)
class Factored(Backend):
    """The method of multipliers on a factor of M, "factored", which suits many features.

    With only smooth losses it needs no multipliers, and is a preconditioned L-BFGS.
    """

    name = "factored"

    def _drive(self, monitor: Monitor) -> None:
        from .factored.method import FactoredMethod
        from .smooth.loop import run_smooth

        if monitor.objective.is_smooth:
            run_smooth(monitor)
        else:
            _run_loop(lambda *_: FactoredMethod(), monitor)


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
    def _takes(self) -> frozenset[Structure]:
        return CONIC if self.working_set or self.solver == "OSQP" else frozenset(Structure)

    def _drive(self, monitor: Monitor) -> None:
        if self.solver == "OSQP" and not monitor.problem.diagonal:
            raise ValueError(
                "OSQP has no semidefinite cone, so it needs diagonal=True. For a full matrix use "
                '"auto", "admm", "ipm", "clarabel" or "scs".'
            )
        from .continuation import seek_infeasibility
        from .cvxpy_backend.engine import Engine
        from .cvxpy_backend.inner import GeneralMethod
        from .cvxpy_backend.reference import reference_candidates

        engine = Engine(self.solver, self.options)
        if self.working_set:
            _run_loop(lambda *_: GeneralMethod(engine), monitor)
        else:
            try:
                judge(reference_candidates(monitor, engine), monitor)
            except np.linalg.LinAlgError:
                seek_infeasibility(monitor)  # A solver's word that it is infeasible is no proof.
                raise
            seek_infeasibility(monitor)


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

    def _drive(self, monitor: Monitor) -> None:
        from .admm.published import published_candidates

        judge(published_candidates(monitor, float(self.penalty)), monitor)


AnySolver = str | Backend | Solver

_GENERAL = ("auto", "admm", "ipm", "factored", "clarabel", "scs")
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
