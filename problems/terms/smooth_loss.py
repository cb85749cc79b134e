"""The losses that have a gradient. Their certificate is the tangent at a reference metric."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..rows.distances import add_pairs, distances, scatter_of
from ..rows.listed import ConstraintSum
from ..support import checks
from ..support.arrays import EPSILON, Floats, Ints
from ..support.diagonal import Diagonal, Matrix, inner, stored
from ..support.psd import triangular_root
from ..support.workers import Workers
from .term import Structure, Term

if TYPE_CHECKING:
    from ..maps.symbol import Modelled, Symbol

_CELLS_PER_BATCH = 2**21
_CLOSE = 1e-3  # A pair's length over its points'. Above this, the plain rounding bound is harmless.


class PairModel(NamedTuple):
    """A convex function of listed pairs' squared distances, which a solver can call often."""

    first: Ints
    second: Ints
    function: Callable[[Floats], tuple[float, Floats]]  # Its value, and its (m,) slopes
    # If the pairs that share a point compete: from (n, d) points, their other ends' scatter
    rivals: Callable[[Floats], Floats] | None = None

    def value(self, distances: Floats) -> float:
        return self.function(distances)[0]


class Tangent(NamedTuple):
    """A loss at one metric R. By convexity it is at least value + <gradient, M - R> at any M."""

    value: float
    gradient: Matrix  # (p, p), or its diagonal part for a diagonal problem
    rounding: Floats  # (p,): rounding moves the gradient by less than this diagonal matrix
    excess: float = (
        0.0  # The part of `value` that only bounds skipped pairs, and is not in the tangent
    )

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


class SmoothLoss(Term):
    """A differentiable convex function of the pairs' squared distances, which is never negative.

    Its methods take the centred (n, p) points X, and a (p, r) factor of the metric.
    """

    structure = Structure.SMOOTH

    @property
    def scanned(self) -> object | None:
        """What a cluster needs to scan it. If it has no scan, its model is the loss itself."""
        return None

    @property
    @abstractmethod
    def pair_count(self) -> int:
        """The number of distances that it depends on."""

    @abstractmethod
    def at_zero(self) -> float:
        """Return the loss at M = 0, which may be infinite, without a scan."""

    @abstractmethod
    def value(self, X: Floats, factor: Matrix, workers: Workers) -> float:
        """Return the loss."""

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

    @abstractmethod
    def pair_root(self, X: Floats) -> Floats:
        """Return R, for which R'R is about the mean of (x_i - x_j)(x_i - x_j)' over its pairs."""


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
    def pair_count(self) -> int:
        return len(self._first)

    def check(self, n: int, p: int) -> None:
        checks.check_range(np.maximum(self._first, self._second), type(self).__name__, n)

    def identity(self) -> tuple[Ints, Ints]:
        return self._first, self._second

    def expression(self, M: "Symbol") -> "Modelled":
        return self.expression_of(M.distances(self._first, self._second))

    def at_zero(self) -> float:
        return self.of_distances(np.zeros(self.pair_count))[0]

    def value(self, X: Floats, factor: Matrix, workers: Workers) -> float:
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
        pairs, laplacian, gross = (
            (self._first, self._second),
            np.zeros(X.shape),
            np.zeros(X.shape[1]),
        )
        value, slopes = self.of_distances(distances(X @ factor, *pairs))
        if np.isfinite(value):
            slopes = np.where(self._first == self._second, 0.0, slopes)
            add_pairs(laplacian, X, *pairs, slopes)
            gross = _gross(X, *pairs, np.abs(slopes))
        tangent = Tangent.of(value, X, laplacian, gross, diagonal)
        return tangent, self.model(X, factor, workers, draws)

    def model(self, X: Floats, factor: Matrix, workers: Workers, draws: int) -> PairModel:
        return PairModel(self._first, self._second, self.of_distances)

    def pair_root(self, X: Floats) -> Floats:
        return scatter_root(X, self._first, self._second)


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
    root, size = X[:0], max(_CELLS_PER_BATCH // X.shape[1], X.shape[1])
    for start in range(0, len(first), size):
        batch = slice(start, start + size)
        root = triangular_root(np.vstack([root, X[first[batch]] - X[second[batch]]]))
    return root / np.sqrt(len(first))
