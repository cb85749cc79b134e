"""A metric's canonical components, their small form for many features, and the memory needed."""

from typing import Any, NamedTuple

import numpy as np

from ..problems.objective import Objective
from ..problems.problem import Problem, objective_of
from ..problems.support.arrays import Floats
from ..problems.support.diagonal import Matrix, dense
from ..problems.support.memory import require_memory
from ..problems.support.psd import spanning_axes, with_exact_zeros

_MOST_NARROW = 1000  # Up to here a (p, p) matrix takes 8 MB, which is not worth avoiding.

# Traced peaks, in copies of X: the presolve's and a scan's, at full rank.
_COPIES_OF_X = 14
# In (p, p) matrices: a result's metric, components and dual reference.
MATRICES_OF_A_RESULT = 3
# The presolve's and a round's, if M may have full rank. Inner solvers count their own.
_MATRICES_AT_FULL_RANK = 8


def is_wide(n: int, p: int) -> bool:
    """Whether a (p, p) matrix is both large, and much larger than n rows of p features."""
    return p > _MOST_NARROW and 2 * n <= p


class LowRank(NamedTuple):
    """M = rows' rows + outside * (I - span' span), where the rows lie in the span."""

    rows: Floats  # (r, p), in the order of `Result.components`
    span: Floats | None = None  # (k, p), orthonormal. None means that M has no second part.
    outside: float = 0.0

    @property
    def rank(self) -> int:
        count, p = self.rows.shape
        return count if self.span is None else count + p - len(self.span)

    def components(self, count: int | None = None) -> Floats:
        """Return the first `count` of the p components, or all."""
        known, p = self.rows.shape
        count = p if count is None else min(count, p)
        _require_rows(count * (1 + (self.span is not None)), p)
        components = np.zeros((count, p))
        components[:known] = self.rows[:count]
        if self.span is not None and (more := min(count, self.rank) - known) > 0:
            axes = spanning_axes(self.span, len(self.span) + more)[:, len(self.span) :]
            np.multiply(axes.T, np.sqrt(self.outside), out=components[known : known + more])
        return components

    def metric(self) -> Floats:
        """Return the (p, p) matrix."""
        p = self.rows.shape[1]
        _require_rows(p * (1 + (self.span is not None)), p)
        # Faint components come first in each sum, or a strong one would round them away one by one.
        factor = np.ascontiguousarray(self.rows[::-1].T)
        metric = factor @ factor.T
        if self.span is not None:
            root = np.sqrt(self.outside) * self.span
            metric -= root.T @ root
            metric.flat[:: p + 1] += self.outside
        return metric


def metric_fields(factor: Matrix, objective: Objective) -> dict[str, Any]:
    """Return the fields of a result that describe M = factor factor'."""
    if objective.diagonal:
        weights = (factor**2).sum(axis=1)
        components, rank = diagonal_components(weights, objective.X), np.count_nonzero(weights)
        return {"metric": np.diag(weights), "components": components, "rank": int(rank)}
    held = LowRank(canonical_rows(dense(factor), objective.X))
    if objective.feasible_set or objective.names_directions:
        metric = with_exact_zeros(held.metric())
    elif is_wide(max(len(objective.X), held.rank), len(factor)):
        return {"_low_rank": held, "rank": held.rank}
    else:
        metric = held.metric()
    return {"metric": metric, "components": held.components(), "rank": held.rank}


def canonical_rows(factor: Floats, X: Floats) -> Floats:
    """Return the (rank, p) L with L'L = factor factor' whose rows are X's principal axes."""
    factor = factor[:, factor.any(axis=0)]
    Z, rank = X @ factor, factor.shape[1]
    Z -= Z.mean(axis=0)
    if rank > len(Z):
        factor = _turned_to_few_points(factor, Z)
    elif rank:
        factor = factor @ np.linalg.eigh(Z.T @ Z)[1][:, ::-1]
    # Signs follow the largest entry in standardised units, so they do not depend on X's units.
    spread = np.abs(X).max(axis=0)
    leading = np.abs(factor * np.where(spread > 0, spread, 1.0)[:, None]).argmax(axis=0)
    return np.ascontiguousarray((factor * np.sign(factor[leading, np.arange(rank)])).T) + 0.0


def diagonal_components(weights: Floats, X: Floats) -> Floats:
    """Return the (p, p) L of a diagonal metric: a row for each feature in use, by its variance."""
    used = np.flatnonzero(weights)
    used = used[np.argsort(-weights[used] * X.var(axis=0)[used], kind="stable")]
    components = np.zeros((len(weights),) * 2)
    components[np.arange(len(used)), used] = np.sqrt(weights[used])
    return components


def _turned_to_few_points(factor: Floats, Z: Floats) -> Floats:
    """Rotate a factor to Z's principal axes by n reflections, for Z of n < r points."""
    from scipy.linalg import lapack, qr

    (reflectors, scales), upper = qr(Z.T, mode="raw")
    turned = lapack.dormqr("R", "N", reflectors, scales, factor, 128 * (len(factor) + 64))[0]
    turned[:, : len(Z)] = turned[:, : len(Z)] @ np.linalg.eigh(upper @ upper.T)[1][:, ::-1]
    return turned


def _require_rows(count: int, p: int) -> None:
    advice = "Set n_components, to use only the leading rows."
    require_memory(8.0 * count * p, f"Writing out a metric on {p:,} features", advice)


def require_room(problem: Problem, *, written_out: bool = True) -> None:
    """Raise `TooLargeError` unless the points' copies and the result fit.

    Unless it is to be `written_out`, a wide metric of low rank needs no (p, p) matrix.
    """
    objective, (n, p) = objective_of(problem), problem.X.shape
    regularisation = objective.regularisation
    full_rank = regularisation.divergence or not isinstance(regularisation.prior, float)
    whole = objective.feasible_set or objective.names_directions
    written_out |= bool(problem.diagonal or full_rank or whole)
    matrices = float(MATRICES_OF_A_RESULT * (written_out or not is_wide(n, p)))
    if not problem.diagonal:
        matrices += _MATRICES_AT_FULL_RANK * (1.0 if full_rank else min(n / p, 1.0))
    require_room_for(n, p, matrices)


def require_room_for(n: int, p: int, matrices: float) -> None:
    """Raise unless a solve on (n, p) points fits, with this many (p, p) matrices."""
    points, squares = _COPIES_OF_X * n * p, matrices * p * p
    advice = "Use fewer points or features."
    if squares > points:
        advice = (
            f"The result's metric is {p:,} x {p:,}, also if it is diagonal. Set an estimator's "
            "n_components, or reduce the features first, for example with PCA or TruncatedSVD."
        )
    require_memory(8.0 * (points + squares), f"A solve on {n:,} x {p:,} points", advice)
