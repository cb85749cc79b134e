"""Metric learning for clustering with side information (Xing and others, 2002)."""

import numpy as np
from numpy.typing import ArrayLike

from ..problem import Problem
from ..resolution import arithmetic_floor, arithmetic_units, wild_columns
from ..support import checks
from ..support.arrays import Floats
from ..terms import Linear
from ..terms.smooth_loss import scatter_root
from ..terms.tuple_losses import Crowding
from .tuples import as_labelled_pairs, coincide, require_both_kinds


def mmc(X: ArrayLike, pairs: ArrayLike, similar: ArrayLike, *, diagonal: bool = False) -> Problem:
    """Minimise the similar pairs' mean rho + 1 / (the dissimilar pairs' mean sqrt(rho))^2.

    This is MMC (Xing and others, 2002), which constrains the second mean in place of pricing it,
    and has the same minimiser up to scale. The features' units do not matter.

    Parameters
    ----------
    X : array_like, shape (n, p)
    pairs : array_like of int, shape (m, 2)
        Rows of X.
    similar : array_like, shape (m,)
        Boolean, 0/1 or -1/+1. Both kinds are needed.
    diagonal : bool, default False

    Returns
    -------
    Problem

    Raises
    ------
    ValueError
        If there is no optimum, because some direction parts dissimilar pairs and no similar pair.
        That is usual with fewer similar pairs than features.
    """
    X, diagonal = checks.as_features(X), checks.as_flag(diagonal, "diagonal")
    pairs, similar = as_labelled_pairs(pairs, similar, X)
    require_both_kinds(similar, "MMC")
    apart = pairs[~similar & ~coincide(X, pairs)]
    if not len(apart):
        raise ValueError("Every dissimilar pair has identical points, so MMC has no optimum.")
    near_root, far_root = (scatter_root(X, *each.T) for each in (pairs[similar], apart))
    if cause := _free_separation(X, near_root, far_root, diagonal):
        for column in [] if diagonal else wild_columns(X):
            column.check(column.usual**-2)  # Its usual differences are lost, so they look free.
        raise ValueError(
            f"MMC has no optimum here: {cause} parts dissimilar pairs and none of the "
            f"{similar.sum():,} similar pair(s), so the objective falls forever along it. Add "
            f"similar pairs, reduce the {X.shape[1]:,} features, or use soft_pairs (PairMetric) or "
            "ITML, whose penalty holds such directions back."
        )
    terms = [Linear._of_differences(near_root), Crowding(apart, int((~similar).sum()))]
    return Problem(X, terms, diagonal=diagonal)


def _free_separation(X: Floats, near_root: Floats, far_root: Floats, diagonal: bool) -> str | None:
    """Name what parts the far pairs at no cost, given the roots of the two kinds' scatters."""
    varying = near_root.any(axis=0)
    if (free := far_root.any(axis=0) & ~varying).any():
        return f"feature {free.argmax()}"
    if diagonal:
        return None
    scale = arithmetic_units(X, np.ptp(X, axis=0))[varying]
    _, values, directions = np.linalg.svd(near_root[:, varying] / scale, full_matrices=False)
    noise = arithmetic_floor(len(scale))
    priced, far = directions[values > noise], far_root[:, varying] / scale
    # Rounding also turns those directions a little, which must not count as parting a pair.
    parted = np.linalg.norm(far - far @ priced.T @ priced) > 1e3 * noise
    return "a combination of the features" if parted else None
