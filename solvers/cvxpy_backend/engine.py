"""Run one of cvxpy's solvers at a given accuracy, under a solve's limits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from ...problems.support import checks
from ...problems.support.clock import clock
from ..monitor.monitor import Monitor

FINEST_ACCURACY = 1e-11


@dataclass(frozen=True)
class Engine:
    """A cvxpy solver's name, and the caller's settings, which win over the derived ones."""

    name: str
    options: Mapping[str, Any]

    def __post_init__(self) -> None:
        if self.name not in ("CLARABEL", "SCS", "OSQP"):
            checks.check_choice(self.name, "cvxpy solver", cp.installed_solvers())

    def solve(self, programme: cp.Problem, accuracy: float, monitor: Monitor) -> None:
        """Leave a solution in the programme's variables, or raise `LinAlgError`."""
        settings = {**self._settings(max(accuracy, FINEST_ACCURACY), monitor), **self.options}
        began = clock()
        try:
            # These three steps are `programme.solve` without its warning about accuracy,
            # which the certificate judges instead.
            data, chain, inverse = programme.get_problem_data(self.name, solver_opts=settings)
            answer = chain.solve_via_data(programme, data, warm_start=True, solver_opts=settings)
            solution = chain.invert(answer, inverse)
        except (KeyboardInterrupt, SystemExit, TypeError):
            raise
        except BaseException as error:  # A panic in Clarabel is no Exception.
            raise np.linalg.LinAlgError(f"{self.name} failed ({error})") from error
        if isinstance(answer, dict) and answer["info"]["status"] == "interrupted":
            raise KeyboardInterrupt  # SCS catches the signal itself.
        unknown = np.full(solution.attr.get("num_iters") or 0, np.nan)
        monitor.count(began, unknown, unknown, np.nan)
        if solution.status not in cp.settings.SOLUTION_PRESENT:
            monitor.check_limits()
            raise np.linalg.LinAlgError(f"{self.name} failed with status {solution.status}")
        programme.unpack(solution)

    def _settings(self, accuracy: float, monitor: Monitor) -> dict[str, Any]:
        seconds = float(np.clip(monitor.deadline - clock(), 1e-6, 1e9))
        if self.name == "CLARABEL":
            return {
                "tol_gap_abs": 0.0,
                "tol_gap_rel": accuracy,
                "tol_feas": max(accuracy / 100, 1e-13),
                "max_iter": monitor.allowance(500),
                "time_limit": seconds,
                "max_threads": monitor.options.n_jobs,
            }
        residuals = {"eps_abs": accuracy / 10, "eps_rel": accuracy / 10}
        if self.name == "SCS":
            return {
                **residuals,
                "max_iters": max(monitor.allowance(100_000), 1),
                "time_limit_secs": seconds,
            }
        if self.name == "OSQP":
            limits = {"max_iter": max(monitor.allowance(200_000), 1), "time_limit": seconds}
            # Adapting its step makes OSQP cycle on linear programmes.
            return {**residuals, **limits, "polishing": True, "adaptive_rho": False, "rho": 1.0}
        return {}
