"""One cycle of preconditioned L-BFGS steps, during which the multipliers move on."""

import numpy as np

from ...problems.support.arrays import Bools, Floats
from ...problems.support.clock import clock
from ..linalg.lbfgs import Memory
from ..linalg.panels import product
from ..monitor.monitor import Monitor
from ..working_set.subproblem import Iterate
from .lagrangian import Evaluation, Lagrangian
from .preconditioner import precondition
from .settings import DESCENT


def descend(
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
    workers = monitor.workers
    basis, scale = precondition(lagrangian, factor, dual_slack, curved)
    at, memory, length = lagrangian.evaluate(factor), Memory(scale), DESCENT.first_length
    least = gradient = scale * product(basis.T, at.gradient, workers)
    mixed, steps = at.multipliers, DESCENT.steps[int(accuracy < DESCENT.tight)]
    # Only against a Frobenius term does a small fall mean that the bound loses as little.
    quadratic = lagrangian.small.penalised and not lagrangian.small.divergence
    small_fall, count = DESCENT.small_fall * accuracy * quadratic, 0
    while count < steps and monitor.allowance(1):
        began = clock()
        if count and count % DESCENT.update_every == 0:
            lagrangian.multipliers = at.multipliers
            at = lagrangian.evaluate(factor)
            gradient = scale * product(basis.T, at.gradient, workers)
        direction = memory.direction(gradient)
        move = product(basis, scale * direction, workers)
        fall, count = float(np.vdot(direction, gradient)), count + 1
        if (found := _search(lagrangian, factor, move, fall, length)) is None:
            break
        if -fall < small_fall and count % DESCENT.update_every > DESCENT.least_steps:
            count += -count % DESCENT.update_every  # Settled, so on to the next update.
        factor, at, length = found
        changed = scale * product(basis.T, at.gradient, workers)
        memory.add(length * direction, changed - gradient)
        gradient, length, share = changed, 1.0, _shortest_mix(least, changed)
        least, mixed = least + share * (changed - least), mixed + share * (at.multipliers - mixed)
        drift = (
            np.abs(at.multipliers - lagrangian.multipliers).sum() if monitor.options.trace else 0
        )
        monitor.count(began, [drift], [np.sqrt(np.vdot(gradient, gradient))], np.nan)
    return Iterate(factor, mixed)


def _search(
    lagrangian: Lagrangian, factor: Floats, move: Floats, fall: float, length: float
) -> tuple[Floats, Evaluation, float] | None:
    """Shorten a step until it ends less steeply uphill than it began downhill.

    Slopes stay accurate long after rounding has hidden the differences between values.
    """
    for _ in range(DESCENT.most_cuts if fall < 0 else 0):
        moved = factor + length * move
        at = lagrangian.evaluate(moved)
        rise = float(np.vdot(at.gradient, move))
        if rise <= -DESCENT.steepest_end * fall:
            return moved, at, length
        length *= max(DESCENT.shortest_cut, fall / (fall - rise))
    return None


def _shortest_mix(first: Floats, second: Floats) -> float:
    """Return the share of `second` in the shortest convex combination of the two."""
    offset = second - first
    share = -float(np.vdot(first, offset)) / (float(np.vdot(offset, offset)) or 1.0)
    return min(max(0.0, share), 1.0)
