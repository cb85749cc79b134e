"""Least squared-residual metric learning (Liu and others, 2012)."""

import numpy as np
from numpy.typing import ArrayLike

from ..problem import Problem
from ..support import checks
from ..terms.logdet import LogDet
from ..terms.tuples.squared_residuals import SquaredResiduals
from .tuples import as_prior, as_tuple_weights, as_tuples, coincide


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
