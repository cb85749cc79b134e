"""The smooth losses on listed pairs, triplets and quadruplets."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..support.arrays import EPSILON, Bools, Floats, Ints
from .smooth_loss import ListedLoss

if TYPE_CHECKING:
    from ..maps.symbol import Modelled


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


class SquaredResiduals(ListedLoss):
    """The weighted sum of [sqrt(rho(a, b)) - sqrt(rho(c, d))]+^2 over quadruplets (a, b, c, d).

    Where the points c and d are identical, the caller must give them the same number.
    """

    weights: Floats
    _apart: Bools

    def __init__(self, quadruplets: Ints, weights: Floats):
        self._list(*np.vstack([quadruplets[:, :2], quadruplets[:, 2:]]).T)
        self._set(weights=weights, _apart=quadruplets[:, 2] != quadruplets[:, 3])

    def of_distances(self, distances: Floats) -> tuple[float, Floats]:
        near, far = lengths = np.sqrt(distances, dtype=np.float64).reshape(2, -1)
        excess = np.maximum(near - far, 0)
        slope = self.weights * excess
        # The far pair's slope at 0 is infinite. The tangent just beside it is as good, to rounding.
        slopes = np.divide(
            slope, np.maximum(lengths, EPSILON * near), out=np.zeros(lengths.shape), where=slope > 0
        )
        slopes[1] *= -1.0 * self._apart
        return float(slope @ excess), slopes.ravel()

    def expression_of(self, distances: Any) -> "Modelled":
        import cvxpy as cp

        count = len(self.weights)
        near, far, geometric_mean = cp.Variable(count), distances[count:], cp.Variable(count)
        return self.weights @ (near + far - 2 * geometric_mean), [
            near >= distances[:count],
            cp.SOC(near + far, cp.vstack([2 * geometric_mean, near - far])),
        ]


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
