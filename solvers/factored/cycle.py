"""One cycle of the method of multipliers: L-BFGS steps, and a multiplier update after every few."""

import numpy as np

from ...problems.support.arrays import Bools, Floats
from ...problems.support.clock import clock
from ..driver.monitor import Monitor
from ..linalg.lbfgs import Memory, Point, descend
from ..linalg.panels import product
from ..models.subproblem import Iterate
from .lagrangian import Lagrangian
from .preconditioner import precondition
from .settings import DESCENT


def run_cycle(
    lagrangian: Lagrangian,
    factor: Floats,
    dual_slack: Floats,
    curved: Bools,
    accuracy: float,
    monitor: Monitor,
) -> Iterate:
    """Return the last factor, and the mix of the steps' multipliers with the least gradient.

    The bound loses what is left of the gradient, and that swings widely from step to step.
    """
    workers, small = monitor.workers, lagrangian.small
    basis, scale = precondition(lagrangian, factor, dual_slack, curved)

    def evaluate(x: Floats) -> Point:
        """Leave out the value, whose changes rounding hides long before it hides the slopes."""
        moved = factor + product(basis, scale * x, workers)
        with np.errstate(over="ignore", invalid="ignore"):  # A trial step may be far too long.
            gradient, multipliers = lagrangian.evaluate(moved)
            gradient = scale * product(basis.T, gradient, workers)
        return Point(x, 0.0, gradient, Iterate(moved, multipliers))

    point, memory = evaluate(np.zeros_like(scale)), Memory(scale, DESCENT.memory)
    points = descend(evaluate, point, 0.0, memory, DESCENT.first_length)
    least, mixed = point.gradient, point.details.multipliers
    # Only against a Frobenius term does a small decrease mean that the bound loses as little.
    small_decrease = DESCENT.small_decrease * accuracy * (small.penalised and not small.divergence)
    count, steps = 0, DESCENT.steps[int(accuracy < DESCENT.tight)]
    while count < steps and monitor.allowance(1):
        began = clock()
        if count and count % DESCENT.update_every == 0:
            lagrangian.multipliers = point.details.multipliers
            point = evaluate(point.x)
            points = descend(evaluate, point, 0.0, memory, 1.0)
        last, point, count = point, next(points, point), count + 1
        if point is last:
            break
        decrease = float(np.vdot(last.x - point.x, last.gradient))
        if decrease < small_decrease and count % DESCENT.update_every > DESCENT.least_steps:
            count += -count % DESCENT.update_every  # It has settled, so on to the next update.
        multipliers, share = point.details.multipliers, _shortest_mix(least, point.gradient)
        least, mixed = (
            least + share * (point.gradient - least),
            mixed + share * (multipliers - mixed),
        )
        change = np.abs(multipliers - lagrangian.multipliers).sum() if monitor.options.trace else 0
        monitor.count(began, [change], [np.sqrt(np.vdot(point.gradient, point.gradient))], np.nan)
    # A smooth loss's tangent is taken at the factor, so the other multipliers must be its own.
    return point.details if small.smooth else Iterate(point.details.factor, mixed)


def _shortest_mix(first: Floats, second: Floats) -> float:
    """Return the share of `second` in the shortest convex combination of the two."""
    offset = second - first
    share = -float(np.vdot(first, offset)) / (float(np.vdot(offset, offset)) or 1.0)
    return min(max(0.0, share), 1.0)
