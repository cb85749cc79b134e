"""The logistic loss, on pairs as in Guillaumin and others (2009), and on triplets."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ...support.arrays import Bools, Floats, Ints
from ..smooth_loss import ListedLoss

if TYPE_CHECKING:
    from ...maps.symbol import Modelled


class PairLogistic(ListedLoss):
    """The weighted sum of log(1 + exp(t (rho - threshold))), with t = 1 if similar, else -1."""

    signs: Floats
    threshold: float
    weights: Floats

    def __init__(self, pairs: Ints, similar: Bools, threshold: float, weights: Floats):
        self._list(*pairs.T)
        self._set(signs=np.where(similar, 1.0, -1.0), threshold=threshold, weights=weights)

    def of_distances(self, distances: Floats) -> tuple[float, Floats]:
        residuals = self.signs * np.subtract(distances, self.threshold, dtype=np.float64)
        value, slopes = _softplus(residuals, self.weights)
        return value, np.multiply(slopes, self.signs, out=slopes)

    def expression_of(self, distances: Any) -> "Modelled":
        import cvxpy as cp

        return self.weights @ cp.logistic(cp.multiply(self.signs, distances - self.threshold)), []


class TripletLogistic(ListedLoss):
    """The weighted sum of log(1 + exp(rho(anchor, near) - rho(anchor, far)))."""

    weights: Floats

    def __init__(self, triplets: Ints, weights: Floats):
        anchor, near, far = triplets.T
        self._list(np.tile(anchor, 2), np.concatenate([near, far]))
        self._set(weights=weights)

    def of_distances(self, distances: Floats) -> tuple[float, Floats]:
        near, far = distances.reshape(2, -1)
        value, slopes = _softplus(np.subtract(near, far, dtype=np.float64), self.weights)
        return value, np.concatenate([slopes, -slopes])

    def expression_of(self, distances: Any) -> "Modelled":
        import cvxpy as cp

        count = len(self.weights)
        return self.weights @ cp.logistic(distances[:count] - distances[count:]), []


def _softplus(residuals: Floats, weights: Floats) -> tuple[float, Floats]:
    """Return the weighted sum of log(1 + exp(residual)), and its slopes, without overflow."""
    small = np.exp(-np.abs(residuals))
    value = weights @ (np.maximum(residuals, 0) + np.log1p(small))
    return float(value), weights * np.maximum(small, residuals > 0) / (1 + small)
