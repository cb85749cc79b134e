"""A general solver inside the working-set loop: the fair baseline for the native ones."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from ...problems.terms.slack_programme import incidence
from ..linalg.normal_matrix import packing
from ..monitor.monitor import Ledger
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

    def memory(self, size: int, variables: int, rows: int) -> float:
        return model_memory(rows, variables)

    def minimise(
        self, small: Subproblem, start: Iterate, accuracy: float, ledger: Ledger
    ) -> Iterate:
        row, column, scale, size = packing(small.size, small.diagonal)
        entries: cp.Expression
        if small.diagonal:
            variable = entries = cp.Variable(size, nonneg=True)
        else:
            variable = cp.Variable((size, size), PSD=True)
            entries = variable[row, column]
        repeats = scale**2
        bends = np.sqrt(repeats * small.curvature[row, column] / 2)
        cost = (repeats * small.cost[row, column]) @ entries
        if bends.any():
            cost += cp.sum_squares(cp.multiply(bends, entries - small.centre[row, column]))

        anchor, near, far, offset = small.rows
        v, u = small.X[anchor] - small.X[near], small.X[anchor] - small.X[far]
        rows = repeats * (v[:, row] * v[:, column] - u[:, row] * u[:, column])
        slack, price = _slacks(small)
        constraint = offset + rows @ entries <= slack
        # The loop scales the objective to 1, and general solvers prefer multipliers near 1.
        unit = float(np.median(small.typical))
        self.engine.solve(
            cp.Problem(cp.Minimize((cost + price) / unit), [constraint]), accuracy, ledger
        )
        value = np.asarray(variable.value)
        metric = np.diag(value) if small.diagonal else value
        return Iterate(small.factor_of(metric), unit * constraint.dual_value)


def _slacks(small: Subproblem) -> tuple[cp.Expression, cp.Expression]:
    m = len(small.caps)
    excess = cp.Variable(m, nonneg=True)
    slack, price = excess, small.caps @ excess
    grouped = np.isfinite(small.budgets)
    if grouped.any():
        levels = cp.Variable(len(grouped), nonneg=True)
        slack += cp.multiply(grouped[small.run_of], levels[small.run_of])
        price += np.where(grouped, small.budgets, 1.0) @ levels
    if len(small.ends):
        points = cp.Variable(len(small.point_budgets), nonneg=True)
        shared = incidence(small.ends, len(small.point_budgets)) @ points
        slack += cp.hstack([np.zeros(m - len(small.ends)), shared])
        price += small.point_budgets @ points
    return slack, price
