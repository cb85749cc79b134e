"""The best metric and the best multipliers that a first-order method has passed."""

import numpy as np

from ...problems.support.arrays import Floats
from ...problems.support.multiples import best_multiple, feasible_multiples
from .settings import SMOOTH_ROWS
from .subproblem import Iterate, Subproblem

_GAIN = 0.8  # A gap that falls by less is noise.
_HARD = 0.1  # A margin is hard if multipliers stay under this share of their bounds.
_STRETCHES = (1.5, 1.04), (1.0, 4.0)  # A round may stretch M by these ratios, up to fourfold.


class BestBounds:
    """Neither bound improves steadily, so each is kept apart."""

    def __init__(self, small: Subproblem, start: Iterate, accuracy: float, patience: int):
        self._small, self._accuracy, self._patience = small, accuracy, patience
        self._factor, self._multipliers = start
        self._upper = np.inf if len(small.point_slacks.ends) else small.value(start)[0]
        self._first, self._latest_gain, self._lower = self._upper, np.inf, -np.inf
        self._offers, self._last_gain, self._reference = 0, 0, np.inf
        self.gradient_share = 1.0  # Of the gap, at the last iterate

    @property
    def gap(self) -> float:
        return self._upper - self._lower

    @property
    def closed(self) -> bool:
        """Whether the gap is small enough, or has stopped falling."""
        idle = self._offers - self._last_gain
        if self.gap <= self._accuracy or idle >= self._patience + self._last_gain // 2:
            return True
        # The true objective cannot fall by more than its gap, so beyond that the sample misleads.
        gained, small = self._first - self._upper, self._small
        if 2 * (small.gap + self._accuracy) < gained < np.inf and not small.lists_all:
            return True
        # A tangent's bound lags far behind the metric. After a long step, the next model will do
        # more for both than settling this one would.
        settled = 0 <= self._latest_gain < SMOOTH_ROWS.settled * gained < np.inf
        return self._small.smooth and settled and gained > self._accuracy

    @property
    def best(self) -> Iterate:
        """The best iterate, stretched for as long as that lowers a smooth objective.

        Over long distances a softmax bends sharply in each one, but hardly when all grow together.
        Penalties that suit the first leave a first-order method almost unable to do the second.
        """
        small = self._small

        def stretched(multiple: float) -> Iterate:
            return Iterate(np.sqrt(multiple) * self._factor, self._multipliers)

        if small.smooth and not len(small.point_slacks.ends):
            least, multiple = best_multiple(
                lambda t: small.value(stretched(t))[0], 1.0, *_STRETCHES
            )
            if least < self._upper - self._accuracy:
                return stretched(multiple)
        return Iterate(self._factor, self._multipliers)

    def offer(self, at: Iterate, residuals: Floats, point_slacks: Floats) -> None:
        """Consider an iterate."""
        small, accuracy, metric = self._small, self._accuracy, at.factor @ at.factor.T
        at = Iterate(at.factor, small.point_slacks.affordable(at.multipliers))
        upper = small.smooth_part(metric) + small.loss(residuals, point_slacks)
        lower, shortfall = small.floor(metric, residuals, at.multipliers, accuracy)
        if small.smooth:  # The bound is the tangent's at this metric, so the two stay together.
            self._latest_gain = self._upper - upper
            if upper - lower < self.gap or upper < self._upper - min(self.gap / 2, accuracy):
                self._upper, self._lower, (self._factor, self._multipliers) = upper, lower, at
        else:
            if upper < self._upper:
                self._upper, self._factor = upper, at.factor
            if not len(point_slacks):
                self._offer_stretched(at, residuals)
            if lower > self._lower or self._lower == -np.inf:
                self._lower, self._multipliers = lower, at.multipliers
        self._offers += 1
        self.gradient_share = shortfall / self.gap if 0 < self.gap < np.inf else 1.0
        if self.gap < _GAIN * self._reference:
            self._last_gain, self._reference = self._offers, self.gap

    def _offer_stretched(self, at: Iterate, residuals: Floats) -> None:
        """Where a margin is all but hard, a tiny violation costs more than stretching M past it."""
        small, offset = self._small, self._small.constraints.offset
        hard = small.typical * (1 + small.size * small.maximal) < _HARD * small.bounds
        hard &= (at.multipliers < small.bounds) & (residuals > 0) & (residuals < _HARD * offset)
        if hard.any():
            factor = np.sqrt(feasible_multiples(offset[hard], residuals[hard])[0]) * at.factor
            if (upper := small.value(Iterate(factor, at.multipliers))[0]) < self._upper:
                self._upper, self._factor = upper, factor
