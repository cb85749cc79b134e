"""Hinge losses on the caller's own pairs or triplets, and what all builders on tuples share."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..objective import centre
from ..problem import Problem
from ..rows import Pairs, Triplets, as_similar
from ..rows.distances import distances
from ..support import checks
from ..support.arrays import Bools, Floats, Ints
from ..support.psd import is_diagonal, scaled_identity
from ..terms import Frobenius, Hinge
from ..terms.logdet import as_definite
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
    X, lam = checks.as_features(X), checks.as_number(lam, "lam", positive=True)
    (pairs, similar), margins = as_labelled_pairs(pairs, similar, X), as_margins(margins)
    shares = as_tuple_weights(weights, len(pairs))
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
    X = checks.as_features(X)
    triplets = as_tuples(triplets, "triplets", 3, X)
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


def as_tuples(values: ArrayLike, name: str, width: int, X: Floats) -> Ints:
    """Return an (m, width) table of rows of X."""
    table = checks.as_indices(values, name, width)
    checks.check_range(table, name, len(X))
    return table


def as_labelled_pairs(pairs: ArrayLike, similar: ArrayLike, X: Floats) -> tuple[Ints, Bools]:
    """Return the (m, 2) pairs, and whether each is similar."""
    table = as_tuples(pairs, "pairs", 2, X)
    return table, np.full(len(table), as_similar(similar, len(table)))


def as_tuple_weights(weights: ArrayLike | None, count: int, name: str = "weights") -> Floats:
    """Return (count,) weights, which are 1 by default."""
    each = np.full(count, checks.as_weights(1.0 if weights is None else weights, name, count))
    if not each.any():
        raise ValueError(f"{name} holds only zeros, so there is nothing to learn from.")
    return each


def require_both_kinds(similar: Bools, purpose: str) -> None:
    """Raise unless there are similar and dissimilar pairs."""
    if similar.all() or not similar.any():
        instead = (
            " To learn from matches alone, use RetrievalAdapter, or --documents and --matches on "
            "the command line."
        )
        raise ValueError(
            f"{purpose} needs both similar and dissimilar pairs, but all {len(similar):,} are "
            + (f"similar.{instead}" if similar.any() else "dissimilar.")
        )


def coincide(X: Floats, pairs: Ints) -> Bools:
    """Return whether the two points of each pair are identical."""
    first, second = np.ascontiguousarray(pairs.T)
    return distances(np.array(X), first, second) == 0


def as_prior(prior: ArrayLike | None, X: Floats) -> Floats:
    """Return the positive definite (p, p) prior, read-only."""
    matrix = scaled_identity(X.shape[1]) if prior is None else as_definite(prior, X.shape[1])
    matrix.flags.writeable = False
    return matrix


def under_prior(X: Floats, prior: Floats) -> Floats:
    """Return the points, mapped so that their Euclidean distances are the prior's."""
    if is_diagonal(prior):
        return centre(X) * np.sqrt(np.diag(prior))
    return centre(X) @ np.linalg.cholesky(prior)
