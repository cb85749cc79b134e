"""What every set of constraints on distances offers, and how its constraints repeat."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ..support.arrays import Floats, Ints
from ..support.immutable import Immutable
from .listed import ConstraintSum, Listed


class Repeats(NamedTuple):
    """One constraint of each kind, by rising number, and how many are equal to it."""

    indices: Ints
    counts: Floats

    @classmethod
    def of(cls, indices: Ints, counts: Ints) -> "Repeats":
        order = np.argsort(indices)
        return cls(indices[order], counts[order].astype(float))


class Twins(NamedTuple):
    """The groups of equal points of one class."""

    group: Ints  # (n,)
    first: Ints  # (groups,): a member of each
    last: Ints  # Another, unless it is alone
    sizes: Ints

    @classmethod
    def of(cls, X: Floats, labels: Ints, most: float) -> "Twins | None":
        """Group the points, unless that gives more than `most` groups."""
        if len(np.unique(X.sum(axis=1))) > most:
            return None
        table = np.column_stack([X, labels]) + 0.0
        _, first, group, sizes = np.unique(table, True, True, True, axis=0)
        if len(first) > most:
            return None
        last = np.argsort(group.ravel(), kind="stable")[np.cumsum(sizes) - 1]
        return cls(group.ravel(), first, last, sizes)


class DistanceSet(Immutable, ABC):
    """Constraints with residual r(M) = offset + rho(anchor, near) - rho(anchor, far)."""

    implicit = False  # Whether labels define the constraints, which are then scanned in tiles

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of constraints."""

    @abstractmethod
    def take(self, indices: Ints) -> Listed:
        """Write out the constraints with these numbers.

        Parameters
        ----------
        indices : ndarray of int, shape (m,)

        Returns
        -------
        anchor, near, far : ndarray of int, shape (m,)
            Rows of X. In a pair, the unused one of `near` and `far` equals `anchor`.
        offset : ndarray, shape (m,)
        """

    @abstractmethod
    def check(self, n: int) -> None:
        """Raise unless the set fits n points."""

    @abstractmethod
    def identity(self) -> tuple[str | np.ndarray, ...]:
        """Return what gives the constraints' numbers their meaning, for a fingerprint."""

    @abstractmethod
    def largest_kink(self, Z: Floats) -> float:
        """Return a far distance that satisfies every constraint on the points Z."""

    @abstractmethod
    def near_root(self, X: Floats, weights: Floats) -> tuple[Floats, float]:
        """Return R whose R'R is a weighted scatter of the near pairs, and the weights' total."""

    def written_out(self) -> Listed:
        """Return every constraint."""
        return self.take(np.arange(len(self)))

    def pull_sum(self, X: Floats, weights: Floats, diagonal: bool) -> ConstraintSum | None:
        """Return the weighted sum of the constraints that only pull, if there are any."""
        return None

    def repeats(self, X: Floats, most: int) -> Repeats | None:
        """Return the distinct constraints on the points X, if there are at most this many."""
        return None

    def pair_count(self) -> float:
        """Return how many pairs of points a scan measures."""
        return len(self)
