"""A tuple learner as an ordinary transformer, on tuples that are drawn from class labels."""

from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from marginratio.advice import warn_of_overfitting
from marginratio.problems.support.arrays import Bools, Floats
from marginratio.solvers.result import Result, Status, low_rank_of

from ..transformer import MetricMap
from ..validation import validate_training_data
from ..votes import warn_if_worse
from .drawing import Draw
from .orderings import OrderingLearner
from .pair_learner import PairLearner
from .reading import points_of


class Supervised(MetaEstimatorMixin, MetricMap):
    """Draw tuples at random from class labels, and fit a tuple learner on them.

    Parameters
    ----------
    estimator : PairMetric, ITML, MMC, SDML, TripletMetric or LSML
    n_constraints : int, optional
        How many triplets or quadruplets to draw, or how many pairs of each kind. A small set may
        give fewer pairs. The default is 10 for each labelled point. The classes share them equally.
    random_state : int or RandomState, optional
        Pass a number to get the same tuples each time. The default is NumPy's global generator.
    preprocessor : array-like of shape (n_samples, n_features) or callable, optional
        The points, so that X can be row numbers; or a function from an array of keys to their
        points. The default is that of `estimator`.

    Attributes
    ----------
    estimator_ : estimator
        The fitted copy of `estimator`. It takes tuples of points.
    components_, result_, n_iter_
        Those of `estimator_`.
    """

    result_: Result

    def __init__(
        self,
        estimator: PairLearner | OrderingLearner,
        *,
        n_constraints: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        preprocessor: Any = None,
    ):
        self.estimator = estimator
        self.n_constraints = n_constraints
        self.random_state = random_state
        self.preprocessor = preprocessor

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the metric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training points, which are not scaled. A sparse matrix is made dense. With a
            preprocessor, it may also be keys of shape (n_samples,).
        y : array-like of shape (n_samples,)
            Their classes. A point labelled -1 is unlabelled, and is left out.

        Returns
        -------
        self

        Warns
        -----
        DataWarning
            If the training points' neighbours are clearly worse than under Euclidean distance.
        """
        self.__dict__.pop("components_", None)
        if not isinstance(self.estimator, PairLearner | OrderingLearner):
            raise TypeError(
                "estimator must be PairMetric(), ITML(), MMC(), TripletMetric() or LSML(), not "
                f"{self.estimator!r}."
            )
        X = points_of(X, self._preprocessor)
        X, classes, codes = validate_training_data(self, X, _with_one_type(y))
        labelled = ~_is_unlabelled(classes)[codes]
        draw = Draw(codes[labelled], self.n_constraints, self.random_state)
        learner = clone(self.estimator).set_params(preprocessor=X[labelled])
        if learner.warm_start and hasattr(self, "result_"):
            learner.result_ = self.result_
        if learner._unpenalised and not learner.diagonal:
            warn_of_overfitting(X[labelled], type(learner).__name__, "PairMetric")
        if isinstance(learner, PairLearner):
            learner.fit(*draw.pairs())
        elif learner._tuple_size == 3:
            learner.fit(draw.triplets())
        else:
            # LSML's loss is a mean, as in metric-learn. As a sum, it would swamp the prior.
            learner.fit(draw.quadruplets(), sample_weight=np.full(draw.count, 1 / draw.count))
        if learner.result_.status != Status.TIME_LIMIT:
            warn_if_worse(
                "Supervised", X[labelled], codes[labelled], low_rank_of(learner.result_).rows
            )
        self.estimator_ = learner.set_params(preprocessor=None)
        if hasattr(self, "feature_names_in_"):
            learner.feature_names_in_ = self.feature_names_in_
        self.result_ = learner.result_ = learner._described(learner.result_, learner.components_)
        self.n_iter_, self.components_ = learner.n_iter_, learner.components_
        return self

    def transform(self, X: ArrayLike) -> NDArray[np.floating]:
        """Return ``X @ components_.T``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            With a preprocessor, it may also be keys of shape (n_samples,).

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        check_is_fitted(self)
        return super().transform(points_of(X, self._preprocessor))

    def pair_distance(self, pairs: ArrayLike) -> Floats:
        """Return the learned distance, not squared, within each pair.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features), or (n_pairs, 2) with a preprocessor

        Returns
        -------
        ndarray of shape (n_pairs,)
        """
        if self._preprocessor is None:
            return super().pair_distance(pairs)
        check_is_fitted(self)
        return (
            copy(self.estimator_).set_params(preprocessor=self._preprocessor).pair_distance(pairs)
        )

    @property
    def _preprocessor(self) -> Any:
        return self.estimator.preprocessor if self.preprocessor is None else self.preprocessor

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        return tags


def _is_unlabelled(labels: np.ndarray) -> Bools:
    return np.array([label in (-1, "-1") for label in labels.tolist()], bool)


def _with_one_type(y: ArrayLike) -> ArrayLike:
    """Among text labels, write the number -1 as text, so that they can be sorted."""
    if y is None or (labels := np.array(y, object)).ndim != 1:
        return y
    if not any(isinstance(label, str) for label in labels):
        return y
    labels[[isinstance(label, int | float | np.number) and label == -1 for label in labels]] = "-1"
    return labels
