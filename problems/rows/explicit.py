"""Pairs and triplets that the caller lists."""

import numpy as np
from numpy.typing import ArrayLike

from ..support import checks
from ..support.arrays import Bools, Floats, Ints
from .distance_set import DistanceSet
from .listed import ConstraintSum, Listed


class ExplicitSet(DistanceSet):
    """A constraint set that holds its constraints."""

    _listed: Listed

    def __len__(self) -> int:
        return len(self._listed.anchor)

    def take(self, indices: Ints) -> Listed:
        return self._listed.select(indices)

    def check(self, n: int) -> None:
        checks.check_range(np.array(self.identity()), type(self).__name__.lower(), n)

    def identity(self) -> tuple[Ints, ...]:
        return self._listed[:3]

    def largest_kink(self, Z: Floats) -> float:
        return max(float(self._listed.kinks(Z).max()), 0.0)

    def near_root(self, X: Floats, weights: Floats) -> tuple[Floats, float]:
        weights = np.broadcast_to(weights, len(self))
        differences = X[self._listed.anchor] - X[self._listed.near]
        return np.sqrt(weights)[:, None] * differences, float(weights.sum())

    def pull_sum(self, X: Floats, weights: Floats, diagonal: bool) -> ConstraintSum | None:
        pulls = self._listed.pulls
        return self._listed.weighted_sum(X, weights * pulls, diagonal) if pulls.any() else None


class Pairs(ExplicitSet):
    """Listed pairs: rho - margin for a similar pair, margin - rho for a dissimilar one.

    Parameters
    ----------
    indices : array_like of int, shape (m, 2)
        Rows of X.
    similar : bool or array_like of shape (m,)
        Boolean, 0/1 or -1/+1.
    margin : float or array_like of shape (m,)
        In squared distance.
    """

    def __init__(self, indices: ArrayLike, *, similar: ArrayLike, margin: ArrayLike):
        first, second = checks.as_indices(indices, "pairs", 2).T.copy()
        margins = checks.as_weights(margin, "margin", len(first))
        self._set(_listed=Listed.of_pairs(first, second, margins, as_similar(similar, len(first))))


class Triplets(ExplicitSet):
    """Listed triplets: margin + rho(anchor, near) - rho(anchor, far).

    Parameters
    ----------
    indices : array_like of int, shape (m, 3)
        Rows of X, as (anchor, near, far).
    margin : float or array_like of shape (m,), default 1
    """

    def __init__(self, indices: ArrayLike, *, margin: ArrayLike = 1.0):
        anchor, near, far = checks.as_indices(indices, "triplets", 3).T.copy()
        offset = checks.as_weights(margin, "margin", len(anchor)) + np.zeros(len(anchor))
        self._set(_listed=Listed(anchor, near, far, offset))


def subset(constraints: DistanceSet, indices: Ints) -> ExplicitSet:
    """Return some of a set's constraints, in this order, as `Pairs` or `Triplets`."""
    listed = constraints.take(indices)
    pairs = (listed.pulls | (listed.near == listed.anchor)).all()
    return (Pairs if pairs else Triplets)._holding(_listed=listed)


def as_similar(similar: ArrayLike, count: int) -> Bools:
    """Return pair labels, given as booleans, 0/1 or -1/+1, as booleans."""
    values = checks.as_floats(similar, "similar")
    if values.shape not in ((), (count,)):
        raise ValueError(f"similar has shape {values.shape}, but there are {count} pairs.")
    seen = set(np.unique(values).tolist())
    if not (seen <= {0, 1} or seen <= {-1, 1}):
        raise ValueError(f"similar must be boolean, 0/1 or -1/+1, but holds {sorted(seen)[:5]}.")
    return values > 0
