"""The sum of the positive residuals."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..rows.distances import Embedding
from ..rows.explicit import subset
from ..rows.listed import Listed
from ..scan.hinge import ScanResult
from ..scan.sampling import Sampling
from ..support import checks
from ..support.arrays import Floats, Ints
from ..support.workers import Workers
from .piecewise_linear import ConstraintSet, PiecewiseLinear, check_rows


class Hinge(PiecewiseLinear):
    """The loss sum_k weights_k * max(r_k, 0) over the residuals r of a constraint set.

    Parameters
    ----------
    rows : Pairs, Triplets, AllPairs, Impostors or Affine
    weights : float or array_like of shape (m,), default 1
        `AllPairs` and `Impostors` take one weight for all constraints.
    """

    weights: Floats

    def __init__(self, rows: ConstraintSet, weights: ArrayLike = 1.0):
        check_rows(rows)
        if rows.implicit and np.ndim(weights) > 0:
            raise ValueError(f"{type(rows).__name__} takes one weight for all its constraints.")
        self._set(rows=rows, weights=checks.as_weights(weights, "weights", len(rows)))

    @property
    def bound(self) -> Floats:
        return self.weights

    @property
    def folds(self) -> bool:
        return True

    def scan(self, at: Embedding, sampling: Sampling, workers: Workers) -> ScanResult:
        return self.fold(at, 0.0, sampling, workers)

    def subgradient(self, at: Embedding, found: ScanResult) -> tuple[Ints, Floats, float]:
        return found.indices[:0], np.empty(0), 0.0

    def levels(self, at: Embedding) -> tuple[Floats, Floats]:
        return np.zeros(len(at.Z)), np.zeros(len(at.Z))

    def on(self, indices: Ints) -> "Hinge":
        weights = self.weights[indices] if self.weights.ndim else self.weights
        return Hinge(subset(self.rows, indices), weights)

    def slack_matrix(self, constraints: Listed, n: int) -> tuple[Any, Floats]:
        from scipy.sparse import eye_array

        return eye_array(len(self.rows)), self.bounds(np.arange(len(self.rows)))

    def slack_model(self, constraints: Listed, n: int) -> tuple[Any, Any]:
        import cvxpy as cp

        excess = cp.Variable(len(self.rows), nonneg=True)
        return excess, np.broadcast_to(self.weights, len(self.rows)) @ excess
