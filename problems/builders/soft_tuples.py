"""Logistic losses on pairs or triplets, around the multiple of a prior that fits them best."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from ..problem import Problem
from ..rows.distances import distances
from ..scan.softmax.temperature import LARGEST_MULTIPLE
from ..support import checks
from ..support.arrays import Bools, Floats, Ints
from ..support.psd import multiple_of
from ..terms.logdet import LogDet
from ..terms.tuple_losses import PairLogistic, TripletLogistic
from .scale import inliers, mean_distance, warn_if_at_limit
from .tuples import (
    as_labelled_pairs,
    as_prior,
    as_tuple_weights,
    as_tuples,
    require_both_kinds,
    under_prior,
)

# log beta and the threshold are found far more accurately than any tol, so that the scale of X does
# not matter.
_ACCURACY = 1e-8


def soft_pairs(
    X: ArrayLike,
    pairs: ArrayLike,
    similar: ArrayLike,
    *,
    lam: float = 1.0,
    prior: ArrayLike | None = None,
    beta: float | None = None,
    threshold: float | None = None,
    weights: ArrayLike | None = None,
    diagonal: bool = False,
) -> Problem:
    """Minimise a logistic loss on the pairs + lam * LogDet(M, beta * prior).

    A pair adds its weight times log(1 + exp(t (rho - threshold))), where t is 1 if it is similar
    and -1 if not, as in Guillaumin and others (2009).

    Parameters
    ----------
    X : array_like, shape (n, p)
        Its overall scale does not matter.
    pairs : array_like of int, shape (m, 2)
        Rows of X.
    similar : array_like, shape (m,)
        Boolean, 0/1 or -1/+1. Both kinds are needed, unless `threshold` is given.
    lam : float, default 1
        The weight of the penalty. A larger one keeps the metric nearer the prior.
    prior : array_like of shape (p, p), optional
        Symmetric and positive definite. The default is the identity.
    beta, threshold : float, optional
        The prior's scale, and the squared distance at which both kinds are equally likely. The
        defaults have the least loss at beta * prior, which is a logistic regression, among those
        that make the mean squared distance between points from 1 to 1000. Outliers play no part.
    weights : array_like of shape (m,), optional
        The default is 1 each.
    diagonal : bool, default False

    Returns
    -------
    Problem

    Warns
    -----
    DataWarning
        If beta ends at one of its limits.
    """
    X, lam = checks.as_features(X), checks.as_number(lam, "lam", positive=True)
    (pairs, similar), prior = as_labelled_pairs(pairs, similar, X), as_prior(prior, X)
    weights = as_tuple_weights(weights, len(pairs))
    if threshold is None:
        require_both_kinds(similar[weights > 0], "Finding a threshold")
    else:
        threshold = checks.as_real(threshold, "threshold")

    Z = under_prior(X, prior)
    counted, unit = _without_outliers(Z, pairs, weights, similar, ~similar)
    lengths = distances(Z, *np.ascontiguousarray(pairs.T))
    near, far = (_Side(lengths[kind], counted[kind]) for kind in (similar, ~similar))

    def level_at(scale: float) -> float:
        return _balance(near, far, scale) if threshold is None else threshold

    def slope(scale: float) -> float:
        level = level_at(scale)
        return _contrast(near.log_moment(scale, -level), far.log_moment(-scale, level))

    if beta is None:
        beta = _best_beta(slope, unit, "pairs")
    beta = checks.as_number(beta, "beta", positive=True)
    loss = PairLogistic(pairs, similar, level_at(beta), weights)
    problem = Problem(X, [LogDet(lam, multiple_of(prior, beta)), loss], diagonal=diagonal)
    return problem._described(
        lam=lam, prior=prior, beta=beta, threshold=loss.threshold, weights=loss.weights
    )


def soft_triplets(
    X: ArrayLike,
    triplets: ArrayLike,
    *,
    lam: float = 1.0,
    prior: ArrayLike | None = None,
    beta: float | None = None,
    weights: ArrayLike | None = None,
    diagonal: bool = False,
) -> Problem:
    """Minimise a logistic loss on the triplets + lam * LogDet(M, beta * prior).

    A triplet adds its weight times log(1 + exp(rho(anchor, near) - rho(anchor, far))).

    Parameters
    ----------
    X : array_like, shape (n, p)
        Its overall scale does not matter.
    triplets : array_like of int, shape (m, 3)
        Rows of X as (anchor, near, far).
    lam : float, default 1
        The weight of the penalty. A larger one keeps the metric nearer the prior.
    prior : array_like of shape (p, p), optional
        Symmetric and positive definite. The default is the identity.
    beta : float, optional
        The prior's scale. The default has the least loss at beta * prior, among those that make
        the mean squared distance between points from 1 to 1000. Outliers play no part.
    weights : array_like of shape (m,), optional
        The default is 1 each.
    diagonal : bool, default False

    Returns
    -------
    Problem

    Warns
    -----
    DataWarning
        If beta ends at one of its limits.
    """
    X, lam = checks.as_features(X), checks.as_number(lam, "lam", positive=True)
    triplets, prior = as_tuples(triplets, "triplets", 3, X), as_prior(prior, X)
    weights = as_tuple_weights(weights, len(triplets))
    if beta is None:
        Z, (anchor, near, far) = under_prior(X, prior), np.ascontiguousarray(triplets.T)
        counted, unit = _without_outliers(Z, triplets, weights, weights > 0)
        excess = distances(Z, anchor, near) - distances(Z, anchor, far)
        wrong, right = (_Side(abs(excess[k]), counted[k]) for k in (excess > 0, excess < 0))
        beta = _best_beta(
            lambda s: _contrast(wrong.log_moment(s), right.log_moment(-s)), unit, "triplets"
        )
    beta = checks.as_number(beta, "beta", positive=True)
    loss = TripletLogistic(triplets, weights)
    problem = Problem(X, [LogDet(lam, multiple_of(prior, beta)), loss], diagonal=diagonal)
    return problem._described(lam=lam, prior=prior, beta=beta, weights=loss.weights)


class _Side:
    """The tuples that pull the scale one way. Sums are in logs, as separable ones underflow."""

    def __init__(self, lengths: Floats, weights: Floats):
        self.lengths, self.log_weights = lengths[weights > 0], np.log(weights[weights > 0])
        with np.errstate(divide="ignore"):
            self._log_lengths = np.log(self.lengths)

    def log_mass(self, scale: float, shift: float) -> float:
        """Return the log of the weighted sum of sigmoid(scale * length + shift)."""
        return _log_sum(self.log_weights, scale * self.lengths + shift)

    def log_moment(self, scale: float, shift: float = 0.0) -> float:
        """Do as `log_mass` does, with each weight multiplied by its length."""
        return _log_sum(self.log_weights + self._log_lengths, scale * self.lengths + shift)


def _log_sum(log_weights: Floats, logits: Floats) -> float:
    logs = log_weights + np.minimum(logits, 0)
    if (top := logs.max(initial=-np.inf)) == -np.inf:
        return top
    return float(top + np.log(np.exp(logs - top) @ (1 / (1 + np.exp(-np.abs(logits))))))


def _contrast(first: float, second: float) -> float:
    """Return a finite number with the sign of first - second, either of which may be -inf."""
    return max(first, -1e300) - max(second, -1e300)


def _without_outliers(
    Z: Floats, tuples: Ints, weights: Floats, *kinds: Bools
) -> tuple[Floats, float]:
    """Return weights that skip tuples with an outlier, and the other points' mean distance, or 1.

    Nothing is skipped if that would leave one of the kinds of tuple with no weight.
    """
    usual = inliers(Z)
    counted = weights * usual[tuples].all(axis=1)
    if any(weights[kind].any() and not counted[kind].any() for kind in kinds):
        return weights, mean_distance(Z) or 1.0
    return counted, mean_distance(Z[usual]) or 1.0


def _balance(near: _Side, far: _Side, scale: float) -> float:
    """Return the threshold of least loss, at which the two kinds' errors weigh the same."""
    from scipy.optimize import brentq

    # This far past every distance, one kind's errors outweigh the other's.
    margin = abs(near.log_mass(0, 0) - far.log_mass(0, 0)) + 1
    longest = scale * max(near.lengths.max(), far.lengths.max())
    return brentq(
        lambda level: near.log_mass(scale, -level) - far.log_mass(-scale, level),
        -margin,
        longest * (1 + _ACCURACY) + margin,
        xtol=_ACCURACY,
    )


def _best_beta(slope: Callable[[float], float], unit: float, examples: str) -> float:
    """Return the scale of least loss, given a function with the sign of the loss's slope."""
    from scipy.optimize import brentq

    at = cache(lambda log_multiple: slope(np.exp(log_multiple) / unit))
    if at(0.0) >= 0:
        multiple = 1.0
    elif at(top := np.log(LARGEST_MULTIPLE)) <= 0:
        multiple = LARGEST_MULTIPLE
    else:
        multiple = float(np.exp(brentq(at, 0.0, top, xtol=_ACCURACY)))
    remedy = "If the negatives were mined for being hard, add as many random ones."
    warn_if_at_limit(multiple, examples, remedy)
    return multiple / unit
