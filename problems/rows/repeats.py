"""Where points repeat, so do constraints: a few distinct ones then stand for them all."""

from typing import NamedTuple

import numpy as np

from ..support.arrays import Floats, Ints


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
