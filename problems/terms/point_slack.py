"""The margin between classes, with one slack for each point."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..rows import AllPairs, DistanceSet
from ..rows.explicit import subset
from ..rows.listed import Listed
from ..scan.embedding import Embedding
from ..scan.hinge import ScanResult
from ..scan.sampling import Sampling
from ..support.arrays import Floats, Ints
from ..support.errors import TooLargeError
from ..support.workers import Workers
from .piecewise_linear import PiecewiseLinear
from .slack_programme import incidence, least_norm_slacks, optimal_slacks, share_budgets

POINT_SLACK_LIMIT = 3000


class PointSlack(PiecewiseLinear):
    """The least sum of xi_i + xi_j over the between-class pairs, with one slack xi >= 0 per point.

    The slacks must satisfy rho(i, j) >= margin - xi_i - xi_j on each of those pairs.

    Parameters
    ----------
    y : array_like, shape (n,)
        Class labels, for at most 3,000 points.
    margin : float, default 2
    """

    _budgets: Floats  # How many pairs each point is in

    def __init__(self, y: ArrayLike, *, margin: float = 2.0):
        rows = AllPairs(y, "between", similar=False, margin=margin)
        n = len(rows.labels)
        if n > POINT_SLACK_LIMIT:
            raise TooLargeError(
                f"One slack per point is limited to {POINT_SLACK_LIMIT:,} rows, and there are "
                f'{n:,}. Use slack="pair", or a sample of the rows.'
            )
        self._set(rows=rows, _budgets=float(n) - np.bincount(rows.labels)[rows.labels])

    @property
    def bound(self) -> Floats:
        return np.array(self._budgets.max())

    @property
    def point_budgets(self) -> Floats:
        return self._budgets

    def scan(self, at: Embedding, sampling: Sampling, workers: Workers) -> ScanResult:
        slacks = optimal_slacks(self.rows, self._budgets, at.Z, workers)
        indices = np.sort(self._numbers(slacks.tightest))
        return ScanResult(float(self._budgets @ slacks.values), indices)

    def subgradient(self, at: Embedding, found: ScanResult) -> tuple[Ints, Floats, None]:
        slacks = optimal_slacks(self.rows, self._budgets, at.Z, Workers())
        return self._numbers(slacks.pairs), slacks.multipliers, None

    def feasible(self, constraints: Listed, values: Floats) -> Floats:
        return share_budgets(values, constraints.anchor, constraints.far, self._budgets)

    def slacks(self, at: Embedding) -> Floats:
        return least_norm_slacks(self.rows, self._budgets, at.Z)

    def _implicit_mass(self) -> float:
        return len(self.rows)

    def _numbers(self, pairs: Ints) -> Ints:
        """Return the constraint number of each of (m, 2) pairs."""
        assert isinstance(self.rows, AllPairs)
        return self.rows._index_of(*pairs.T)

    def levels(self, at: Embedding) -> tuple[Floats, Floats]:
        slacks = optimal_slacks(self.rows, self._budgets, at.Z, Workers()).values
        return slacks, slacks

    def on(self, indices: Ints) -> "PointSlack":
        return ListedPointSlack(subset(self.rows, indices), self._budgets)

    def slack_matrix(self, constraints: Listed, n: int) -> tuple[Any, Floats]:
        return incidence(np.column_stack(constraints[::2]), n), self._budgets

    def slack_model(self, constraints: Listed, n: int) -> tuple[Any, Any]:
        import cvxpy as cp

        each, (first, _, second, _) = cp.Variable(n, nonneg=True), constraints
        return each[first] + each[second], np.bincount(np.append(first, second), minlength=n) @ each


class ListedPointSlack(PointSlack):
    """A `PointSlack` on some of its pairs. Each slack keeps the price that all pairs gave it."""

    def __init__(self, rows: DistanceSet, budgets: Floats):
        self._set(rows=rows, _budgets=budgets)

    def check(self, n: int, p: int) -> None:
        if len(self._budgets) != n:
            raise ValueError(f"The slacks are for {len(self._budgets)} points, and X has {n}.")

    def _numbers(self, pairs: Ints) -> Ints:
        first, _, second, _ = self.rows.written_out()
        places = np.array([len(self._budgets), 1])
        listed = np.sort(np.column_stack([first, second])) @ places
        order = np.argsort(listed)
        return order[listed[order].searchsorted(np.sort(pairs) @ places)]

    def slack_model(self, constraints: Listed, n: int) -> tuple[Any, Any]:
        import cvxpy as cp

        each, (first, _, second, _) = cp.Variable(n, nonneg=True), constraints
        return each[first] + each[second], self._budgets @ each
