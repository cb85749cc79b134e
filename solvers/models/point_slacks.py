"""The slacks that a small problem's last constraints share, one for each of their points."""

from typing import NamedTuple

import numpy as np

from ...problems.rows.listed import Listed
from ...problems.support.arrays import Floats, Ints
from ...problems.support.jit import kernel
from ...problems.terms.point_slack import share_budgets
from ..linalg.projection import budget_level

_MOST_SWEEPS = 200  # The slacks start from the last projection's, so a few sweeps usually do.
_SETTLED = 1e-10  # Of the largest slack: the change in a last sweep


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
