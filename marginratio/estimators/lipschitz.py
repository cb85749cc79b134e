"""The Lipschitz-extension classifier of Dong (2018), equation (2.9)."""

from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from scipy.spatial.distance import cdist
from sklearn.base import ClassifierMixin

from marginratio.problems.problem import Problem
from marginratio.problems.support.arrays import Floats

from .arguments import estimator
from .learner import ConvexLearner, Training
from .margin_ratio import MarginRatio
from .validation import batches_of, validate_new_points


@estimator
class LipschitzClassifier(ClassifierMixin, ConvexLearner):
    """Learn a margin-ratio metric, and extend the labels to all points as smoothly as it allows.

    With rho the squared distance, t_i = +1 for the rows of a class and -1 for the rest, and
    a_i = t_i (1 - slack_i), that class scores

        (min_i (a_i + rho(x, x_i)) + max_i (a_i - rho(x, x_i))) / 2.

    One solve gives the metric and the slacks for all classes.

    Parameters
    ----------
    dispersion, c, tail
        As for `MarginRatio`.
    slack : {"point", "pair"}, default "point"
        A point's slack discounts it, and above 1 reverses it; this takes at most 3,000 rows.
        With "pair" no point has a slack, and the prediction is the nearest neighbour's class.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    components_ : ndarray of shape (n_features, n_features)
        The map L, with M = L'L.
    slacks_ : ndarray of shape (n_samples,)
        Of the optimal slacks at M, those of least norm.
    result_ : Result
        The solve, with its certificate.
    n_iter_ : int
    """

    dispersion: Literal["diameter", "intra"] = "diameter"
    c: float | None = None
    tail: float = 0.0
    slack: Literal["pair", "point"] = "point"

    _unpenalised = True

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the metric and the slacks.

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
        data = self._read_labelled(X, y)
        X, y, problem = data.X, data.y, self._fit(data).problem
        metric, components = self.result_.metric, self.components_
        del self.components_  # It is unfitted until the slacks are found too.
        self.slacks_ = problem.slacks(metric) if self.slack == "point" else np.zeros(len(X))
        self.classes_, sizes = np.unique(y, return_counts=True)

        by_class = np.argsort(y, kind="stable")
        self._class_starts = np.cumsum(sizes) - sizes
        self._confidence = 1 - self.slacks_[by_class]
        self._origin = np.median(X, axis=0)
        self._points = (X[by_class] - self._origin) @ components.T
        self.components_ = components
        return self

    def _problem(self, data: Training) -> Problem:
        return self._plain(MarginRatio)._problem(data)

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return the extension's value for each class against the rest.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or (n_samples,) for two classes
            The highest score wins. For two classes, the score of the second.
        """
        scores = self._class_scores(X)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the class with the highest score; a tie goes to the first in `classes_`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        scores = self._class_scores(X)
        return self.classes_[scores.argmax(axis=1)]

    def _class_scores(self, X: ArrayLike) -> Floats:
        points, scores = validate_new_points(self, X), []
        for batch in batches_of(points, len(self._points)):
            dense = points[batch].toarray() if issparse(points) else points[batch]
            scores.append(self._extension((dense - self._origin) @ self.components_.T))
        return np.vstack(scores)

    def _extension(self, Z: Floats) -> Floats:
        rho = cdist(Z, self._points, "sqeuclidean")
        # Two minima per class serve every class's envelopes, so more classes cost no more passes.
        raised = np.minimum.reduceat(rho + self._confidence, self._class_starts, axis=1)
        lowered = np.minimum.reduceat(rho - self._confidence, self._class_starts, axis=1)
        upper = np.minimum(raised, _least_of_the_others(lowered))
        lower = -np.minimum(lowered, _least_of_the_others(raised))
        return (upper + lower) / 2


def _least_of_the_others(values: Floats) -> Floats:
    """Replace each entry by the least of the other entries in its row."""
    ordered = np.partition(values, 1, axis=1)
    least, second = ordered[:, :1], ordered[:, 1:2]
    return np.where(values == least, second, least)
