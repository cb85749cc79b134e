"""The projection of multipliers onto their bounds and budgets."""

import numpy as np

from ...problems.support.arrays import Floats, Ints
from ...problems.support.jit import kernel, subroutine


@subroutine
def _spent(shifted: Floats, penalties: Floats, bounds: Floats, level: float) -> tuple[float, float]:
    """Return the multipliers' total at a level, and the rate at which it falls there."""
    total = rate = 0.0
    for k in range(len(shifted)):
        value = shifted[k] - penalties[k] * level
        total += min(max(value, 0.0), bounds[k])
        rate += penalties[k] if 0.0 < value < bounds[k] else 0.0
    return total, rate


@kernel
def budget_level(
    shifted: Floats, penalties: Floats, bounds: Floats, budget: float, guess: float
) -> float:
    """Return the least t >= 0 with sum clip(shifted - penalties t, 0, bounds) <= budget.

    This is a bisection. The total is piecewise linear, so a Newton step replaces the midpoint
    whenever it stays inside the bracket, and a good guess ends it in a step or two.
    """
    low, high, level = -1.0, np.inf, guess
    for _ in range(200):
        total, rate = _spent(shifted, penalties, bounds, level)
        if abs(total - budget) <= 1e-13 * budget or (level == 0.0 and total <= budget):
            return level
        if total > budget:
            low = level
        else:
            high = level
        level = max(level + (total - budget) / rate, 0.0) if rate > 0.0 else -1.0
        if not low < level < high:
            if high == np.inf:
                high = 0.0
                for k in range(len(shifted)):
                    high = max(high, shifted[k] / penalties[k])
            level = 0.0 if low < 0.0 else (low + high) / 2
            if not low < level < high:
                break
    return high


@kernel
def project_multipliers(
    shifted: Floats,
    penalties: Floats,
    bounds: Floats,
    starts: Ints,
    budgets: Floats,
    epigraph: Floats,
) -> Floats:
    """Return the nearest multipliers in their sets, in the norm weighted by 1 / penalties.

    By Moreau's identity this is the prox of each loss: a clip for the hinge, and for a group
    with a budget the bisection prox. `epigraph` holds each group's threshold, and is updated.
    """
    multipliers = np.empty(len(shifted))
    for group in range(len(budgets)):
        first, last = starts[group], starts[group + 1]
        if budgets[group] < np.inf:
            epigraph[group] = budget_level(
                shifted[first:last],
                penalties[first:last],
                bounds[first:last],
                budgets[group],
                epigraph[group],
            )
        level = epigraph[group]
        for k in range(np.uint64(first), np.uint64(last)):
            multipliers[k] = min(max(shifted[k] - penalties[k] * level, 0.0), bounds[k])
    return multipliers
