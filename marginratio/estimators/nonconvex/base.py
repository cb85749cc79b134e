"""What the three classifiers share: checks, scaling, the k-means start and predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from sklearn.base import ClassifierMixin
from sklearn.cluster import KMeans
from sklearn.utils import check_random_state
from threadpoolctl import threadpool_limits

from marginratio.problems.support.arrays import EPSILON, Bools, Floats, Ints
from marginratio.problems.support.blas_threads import one_blas_thread
from marginratio.problems.support.checks import as_flag, plain
from marginratio.problems.support.errors import DataWarning, warn

from ..arguments import estimator
from ..validation import FromLabels, validate_new_data, validate_training_data

Seed = int | np.random.RandomState | None
_ORDINARY_SHARE = 0.99
_WILD_FACTOR = 100.0
Report = Callable[[float], None]


@estimator
class ScaledClassifier(ClassifierMixin, FromLabels, ABC):
    """A classifier that learns and scores on the rows ``(X - mean_) * inverse_scale_``."""

    standardize: bool = True
    random_state: Seed = 0
    verbose: bool = False

    _set_last = "n_iter_"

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
            self._fit_scaled(scaled, codes, check_random_state(plain(seed)))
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


def clusters(X: Floats, count: int, random: np.random.RandomState) -> list[Ints]:
    """Return the rows of each of `count` clusters, or of fewer if X has too few distinct rows."""
    count = min(count, len(np.unique(X, axis=0)))
    labels = KMeans(count, n_init=1, random_state=random).fit_predict(X)
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


@contextmanager
def progress_bar(name: str, steps: int, *, show: bool) -> Iterator[Report]:
    """Yield a function to call with the objective after each step."""
    if not show:
        yield lambda objective: None
        return
    columns = (name, BarColumn(), MofNCompleteColumn(), "{task.description}", TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("", total=steps)
        yield lambda objective: bar.update(
            task, advance=1, description=f"objective {objective:.4f}"
        )
