"""The losses that have a gradient. Their certificate is the tangent at a reference metric."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..maps.linear_map import Distances, MapInBasis
from ..rows.distances import Embedding, add_pairs, difference_root, distances, scatter_of
from ..rows.listed import ConstraintSum, Listed
from ..scan.hinge import ScanResult
from ..scan.sampling import Sampling
from ..support import checks
from ..support.arrays import EPSILON, Floats, Ints
from ..support.diagonal import Diagonal, Matrix, inner, stored
from ..support.workers import Workers
from .term import Frame, Given, Loss, Ray, Term

if TYPE_CHECKING:
    from ..maps.symbol import Modelled, Symbol

_CELLS_PER_BATCH = 2**21
_PILOT_DRAWS = 16  # So many of each point's pairs are enough to find the best scale.
# If a pair is longer than this share of its points' lengths, the plain rounding bound is harmless.
_CLOSE = 1e-3


class PairModel(NamedTuple):
    """A convex function of listed pairs' squared distances, which a solver can call often."""

    first: Ints
    second: Ints
    function: Callable[[Floats], tuple[float, Floats]]  # Its value, and its (m,) slopes
    # If the pairs that share a point compete: from (n, d) points, their other ends' scatter
    rivals: Callable[[Floats], Floats] | None = None


class Tangent(NamedTuple):
    """A loss at one metric R. By convexity it is at least value + <gradient, M - R> at any M."""

    value: float
    gradient: Matrix  # (p, p), or its diagonal part for a diagonal problem
    rounding: Floats  # (p,): rounding moves the gradient by less than this diagonal matrix
    # This part of `value` only bounds the skipped pairs, and is not in the tangent.
    excess: float = 0.0

    @classmethod
    def of(
        cls, value: float, X: Floats, laplacian: Floats, gross: Floats, diagonal: bool
    ) -> "Tangent":
        """Build it from the pairs' Laplacian product, and the (p,) size of all that it adds up."""
        return cls(value, scatter_of(X, laplacian, diagonal), 4 * EPSILON * X.shape[1] * gross)

    def minorant(self, factor: Matrix) -> ConstraintSum:
        """Return the affine function under the loss, given R's factor. Any share of it is too."""
        error = 16 * EPSILON * self.value + self.rounding @ (factor**2).sum(axis=1)
        offset = float(self.value - self.excess - inner(self.gradient @ factor, factor) - error)
        if not (np.isfinite(offset) and np.isfinite(stored(self.gradient)).all()):
            return ConstraintSum.zero(len(factor), True)
        push = Diagonal(self.rounding) - self.gradient
        return ConstraintSum(0 * push, push, push_offset=offset)


class SmoothLoss(Term, Loss):
    """A differentiable convex function of the pairs' squared distances, which is never negative.

    Its methods take the centred (n, p) points X, and a (p, r) factor of the metric.
    """

    smooth = True

    @abstractmethod
    def tangent(
        self,
        X: Floats,
        factor: Matrix,
        workers: Workers,
        diagonal: bool,
        draws: int = 0,
        *,
        rough: bool = False,
    ) -> tuple[Tangent, PairModel | None]:
        """Return the tangent and, with `draws`, what `model` would. A rough one proves nothing."""

    @abstractmethod
    def model(self, X: Floats, factor: Matrix, workers: Workers, draws: int) -> PairModel:
        """Return a stand-in that is close near this metric, with about `draws` pairs a point."""

    def as_loss(self, p: int, diagonal: bool) -> Loss | None:
        return self if self.row_count else None

    def is_conic(self, p: int, diagonal: bool) -> bool:
        return False

    def linearise(
        self, frame: Frame, at: Embedding, sampling: Sampling, workers: Workers
    ) -> ScanResult:
        """The sampling's capacity counts each point's pairs."""
        X, factor = frame.points, at.factor[: frame.points.shape[1], :]
        tangent, model = self.tangent(X, factor, workers, frame.diagonal, sampling.capacity)
        pairs = np.arange(len(model.first) if model else 0)
        return ScanResult(tangent.value, pairs, tangent.minorant(factor), model=model)

    def minorant(self, frame: Frame, given: Given, workers: Workers) -> ConstraintSum:
        """Return the tangent at the reference, which is all the dual that it needs."""
        if given.reference is None:
            return frame.restrict(None)
        with np.errstate(over="ignore", invalid="ignore"):  # A wild reference gives 0.
            found = self.linearise(frame, given.reference, Sampling(), workers)
            return frame.restrict(found.violated)

    def along(self, frame: Frame, shape: Matrix, workers: Workers) -> Ray:
        model = self.model(frame.points, shape, workers, _PILOT_DRAWS)
        lengths = distances(np.ascontiguousarray(frame.points @ shape), model.first, model.second)
        return Ray(lambda t: model.function(t * lengths)[0], [1.0, 1 / (lengths.mean() or 1.0)])

    def listed(self, indices: Ints, model: Any = None) -> Listed:
        return Listed(model.first, model.second, model.first, np.zeros(len(indices)))

    def in_basis(self, frame: Frame, constraints: Listed, transform: Matrix) -> MapInBasis:
        return Distances(frame.points, constraints).in_basis(transform, frame.diagonal)

    def row_function(self, found: ScanResult) -> Callable[[Floats], tuple[float, Floats]]:
        return found.model.function


