"""The projection of multipliers onto their bounds and budgets, those of point slacks included."""

from typing import NamedTuple

import numpy as np

from ...problems.rows.listed import Listed
from ...problems.support.arrays import Floats, Ints
from ...problems.support.jit import kernel, subroutine
from ...problems.terms.point_slack import share_budgets


@subroutine
def _spent(shifted: Floats, penalties: Floats, bounds: Floats, level: float) -> tuple[float, float]:
    """Return the multipliers' total at a level, and the rate at which it falls there."""
    total = rate = 0.0
    for k in range(len(shifted)):
        value = shifted[k] - penalties[k] * level
        total += min(max(value, 0.0), bounds[k])
        rate += penalties[k] if 0.0 < value < bounds[k] else 0.0
    return total, rate


_MOST_SWEEPS = 200  # The slacks start from the last projection's, so a few sweeps usually do.
_SETTLED = 1e-10  # Of the largest slack: the change in a last sweep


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


class PointSlacks(NamedTuple):
    """The last `len(ends)` constraints each use the two slacks that `ends` names."""

    ends: Ints  # (shared constraints, 2)
    budgets: Floats  # The price of each slack

    @classmethod
    def of(cls, constraints: Listed, budgets: Floats) -> "PointSlacks":
        """Return the slacks of the points that some pairs use, given those of all points."""
        points, ends = np.unique(np.column_stack(constraints[::2]), return_inverse=True)
        return cls(ends.reshape(-1, 2), budgets[points])

    def __add__(self, other: "PointSlacks") -> "PointSlacks":  # type: ignore[override]
        ends = np.vstack([self.ends, other.ends + len(self.budgets)])
        return PointSlacks(ends, np.append(self.budgets, other.budgets))

    def subtract(self, slacks: Floats, residuals: Floats) -> Floats:
        """Take each constraint's two slacks off its residual, in place."""
        if len(self.ends):
            residuals[-len(self.ends) :] -= slacks[self.ends].sum(axis=1)
        return residuals

    def totals(self, values: Floats) -> Floats:
        """Return the sum of the values of each point's constraints."""
        if not len(self.ends):
            return self.budgets
        return np.bincount(self.ends.ravel(), values[-len(self.ends) :].repeat(2)).astype(float)

    def covering(self, residuals: Floats) -> Floats:
        """Return feasible slacks: half of each point's largest residual."""
        slacks = np.zeros(len(self.budgets))
        for end in self.ends.T if len(slacks) else ():
            np.maximum.at(slacks, end, residuals[-len(end) :] / 2)
        return slacks

    def affordable(self, multipliers: Floats) -> Floats:
        """Scale the multipliers so that no point overspends."""
        if not len(self.ends):
            return multipliers
        own, shared = np.split(multipliers, [-len(self.ends)])
        return np.append(own, share_budgets(shared, self.ends[:, 0], self.ends[:, 1], self.budgets))

    def project(self, shifted: Floats, penalties: Floats, bounds: Floats, slacks: Floats) -> Floats:
        """Return the last constraints' nearest multipliers within each budget; update `slacks`."""
        k = slice(-len(self.ends), None)
        return _project(self.ends, self.budgets, shifted[k], penalties[k], bounds[k], slacks)


NO_POINT_SLACKS = PointSlacks(np.empty((0, 2), np.int64), np.empty(0))


@kernel
def _project(
    ends: Ints, budgets: Floats, shifted: Floats, penalties: Floats, bounds: Floats, slacks: Floats
) -> Floats:
    """Descend on one slack at a time. With the others fixed, it is the level of one budget."""
    m, starts = len(ends), np.zeros(len(budgets) + 2, np.int64)
    for k in range(2 * m):
        starts[ends[k // 2, k % 2] + 2] += 1
    for point in range(len(budgets)):
        starts[point + 2] += starts[point + 1]
    # Each point's constraints lie side by side, from starts[point] on.
    partner, given = np.empty(2 * m, np.int64), np.empty(2 * m)
    rates, limits, own = np.empty(2 * m), np.empty(2 * m), np.empty(2 * m)
    for k in range(2 * m):
        row, side = k // 2, k % 2
        place = starts[ends[row, side] + 1]
        starts[ends[row, side] + 1] += 1
        partner[place], given[place] = ends[row, 1 - side], shifted[row]
        rates[place], limits[place] = penalties[row], bounds[row]
    for _ in range(_MOST_SWEEPS):
        change = largest = 0.0
        for point in range(len(budgets)):
            first, last = starts[point], starts[point + 1]
            for k in range(first, last):
                own[k] = given[k] - rates[k] * slacks[partner[k]]
            level = budget_level(
                own[first:last],
                rates[first:last],
                limits[first:last],
                budgets[point],
                slacks[point],
            )
            change, largest = max(change, abs(level - slacks[point])), max(largest, level)
            slacks[point] = level
        if change <= _SETTLED * largest:
            break
    multipliers = np.empty(m)
    for k in range(m):
        free = shifted[k] - penalties[k] * (slacks[ends[k, 0]] + slacks[ends[k, 1]])
        multipliers[k] = min(max(free, 0.0), bounds[k])
    return multipliers
