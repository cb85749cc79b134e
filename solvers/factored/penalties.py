"""The augmented Lagrangian's penalties. A higher one rounds its hinge off over a narrower band."""

import numpy as np

from ...problems.support.arrays import Floats
from ..models.subproblem import Subproblem
from .settings import PENALTY


class Penalties:
    """Low penalties keep the descent well conditioned, and high ones settle the multipliers."""

    def __init__(self, small: Subproblem):
        self._small = small
        lengths = small.operator.lengths().sum(axis=0)
        scanned = np.arange(len(lengths)) >= small.whole
        self._hinges, lengths[~scanned] = scanned & ~small.maximal, 1.0
        for kind in (scanned & small.maximal, self._hinges):
            if kind.any():
                lengths[kind] /= np.median(lengths[kind]) or 1.0
        lengths = np.clip(lengths, *PENALTY.lengths)
        self._base = small.typical / small.sizes / lengths**PENALTY.length_power
        self._least = np.zeros(len(lengths))
        if small.penalised and not small.divergence and small.hessian_factor.all():
            # A Frobenius term resists each constraint. A multiplier converges slowly unless its
            # penalty matches that resistance, which is 1 / |A_k|^2 in the term's own norm.
            operator = small.operator.in_basis(np.diag(small.hessian_factor**-0.5))
            norms = operator.squared_norms()
            least = PENALTY.lengths[0] * np.median(norms) or 1.0
            self._least = PENALTY.per_curvature / norms.clip(least)

    def at(self, excess: Floats, rank: int, accuracy: float) -> Floats:
        """Smooth the hinges over about as many constraints as the factor has degrees of freedom."""
        small, (least, width) = self._small, PENALTY.widths
        nearness = (np.abs(excess) / small.sizes)[self._hinges]
        if (place := int(PENALTY.free_share * rank * (small.size - rank / 2))) < len(nearness):
            spread = np.partition(nearness, place)[place]
            width = min(max(PENALTY.width_per_spread * spread, least, 2 * np.sqrt(accuracy)), width)
        widths = np.where(self._hinges, width, PENALTY.maximum_width)
        widths[: small.whole] = PENALTY.whole_width
        return self._least + self._base / widths
