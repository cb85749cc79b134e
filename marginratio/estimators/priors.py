"""The priors that an estimator takes by name, and the choice between them."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from marginratio.advice import has_mixed_units, warn_of_mixed_units
from marginratio.problems.builders.soft_lmnn import least_losses
from marginratio.problems.support.arrays import Floats, Ints
from marginratio.problems.support.checks import check_choice
from marginratio.problems.terms.logdet import as_definite
from marginratio.solvers.components import is_wide

Prior = ArrayLike | Literal["auto", "identity", "variance", "covariance"] | None


def prior_of_lower_loss(X: Floats, codes: Ints, weights: Floats | None, n_neighbors: int) -> Prior:
    """Return the identity or "variance", whichever gives soft LMNN less loss at its best beta."""
    if is_wide(*X.shape):
        return None  # No other prior lets the solve take place in the points' span.
    spread = spread_of(X)
    if np.allclose(varying := spread[np.ptp(X, axis=0) > 0], varying[:1], atol=0):
        return "identity"
    plain, standardised = least_losses(
        X, codes, weights, n_neighbors, [np.ones_like(spread), spread]
    )
    return "variance" if standardised < plain else "identity"


def spread_of(X: Floats) -> Floats:
    """Return the (p,) standard deviations of the columns, with 1 for a constant one."""
    spread = (X - X[0]).std(axis=0, ddof=int(len(X) > 1))
    return np.where(spread > 0, spread, 1.0)


def prior_matrix(prior: Prior, points: Floats) -> ArrayLike | None:
    """Return the matrix that a prior names, for the (n, p) training points."""
    if prior is None:
        warn_of_mixed_units(points)
    if not isinstance(prior, str):
        return prior
    check_choice(prior, "prior", ("auto", "identity", "variance", "covariance"))
    if prior == "auto":
        prior = "variance" if has_mixed_units(points) else "identity"
    if prior == "identity":
        return None
    if prior == "variance":
        return np.diag(spread_of(points) ** -2)
    centred = points - points[0]
    centred -= centred.mean(axis=0)
    try:
        covariance = as_definite(centred.T @ centred / max(len(points) - 1, 1))
    except ValueError:
        raise ValueError(
            f'prior="covariance" needs an invertible covariance, but that of these {len(points):,} '
            f"points in {points.shape[1]:,} features is singular. Remove constant and dependent "
            'features, or use prior="variance".'
        ) from None
    units = np.outer(*[np.sqrt(np.diag(covariance))] * 2)
    inverse = np.linalg.inv(covariance / units) / units
    return (inverse + inverse.T) / 2
