"""Hinge losses on the caller's own pairs or triplets."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..problem import Problem
from ..rows import Pairs, Triplets, as_similar
from ..support import checks
from ..support.psd import scaled_identity
from ..terms import Frobenius, Hinge
from .large_margin import regulariser_of


def from_pairs(
    X: ArrayLike,
    pairs: ArrayLike,
    similar: ArrayLike,
    *,
    margins: tuple[float, float],
    lam: float,
    prior: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    diagonal: bool = False,
) -> Problem:
    """Minimise the pairs' weighted mean hinge loss + lam * |M - prior|_F^2.

    Parameters
    ----------
    X : array_like, shape (n, p)
    pairs : array_like of int, shape (m, 2)
        Rows of X.
    similar : array_like, shape (m,)
        Boolean, 0/1 or -1/+1.
    margins : (float, float)
        Similar pairs should have rho under the first, and dissimilar pairs over the second.
    lam : float
    prior : array_like of shape (p, p), optional
        The default is the identity.
    weights : array_like of shape (m,), optional
    diagonal : bool, default False

    Returns
    -------
    Problem
    """
    X, pairs = checks.as_features(X), checks.as_indices(pairs, "pairs", 2)
    similar, margins = as_similar(similar, len(pairs)), as_margins(margins)
    lam = checks.as_number(lam, "lam", positive=True)
    shares = checks.as_weights(1.0 if weights is None else weights, "weights", len(pairs))
    shares = np.broadcast_to(shares, len(pairs))
    if not shares.any():
        raise ValueError("The weights are all 0, so they have no weighted mean.")
    rows = Pairs(pairs, similar=similar, margin=np.where(similar, *margins))
    penalty = Frobenius(lam, scaled_identity(X.shape[1]) if prior is None else prior)
    problem = Problem(X, [penalty, Hinge(rows, shares / shares.sum())], diagonal=diagonal)
    return problem._described(margins=margins, lam=lam, prior=penalty.prior)


def from_triplets(
    X: ArrayLike,
    triplets: ArrayLike,
    *,
    loss_weight: float = 1.0,
    regularizer: Literal["frobenius", "pull"] = "frobenius",
    weights: ArrayLike | None = None,
    diagonal: bool = False,
) -> Problem:
    """Minimise a regulariser + loss_weight * the triplets' weighted hinge loss.

    Parameters
    ----------
    X : array_like, shape (n, p)
    triplets : array_like of int, shape (m, 3)
        Rows of X as (anchor, near, far), with loss max(1 + rho(near) - rho(far), 0).
    loss_weight : float, default 1
    regularizer : {"frobenius", "pull"}, default "frobenius"
        |M|_F^2 as in LMML, or the sum of rho over the distinct (anchor, near) as in LMNN.
    weights : array_like of shape (m,), optional
    diagonal : bool, default False

    Returns
    -------
    Problem
    """
    checks.check_choice(regularizer, "regularizer", ("frobenius", "pull"))
    X, triplets = checks.as_features(X), checks.as_indices(triplets, "triplets", 3)
    checks.check_range(triplets, "triplets", len(X))
    loss_weight = checks.as_number(loss_weight, "loss_weight", positive=True)
    shares = checks.as_weights(1.0 if weights is None else weights, "weights", len(triplets))
    anchor, near = np.divmod(np.unique(triplets[:, 0] * len(X) + triplets[:, 1]), len(X))
    loss = Hinge(Triplets(triplets), loss_weight * shares)
    problem = Problem(X, [regulariser_of(regularizer, X, anchor, near), loss], diagonal=diagonal)
    return problem._described(loss_weight=loss_weight, regularizer=regularizer)


def as_margins(margins: ArrayLike) -> tuple[float, float]:
    """Return the squared-distance margins for similar and dissimilar pairs."""
    if np.shape(margins) != (2,):
        raise ValueError(f"margins must be two numbers, (similar, dissimilar), not {margins!r}.")
    similar, dissimilar = checks.as_weights(margins, "margins", 2)
    return float(similar), float(dissimilar)
