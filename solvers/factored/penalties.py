"""How fast each multiplier follows its residual, which is how sharp its smoothed hinge is."""

import numpy as np

from ...problems.rows.distances import distances
from ...problems.support.arrays import Floats
from ..working_set.subproblem import Subproblem
from .settings import PENALTY


class Penalties:
    """Low penalties keep the descent well conditioned, so only the few that lag get high ones."""

    def __init__(self, small: Subproblem):
        self._small, self._haste = small, np.ones(len(small.bounds))
        anchor, near, far, _ = small.constraints
        lengths = distances(small.X, anchor, near) + distances(small.X, anchor, far)
        for kind in (small.maximal, ~small.maximal):
            if kind.any():
                lengths[kind] /= np.median(lengths[kind]) or 1.0
        lengths = np.clip(lengths, *PENALTY.lengths)
        self._base = small.typical / small.sizes / lengths**PENALTY.length_power
        self._level, self._least = 1.0, np.zeros(len(lengths))
        if small.penalised and not small.divergence and small.hessian_factor.all():
            # The curvature resists a constraint, whose multiplier is slow unless it matches that.
            Y = small.X / np.sqrt(small.hessian_factor)
            give = distances(Y, anchor, near) ** 2 + distances(Y, anchor, far) ** 2
            self._least = PENALTY.per_curvature / give.clip(
                PENALTY.lengths[0] * np.median(give) or 1.0
            )

    def at(self, excess: Floats, rank: int, accuracy: float) -> Floats:
        """Smooth the hinges over about as many constraints as the factor has degrees of freedom."""
        small, (least, width) = self._small, PENALTY.widths
        nearness = (np.abs(excess) / small.sizes)[~small.maximal]
        if (place := int(PENALTY.free_share * rank * (small.size - rank / 2))) < len(nearness):
            spread = np.partition(nearness, place)[place]
            width = min(max(PENALTY.width_per_spread * spread, least, 2 * np.sqrt(accuracy)), width)
        widths = np.where(small.maximal, PENALTY.maximum_width, width)
        return self._level * self._haste * (self._least + self._base / widths)

    def adapt(self, excess: Floats, multipliers: Floats, gradient_share: float) -> None:
        """Learn from a cycle, given the share of its gap that the gradient causes.

        Higher penalties settle the residuals sooner, and lower ones the gradient. The constraints
        that add most to the gap get a raise of their own, which fades.
        """
        small, (low, high), (most, per) = self._small, PENALTY.gradient_shares, PENALTY.laggards
        self._level *= 2.0 if gradient_share < low else 0.5 if gradient_share > high else 1.0
        room = np.minimum(small.bounds - multipliers, small.typical)
        costs = np.abs(excess) * np.where(excess > 0, room, multipliers)
        laggards = np.argsort(costs)[-min(most, 1 + len(costs) // per) :]
        self._haste = np.clip(self._haste / PENALTY.fading, 1.0, PENALTY.most_haste)
        self._haste[laggards] *= PENALTY.haste
