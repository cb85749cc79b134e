"""Rows written out one by one, and their weighted sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .arrays import Bools, Floats, Ints
from .scan.distances import add_pairs, distances, outer_sum


@dataclass(frozen=True)
class RowSum:
    """The affine function sum_k y_k r_k(M) = offsets + <pull - push, M>.

    Pull holds the rows that only draw two points together, so it is PSD. Push holds all other
    rows whole: a certificate may shrink it, and half a triplet cannot be shrunk.
    """

    pull: Floats
    push: Floats
    pull_offset: float = 0.0
    push_offset: float = 0.0
    mass: float = 0.0  # sum_k y_k

    @classmethod
    def zero(cls, size: int) -> "RowSum":
        return cls(np.zeros((size, size)), np.zeros((size, size)))

    def __add__(self, other: "RowSum") -> "RowSum":
        return RowSum(
            self.pull + other.pull,
            self.push + other.push,
            self.pull_offset + other.pull_offset,
            self.push_offset + other.push_offset,
            self.mass + other.mass,
        )

    def __mul__(self, scale: float) -> "RowSum":
        return RowSum(
            scale * self.pull,
            scale * self.push,
            scale * self.pull_offset,
            scale * self.push_offset,
            scale * self.mass,
        )


class Listed(NamedTuple):
    """Rows with residual offset + rho(anchor, near) - rho(anchor, far), as (m,) arrays.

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
    def join(cls, parts: Sequence["Listed"]) -> "Listed":
        empty = cls(*np.empty((3, 0), np.int64), np.empty(0))  # type: ignore[call-arg]
        return cls(*(np.concatenate(columns) for columns in zip(empty, *parts, strict=True)))

    @property
    def pulls(self) -> Bools:
        """Whether each row only draws two points together."""
        return self.far == self.anchor

    def select(self, which: Ints | Bools) -> "Listed":
        return Listed(self.anchor[which], self.near[which], self.far[which], self.offset[which])

    def kinks(self, Z: Floats, level: float = 0.0) -> Floats:
        """Return the far distance at which each residual equals `level`."""
        return (self.offset - level) + distances(Z, self.anchor, self.near)

    def residuals(self, Z: Floats, level: float = 0.0) -> Floats:
        """Return each residual's excess over `level`, rounded exactly as the scan rounds it."""
        return self.kinks(Z, level) - distances(Z, self.anchor, self.far)

    def weighted_sum(self, X: Floats, weights: Floats) -> RowSum:
        """Return the sum of the rows on the (n, p) points X, times their (m,) weights."""
        pulling = np.where(self.pulls, weights, 0.0)
        pushing = weights - pulling
        pull, push = np.zeros((2, *X.shape))
        add_pairs(pull, X, self.anchor, self.near, pulling)
        add_pairs(push, X, self.anchor, self.near, -pushing)
        add_pairs(push, X, self.anchor, self.far, pushing)
        return RowSum(
            outer_sum(X, pull),
            outer_sum(X, push),
            float(self.offset @ pulling),
            float(self.offset @ pushing),
            float(weights.sum()),
        )
