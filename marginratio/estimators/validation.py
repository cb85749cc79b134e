"""Input checks for every estimator: scikit-learn's conventions, then this package's own."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from marginratio.problems.support.arrays import Floats, Ints
from marginratio.problems.support.checks import MAGNITUDE_LIMIT, as_features, as_floats, as_labels


def validate_training_data(
    estimator: BaseEstimator, X: ArrayLike, y: ArrayLike
) -> tuple[Floats, NDArray, Ints]:
    """Check the arguments of `fit`, and record the features' number and names on the estimator.

    Sparse X is made dense, so the estimator should set the tag ``input_tags.sparse``.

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
    _check_layout(estimator, X, reset=True)
    features = as_features(X)
    _, codes = as_labels(y, len(features), min_classes=1)
    # `as_labels` reads a list as objects, and scikit-learn's scorers refuse such predictions.
    classes = np.unique(column_or_1d(y, warn=True))
    if len(classes) < 2:
        raise ValueError("y has only one class, and at least 2 classes are needed.")
    return features, classes, codes


def validate_new_data(estimator: BaseEstimator, X: ArrayLike) -> Floats:
    """Check the argument of `predict` or `transform` against the fitted estimator.

    Returns
    -------
    ndarray of shape (n_samples, n_features)
        A C-ordered float64 copy.
    """
    check_is_fitted(estimator)
    _check_layout(estimator, X, reset=False)
    # A tiny value is harmless in new rows, although `as_features` refuses a column of them.
    features = as_features(X) if issparse(X) else as_floats(X, "X")
    if (size := np.abs(features).max()) > MAGNITUDE_LIMIT:
        raise ValueError(f"X has magnitude {size:.1e}, above the supported {MAGNITUDE_LIMIT:.0e}.")
    return features


def _check_layout(estimator: BaseEstimator, X: ArrayLike, *, reset: bool) -> None:
    # The converted array is dropped, as it has lost a masked array's missing values.
    validate_data(estimator, X, reset=reset, accept_sparse=True, ensure_all_finite=False)
