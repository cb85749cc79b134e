"""A primal-dual interior-point method on a small problem."""

import math

import numpy as np

from ...problems.support.arrays import Floats
from ...problems.support.clock import clock
from ...problems.support.diagonal import dense
from ..driver.monitor import Monitor
from ..linalg.normal_matrix import NormalMatrix
from ..models.subproblem import Iterate, Subproblem
from .cone import Cone, rescale
from .settings import INTERIOR
from .slacks import Slacks, central_slacks, update_weights
from .step import Newton, advance, measure


class InteriorPointMethod:
    """The inner solver behind "ipm"."""

    name, superlinear = "ipm", True

    def capacity(self, size: int, variables: int, scan_work: float) -> float:
        return 200 + 6 * variables + scan_work / (35 * variables**2 + 2500 * variables + 1.4e5)

    def memory(self, size: int, variables: int, constraints: int) -> float:
        return NormalMatrix.memory(size, variables, constraints)

    def minimise(
        self, small: Subproblem, start: Iterate, accuracy: float, monitor: Monitor
    ) -> Iterate:
        small, factor_at_start = small.written_out(), dense(start.factor)
        ends, point_budgets = small.point_slacks
        system = NormalMatrix(small.operator, small.starts, ends, monitor.workers)
        last = factor_at_start @ factor_at_start.T
        # A start that is close to the boundary and far from the optimum jams against it.
        spread = _spread(small, last, accuracy) if small.gap is None else _depth(small.gap)
        objective, cone, slacks = _central_start(small, system, last, spread)
        constraints, degree = len(small.bounds), slacks.shares.sum() + small.size
        shared = slice(len(slacks.primal) - len(point_budgets), None)
        curvature = dense(small.curvature)[system.svec.row, system.svec.column]
        hessian_diagonal = np.concatenate([curvature, point_budgets])
        gap, primal, dual = measure(objective, cone, slacks)
        best, least, milestone, stalled, setbacks = None, np.inf, np.inf, 0, 0
        for _ in range(INTERIOR.most_iterations):
            if least <= accuracy or stalled >= INTERIOR.patience or not monitor.allowance(1):
                break
            began = clock()
            update_weights(slacks)
            if len(point_budgets):
                hessian_diagonal[len(curvature) :] = slacks.dual[shared] / slacks.primal[shared]
            factor = (
                system.factor(slacks.weights, slacks.shifts, cone.metric, hessian_diagonal)
                if rescale(cone)
                else None
            )
            if factor is None:
                break  # Rounding has caught up with the iterates.
            bold = setbacks < INTERIOR.setbacks
            overrun = bold, bold and dual < INTERIOR.dual_lag * gap
            advance(objective, cone, slacks, factor, gap, gap / degree, overrun)
            before, (gap, primal, dual) = gap, measure(objective, cone, slacks)
            if gap > before:  # From now on, the primal and the dual step have one length.
                objective = objective._replace(same_lengths=True)
                setbacks += dual < gap  # Far from feasible, the gap has good reason to rise.
            monitor.count(began, [primal], [dual], gap / degree)
            monitor.observe(cone.primal, slacks.dual[:constraints])
            error = gap + primal + dual
            stalled += 1
            if error < INTERIOR.gain * milestone or gap > max(accuracy, INTERIOR.spent * error):
                stalled, milestone = 0, error
            if error < least:
                best, least = (cone.primal.copy(), slacks.dual[:constraints].copy()), error
        return start if best is None else Iterate(small.factor_of(best[0]), best[1])


def _central_start(
    small: Subproblem, system: NormalMatrix, last: Floats, spread: float
) -> tuple[Newton, Cone, Slacks]:
    """Move the last metric inside the cone, and centre everything else around it."""
    d = small.size
    metric = last + spread * np.eye(d)
    barrier = INTERIOR.barrier * spread / d
    dual = barrier * np.linalg.inv(metric)
    to_primal, to_dual, norm = np.zeros((3, d, d))
    cone = Cone(metric, (dual + dual.T) / 2, np.empty(d), to_primal, to_dual, norm, small.diagonal)
    objective = Newton(
        small.operator,
        system.svec,
        small.constraints.offset,
        dense(small.cost - small.curvature * small.centre),
        dense(small.curvature),
        np.empty((d, d)),
        small.penalised,
    )
    return objective, cone, central_slacks(small, small.residuals(metric), barrier)


def _depth(gap: float) -> float:
    """Return about how far a metric with this gap is from the optimum."""
    return min(max(math.sqrt(INTERIOR.spread_per_gap * gap), INTERIOR.least_spread), 1)


def _spread(small: Subproblem, metric: Floats, accuracy: float) -> float:
    """Return how far inside the cone to start.

    A hinge's constraints that were listed from a narrow band describe it only within the band.
    From a start outside, the way back takes a great many short steps.
    """
    spread = _depth(accuracy)
    if small.maximal.all():
        return spread
    residuals = small.residuals(metric)
    excess = np.abs(residuals - small.epigraph(residuals)[small.group_of])
    band = float(excess @ (small.bounds * ~small.maximal))
    return min(spread, max(INTERIOR.spread_per_band * band, INTERIOR.narrowest * spread))
