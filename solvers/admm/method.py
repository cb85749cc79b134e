"""ADMM on a small problem: choose penalties, iterate in batches, and choose them again."""

from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple

import numpy as np

from ...problems.support.arrays import Floats
from ...problems.support.clock import clock
from ...problems.support.psd import eigenpairs
from ...problems.terms.regulariser import Divergence
from ..linalg.normal_matrix import NormalMatrix
from ..linalg.operator import adjoint
from ..monitor.monitor import Monitor
from ..working_set.best_bounds import BestBounds
from ..working_set.subproblem import Iterate, Subproblem
from .iteration import Splitting, State, iterate

_BATCH = 20
_WORK_PER_BATCH = 2e8
_FIRST_RETUNE = 3  # In batches. The wait then grows, so the penalties settle and ADMM converges.
_PATIENCE = 25


class _Unscaled(NamedTuple):
    """An iterate in the small problem's own coordinates, which outlives a change of penalties."""

    metric: Floats
    multipliers: Floats
    epigraph: Floats
    point_slacks: Floats


@dataclass(frozen=True)
class AlternatingDirections:
    """The inner solver behind "admm"."""

    penalty: float = 1.0
    adaptive: bool = True
    relaxation: float = 1.6
    acceleration: int = 10

    name, superlinear = "admm", False

    def capacity(self, size: int, variables: int, scan_work: float) -> float:
        return 200 + 6 * variables + scan_work / (25 * variables**2 + 1750 * variables + 3e5)

    def memory(self, size: int, variables: int, constraints: int) -> float:
        history = 16.0 * self.acceleration * (constraints + variables)
        return NormalMatrix.memory(size, variables, constraints) + history

    def minimise(
        self, small: Subproblem, start: Iterate, accuracy: float, monitor: Monitor
    ) -> Iterate:
        small, start = small.written_out(), start._replace(factor=np.asarray(start.factor))
        best_bounds = BestBounds(small, start, accuracy, _PATIENCE * (1 if self.adaptive else 10))
        metric = start.factor @ start.factor.T
        residuals = small.residuals(metric)
        slacks = small.point_slacks.covering(residuals)
        point = _Unscaled(metric, start.multipliers, small.epigraph(residuals), slacks)
        error, wait = 10 * accuracy, float(_FIRST_RETUNE)
        # Only a stalled loop asks for far more than `tol`. Firm penalties can be the cause, as they
        # slow M's drift along a nearly flat direction, so every other tuning is then softer.
        softenings = cycle([1.0, max(0.3 * monitor.options.tol / accuracy, 1.0) ** 3])
        while True:
            splitting, state, scaling = self._tune(small, point, error * next(softenings), monitor)
            divergence = small.divergence and small.divergence.in_basis(scaling)
            work = splitting.factor.size + 4 * small.size * len(residuals) + 10 * small.size**3
            batch, batches = int(np.clip(_WORK_PER_BATCH / work, 1, _BATCH)), 0
            while batches < wait * _BATCH / batch or not self.adaptive:
                if best_bounds.closed or not (count := monitor.allowance(batch)):
                    return best_bounds.best
                began, sizes = clock(), np.empty((count, 2))
                self._iterate(splitting, state, divergence, sizes)
                if not np.isfinite(sizes[-1]).all():
                    return best_bounds.best
                typical_penalty = splitting.penalties.mean() if monitor.options.trace else 0.0
                monitor.count(began, sizes[:, 0], sizes[:, 1], typical_penalty)
                slacks = state.point[len(state.point) - len(slacks) :]
                point = _Unscaled(
                    scaling @ state.metric @ scaling.T,
                    state.multipliers.copy(),
                    state.epigraph,
                    np.maximum(slacks, 0) / splitting.point_roots,
                )
                monitor.observe(point.metric, point.multipliers)
                reached = Iterate(small.factor_of(point.metric), point.multipliers)
                best_bounds.offer(reached, small.residuals(point.metric), point.point_slacks)
                batches += 1
            error, wait = max(best_bounds.gap, accuracy), 1.3 * wait

    def _iterate(
        self, splitting: Splitting, state: State, divergence: Divergence | None, sizes: Floats
    ) -> None:
        """Run a batch. A divergence's prox takes the place of the projection."""
        if divergence is None:
            return iterate(splitting, state, self.relaxation, sizes)
        copy = state.point[len(splitting.offset) :][: len(splitting.svec.row)]
        for line in sizes:
            factor = divergence.prox(splitting.svec.unpack(copy), 1.0)
            state.metric[:] = factor @ factor.T
            iterate(splitting, state, self.relaxation, line[None])

    def _tune(
        self, small: Subproblem, point: _Unscaled, error: float, monitor: Monitor
    ) -> tuple[Splitting, State, Floats]:
        """Return the iteration at fresh penalties, its state, and R with M = R (its M) R'."""
        d, residuals = small.size, small.residuals(point.metric)
        penalties = self.penalty * _constraint_penalties(small, point, residuals, error)
        # One penalty cannot suit both the range of M and its null space; a congruence can.
        dual_slack = small.gradient(point.metric) - adjoint(small.operator, point.multipliers)
        values, axes = eigenpairs(
            point.metric - (not small.divergence) * d * dual_slack, small.diagonal
        )
        axes = np.asarray(axes)
        primal, dual = np.maximum(values, 0), np.maximum(-values, 0)
        stretch = np.sqrt(d * (primal + 0.3) / (4 * self.penalty * (dual + 0.3)))
        subgradient = -(axes * dual / d) @ axes.T
        if small.divergence:
            hessian_factor = small.divergence.hessian_factor(point.metric)
            stretch /= 1 + stretch * (axes * (hessian_factor @ axes)).sum(axis=0)
            subgradient = small.divergence.gradient(point.metric)
        scaling, inverse = axes * np.sqrt(stretch), (axes / np.sqrt(stretch)).T

        operator, (ends, point_budgets) = (
            small.operator._replace(X=small.X @ scaling),
            small.point_slacks,
        )
        system = NormalMatrix(operator, small.starts, ends, monitor.workers)
        svec, point_penalties = system.svec, self.penalty * np.minimum(point_budgets, 1)
        factor = system.factor(
            penalties,
            np.zeros(len(small.budgets)),
            (scaling.T * small.hessian_factor) @ scaling,
            np.concatenate([np.ones(len(svec.row)), point_penalties]),
        )
        if factor is None:
            raise np.linalg.LinAlgError("ADMM's linear system is not positive definite")
        cost = svec.pack(scaling.T @ (small.cost - small.curvature * small.centre) @ scaling)
        roots, point_roots = np.sqrt(penalties), np.sqrt(point_penalties)
        splitting = Splitting(
            operator,
            svec,
            small.constraints.offset,
            small.bounds,
            small.starts,
            small.budgets,
            ends,
            penalties,
            roots,
            point_roots,
            np.concatenate([cost, point_budgets]),
            factor,
            small.divergence is None,
        )
        copies = small.excess(residuals, np.zeros(len(small.budgets)), point.point_slacks)
        cone = inverse @ point.metric @ inverse.T + scaling.T @ subgradient @ scaling
        stacked = roots * copies + point.multipliers / roots, svec.pack(cone)
        state = np.concatenate([*stacked, point_roots * point.point_slacks])
        return splitting, self._fresh_state(state, point.epigraph, len(penalties), d), scaling

    def _fresh_state(self, point: Floats, epigraph: Floats, constraints: int, size: int) -> State:
        depth, length = self.acceleration, len(point)
        return State(
            point,
            epigraph.copy(),
            np.zeros(constraints),
            np.zeros((size, size)),
            np.zeros(length),
            np.zeros(length),
            np.empty((depth, length)),
            np.empty((depth, length)),
            np.zeros((depth, depth)),
            np.array([-1.0, np.inf]),
        )


def _constraint_penalties(
    small: Subproblem, point: _Unscaled, residuals: Floats, error: float
) -> Floats:
    """Hold the constraints at their kinks firmly, and the rest loosely: those are only inertia."""
    width = np.sqrt(min(error, 0.1)) / 3 * small.sizes
    excess = small.excess(residuals, point.epigraph, point.point_slacks)
    # A violated constraint is inertia only once its multiplier has reached its bound.
    distance = np.abs(excess) / width * ((excess < 0) | (point.multipliers >= small.bounds))
    typical = small.typical * np.where(np.isfinite(small.budgets)[small.group_of], 0.25, 1.0)
    return typical / width * np.maximum((1 + distance) ** -3.0, 1e-3 * np.sqrt(min(error, 0.1)))
