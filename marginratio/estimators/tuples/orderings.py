"""The estimators that learn from which of two pairs is the nearer."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from marginratio.problems import lsml, soft_triplets
from marginratio.problems.builders.tuples import as_tuple_weights
from marginratio.problems.problem import Problem
from marginratio.problems.support.arrays import Floats, Ints

from ..arguments import estimator
from ..learner import Training
from ..priors import Prior, prior_matrix
from .base import NAMES, TupleLearner


class OrderingLearner(TupleLearner):
    """A learner from triplets (anchor, near, far), or quadruplets with the nearer pair first."""

    classes_ = np.array([-1, 1])  # scikit-learn's scorers read it.

    def fit(
        self, tuples: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn the metric.

        Parameters
        ----------
        tuples : array-like of shape (n_tuples, t, n_features), or (n_tuples, t) with a preprocessor
            Triplets (anchor, near, far), or quadruplets whose first two points are the nearer.
        y : None
            A tuple's order is its label. For scorers that need labels, it may be all 1.
        sample_weight : array-like of shape (n_tuples,), optional
            A tuple of weight 2 counts as two copies of it.

        Returns
        -------
        self
        """
        self._refuse_labels(y)
        training, weights, _ = self._read_training(tuples, sample_weight)
        self._fit(Training(training.points, np.ones(len(weights)), training.indices, weights))
        return self

    def decision_function(self, tuples: ArrayLike) -> Floats:
        """Return the far pair's distance less the near pair's, neither squared.

        Parameters
        ----------
        tuples : array-like of shape (n_tuples, t, n_features), or (n_tuples, t) with a preprocessor

        Returns
        -------
        ndarray of shape (n_tuples,)
        """
        far_pair = (0, 2) if self._tuple_size == 3 else (2, 3)
        near, far = self._lengths(self._read_new(tuples, self._tuple_size), (0, 1), far_pair)
        return far - near

    def predict(self, tuples: ArrayLike) -> Ints:
        """Return 1 where the learned distances agree with a tuple's order, and otherwise -1.

        Parameters
        ----------
        tuples : array-like of shape (n_tuples, t, n_features), or (n_tuples, t) with a preprocessor

        Returns
        -------
        ndarray of shape (n_tuples,)
            A tie is -1.
        """
        return np.where(self.decision_function(tuples) > 0, 1, -1)

    def score(
        self, tuples: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the share of the tuples for which `predict` is 1.

        Parameters
        ----------
        tuples : array-like of shape (n_tuples, t, n_features), or (n_tuples, t) with a preprocessor
        y : None
        sample_weight : array-like of shape (n_tuples,), optional

        Returns
        -------
        float
        """
        self._refuse_labels(y)
        right = self.predict(tuples) == 1
        weights = as_tuple_weights(sample_weight, len(right), "sample_weight")
        return float(np.average(right, weights=weights))

    def _refuse_labels(self, y: ArrayLike | None) -> None:
        if y is not None and not np.all(np.asarray(y) == 1):
            raise ValueError(
                f"{type(self).__name__} takes no labels y: the order within the "
                f"{NAMES[self._tuple_size]} says which pair is the nearer. Pass weights as "
                "sample_weight=, and to learn from class labels use Supervised."
            )


@estimator
class TripletMetric(OrderingLearner):
    """Learn a metric from triplets (anchor, near, far) by a logistic loss.

    It solves `marginratio.problems.soft_triplets`.

    Parameters
    ----------
    lam : float, default 1
        The weight of the penalty. A larger one keeps the metric nearer the prior.
    prior : array-like of shape (n_features, n_features) or str, default "auto"
        A positive definite matrix, "identity", or the inverse of the training points' "variance"
        or "covariance". "auto" is "variance" if a few features' units drown the others, and else
        "identity".
    beta : float, optional
        The prior's scale. The default fits the tuples best, whatever the data's overall scale.

    Attributes
    ----------
    components_, result_, n_iter_, beta_, prior_
        As for `PairMetric`.
    """

    lam: float = 1.0
    prior: Prior = "auto"
    beta: float | None = None

    _tuple_size = 3
    _recorded = ("beta", "prior")

    def _problem(self, data: Training) -> Problem:
        return soft_triplets(
            data.X,
            data.tuples,
            lam=self.lam,
            prior=prior_matrix(self.prior, data.X),
            beta=self.beta,
            weights=data.weights,
            diagonal=self.diagonal,
        )


@estimator
class LSML(OrderingLearner):
    """Least squared-residual metric learning (Liu and others, 2012), from quadruplets.

    It solves `marginratio.problems.lsml`. In a quadruplet (a, b, c, d), a and b are the nearer
    pair. As published, the data's scale weighs the loss against the prior.

    Parameters
    ----------
    prior : array-like of shape (n_features, n_features) or str, optional
        As for `PairMetric`, but the default is the identity, as published.

    Attributes
    ----------
    components_, result_, n_iter_
        As for `PairMetric`.
    """

    prior: Prior = None

    _tuple_size = 4

    def _problem(self, data: Training) -> Problem:
        prior = prior_matrix(self.prior, data.X)
        return lsml(data.X, data.tuples, weights=data.weights, prior=prior, diagonal=self.diagonal)
