"""Warnings about data on which a problem solves well, but gives a metric of little use."""

import numpy as np
from numpy.typing import NDArray

from .problems.support.arrays import Floats
from .problems.support.errors import DataWarning, warn

# Below this, an optimum that no penalty holds back tends to lose to Euclidean distance on
# held-out points.
_POINTS_PER_FEATURE = 5
# Ratings and small counts serve well as classes. A measurement has more values than this, and
# many of them occur once, which few-shot classes do not.
_MANY_CLASSES = 20
_SHARE_OF_LONE_CLASSES = 0.25
# Features that were measured alike, such as pixels or embeddings, vary less unevenly than this.
_UNEVEN_VARIANCE = 100


def warn_of_mixed_units(X: Floats) -> None:
    """Warn if one feature of the (n, p) points decides the distances of the identity prior."""
    variances = X.var(axis=0) * (np.ptp(X, axis=0) > 0)
    *others, largest = np.sort(variances[variances > 0]).tolist() or [0.0]
    if others and largest > max(sum(others), _UNEVEN_VARIANCE * np.median(others)):
        warn(
            f"Feature {variances.argmax()} has {largest / variances.sum():.1%} of the points' "
            'variance, so the default prior all but ignores the others. Pass prior="variance" to '
            'standardise the features, or prior="identity" to keep their units.',
            DataWarning,
        )


def warn_of_overfitting(X: Floats, learner: str, instead: str) -> None:
    """Warn if the (n, p) points are too few for a full metric that has no penalty."""
    features = np.count_nonzero(np.ptp(X, axis=0))
    if len(X) < _POINTS_PER_FEATURE * features:
        warn(
            f"With {len(X):,} points for {features:,} features, {learner} is likely to overfit, "
            f"and can give worse neighbours than Euclidean distance. Use {instead}, whose penalty "
            "guards against that.",
            DataWarning,
        )


def warn_of_regression_target(y: NDArray, name: str = "y") -> None:
    """Warn if the (n,) labels are numbers that seem to measure something."""
    if y.dtype.kind not in "iuf":
        return
    values, sizes = np.unique(y, return_counts=True)
    lone = np.count_nonzero(sizes == 1)
    if len(values) >= _MANY_CLASSES and (
        lone >= _SHARE_OF_LONE_CLASSES * len(values) or (values != values.round()).any()
    ):
        warn(
            f"{name} looks like a regression target: its {len(y):,} numbers take {len(values):,} "
            "values. Each value is taken for a class, with no regard to their order. If they are "
            "measurements, cut them into a few ranges first.",
            DataWarning,
        )
