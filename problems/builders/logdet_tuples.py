"""ITML, LSML and SDML: losses on tuples, with a LogDet divergence from a prior."""

import math
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ..problem import Problem
from ..rows.distances import add_pairs, outer_sum
from ..support import checks
from ..support.arrays import Bools, Floats, Ints
from ..support.errors import DataWarning, warn
from ..support.memory import require_copies
from ..terms import Term
from ..terms.l1 import L1
from ..terms.logdet import LogDet
from ..terms.tuple_losses import BrokenBounds, SquaredResiduals
from .budget import current_budget, sample_of
from .scale import TAIL, tail_distances
from .tuples import as_labelled_pairs, as_prior, as_tuple_weights, as_tuples, coincide, under_prior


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


def lsml(
    X: ArrayLike,
    quadruplets: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    prior: ArrayLike | None = None,
    diagonal: bool = False,
) -> Problem:
    """Minimise LogDet(M, prior) + the weighted sum of [sqrt(rho(a, b)) - sqrt(rho(c, d))]+^2.

    This is LSML (Liu and others, 2012). Multiplying X by s multiplies the loss's weight by s^2.

    Parameters
    ----------
    X : array_like, shape (n, p)
    quadruplets : array_like of int, shape (m, 4)
        Rows of X as (a, b, c, d), where a and b should be nearer each other than c and d are.
    weights : array_like of shape (m,), optional
        The default is 1 each. They are not normalised.
    prior : array_like of shape (p, p), optional
        Symmetric and positive definite. The default is the identity.
    diagonal : bool, default False

    Returns
    -------
    Problem
    """
    X = checks.as_features(X)
    table, prior = as_tuples(quadruplets, "quadruplets", 4, X), as_prior(prior, X)
    table[:, 3] = np.where(coincide(X, table[:, 2:]), table[:, 2], table[:, 3])
    loss = SquaredResiduals(table, as_tuple_weights(weights, len(table)))
    problem = Problem(X, [LogDet(1.0, prior), loss], diagonal=diagonal)
    return problem._described(weights=loss.weights, prior=prior)


# This is metric-learn's default.
_USUAL_BALANCE = 0.5
# At this share of the largest balance, the optimum is at most twice the prior in any direction.
_SHARE_OF_LARGEST = 0.5
_COPIES_OF_X = 3


def sdml(
    X: ArrayLike,
    pairs: ArrayLike,
    similar: ArrayLike,
    *,
    balance: float | None = None,
    sparsity: float = 0.01,
    prior: ArrayLike | None = None,
    diagonal: bool = False,
) -> Problem:
    """Minimise LogDet(M, S^-1) + sparsity * the sum of |M_ij| off the diagonal.

    S is prior^-1 + balance * the sum over pairs of t (x - x')(x - x')', where t is 1 if the pair
    is similar and -1 if not. This is SDML (Qi and others, 2009), and the graphical lasso of S.

    Parameters
    ----------
    X : array_like, shape (n, p)
    pairs : array_like of int, shape (m, 2)
        Rows of X.
    similar : array_like, shape (m,)
        Boolean, 0/1 or -1/+1.
    balance : float, optional
        The weight of the pairs. The default is 0.5 or, if that is smaller, half of the largest
        that keeps S positive definite.
    sparsity : float, default 0.01
        A larger one makes more entries of M exactly 0.
    prior : array_like of shape (p, p), optional
        Symmetric and positive definite. The default is the identity.
    diagonal : bool, default False

    Returns
    -------
    Problem

    Raises
    ------
    ValueError
        If `balance` is so large that S is not positive definite. The message gives the limit.
    """
    X, sparsity = checks.as_features(X), checks.as_number(sparsity, "sparsity")
    (pairs, similar), prior = as_labelled_pairs(pairs, similar, X), as_prior(prior, X)
    require_copies(X, _COPIES_OF_X)
    # In the prior's coordinates, S is the identity plus balance times this scatter.
    values, vectors = np.linalg.eigh(_signed_scatter(under_prior(X, prior), pairs, similar))
    largest = -1 / values[0] if values[0] < 0 else math.inf
    if balance is None:
        balance = min(_USUAL_BALANCE, _SHARE_OF_LARGEST * largest)
    elif (balance := checks.as_number(balance, "balance", positive=True)) >= largest:
        raise ValueError(
            f"balance={balance:g} lets the dissimilar pairs outweigh the prior, so S is not "
            f"positive definite. It must be under {largest:.6g}; leave it out to get half of that."
        )
    factor = np.linalg.cholesky(prior) @ vectors / np.sqrt(1 + balance * values)
    terms: list[Term] = [LogDet(1.0, factor @ factor.T)]
    if sparsity and len(prior) > 1 and not checks.as_flag(diagonal, "diagonal"):
        terms.append(L1(sparsity * (1 - np.eye(len(prior)))))
    problem = Problem(X, terms, diagonal=diagonal)
    return problem._described(balance=float(balance), sparsity=sparsity, prior=prior)


def _signed_scatter(Z: Floats, pairs: Ints, similar: Bools) -> Floats:
    laplacian = np.zeros_like(Z)
    first, second = np.ascontiguousarray(pairs.T)
    add_pairs(laplacian, Z, first, second, np.where(similar, 1.0, -1.0))
    return outer_sum(Z, laplacian)
