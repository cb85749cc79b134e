"""Run one of cvxpy's solvers at a given accuracy, under a solve's limits."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import cvxpy as cp
import numpy as np

from ...problems.support import checks
from ...problems.support.clock import clock
from ..driver.monitor import Monitor
from .ctrl_c import run_sharing_ctrl_c

FINEST_ACCURACY = 1e-11
_LEEWAY = 1.25  # A limit that is estimated from the load allows for the load to rise this much.
_DEPENDENCIES = ("CLARABEL", "SCS", "OSQP")
_installed = cache(cp.installed_solvers)  # Each call tries to import every solver.
_CAUGHT_CTRL_C = {
    "SCS": lambda answer: answer["info"]["status"] == "interrupted",
    "OSQP": lambda answer: answer.info.status == "interrupted",
}


class _Unsupported(ValueError):
    """The solver cannot take this kind of problem, whatever its numbers."""


@dataclass(frozen=True)
class Engine:
    """A cvxpy solver's name, and the caller's settings, which win over the derived ones."""

    name: str
    options: Mapping[str, Any]

    def __post_init__(self) -> None:
        installed = _installed()
        if self.name in _DEPENDENCIES and self.name not in installed:
            raise ImportError(f"{self.name} is not installed: pip install {self.name.lower()}")
        checks.check_choice(self.name, "cvxpy solver", installed)
        if self.options:
            self._check_options()

    def solve(self, programme: cp.Problem, accuracy: float, monitor: Monitor) -> None:
        """Leave a solution in the programme's variables, or raise `LinAlgError`."""
        began = clock()
        try:
            solution = self._in_time(self._runner(programme), accuracy, monitor)
        except (KeyboardInterrupt, SystemExit, MemoryError, TypeError, _Unsupported):
            raise
        except BaseException as error:  # A panic in Clarabel is no Exception.
            raise np.linalg.LinAlgError(f"{self.name} failed ({error})") from error
        unknown = np.full(solution.attr.get("num_iters") or 0, np.nan)
        monitor.count(began, unknown, unknown, np.nan)
        if solution.status not in cp.settings.SOLUTION_PRESENT:
            monitor.check_limits()
            raise np.linalg.LinAlgError(f"{self.name} failed with status {solution.status}")
        with np.errstate(divide="ignore", invalid="ignore"):  # It values logarithms of about 0.
            programme.unpack(solution)

    def _in_time(self, run: Callable[..., Any], accuracy: float, monitor: Monitor) -> Any:
        """Return the solution of a run that had all of the time that is left.

        A solver's limit is on the wall clock, which on a busy machine outruns a solve that counts
        CPU seconds. A run that this cuts short is not counted, and is made again with longer.
        """
        stretch, warm = 1.0, True
        while True:
            began, wall = clock(), time.perf_counter()
            limit = float(np.clip(stretch * (monitor.deadline - began), 1e-6, 1e9))
            derived = self._settings(max(accuracy, FINEST_ACCURACY), limit, monitor)
            if (solution := run(_overlaid(derived, self.options), warm)) is None:
                continue
            spent, wall = clock() - began, time.perf_counter() - wall
            if solution.status == cp.OPTIMAL or wall < limit or not monitor.allowance(1):
                return solution
            monitor.overlook(spent)
            # OSQP alone would go on from the run that was not counted.
            stretch, warm = _LEEWAY * wall / max(spent, 1e-9), self.name != "OSQP"

    def _runner(self, programme: cp.Problem) -> Callable[..., Any]:
        """Return a function from settings to a solution, or to None after a survived Ctrl-C.

        These are the steps of `programme.solve` without its warning about accuracy, which the
        certificate judges instead.
        """
        try:
            data, chain, inverse = programme.get_problem_data(
                self.name, solver_opts=_overlaid({}, self.options)
            )
        except cp.SolverError as error:
            raise _Unsupported(
                f"{self.name} lacks a cone that this problem needs. A full matrix needs the "
                "semidefinite cone, which diagonal=True avoids; a Frobenius term and "
                'working_set=True need a quadratic objective. "clarabel" and "scs" take them all.'
            ) from error

        def run(settings: dict[str, Any], warm: bool = False) -> Any:
            verbose = settings.pop("verbose", False)
            call = partial(chain.solve_via_data, programme, data, warm, verbose, settings)
            caught = _CAUGHT_CTRL_C.get(self.name)
            answer = run_sharing_ctrl_c(call, caught) if caught else call()
            return None if answer is None else chain.invert(answer, inverse)

        return run

    def _check_options(self) -> None:
        """Try the options on a trivial programme, where no failure can be a numerical one."""
        x = cp.Variable(1)
        # Options are refused at the start, and good ones may keep an iteration going for ever.
        limit = self._limited_to(0.01) if self.name in _DEPENDENCIES else {}
        try:
            quiet = _overlaid(limit, self.options) | {"verbose": False}
            self._runner(cp.Problem(cp.Minimize(cp.sum(x)), [x >= 1]))(quiet)
        except Exception as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{self.name} refuses the options {dict(self.options)}: {error}") from error

    def _settings(self, accuracy: float, seconds: float, monitor: Monitor) -> dict[str, Any]:
        settings = self._limited_to(seconds)
        residuals = {"eps_abs": accuracy / 10, "eps_rel": accuracy / 10}
        if self.name == "CLARABEL":
            settings |= {
                "tol_gap_abs": 0.0,
                "tol_gap_rel": accuracy,
                "tol_feas": max(accuracy / 100, 1e-13),
                # With logarithms, its early switch to dual scaling stalls among many constraints.
                "min_switch_step_length": 1e-3,
                "max_iter": monitor.allowance(500),
                "max_threads": monitor.options.n_jobs,
            }
        elif self.name == "SCS":
            settings |= {**residuals, "max_iters": max(monitor.allowance(100_000), 1)}
            if "linear_solver" not in self.options:
                # This selects QDLDL in every version. MKL, the newer default, is slower here.
                settings["use_indirect"] = False
        elif self.name == "OSQP":
            settings |= {**residuals, "max_iter": max(monitor.allowance(200_000), 1)}
            # Adapting its step makes OSQP cycle on linear programmes.
            settings |= {"polishing": True, "adaptive_rho": False, "rho": 1.0}
        return settings

    def _limited_to(self, seconds: float) -> dict[str, Any]:
        if self.name in ("CLARABEL", "OSQP", "HIGHS"):
            return {"time_limit": seconds}
        if self.name == "SCIPY":
            return {"scipy_options": {"time_limit": seconds}}
        return {"time_limit_secs": seconds} if self.name == "SCS" else {}


def _overlaid(derived: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Merge settings, nested ones too, into new dicts: cvxpy edits those that it is given."""
    return dict(derived) | {
        key: derived.get(key, {}) | value if isinstance(value, dict) else value
        for key, value in options.items()
    }
