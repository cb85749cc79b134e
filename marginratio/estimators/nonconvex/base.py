"""What the three classifiers share: checks, scaling, and predictions from class scores."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from threadpoolctl import threadpool_limits

from marginratio.estimators.validation import validate_new_data, validate_training_data
from marginratio.problems.support.arrays import Bools, Floats, Ints
from marginratio.problems.support.blas_threads import one_blas_thread
from marginratio.problems.support.checks import as_flag
from marginratio.problems.support.errors import DataWarning, warn

from .scaling import clip_wild_values, rms_scaling

Seed = int | np.random.RandomState | None


class ScaledClassifier(ClassifierMixin, BaseEstimator, ABC):
    """A classifier that learns and scores on the rows ``(X - mean_) * inverse_scale_``."""

    standardize: bool
    random_state: Seed

    @abstractmethod
    def _fit_scaled(self, X: Floats, codes: Ints, random: np.random.RandomState) -> None:
        """Learn from scaled rows and their positions in `classes_`."""

    @abstractmethod
    def _class_scores(self, X: Floats) -> Floats:
        """Return the (n_samples, n_classes) scores of scaled rows. The highest wins."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows. A sparse matrix is made dense.
        y : array-like of shape (n_samples,)
            Their labels, from two or more classes.

        Returns
        -------
        self
        """
        self.__dict__.pop("n_iter_", None)
        X, self.classes_, codes = validate_training_data(self, X, y)
        if as_flag(self.standardize, "standardize"):
            X = clip_wild_values(X, codes)
            self.mean_, self.inverse_scale_ = rms_scaling(X)
        else:
            self.mean_, self.inverse_scale_ = np.zeros(X.shape[1]), np.ones(X.shape[1])
        # For None, scikit-learn would draw from NumPy's global generator.
        seed = np.random.RandomState() if self.random_state is None else self.random_state
        scaled = (X - self.mean_) * self.inverse_scale_
        # Threaded k-means sums in varying order, and NumPy's and SciPy's BLAS fight for cores.
        # The OpenMP limit goes inside, as on exit it also restores the BLAS limits that it found.
        with one_blas_thread(), threadpool_limits(1, user_api="openmp"):
            self._fit_scaled(scaled, codes, check_random_state(seed))
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        """Score each row for each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or (n_samples,) for two classes
            The highest score wins. For two classes, the second's score less the first's.
        """
        scores = self._class_scores(self._scale(X))
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the class with the highest score; a tie goes to the first in `classes_`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        scores = self._class_scores(self._scale(X))
        return self.classes_[scores.argmax(axis=1)]

    def _scale(self, X: ArrayLike) -> Floats:
        return (validate_new_data(self, X) - self.mean_) * self.inverse_scale_

    def _warn_of_small_classes(self, small: Bools, consequence: str) -> None:
        if small.any():
            names = ", ".join(map(repr, self.classes_[small].tolist()))
            warn(f"Too few rows in class {names}: {consequence}.", DataWarning)

    def __sklearn_is_fitted__(self) -> bool:
        # `fit` drops this first and sets it last, so that a half-finished fit cannot predict.
        return hasattr(self, "n_iter_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
