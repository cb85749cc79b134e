"""How fast each multiplier follows its residual, which is how sharp its smoothed hinge is."""

import numpy as np

from ...problems.rows.distances import distances
from ...problems.support.arrays import Floats
from ..working_set.subproblem import Subproblem

_MAXIMUM_WIDTH = 0.5
_WIDEST_HINGE = 0.8
_LAGGARDS, _HASTE, _MOST_HASTE, _FADING = 15, 5.0, 1000.0, 1.3


class Penalties:
    """Low penalties keep the descent well conditioned, so only the few that lag get high ones."""

    def __init__(self, small: Subproblem):
        self._small, self._haste = small, np.ones(len(small.bounds))
        anchor, near, far, _ = small.constraints
        # A long constraint bends the objective more at the same penalty.
        lengths = distances(small.X, anchor, near) + distances(small.X, anchor, far)
        for kind in (small.maximal, ~small.maximal):
            if kind.any():
                lengths[kind] /= np.median(lengths[kind]) or 1.0
        self._base = small.typical / small.sizes * np.clip(lengths, 0.05, 1e6) ** -0.75

    def at(self, excess: Floats, rank: int, accuracy: float) -> Floats:
        """Smooth the hinges over about as many constraints as the factor has degrees of freedom.

        Narrower, and the descent meets kinks; wider, and the multipliers are slow to settle.
        """
        small, width = self._small, _WIDEST_HINGE
        nearness = (np.abs(excess) / small.sizes)[~small.maximal]
        if (place := int(0.7 * rank * (small.size - rank / 2))) < len(nearness):
            spread = np.partition(nearness, place)[place]
            width = min(max(6 * spread, 0.02, 2 * np.sqrt(accuracy)), width)
        return self._base * self._haste / np.where(small.maximal, _MAXIMUM_WIDTH, width)

    def adapt(self, excess: Floats, multipliers: Floats, gradient_share: float) -> None:
        """Learn from a cycle, given the share of its gap that the gradient causes.

        Higher penalties settle the residuals sooner, and lower ones the gradient. The constraints
        that add most to the gap get a raise of their own, which fades.
        """
        small = self._small
        self._base *= 2.0 if gradient_share < 0.15 else 0.5 if gradient_share > 0.8 else 1.0
        room = np.minimum(small.bounds - multipliers, small.typical)
        costs = np.abs(excess) * np.where(excess > 0, room, multipliers)
        laggards = np.argsort(costs)[-min(_LAGGARDS, 1 + len(costs) // 50) :]
        self._haste = np.maximum(self._haste / _FADING, 1.0)
        self._haste[laggards] = np.minimum(self._haste[laggards] * _HASTE, _MOST_HASTE)
