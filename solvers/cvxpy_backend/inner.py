"""A general solver inside the working-set loop: the fair baseline for the native ones."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from ...problems.terms.slack_programme import incidence
from ..linalg.normal_matrix import svec
from ..monitor.monitor import Monitor
from ..working_set.subproblem import Iterate, Subproblem
from .engine import Engine
from .model import model_memory


@dataclass(frozen=True)
class GeneralMethod:
    """The inner solver behind `Cvxpy(name, working_set=True)`."""

    engine: Engine

    superlinear = True

    def capacity(self, size: int, variables: int, scan_work: float) -> float:
        return 200 + 6 * variables + scan_work / (500 * variables**2 + 1e6)

    def memory(self, size: int, variables: int, matrix: int) -> float:
        return model_memory(matrix, variables)

    def minimise(
        self, small: Subproblem, start: Iterate, accuracy: float, monitor: Monitor
    ) -> Iterate:
        row, column, scale, size = svec(small.size, small.diagonal)
        entries: cp.Expression
        if small.diagonal:
            variable = entries = cp.Variable(size, nonneg=True)
        else:
            variable = cp.Variable((size, size), PSD=True)
            entries = variable[row, column]
        repeats = scale**2
        hessian_diagonal = np.sqrt(repeats * small.curvature[row, column] / 2)
        cost = (repeats * small.cost[row, column]) @ entries
        if hessian_diagonal.any():
            cost += cp.sum_squares(
                cp.multiply(hessian_diagonal, entries - small.centre[row, column])
            )

        anchor, near, far, offset = small.constraints
        v, u = small.X[anchor] - small.X[near], small.X[anchor] - small.X[far]
        matrix = repeats * (v[:, row] * v[:, column] - u[:, row] * u[:, column])
        slack, price = _slacks(small)
        constraint = offset + matrix @ entries <= slack
        # The loop scales the objective to 1, and general solvers prefer multipliers near 1.
        unit = float(np.median(small.typical))
        self.engine.solve(
            cp.Problem(cp.Minimize((cost + price) / unit), [constraint]), accuracy, monitor
        )
        value = np.asarray(variable.value)
        metric = np.diag(value) if small.diagonal else value
        return Iterate(small.factor_of(metric), unit * constraint.dual_value)


def _slacks(small: Subproblem) -> tuple[cp.Expression, cp.Expression]:
    m = len(small.bounds)
    excess = cp.Variable(m, nonneg=True)
    slack, price = excess, small.bounds @ excess
    grouped = np.isfinite(small.budgets)
    if grouped.any():
        epigraph = cp.Variable(len(grouped), nonneg=True)
        slack += cp.multiply(grouped[small.group_of], epigraph[small.group_of])
        price += np.where(grouped, small.budgets, 1.0) @ epigraph
    if len(small.ends):
        points = cp.Variable(len(small.point_budgets), nonneg=True)
        shared = incidence(small.ends, len(small.point_budgets)) @ points
        slack += cp.hstack([np.zeros(m - len(small.ends)), shared])
        price += small.point_budgets @ points
    return slack, price
