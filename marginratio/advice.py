"""Warnings about data on which a fit is very slow, or gives a metric of little use."""

import math
import timeit

import numpy as np
from numpy.typing import NDArray

from .problems.support.arrays import Floats
from .problems.support.blas_threads import one_blas_thread
from .problems.support.errors import DataWarning, warn

# Below this, an optimum that no penalty holds back tends to lose to Euclidean distance on
# held-out points.
_POINTS_PER_FEATURE = 5
# Ratings and small counts serve well as classes. A measurement has more values than this, and
# many of them occur once, which few-shot classes do not.
_MANY_CLASSES = 20
_SHARE_OF_LONE_CLASSES = 0.25
# Pixels, word counts and embeddings spread their variance over more features than this, and
# features in one unit seldom differ by this factor. Standardising those only magnifies noise.
_FEW_FEATURES = 5
_UNEVEN_VARIANCE = 100
# A solve takes about as long as this many products X X', on the benchmarks' largest sets.
HINGE_SCANS, SOFTMAX_SCANS = 4.0, 9.0
_FEATURES_PER_PAIR = 8  # The work on a pair beside its product, counted in features
_LONG_SECONDS = 3600.0
_SLOWEST_RATE = 1e9  # Multiplications a second. A fit that is short even at this needs no timing.


def has_mixed_units(X: Floats) -> bool:
    """Say whether a few features of the (n, p) points drown the others in Euclidean distance."""
    variances = np.sort(X.var(axis=0)[np.ptp(X, axis=0) > 0])
    if len(variances) < 2 or variances[-1] <= _UNEVEN_VARIANCE * np.median(variances[:-1]):
        return False
    return bool(1 / np.square(variances / variances.sum()).sum() < _FEW_FEATURES)


def warn_of_mixed_units(X: Floats) -> None:
    """Warn if the identity is a poor prior for the (n, p) points."""
    if has_mixed_units(X):
        variances = X.var(axis=0)
        warn(
            f"Feature {variances.argmax()} has {variances.max() / variances.sum():.1%} of the "
            "points' variance, so the default prior all but ignores most features. Pass "
            'prior="variance" to standardise them, or prior="identity" to keep their units.',
            DataWarning,
        )


def has_few_points(X: Floats) -> bool:
    """Say whether the (n, p) points are too few for a full metric that has no penalty."""
    return bool(len(X) < _POINTS_PER_FEATURE * np.count_nonzero(np.ptp(X, axis=0)))


def warn_of_overfitting(X: Floats, learner: str, instead: str) -> None:
    """Warn if the (n, p) points are too few for a learner that has no penalty."""
    if has_few_points(X):
        features = np.count_nonzero(np.ptp(X, axis=0))
        warn(
            f"With {len(X):,} points for {features:,} features, {learner} is likely to overfit, "
            f"and can give worse neighbours than Euclidean distance. Use {instead}, whose penalty "
            "guards against that.",
            DataWarning,
        )


def looks_like_regression_target(y: NDArray) -> bool:
    """Say whether the (n,) labels are numbers that seem to measure something."""
    if y.dtype.kind not in "iuf":
        return False
    values, sizes = np.unique(y, return_counts=True)
    lone = np.count_nonzero(sizes == 1)
    return len(values) >= _MANY_CLASSES and bool(
        lone >= _SHARE_OF_LONE_CLASSES * len(values) or (values != values.round()).any()
    )


def warn_of_regression_target(y: NDArray, name: str = "y") -> None:
    """Warn if the (n,) labels are numbers that seem to measure something."""
    if looks_like_regression_target(y):
        values = np.unique(y)
        warn(
            f"{name} looks like a regression target: its {len(y):,} numbers take {len(values):,} "
            "values. Each value is taken for a class, with no regard to their order. If they are "
            "measurements, cut them into a few ranges first: see 'A continuous target' in "
            "docs/estimators.md.",
            DataWarning,
        )


def warn_of_long_fit(
    shape: tuple[int, ...], scans: float, solves: float, threads: int, time_limit: float | None
) -> None:
    """Warn if so many solves on (n, p) points, each of so many scans, will take over an hour."""
    n, p = shape
    work = scans * n * n * (min(n, p) + _FEATURES_PER_PAIR) / threads
    if solves * work < _LONG_SECONDS * _SLOWEST_RATE:
        return
    seconds = solves * min(work / _multiplications_per_second(), time_limit or math.inf)
    if time_limit != 0 and seconds > _LONG_SECONDS:
        warn(
            f"On {n:,} points with {p:,} features, this fit will take roughly "
            f"{seconds / 3600:,.1f} hours. The time grows with the square of the number of points, "
            "so fit on a sample of them, or pass time_limit or n_jobs.",
            DataWarning,
        )


def _multiplications_per_second() -> float:
    square = np.ones((256, 256))
    with one_blas_thread():
        return 256**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=5))
