"""The largest residual, the mean of a tail, or the largest of each anchor."""

from typing import Any

import numpy as np

from ..maps.affine import Affine
from ..rows import AllPairs, ImplicitSet
from ..rows.distances import Embedding
from ..rows.explicit import subset
from ..rows.listed import Listed
from ..scan.hinge import ScanResult
from ..scan.levels import largest, largest_per_anchor, tail_level
from ..scan.sampling import Sampling
from ..support import checks
from ..support.arrays import Floats, Ints
from ..support.workers import Workers
from .piecewise_linear import ConstraintSet, PiecewiseLinear, check_rows

# The level is itself a residual. This far above it, its ties fold alike however they are rounded.
_CLEARANCE = 1e-11


class Largest(PiecewiseLinear):
    """The loss weight * (the mean of the k largest of m max(r, 0)), with k = max(1, tail * m).

    Parameters
    ----------
    rows : Pairs, Triplets, AllPairs, Impostors or Affine
    weight : float
    tail : float in [0, 1], default 0
        0 gives the maximum and 1 the mean; k may be fractional.
    per_anchor : bool, default False
        Take the maximum over each anchor's constraints, and add these up: one slack per point.
        It needs `tail=0`, and constraints other than `AllPairs` and `Affine`.
    """

    weight: float
    tail: float

    def __init__(
        self, rows: ConstraintSet, weight: float, tail: float = 0.0, *, per_anchor: bool = False
    ):
        check_rows(rows)
        self._set(
            rows=rows,
            weight=checks.as_number(weight, "weight"),
            tail=checks.as_number(tail, "tail", most=1),
            per_anchor=checks.as_flag(per_anchor, "per_anchor"),
        )
        if per_anchor and (tail > 0 or isinstance(rows, AllPairs | Affine)):
            raise ValueError("per_anchor needs tail=0, and rows other than AllPairs and Affine.")

    @property
    def k(self) -> float:
        """The number of constraints that the mean is over."""
        return max(1.0, self.tail * len(self.rows))

    @property
    def bound(self) -> Floats:
        return np.array(self.weight / self.k)

    @property
    def budget(self) -> float:
        return self.weight

    @property
    def folds(self) -> bool:
        return self.k > 1

    def scan(self, at: Embedding, sampling: Sampling, workers: Workers) -> ScanResult:
        if self.per_anchor:
            values, indices = largest_per_anchor(self.rows, at, workers)
            return ScanResult(self.weight * float(values.sum()), indices)
        if not self.folds:
            value, indices = largest(self.rows, at, sampling, workers)
            return ScanResult(self.weight * value, indices)
        level = tail_level(self.rows, self.k, at, workers, sampling.stride) * (1 + _CLEARANCE)
        found = self.fold(at, level, sampling, workers)
        return found._replace(loss=self.weight * level + found.loss)

    def subgradient(self, at: Embedding, found: ScanResult) -> tuple[Ints, Floats, float | None]:
        if self.folds:
            # Ties with the level are folded too, and then all are scaled into the budget.
            return found.indices[:0], np.empty(0), found.level * (1 - 2 * _CLEARANCE)
        constraints = self.rows.take(found.indices)
        residuals, groups = constraints.residuals(at.Z), constraints.anchor * self.per_anchor
        order = np.lexsort((-residuals, groups))
        leaders = order[np.diff(groups[order], prepend=-1) > 0]
        return found.indices[leaders], np.where(residuals[leaders] > 0, self.weight, 0.0), None

    def feasible(self, constraints: Listed, values: Floats) -> Floats:
        if not self.per_anchor:
            return values
        used = np.bincount(constraints.anchor, values)
        return values * (self.weight / np.maximum(used, self.weight))[constraints.anchor]

    def slacks(self, at: Embedding) -> Floats | None:
        return largest_per_anchor(self.rows, at, Workers())[0] if self.per_anchor else None

    def _implicit_mass(self) -> float:
        assert isinstance(self.rows, ImplicitSet)
        anchors = np.count_nonzero(np.diff(self.rows._starts))
        return self.weight * (int(anchors) if self.per_anchor else 1)

    def levels(self, at: Embedding) -> tuple[Floats, Floats]:
        if (levels := self.slacks(at)) is None:
            found = self.scan(at, Sampling(), Workers())
            levels = np.full(len(at.Z), found.level if self.folds else found.loss / self.weight)
        return levels, np.zeros(len(at.Z))

    def on(self, indices: Ints) -> "Largest":
        # Each multiplier keeps its bound, weight / k, also where fewer than k are left.
        k = min(self.k, len(indices))
        weight, tail = self.weight * (k / self.k), k / len(indices) if k > 1 else 0.0
        return Largest(subset(self.rows, indices), weight, tail, per_anchor=self.per_anchor)

    def slack_matrix(self, constraints: Listed, n: int) -> tuple[Any, Floats]:
        from scipy.sparse import coo_array, eye_array, hstack

        m = len(self.rows)
        groups = np.unique(constraints.anchor * self.per_anchor, return_inverse=True)[1]
        shared = coo_array((np.ones(m), (np.arange(m), groups)))
        prices = np.full(shared.shape[1], self.weight)
        if not self.folds:
            return shared, prices
        return hstack([shared, eye_array(m)]), np.append(prices, self.bounds(np.arange(m)))

    def slack_model(self, constraints: Listed, n: int) -> tuple[Any, Any]:
        import cvxpy as cp

        if self.per_anchor:
            each = cp.Variable(n, nonneg=True)
            return each[constraints.anchor], self.weight * cp.sum(each)
        level = cp.Variable(nonneg=True)
        if self.k == 1:
            return level, self.weight * level
        excess = cp.Variable(len(self.rows), nonneg=True)
        return level + excess, self.weight * (level + cp.sum(excess) / self.k)
