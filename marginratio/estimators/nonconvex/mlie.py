"""The classifiers that learn a linear map and a few prototypes for each class."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from marginratio.problems.support.arrays import Floats, Ints
from marginratio.problems.support.checks import as_count, as_number, check_choice
from marginratio.problems.support.errors import DataWarning, warn
from marginratio.problems.support.memory import require_memory

from ..arguments import estimator
from .base import ScaledClassifier, progress_bar
from .prototypes import (
    NEAREST,
    SMOOTH,
    PrototypeLoss,
    Rule,
    starting_point,
    train_lbfgs,
    train_published,
)

# A map that shrinks the rows' spread by this factor has been given up to the penalty.
_COLLAPSED = 1e-3


@estimator
class _PrototypeClassifier(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ScaledClassifier):
    n_prototypes: int = 2
    alpha: float | None = None
    schedule: str = "lbfgs"
    max_iter: int | None = None

    _rule: ClassVar[Rule]

    def transform(self, X: ArrayLike) -> Floats:
        """Map rows into the space of the prototypes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        return self._scale(X) @ self.components_.T

    def _fit_scaled(self, X: Floats, codes: Ints, random: np.random.RandomState) -> None:
        per_class = as_count(self.n_prototypes, "n_prototypes")
        check_choice(self.schedule, "schedule", ("lbfgs", "published"))
        n_classes, (n, width) = len(self.classes_), X.shape
        if self.schedule == "published":
            train, alpha, steps, zoom = train_published, 1.0, 5000, self._rule.published_row_norm
        else:
            # More classes mean more prototypes to pay for, out of the same mean loss.
            train, alpha, steps, zoom = train_lbfgs, 0.01 / (n_classes - 1), 200, 1.0
        alpha = alpha if self.alpha is None else as_number(self.alpha, "alpha")
        steps = steps if self.max_iter is None else as_count(self.max_iter, "max_iter")
        require_memory(
            (40.0 * n + 400.0 * width) * (width + min(n, n_classes * per_class)),
            f"Fitting {per_class} prototypes per class to {n:,} rows of {width:,} features",
            "Reduce the features first, for example with PCA, or lower n_prototypes.",
        )
        zoomed = zoom * X
        start, owners = starting_point(zoomed, codes, per_class, random)
        self._warn_of_small_classes(
            np.bincount(owners) < per_class,
            f"there is one prototype per distinct row, fewer than n_prototypes={per_class}",
        )
        objective = PrototypeLoss(zoomed, codes, owners, self._rule, alpha)
        with progress_bar(type(self).__name__, steps, show=self.verbose) as report:
            parameters, self.objective_, n_iter = train(objective, start, steps, report)
        self.components_, self.prototypes_ = zoom * parameters[:width], parameters[width:]
        self.prototype_labels_ = self.classes_[owners]
        self._n_features_out = width
        self.n_iter_ = n_iter
        if np.linalg.norm(X @ self.components_.T) <= _COLLAPSED * min(np.linalg.norm(X), n**0.5):
            warn(
                "The learned map is nearly zero, so X is all but ignored. Lower alpha.", DataWarning
            )

    def _class_scores(self, X: Floats) -> Floats:
        distances = cdist(X @ self.components_.T, self.prototypes_, "sqeuclidean")
        return self._rule.scores(distances, np.searchsorted(self.classes_, self.prototype_labels_))


class MLIEClassifier(_PrototypeClassifier):
    """Metric learning with instance extraction (Dong 2018, chapter 4).

    It learns a linear map and a few prototypes per class. A class scores minus the squared
    distance from the mapped row to its nearest prototype, so the cost of a prediction does not
    depend on the training set. Training is a local search, with no certificate of optimality.

    Parameters
    ----------
    n_prototypes : int, default=2
        The prototypes per class. A class with fewer distinct rows gets one for each.
    alpha : float, optional
        The weight on the squared norms of the map and the prototypes. By default
        ``0.01 / (n_classes - 1)``, and 1 under the published schedule.
    schedule : {"lbfgs", "published"}, default="lbfgs"
        L-BFGS, or gradient steps of 0.001 from which the earliest iterate with the fewest
        training errors is kept.
    max_iter : int, optional
        By default 200, and 5,000 under the published schedule.
    standardize : bool, default=True
        Whether to standardise the columns and bring the mean squared row norm to 1. The other
        defaults assume rows of about that norm.
    random_state : int, RandomState or None, default=0
        Seeds the k-means start. None draws a fresh seed.
    verbose : bool, default=False
        Whether to show progress on standard error.

    Attributes
    ----------
    mean_, inverse_scale_ : ndarray of shape (n_features,)
    components_ : ndarray of shape (n_features, n_features)
        The map: ``transform(X)`` is ``((X - mean_) * inverse_scale_) @ components_.T``.
    prototypes_ : ndarray of shape (n_prototypes_in_all, n_features)
        The prototypes, to be compared with ``transform(X)`` and not with X.
    prototype_labels_ : ndarray of shape (n_prototypes_in_all,)
        The class of each prototype.
    objective_ : float
        The training objective of the fitted model.
    n_iter_ : int
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Set if X has column names that are all strings.
    """

    _rule = NEAREST


class SmoothMLIEClassifier(_PrototypeClassifier):
    """Smooth metric learning with instance extraction (Dong 2018, chapter 5).

    It learns a linear map and a few prototypes per class. A class scores the logarithm of the
    sum of ``exp(-squared distance)`` from the mapped row to its prototypes, so the cost of a
    prediction does not depend on the training set. The objective is smooth but not convex:
    training is a local search, with no certificate of optimality.

    Parameters
    ----------
    n_prototypes, alpha, max_iter, standardize, random_state, verbose
        As for `MLIEClassifier`.
    schedule : {"lbfgs", "published"}, default="lbfgs"
        L-BFGS, or gradient steps of 0.001 on rows 20 times as long, from which the earliest
        iterate with the fewest training errors is kept. `components_` includes that factor.

    Attributes
    ----------
    mean_, inverse_scale_, components_, prototypes_, prototype_labels_, objective_, n_iter_
        As for `MLIEClassifier`.
    classes_, n_features_in_, feature_names_in_
        As for `MLIEClassifier`.
    """

    _rule = SMOOTH
