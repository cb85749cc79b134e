"""ITML's loss (Davis and others, 2007), with its slacks eliminated."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ...support.arrays import Bools, Floats, Ints
from ..smooth_loss import ListedLoss

if TYPE_CHECKING:
    from ...maps.symbol import Modelled


class BrokenBounds(ListedLoss):
    """weight * the sum of r - log r - 1, for r = rho / bound, over the pairs that break a bound.

    A similar pair breaks its bound from above, and a dissimilar pair from below.
    """

    similar: Bools
    bounds: Floats  # (m,)
    weight: float

    def __init__(self, pairs: Ints, similar: Bools, bounds: tuple[float, float], weight: float):
        self._list(*pairs.T)
        self._set(similar=similar, bounds=np.where(similar, *bounds), weight=weight)

    def of_distances(self, distances: Floats) -> tuple[float, Floats]:
        ratios = distances / self.bounds
        ratios = np.where((ratios > 1) == self.similar, ratios, 1.0)
        if not ratios.all():
            return np.inf, np.zeros(len(ratios))
        value = np.maximum(ratios - 1 - np.log(ratios), 0).sum()
        return self.weight * float(value), self.weight * (1 - 1 / ratios) / self.bounds

    def expression_of(self, distances: Any) -> "Modelled":
        import cvxpy as cp

        slacks = cp.Variable(len(self.bounds))  # In units of each pair's bound
        sides = np.where(self.similar, 1.0, -1.0)
        within = cp.multiply(sides, cp.multiply(1 / self.bounds, distances) - slacks) <= 0
        return self.weight * cp.sum(slacks - cp.log(slacks) - 1), [within]
