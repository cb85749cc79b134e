"""The margin between classes with one slack for each point, and the programme that finds them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..rows import AllPairs, DistanceSet
from ..rows.distances import Embedding
from ..rows.explicit import subset
from ..rows.listed import Listed
from ..scan.hinge import ScanResult
from ..scan.sampling import Sampling
from ..support.arrays import Floats, Ints
from ..support.clock import clock
from ..support.errors import TooLargeError
from ..support.workers import OutOfTime, Workers
from .piecewise_linear import PiecewiseLinear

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


_PAIRS_PER_POINT = 4
_ACCURACY = 1e-10


class OptimalSlacks(NamedTuple):
    """Optimal slacks, with the pairs that were generated to find them."""

    values: Floats  # (n,)
    pairs: Ints  # (m, 2)
    multipliers: Floats  # (m,)
    tightest: Ints  # Each point's few pairs with the least room, and those with multipliers


def optimal_slacks(
    between: DistanceSet, budgets: Floats, Z: Floats, workers: Workers
) -> OptimalSlacks:
    """Minimise budgets . slacks over the slacks, adding pairs until none is violated."""
    from scipy.optimize import linprog

    shortfalls = _shortfalls(between, Z)
    n = len(Z)
    values, pairs, multipliers = np.zeros(n), np.empty((0, 2), np.int64), np.empty(0)
    while True:
        workers.check_time()
        worst, excess = _worst_pairs(shortfalls, values)
        merged = _merge(pairs, worst[excess > 10 * _ACCURACY], n)
        if len(merged) == len(pairs):
            break
        pairs = merged
        # The dual, a weighted matching, has only n constraints.
        answer = linprog(
            -shortfalls[pairs[:, 0], pairs[:, 1]],
            A_ub=incidence(pairs, n).T,
            b_ub=budgets,
            options={
                "dual_feasibility_tolerance": _ACCURACY,
                "time_limit": float(np.clip(workers.deadline - clock(), 1e-3, 1e9)),
            },
        )
        if answer.status == 1:
            raise OutOfTime
        if not answer.success:
            raise np.linalg.LinAlgError(f"The slacks' linear programme failed: {answer.message}")
        values, multipliers = np.maximum(-answer.ineqlin.marginals, 0), answer.x
    # Whatever the programme's tolerance left over, the slacks returned are feasible.
    values = values + np.maximum((shortfalls - values).max(axis=1) - values, 0) / 2
    margin = between.take(np.arange(1)).offset[0]
    tightest = _merge(pairs[multipliers > 0], worst[excess > -margin / 2], n)
    return OptimalSlacks(values, pairs, multipliers, tightest)


def least_norm_slacks(between: DistanceSet, budgets: Floats, Z: Floats) -> Floats:
    """Return the optimal slacks of least Euclidean norm, which are unique."""
    import cvxpy as cp

    values, pairs, multipliers, _ = optimal_slacks(between, budgets, Z, Workers())
    if len(pairs) == 0:
        return values
    shortfalls, n = _shortfalls(between, Z), len(Z)
    # By complementary slackness, the multipliers single out the face of all optimal slacks.
    tight = pairs[multipliers > 1e-9]
    spare = incidence(pairs, n).T @ multipliers < budgets * (1 - 1e-9)
    slack = cp.Variable(n, nonneg=True)
    face = [
        incidence(tight, n) @ slack == shortfalls[tight[:, 0], tight[:, 1]],
        cp.multiply(spare, slack) == 0,
    ]
    while True:
        feasible = incidence(pairs, n) @ slack >= shortfalls[pairs[:, 0], pairs[:, 1]] - _ACCURACY
        programme = cp.Problem(cp.Minimize(cp.sum_squares(slack)), [*face, feasible])
        # `programme.solve` would warn the caller whenever the last of these digits is lacking.
        settings = {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12}
        data, chain, inverse = programme.get_problem_data("CLARABEL", solver_opts=settings)
        solution = chain.invert(
            chain.solve_via_data(programme, data, solver_opts=settings), inverse
        )
        if solution.status not in cp.settings.SOLUTION_PRESENT:
            raise np.linalg.LinAlgError(f"The least-norm slacks failed: {solution.status}.")
        programme.unpack(solution)
        values = np.where(spare, 0.0, np.maximum(np.asarray(slack.value), 0))
        worst, excess = _worst_pairs(shortfalls, values)
        merged = _merge(pairs, worst[excess > 1e-8], n)
        if len(merged) == len(pairs):
            return values
        pairs = merged


def share_budgets(values: Floats, first: Ints, second: Ints, budgets: Floats) -> Floats:
    """Scale each pair's multiplier by the smaller of what its two points can afford."""
    used = np.bincount(first, values, len(budgets)) + np.bincount(second, values, len(budgets))
    share = budgets / np.maximum(used, budgets)
    return values * np.minimum(share[first], share[second])


def incidence(pairs: Ints, n: int) -> Any:
    """Return the sparse (m, n) matrix that adds up each pair's two slacks."""
    from scipy.sparse import csr_array

    starts = np.arange(0, pairs.size + 1, 2)
    return csr_array((np.ones(pairs.size), pairs.ravel(), starts), shape=(len(pairs), n))


def _shortfalls(between: DistanceSet, Z: Floats) -> Floats:
    """Return margin - rho for each pair of points, and -inf for those that are no constraint."""
    from scipy.spatial.distance import cdist

    if not isinstance(between, AllPairs):
        first, _, second, _ = listed = between.written_out()
        shortfalls = np.full((len(Z), len(Z)), -np.inf)
        shortfalls[first, second] = shortfalls[second, first] = listed.residuals(Z)
        return shortfalls
    shortfalls = between.margin - cdist(Z, Z, "sqeuclidean")
    shortfalls[between.labels[:, None] == between.labels] = -np.inf
    return shortfalls


def _worst_pairs(shortfalls: Floats, slacks: Floats) -> tuple[Ints, Floats]:
    """Return each point's few most violated pairs, and by how much they are violated."""
    n, count = len(slacks), min(_PAIRS_PER_POINT, len(slacks) - 1)
    room = slacks - shortfalls
    # Without this, tied points would all choose the same few partners.
    room += 1e-13 * np.random.default_rng(0).random((n, n), np.float32)
    first = np.repeat(np.arange(n), count)
    second = np.argpartition(room, count - 1, axis=1)[:, :count].ravel()
    excess = shortfalls[first, second] - slacks[first] - slacks[second]
    return np.column_stack([first, second]), excess


def _merge(old: Ints, new: Ints, n: int) -> Ints:
    pairs = np.sort(np.concatenate([old, new]), axis=1)
    return np.column_stack(np.divmod(np.unique(pairs[:, 0] * n + pairs[:, 1]), n))
