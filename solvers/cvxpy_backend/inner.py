"""A general solver inside the working-set loop: the fair baseline for the native ones."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from ...problems.maps.symbol import Symbol
from ...problems.support.diagonal import dense
from ...problems.terms.point_slack import incidence
from ..driver.monitor import Monitor
from ..models.subproblem import Iterate, Subproblem
from .engine import Engine
from .model import model_memory


@dataclass(frozen=True)
class GeneralMethod:
    """The inner solver behind `Cvxpy(name, working_set=True)`."""

    engine: Engine

    superlinear = True

    @property
    def name(self) -> str:
        return self.engine.name.lower()

    def capacity(self, size: int, variables: int, scan_work: float) -> float:
        return 200 + 6 * variables + scan_work / (500 * variables**2 + 1e6)

    def memory(self, size: int, variables: int, constraints: int) -> float:
        return model_memory(constraints, variables)

    def minimise(
        self, small: Subproblem, start: Iterate, accuracy: float, monitor: Monitor
    ) -> Iterate:
        small = small.written_out()
        M, (slack, price) = (
            Symbol(small.X, np.eye(small.size), small.diagonal, vector=small.diagonal),
            _slacks(small),
        )
        cost, roots = (
            M.inner(dense(small.cost)),
            np.sqrt(M.repeats * dense(small.curvature)[M.row, M.column] / 2),
        )
        if roots.any():
            cost += cp.sum_squares(cp.multiply(roots, M.entries - small.centre[M.row, M.column]))
        residuals = M.residuals(small.constraints)
        if given := len(small.matrices):
            matrices = small.matrices
            matrices = matrices if small.diagonal else matrices[:, M.row * small.size + M.column]
            values = cp.hstack([(matrices * M.repeats) @ M.entries, np.zeros(slack.size - given)])
            residuals -= values
        constraint = residuals <= slack
        # The loop scales the objective to 1, and general solvers prefer multipliers near 1.
        unit = float(np.median(small.typical))
        self.engine.solve(
            cp.Problem(cp.Minimize((cost + price) / unit), [constraint]), accuracy, monitor
        )
        return Iterate(small.factor_of(M.value()), unit * constraint.dual_value)


def _slacks(small: Subproblem) -> tuple[cp.Expression, cp.Expression]:
    m, (ends, point_budgets) = len(small.bounds), small.point_slacks
    excess = cp.Variable(m, nonneg=True)
    slack, price = excess, small.bounds @ excess
    grouped = np.isfinite(small.budgets)
    if grouped.any():
        epigraph = cp.Variable(len(grouped), nonneg=True)
        slack += cp.multiply(grouped[small.group_of], epigraph[small.group_of])
        price += np.where(grouped, small.budgets, 1.0) @ epigraph
    if len(ends):
        points = cp.Variable(len(point_budgets), nonneg=True)
        shared = incidence(ends, len(point_budgets)) @ points
        slack += cp.hstack([np.zeros(m - len(ends)), shared])
        price += point_budgets @ points
    return slack, price
