"""LSML's loss (Liu and others, 2012)."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ...support.arrays import EPSILON, Bools, Floats, Ints
from ..smooth_loss import ListedLoss

if TYPE_CHECKING:
    from ...maps.symbol import Modelled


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
