"""Constraints written out one by one, and their weighted sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..support.arrays import Bools, Floats, Ints
from ..support.jit import kernel
from .distances import distances, outer_sum
from .pair_ops import add_pair


@dataclass(frozen=True)
class ConstraintSum:
    """The affine function sum_k y_k r_k(M) = offsets + <pull - push, M>.

    Pull holds the constraints that only draw two points together, so it is PSD. Push holds all other
    constraints whole: a certificate may shrink it, and half a triplet cannot be shrunk.
    """

    pull: Floats
    push: Floats
    pull_offset: float = 0.0
    push_offset: float = 0.0
    mass: float = 0.0  # sum_k y_k

    @classmethod
    def zero(cls, size: int) -> "ConstraintSum":
        return cls(np.zeros((size, size)), np.zeros((size, size)))

    def __add__(self, other: "ConstraintSum") -> "ConstraintSum":
        return ConstraintSum(
            self.pull + other.pull,
            self.push + other.push,
            self.pull_offset + other.pull_offset,
            self.push_offset + other.push_offset,
            self.mass + other.mass,
        )

    def __mul__(self, scale: float) -> "ConstraintSum":
        return ConstraintSum(
            scale * self.pull,
            scale * self.push,
            scale * self.pull_offset,
            scale * self.push_offset,
            scale * self.mass,
        )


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
    def join(cls, parts: Sequence["Listed"]) -> "Listed":
        return cls(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))

    @property
    def pulls(self) -> Bools:
        """Whether each constraint only draws two points together."""
        return self.far == self.anchor

    def select(self, which: Ints | Bools) -> "Listed":
        return Listed(self.anchor[which], self.near[which], self.far[which], self.offset[which])

    def kinks(self, Z: Floats, level: float = 0.0) -> Floats:
        """Return the far distance at which each residual equals `level`."""
        return (self.offset - level) + distances(Z, self.anchor, self.near)

    def residuals(self, Z: Floats, level: float = 0.0) -> Floats:
        """Return each residual's excess over `level`, rounded exactly as the scan rounds it."""
        return self.kinks(Z, level) - distances(Z, self.anchor, self.far)

    def weighted_sum(self, X: Floats, weights: Floats) -> ConstraintSum:
        """Return the sum of the constraints on the (n, p) points X, times their (m,) weights."""
        pull, push = np.zeros(X.shape), np.zeros(X.shape)
        pulled, pushed, *totals = _gather(self, X, weights, pull, push)
        nothing = np.zeros((X.shape[1],) * 2)
        return ConstraintSum(
            outer_sum(X, pull) if pulled else nothing,
            outer_sum(X, push) if pushed else nothing,
            *totals,
        )


@kernel
def _gather(
    rows: Listed, X: Floats, weights: Floats, pull: Floats, push: Floats
) -> tuple[int, int, float, float, float]:
    """Add each constraint to one kind of laplacian; return the kinds' counts and offsets, and the mass."""
    anchor, near, far, offset = rows
    pulled, pushed, pull_offset, push_offset, mass = 0, 0, 0.0, 0.0, 0.0
    for k in range(len(anchor)):
        weight = weights[k]
        if weight == 0.0:
            continue
        mass += weight
        if far[k] == anchor[k]:
            add_pair(pull, X, anchor[k], near[k], weight)
            pulled, pull_offset = pulled + 1, pull_offset + weight * offset[k]
            continue
        if near[k] != anchor[k]:
            add_pair(push, X, anchor[k], near[k], -weight)
        add_pair(push, X, anchor[k], far[k], weight)
        pushed, push_offset = pushed + 1, push_offset + weight * offset[k]
    return pulled, pushed, pull_offset, push_offset, mass
