"""Information-theoretic metric learning (Davis and others, 2007)."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ..problem import Problem
from ..support import checks
from ..support.arrays import Floats
from ..support.errors import DataWarning, warn
from ..terms.logdet import LogDet
from ..terms.tuples.broken_bounds import BrokenBounds
from .budget import current_budget, sample_of
from .scale import TAIL, tail_distances
from .tuples import as_labelled_pairs, as_prior, coincide, under_prior


def itml(
    X: ArrayLike,
    pairs: ArrayLike,
    similar: ArrayLike,
    *,
    bounds: tuple[float, float] | None = None,
    gamma: float = 1.0,
    prior: ArrayLike | None = None,
    diagonal: bool = False,
) -> Problem:
    """Minimise LogDet(M, prior) + gamma * the sum of phi(rho / bound) over the broken pairs.

    Here phi(r) = r - log r - 1. This is ITML (Davis and others, 2007), with the slacks eliminated.

    Parameters
    ----------
    X : array_like, shape (n, p)
    pairs : array_like of int, shape (m, 2)
        Rows of X.
    similar : array_like, shape (m,)
        Boolean, 0/1 or -1/+1.
    bounds : (float, float), optional
        A similar pair is broken if its squared distance is over the first, and a dissimilar pair
        if it is under the second. The default is the 5th and 95th percentiles of the prior's
        squared distances between all the points.
    gamma : float, default 1
        The weight of the broken pairs.
    prior : array_like of shape (p, p), optional
        Symmetric and positive definite. The default is the identity.
    diagonal : bool, default False

    Returns
    -------
    Problem

    Warns
    -----
    DataWarning
        If dissimilar pairs of identical points are dropped, as their loss is always infinite.
    """
    X, gamma = checks.as_features(X), checks.as_number(gamma, "gamma", positive=True)
    (pairs, similar), prior = as_labelled_pairs(pairs, similar, X), as_prior(prior, X)
    hopeless = coincide(X, pairs) & ~similar
    if hopeless.all():
        raise ValueError("Every pair is a dissimilar pair of identical points, which no M parts.")
    if hopeless.any():
        warn(
            f"Dropped {hopeless.sum():,} dissimilar pair(s) of identical points, which no metric "
            f"can part. The first is pair {hopeless.argmax()}.",
            DataWarning,
        )
    bounds = _default_bounds(X, prior) if bounds is None else _as_bounds(bounds)
    loss = BrokenBounds(pairs[~hopeless], similar[~hopeless], bounds, gamma)
    problem = Problem(X, [LogDet(1.0, prior), loss], diagonal=diagonal)
    return problem._described(bounds=bounds, gamma=gamma, prior=prior)


def _as_bounds(bounds: ArrayLike) -> tuple[float, float]:
    values = checks.as_floats(bounds, "bounds").ravel()
    if len(values) != 2 or values.min() <= 0:
        raise ValueError(
            f"bounds must be two positive numbers, (similar, dissimilar), not {bounds!r}."
        )
    return float(values[0]), float(values[1])


def _default_bounds(X: Floats, prior: Floats) -> tuple[float, float]:
    if not np.ptp(X, axis=0).any():
        raise ValueError("All the points are identical, so their distances give no bounds.")
    distinct, repeats = np.unique(X, axis=0, return_counts=True)
    # With so many repeated points, the lower bound would be 0, and the loss infinite.
    if repeats @ (repeats - 1) > TAIL * (len(X) * (len(X) - 1) - 2):
        X = distinct
    Z = under_prior(X, prior)
    return current_budget().attempt(
        "choosing the bounds",
        partial(tail_distances, Z, 1.0),
        partial(tail_distances, Z[sample_of(len(Z))], 1.0),
    )
