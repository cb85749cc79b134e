"""Bring raw features to the scale that the models' settings assume: rows of norm about 1."""

import numpy as np

from marginratio.problems.support.arrays import EPSILON, Floats, Ints
from marginratio.problems.support.errors import DataWarning, warn

_ORDINARY_SHARE = 0.99
_WILD_FACTOR = 100.0


def rms_scaling(X: Floats) -> tuple[Floats, Floats]:
    """Return the means and factors that give equal variances and a mean squared row norm of 1.

    A constant column gets the factor 0: it has no unit in which to measure a later change.
    """
    mean = X.mean(axis=0)
    varies = np.ptp(X, axis=0) > 4 * EPSILON * np.abs(X).max(axis=0)
    factors = np.zeros(X.shape[1])
    factors[varies] = 1 / (X.std(axis=0)[varies] * np.sqrt(varies.sum()))
    return mean, factors


def clip_wild_values(X: Floats, codes: Ints) -> Floats:
    """Pull in the few values that would set a column's scale alone and flatten the other rows.

    Distances are taken from the class's median, so that a small, remote class is left alone.
    """
    medians = np.array([np.median(X[codes == code], axis=0) for code in range(codes.max() + 1)])
    offsets = X - medians[codes]
    sizes = np.abs(offsets)
    ordinary = np.quantile(sizes, _ORDINARY_SHARE, axis=0, method="lower")
    wild = (sizes > _WILD_FACTOR * ordinary) & (ordinary > 0)
    if not wild.any():
        return X
    row, column = np.argwhere(wild)[0]
    warn(
        f"X has {wild.sum()} wild value(s), the first in row {row}, column {column}. They are "
        "clipped for training; scale X yourself and pass standardize=False to keep them.",
        DataWarning,
    )
    return np.where(wild, medians[codes] + np.sign(offsets) * ordinary, X)
