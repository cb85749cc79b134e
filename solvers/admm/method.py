"""ADMM on a small problem: choose penalties, iterate in batches, and choose them again."""

from dataclasses import dataclass, replace
from itertools import cycle
from typing import NamedTuple

import numpy as np

from ...problems.support.arrays import Floats
from ...problems.support.clock import clock
from ..linalg.normal_matrix import NormalMatrix
from ..linalg.operator import add_rows
from ..monitor.monitor import Ledger
from ..working_set.best_bounds import Bracket
from ..working_set.subproblem import Iterate, Subproblem
from .iteration import Operator, State, iterate

_BATCH = 20
_WORK_PER_BATCH = 2e8
_FIRST_RETUNE = 3  # In batches. The wait then grows, so the penalties settle and ADMM converges.
_PATIENCE = 25


class _Point(NamedTuple):
    """An iterate in the small problem's own coordinates, which outlives a change of penalties."""

    metric: Floats
    multipliers: Floats
    levels: Floats
    point_slacks: Floats


@dataclass(frozen=True)
class AlternatingDirections:
    """The inner solver behind "admm"."""

    penalty: float
    adaptive: bool
    relaxation: float
    acceleration: int

    superlinear = False

    def capacity(self, size: int, variables: int, scan_work: float) -> float:
        return 200 + 6 * variables + scan_work / (25 * variables**2 + 1750 * variables + 3e5)

    def memory(self, size: int, variables: int, rows: int) -> float:
        history = 16.0 * self.acceleration * (rows + variables)
        return NormalMatrix.memory(size, variables, rows) + history

    def minimise(
        self, small: Subproblem, start: Iterate, accuracy: float, ledger: Ledger
    ) -> Iterate:
        bracket = Bracket(small, start, accuracy, _PATIENCE * (1 if self.adaptive else 10))
        metric = start.factor @ start.factor.T
        residuals = small.residuals(metric)
        point = _Point(metric, start.multipliers, small.levels(residuals), small.halved(residuals))
        error, wait = 10 * accuracy, float(_FIRST_RETUNE)
        # Only a stalled loop asks for far more than `tol`. Firm penalties can be the cause, as they
        # slow M's drift along a nearly flat direction, so every other tuning is then softer.
        softenings = cycle([1.0, max(0.3 * ledger.options.tol / accuracy, 1.0) ** 3])
        while True:
            operator, state, scaling = self._tune(small, point, error * next(softenings), ledger)
            work = operator.factor.size + 4 * small.size * len(residuals) + 10 * small.size**3
            batch, batches = int(np.clip(_WORK_PER_BATCH / work, 1, _BATCH)), 0
            while batches < wait * _BATCH / batch or not self.adaptive:
                if bracket.closed or not (count := ledger.allowance(batch)):
                    return bracket.best
                began, sizes = clock(), np.empty((count, 2))
                iterate(operator, state, self.relaxation, sizes)
                if not np.isfinite(sizes[-1]).all():
                    return bracket.best
                typical_penalty = operator.rates.mean() if ledger.options.trace else 0.0
                ledger.count(began, sizes[:, 0], sizes[:, 1], typical_penalty)
                slacks = state.point[len(state.point) - len(small.point_budgets) :]
                point = _Point(
                    scaling @ state.metric @ scaling.T,
                    state.multipliers.copy(),
                    state.levels,
                    np.maximum(slacks, 0) / operator.point_roots,
                )
                reached = Iterate(small.factor_of(point.metric), point.multipliers)
                bracket.offer(reached, small.residuals(point.metric), point.point_slacks)
                batches += 1
            error, wait = max(bracket.gap, accuracy), 1.3 * wait

    def _tune(
        self, small: Subproblem, point: _Point, error: float, ledger: Ledger
    ) -> tuple[Operator, State, Floats]:
        """Return the iteration at fresh penalties, its state, and R with M = R (its M) R'."""
        d, residuals = small.size, small.residuals(point.metric)
        rates = self.penalty * _row_penalties(small, point, residuals, error)
        # One penalty cannot suit both the range of M and its null space; a congruence can.
        slope = small.gradient(point.metric) - add_rows(small.geometry, point.multipliers)
        balance = point.metric - d * slope
        values, axes = (np.diag(balance), np.eye(d)) if small.diagonal else np.linalg.eigh(balance)
        primal, dual = np.maximum(values, 0), np.maximum(-values, 0)
        stretch = np.sqrt(d * (primal + 0.3) / (4 * self.penalty * (dual + 0.3)))
        scaling, inverse = axes * np.sqrt(stretch), (axes / np.sqrt(stretch)).T

        scaled = replace(small, X=small.X @ scaling)
        system = NormalMatrix(scaled, ledger.workers)
        packing, point_rates = system.packing, self.penalty * np.minimum(small.point_budgets, 1)
        factor = system.factor(
            rates,
            np.zeros(len(small.budgets)),
            (scaling.T * small.stiffness) @ scaling,
            np.concatenate([np.ones(len(packing.row)), point_rates]),
        )
        if factor is None:
            raise np.linalg.LinAlgError("ADMM's linear system is not positive definite")
        cost = packing.pack(scaling.T @ (small.cost - small.curvature * small.centre) @ scaling)
        roots, point_roots = np.sqrt(rates), np.sqrt(point_rates)
        operator = Operator(
            scaled.geometry,
            packing,
            small.rows.offset,
            small.caps,
            small.starts,
            small.budgets,
            small.ends,
            rates,
            roots,
            point_roots,
            np.concatenate([cost, small.point_budgets]),
            factor,
        )
        copies = small.excess(residuals, np.zeros(len(small.budgets)), point.point_slacks)
        cone = inverse @ point.metric @ inverse.T - np.diag(dual * stretch / d)
        stacked = roots * copies + point.multipliers / roots, packing.pack(cone)
        state = np.concatenate([*stacked, point_roots * point.point_slacks])
        return operator, self._fresh_state(state, point.levels, len(rates), d), scaling

    def _fresh_state(self, point: Floats, levels: Floats, rows: int, size: int) -> State:
        depth, length = self.acceleration, len(point)
        return State(
            point,
            levels.copy(),
            np.zeros(rows),
            np.zeros((size, size)),
            np.zeros(length),
            np.zeros(length),
            np.empty((depth, length)),
            np.empty((depth, length)),
            np.zeros((depth, depth)),
            np.array([-1.0, np.inf]),
        )


def _row_penalties(small: Subproblem, point: _Point, residuals: Floats, error: float) -> Floats:
    """Hold the rows at their kinks firmly, and the rest loosely: those are only inertia."""
    width = np.sqrt(min(error, 0.1)) / 3 * small.sizes
    excess = small.excess(residuals, point.levels, point.point_slacks)
    # A violated row is inertia only once its multiplier has reached its cap.
    distance = np.abs(excess) / width * ((excess < 0) | (point.multipliers >= small.caps))
    typical = small.typical * np.where(np.isfinite(small.budgets)[small.run_of], 0.25, 1.0)
    return typical / width * np.maximum((1 + distance) ** -3.0, 1e-3 * np.sqrt(min(error, 0.1)))
