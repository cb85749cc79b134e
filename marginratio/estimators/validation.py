"""Input checks for every estimator: scikit-learn's conventions, then this package's own."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, gen_batches
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from marginratio.advice import warn_of_regression_target
from marginratio.problems.support.arrays import Floats, Ints
from marginratio.problems.support.checks import MAGNITUDE_LIMIT, as_features, as_floats, as_labels

_CELLS_PER_BATCH = 2**20


class FromLabels(BaseEstimator):
    """An estimator that needs labels, and takes a sparse X."""

    # `fit` drops this attribute first and sets it last, so that a half-finished fit is not used.
    _set_last: ClassVar[str] = "components_"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, self._set_last)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        return tags


def validate_training_data(
    estimator: BaseEstimator, X: ArrayLike, y: ArrayLike
) -> tuple[Floats, NDArray, Ints]:
    """Check the arguments of `fit`, and record the features' number and names on the estimator.

    Sparse X is made dense.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        A C-ordered float64 copy.
    classes : ndarray of shape (n_classes,)
        The sorted labels, at least two.
    codes : ndarray of shape (n_samples,)
        Each row's position in `classes`.
    """
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    _converted(estimator, X, reset=True)
    features = as_features(X)
    _, codes = as_labels(y, len(features), min_classes=1)
    # `as_labels` reads a list as objects, and scikit-learn's scorers refuse such predictions.
    labels = column_or_1d(y, warn=True)
    classes = np.unique(labels)
    if len(classes) < 2:
        raise ValueError("y has only one class, and at least 2 classes are needed.")
    warn_of_regression_target(labels)
    return features, classes, codes


def validate_new_points(estimator: BaseEstimator, X: ArrayLike) -> Any:
    """Check the argument of `predict` or `transform` against the fitted estimator.

    Returns
    -------
    ndarray or CSR array of shape (n_samples, n_features)
        Sparse if X is, and float32 if X is, or else float64. It may share X's memory.
    """
    check_is_fitted(estimator)
    points = _converted(estimator, X, reset=False)
    if issparse(points):
        points = csr_array(points, dtype=np.float32 if points.dtype == np.float32 else np.float64)
        values = points.data
    elif points.dtype in (np.float32, np.float64) and not np.ma.is_masked(X):
        values = points
    else:
        values = points = as_floats(X, "X")
    # A tiny value is harmless in new points, although `as_features` refuses a column of them.
    size = float(np.maximum(-values.min(initial=0), values.max(initial=0)))
    if not np.isfinite(size):
        _refuse_missing(points)
    if size > MAGNITUDE_LIMIT:
        raise ValueError(f"X has magnitude {size:.1e}, above the supported {MAGNITUDE_LIMIT:.0e}.")
    return points


def validate_new_data(estimator: BaseEstimator, X: ArrayLike) -> Floats:
    """Do as `validate_new_points` does, but return a dense C-ordered float64 copy."""
    points = validate_new_points(estimator, X)
    return as_features(points) if issparse(points) else as_floats(points, "X")


def batches_of(points: Any, width: int = 0) -> Iterator[slice]:
    """Cut the points into batches that are small when dense, also with `width` values a point."""
    n, p = points.shape
    return gen_batches(n, max(_CELLS_PER_BATCH // max(p, width), 1))


def _converted(estimator: BaseEstimator, X: ArrayLike, *, reset: bool) -> Any:
    """Check X's layout and names. What is returned has lost a masked array's missing values."""
    return validate_data(estimator, X, reset=reset, accept_sparse=True, ensure_all_finite=False)


def _refuse_missing(points: Any) -> None:
    if not issparse(points):
        as_floats(points, "X")  # It names the place.
    entries = points.tocoo()
    first = np.isfinite(entries.data).argmin()
    kind = "NaN" if np.isnan(entries.data[first]) else "an infinite value"
    raise ValueError(f"X contains {kind} at [{entries.row[first]}, {entries.col[first]}].")
