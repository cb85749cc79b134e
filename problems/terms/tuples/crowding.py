"""MMC's constraint (Xing and others, 2002), as a loss that fixes the metric's scale."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ...support.arrays import EPSILON, Floats, Ints
from ..smooth_loss import ListedLoss

if TYPE_CHECKING:
    from ...maps.symbol import Modelled


class Crowding(ListedLoss):
    """1 / (the mean of sqrt(rho))^2 over `count` pairs. Those not listed are at distance 0."""

    count: int

    def __init__(self, pairs: Ints, count: int):
        self._list(*pairs.T)
        self._set(count=count)

    def of_distances(self, distances: Floats) -> tuple[float, Floats]:
        lengths = np.sqrt(distances, dtype=np.float64)
        if not (mean := float(lengths.sum()) / self.count) > 0:
            return np.inf, lengths
        # The slope at 0 is infinite. The tangent just beside it is as good, to rounding.
        lengths = np.maximum(lengths, EPSILON * mean)
        return 1 / mean / mean, (-1 / mean / mean / self.count) / (mean * lengths)

    def expression_of(self, distances: Any) -> "Modelled":
        import cvxpy as cp

        return cp.power(cp.sum(cp.sqrt(distances)) / self.count, -2), []
