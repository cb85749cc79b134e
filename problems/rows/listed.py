"""Constraints written out one by one, and their weighted sums."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..support.arrays import Bools, Floats, Ints
from ..support.diagonal import Diagonal, Matrix
from .distances import add_constraints, distances, scatter_of

_SAME_MASS = 1e-13  # Two sums of the same multipliers, in different orders, agree to this.


@dataclass(slots=True)  # Not frozen, which would triple the cost of the many small sums
class ConstraintSum:
    """The affine function sum_k y_k r_k(M) = offsets + <pull - push, M>.

    Pull holds the constraints that only draw two points together, so it is PSD. Push holds all
    others whole: a certificate may shrink it, and half a triplet cannot be shrunk.
    For a diagonal problem, both hold their diagonals only.
    """

    pull: Matrix
    push: Matrix
    pull_offset: float = 0.0
    push_offset: float = 0.0
    mass: float = 0.0  # sum_k y_k

    @classmethod
    def zero(cls, size: int, diagonal: bool = False) -> "ConstraintSum":
        return cls(_zeros(size, diagonal), _zeros(size, diagonal))

    def __add__(self, other: "ConstraintSum") -> "ConstraintSum":
        offsets = self.pull_offset + other.pull_offset, self.push_offset + other.push_offset
        pull, push = self.pull + other.pull, self.push + other.push
        return ConstraintSum(pull, push, *offsets, self.mass + other.mass)

    def __mul__(self, scale: float) -> "ConstraintSum":
        offsets = scale * self.pull_offset, scale * self.push_offset
        return ConstraintSum(scale * self.pull, scale * self.push, *offsets, scale * self.mass)

    def within(self, budget: float) -> "ConstraintSum":
        """Scale the sum down until its multipliers add up to at most the budget."""
        return self * (budget / self.mass) if self.mass > budget else self


def refolded(
    folded: ConstraintSum, total: Callable[[Floats], ConstraintSum], before: Floats, after: Floats
) -> ConstraintSum:
    """Return a sum of constraints, with the multipliers of some changed. `total` sums those.

    If they are all that it holds, it is summed afresh. Where a margin is all but hard, the new
    multipliers are so far under the old that they would be lost in the subtraction.
    """
    if abs(folded.mass - before.sum()) < _SAME_MASS * folded.mass:
        return total(after)
    return folded + total(after - before)


class Listed(NamedTuple):
    """Constraints with residual offset + rho(anchor, near) - rho(anchor, far), as (m,) arrays.

    A pair is a triplet whose unused partner is the anchor itself, at distance 0.
    """

    anchor: Ints
    near: Ints
    far: Ints
    offset: Floats

    @classmethod
    def of_pairs(
        cls, first: Ints, second: Ints, margin: float | Floats, similar: bool | Bools
    ) -> "Listed":
        offset = np.where(similar, -margin, margin) + np.zeros(len(first))
        return cls(
            first, np.where(similar, second, first), np.where(similar, first, second), offset
        )

    @classmethod
    def of_constants(cls, constants: Floats) -> "Listed":
        """Return constraints that measure no distance, as each names point 0 three times."""
        origin = np.zeros(len(constants), np.int64)
        return cls(origin, origin, origin, constants)

    @classmethod
    def join(cls, parts: Sequence["Listed"]) -> "Listed":
        nobody = np.empty(0, np.int64)
        none = cls(nobody, nobody, nobody, np.empty(0))
        return cls(*(np.concatenate(columns) for columns in zip(none, *parts, strict=True)))

    @property
    def pulls(self) -> Bools:
        """Whether each constraint only draws two points together."""
        return self.far == self.anchor

    def select(self, which: Ints | Bools) -> "Listed":
        return Listed(self.anchor[which], self.near[which], self.far[which], self.offset[which])

    def on_own_points(self, X: Floats) -> tuple[Floats, "Listed"]:
        """Return the points that the constraints use, and the constraints numbered by them."""
        used, (anchor, near, far, offset) = np.zeros(len(X), bool), self
        used[0] = used[anchor] = used[near] = used[far] = True
        local = used.cumsum() - 1
        return X[used], Listed(local[anchor], local[near], local[far], offset)

    def kinks(self, Z: Floats, level: float = 0.0) -> Floats:
        """Return the far distance at which each residual equals `level`."""
        return (self.offset - level) + distances(Z, self.anchor, self.near)

    def residuals(self, Z: Floats, level: float = 0.0) -> Floats:
        """Return each residual's excess over `level`, rounded exactly as the scan rounds it."""
        return self.kinks(Z, level) - distances(Z, self.anchor, self.far)

    def weighted_sum(self, X: Floats, weights: Floats, diagonal: bool = False) -> ConstraintSum:
        """Return the sum of the constraints on the (n, p) points X, times their (m,) weights."""
        pulled = weights * self.pulls
        pushed = weights - pulled
        offsets = float(pulled @ self.offset), float(pushed @ self.offset)
        pull, push = self._scatter(X, -pulled, diagonal), self._scatter(X, pushed, diagonal)
        return ConstraintSum(pull, push, *offsets, float(weights.sum()))

    def _scatter(self, X: Floats, weights: Floats, diagonal: bool) -> Matrix:
        if not np.count_nonzero(weights):
            return _zeros(X.shape[1], diagonal)
        laplacian = np.zeros(X.shape)
        add_constraints(laplacian, X, *self[:3], weights)
        return scatter_of(X, laplacian, diagonal)


def _zeros(size: int, diagonal: bool) -> Matrix:
    return Diagonal(np.zeros(size)) if diagonal else np.zeros((size, size))