class ListedLoss(SmoothLoss):
    """A smooth loss of listed pairs. A subclass calls `_list`, and gives the two methods below."""

    _first: Ints
    _second: Ints

    @abstractmethod
    def of_distances(self, distances: Floats) -> tuple[float, Floats]:
        """Return the loss and its (m,) slopes. Where the loss is infinite, any slopes will do."""

    @abstractmethod
    def expression_of(self, distances: Any) -> "Modelled":
        """Return the loss for cvxpy, given the (m,) distances as an expression."""

    def _list(self, first: Ints, second: Ints) -> None:
        self._set(_first=np.array(first, np.int64), _second=np.array(second, np.int64))

    @property
    def row_count(self) -> int:
        return len(self._first)

    def check(self, n: int, p: int) -> None:
        checks.check_range(np.maximum(self._first, self._second), type(self).__name__, n)

    def identity(self) -> tuple[Ints, Ints]:
        return self._first, self._second

    def expression(self, M: "Symbol") -> "Modelled":
        return self.expression_of(M.distances(self._first, self._second))

    def at_zero(self, n: int) -> float:
        return self.of_distances(np.zeros(self.row_count))[0]

    def evaluate(self, X: Floats, factor: Matrix, workers: Workers) -> float:
        return self.of_distances(distances(X @ factor, self._first, self._second))[0]

    def tangent(
        self,
        X: Floats,
        factor: Matrix,
        workers: Workers,
        diagonal: bool,
        draws: int = 0,
        *,
        rough: bool = False,
    ) -> tuple[Tangent, PairModel]:
        pairs, laplacian = (self._first, self._second), np.zeros(X.shape)
        value, slopes = self._for_tangent(distances(X @ factor, *pairs))
        gross = np.zeros(X.shape[1])
        if np.isfinite(value):
            slopes = np.where(self._first == self._second, 0.0, slopes)
            add_pairs(laplacian, X, *pairs, slopes)
            gross = _gross(X, *pairs, np.abs(slopes))
        tangent = Tangent.of(value, X, laplacian, gross, diagonal)
        return tangent, self.model(X, factor, workers, draws)

    def _for_tangent(self, distances: Floats) -> tuple[float, Floats]:
        """Do as `of_distances` does, where a bound will rest on the answer."""
        return self.of_distances(distances)

    def model(self, X: Floats, factor: Matrix, workers: Workers, draws: int) -> PairModel:
        return PairModel(self._first, self._second, self.of_distances)

    def costed_root(self, X: Floats) -> tuple[Floats, float]:
        return scatter_root(X, self._first, self._second), 1.0


def point_squares(X: Floats, degrees: Floats) -> Floats:
    """Return the (p,) sum of the points' squares, given the slopes' total size at each point."""
    return np.einsum("i,if,if->f", degrees, X, X)


def _gross(X: Floats, first: Ints, second: Ints, sizes: Floats) -> Floats:
    """Return the (p,) size of what a Laplacian product adds up, given the slopes' (m,) sizes.

    A pair adds products of its difference d with its points x, and 2 |d x| <= t x^2 + d^2 / t.
    The points alone would do, but a loss such as -log(rho) is steep where d is tiny. There the
    best t is needed, which is |d| / |x|.
    """
    squares, apart = np.einsum("if,if->i", X, X), distances(np.array(X), first, second)
    close = np.flatnonzero((apart > 0) & (apart < _CLOSE**2 * (squares[first] + squares[second])))
    weights, gross = sizes.copy(), np.zeros(X.shape[1])
    for batch in np.array_split(close, 1 + len(close) * X.shape[1] // _CELLS_PER_BATCH):
        i, j = first[batch], second[batch]
        t = np.maximum(np.sqrt(apart[batch] / (squares[i] + squares[j])), EPSILON)
        weights[batch] *= t
        gross += point_squares(X[i] - X[j], sizes[batch] / t)
    degrees = np.zeros(len(X))
    degrees += np.bincount(first, weights, len(X)) + np.bincount(second, weights, len(X))
    return gross + point_squares(X, degrees)


def scatter_root(X: Floats, first: Ints, second: Ints) -> Floats:
    """Return R, for which R'R is the mean of (x_i - x_j)(x_i - x_j)' over the listed pairs."""
    return difference_root(X, first, second) / np.sqrt(len(first))
