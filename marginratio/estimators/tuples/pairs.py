"""The estimators that learn from similar and dissimilar pairs, and their threshold."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.metrics import roc_auc_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from marginratio.problems import itml, mmc, sdml, soft_pairs
from marginratio.problems.builders.tuples import as_tuple_weights, require_both_kinds
from marginratio.problems.problem import Problem
from marginratio.problems.support import checks
from marginratio.problems.support.arrays import Bools, Floats

from ..arguments import estimator
from ..learner import Training
from ..priors import Prior, prior_matrix
from .base import TupleLearner

Strategy = Literal["accuracy", "f_beta", "max_tpr", "max_tnr"]

_ROUNDING = 1e-12  # Of a rate, so that 7 pairs in 10 meet min_rate=0.7


@dataclass(frozen=True)
class Calibration:
    """What a threshold should maximise. It is checked when made, which is before any solve."""

    strategy: Strategy = "accuracy"
    min_rate: float | None = None
    beta: float = 1.0

    def __post_init__(self) -> None:
        checks.check_choice(self.strategy, "strategy", get_args(Strategy))
        if self.strategy == "f_beta":
            checks.as_number(self.beta, "beta")
        elif self.strategy != "accuracy":
            if self.min_rate is None:
                raise ValueError(f'strategy="{self.strategy}" needs a min_rate, from 0 to 1.')
            checks.as_number(self.min_rate, "min_rate", most=1.0)

    def threshold(self, lengths: Floats, similar: Bools, weights: Floats) -> float:
        """Return the best threshold, midway between two of the pairs' distances.

        Pairs at one distance stay on one side, and a tie in merit goes to the lowest threshold.
        """
        levels, place = np.unique(lengths, return_inverse=True)
        # Entry k is the weight that is accepted along with the k shortest distances.
        hits, false_alarms = (
            np.append(0.0, np.bincount(place, weights * kind).cumsum())
            for kind in (similar, ~similar)
        )
        accepted = int(self._merit(hits, false_alarms).argmax())
        if accepted == 0:
            return float(levels[0] / 2 or -1.0)
        below = levels[accepted - 1]
        above = levels[accepted] if accepted < len(levels) else below * (1 + 1e-9)
        return float(middle if (middle := (below + above) / 2) < above else below)

    def _merit(self, hits: Floats, false_alarms: Floats) -> Floats:
        if self.strategy == "accuracy":
            return hits - false_alarms
        if self.strategy == "f_beta":
            return hits / np.where(hits > 0, self.beta**2 * hits[-1] + hits + false_alarms, 1.0)
        tpr, tnr = hits / hits[-1], 1 - false_alarms / false_alarms[-1]
        raised, held = (tpr, tnr) if self.strategy == "max_tpr" else (tnr, tpr)
        allowed = held + _ROUNDING >= (self.min_rate or 0.0)
        return np.where(allowed & (raised == raised[allowed].max()), held, -1.0)


class PairLearner(ClassifierMixin, TupleLearner):
    """A classifier of pairs, which calls those within `threshold_` of each other similar."""

    _tuple_size = 2

    def fit(
        self, pairs: ArrayLike, y: ArrayLike, *, calibration_params: Mapping[str, Any] | None = None
    ) -> Self:
        """Learn the metric, and calibrate the threshold on the same pairs.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features), or (n_pairs, 2) with a preprocessor
        y : array-like of shape (n_pairs,)
            1 for a similar pair and -1 for a dissimilar one; or 1 and 0, or True and False.
        calibration_params : dict, optional
            `strategy`, `min_rate` and `beta`, as for `calibrate_threshold`.

        Returns
        -------
        self
        """
        return self._fit_pairs(pairs, y, None, calibration_params)

    def _fit_pairs(
        self,
        pairs: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        calibration_params: Mapping[str, Any] | None,
    ) -> Self:
        training, weights, kept = self._read_training(pairs, sample_weight)
        calibration = Calibration(**(calibration_params or {}))
        similar = _as_similar(y, len(kept))[kept]
        require_both_kinds(similar, type(self).__name__)
        self._fit(Training(training.points, similar, training.indices, weights))
        self.classes_ = np.unique(np.ravel(y).tolist())
        (lengths,) = self._lengths(training, (0, 1))
        self.threshold_ = calibration.threshold(lengths, similar, weights)
        return self

    def decision_function(self, pairs: ArrayLike) -> Floats:
        """Return `pair_score`, which is minus the distance. The threshold plays no part in it.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features), or (n_pairs, 2) with a preprocessor

        Returns
        -------
        ndarray of shape (n_pairs,)
        """
        return self.pair_score(pairs)

    def predict(self, pairs: ArrayLike) -> NDArray:
        """Call a pair similar if its distance is at most `threshold_`.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features), or (n_pairs, 2) with a preprocessor

        Returns
        -------
        ndarray of shape (n_pairs,)
            In the two labels that `fit` was given.
        """
        accepted = self.pair_distance(pairs) <= self.threshold_
        return self.classes_[accepted.astype(np.intp)]

    def score(
        self, pairs: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the area under the ROC curve, which does not depend on the threshold.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features), or (n_pairs, 2) with a preprocessor
        y : array-like of shape (n_pairs,)
        sample_weight : array-like of shape (n_pairs,), optional

        Returns
        -------
        float
        """
        lengths, similar, weights = self._judged(pairs, y, sample_weight, "The AUC")
        return float(roc_auc_score(similar, -lengths, sample_weight=weights))

    def set_threshold(self, threshold: float) -> Self:
        """Set `threshold_`.

        Parameters
        ----------
        threshold : float
            A distance, not squared.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        self.threshold_ = checks.as_real(threshold, "threshold")
        return self

    def calibrate_threshold(
        self,
        pairs_valid: ArrayLike,
        y_valid: ArrayLike,
        strategy: Strategy = "accuracy",
        min_rate: float | None = None,
        beta: float = 1.0,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Set `threshold_` to the best for these pairs, which should be held out from `fit`.

        Parameters
        ----------
        pairs_valid : array-like of shape (n_pairs, 2, n_features), or (n_pairs, 2)
        y_valid : array-like of shape (n_pairs,)
        strategy : {"accuracy", "f_beta", "max_tpr", "max_tnr"}, default "accuracy"
            What to maximise. "max_tpr" keeps the true negative rate at `min_rate` or more, and
            "max_tnr" does so for the true positive rate.
        min_rate : float, optional
        beta : float, default 1
            For "f_beta", the weight of recall against precision.
        sample_weight : array-like of shape (n_pairs,), optional

        Returns
        -------
        self
        """
        calibration = Calibration(strategy, min_rate, beta)
        judged = self._judged(pairs_valid, y_valid, sample_weight, "Calibration")
        self.threshold_ = calibration.threshold(*judged)
        return self

    def _judged(
        self, pairs: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, purpose: str
    ) -> tuple[Floats, Bools, Floats]:
        """Return the distance, the kind and the weight of each pair that has weight."""
        lengths = self.pair_distance(pairs)
        similar = _as_similar(y, len(lengths))
        weights = as_tuple_weights(sample_weight, len(lengths), "sample_weight")
        kept = weights > 0
        require_both_kinds(similar[kept], purpose)
        return lengths[kept], similar[kept], weights[kept]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _as_similar(y: ArrayLike, count: int) -> Bools:
    wanted = "1 for similar and -1 for dissimilar (or 1 and 0, or True and False)"
    if y is None:
        raise ValueError(f"Pairs need their labels y: {wanted}.")
    if np.shape(y) not in ((count,), (count, 1)):
        raise ValueError(f"y has shape {np.shape(y)}, but there are {count:,} pairs.")
    seen = set(np.ravel(y).tolist())
    if not (seen <= {0, 1} or seen <= {-1, 1}):
        raise ValueError(f"y must be {wanted}, but holds {sorted(seen, key=str)[:5]}.")
    return np.ravel(y) == 1


@estimator
class PairMetric(PairLearner):
    """Learn a metric from pairs by a logistic loss. It is the first to try on pairs.

    It solves `marginratio.problems.soft_pairs`.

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
    components_ : ndarray of shape (n_components, n_features)
        The map L, with rows in order of the variance of the transformed training points.
    result_ : Result
        The solve, with the whole metric and its certificate.
    n_iter_ : int
    threshold_ : float
        The largest distance, not squared, at which `predict` calls a pair similar.
    classes_ : ndarray of shape (2,)
        The labels of a dissimilar and of a similar pair.
    beta_ : float
    prior_ : ndarray of shape (n_features, n_features)
        The penalty is least at ``beta_ * prior_``.
    """

    lam: float = 1.0
    prior: Prior = "auto"
    beta: float | None = None

    _recorded = ("beta", "prior")

    def fit(
        self,
        pairs: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        calibration_params: Mapping[str, Any] | None = None,
    ) -> Self:
        """Learn the metric, and calibrate the threshold on the same pairs.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features), or (n_pairs, 2) with a preprocessor
        y : array-like of shape (n_pairs,)
            1 for a similar pair and -1 for a dissimilar one; or 1 and 0, or True and False.
        sample_weight : array-like of shape (n_pairs,), optional
            A pair of weight 2 counts as two copies of it.
        calibration_params : dict, optional
            `strategy`, `min_rate` and `beta`, as for `calibrate_threshold`.

        Returns
        -------
        self
        """
        return self._fit_pairs(pairs, y, sample_weight, calibration_params)

    def _problem(self, data: Training) -> Problem:
        return soft_pairs(
            data.X,
            data.tuples,
            data.y,
            lam=self.lam,
            prior=prior_matrix(self.prior, data.X),
            beta=self.beta,
            weights=data.weights,
            diagonal=self.diagonal,
        )


@estimator
class ITML(PairLearner):
    """Information-theoretic metric learning (Davis and others, 2007).

    It solves `marginratio.problems.itml`.

    Parameters
    ----------
    bounds : (float, float), optional
        Similar pairs should have a squared distance under the first, and dissimilar pairs over
        the second. The default is the 5th and 95th percentiles of the prior's squared distances
        between the training points.
    gamma : float, default 1
        The weight of the pairs that break their bounds.
    prior : array-like of shape (n_features, n_features) or str, optional
        As for `PairMetric`, but the default is the identity, as published.

    Attributes
    ----------
    components_, result_, n_iter_, threshold_, classes_
        As for `PairMetric`.
    bounds_ : (float, float)
    """

    bounds: tuple[float, float] | None = None
    gamma: float = 1.0
    prior: Prior = None

    _recorded = ("bounds",)

    def _problem(self, data: Training) -> Problem:
        return itml(
            data.X,
            data.tuples,
            data.y,
            bounds=self.bounds,
            gamma=self.gamma,
            prior=prior_matrix(self.prior, data.X),
            diagonal=self.diagonal,
        )


@estimator
class SDML(PairLearner):
    """Sparse metric learning by an L1-penalised log-determinant (Qi and others, 2009).

    It solves `marginratio.problems.sdml`.

    Parameters
    ----------
    balance : float, optional
        The weight of the pairs. The default is 0.5, or half of the largest that has an optimum.
    sparsity : float, default 0.01
        A larger one makes more of the entries off the metric's diagonal exactly 0.
    prior : array-like of shape (n_features, n_features) or str, optional
        As for `PairMetric`, but the default is the identity, as published.

    Attributes
    ----------
    components_, result_, n_iter_, threshold_, classes_
        As for `PairMetric`. The zeros are exact in ``result_.metric``.
    balance_ : float
    """

    balance: float | None = None
    sparsity: float = 0.01
    prior: Prior = None

    _recorded = ("balance",)

    def _problem(self, data: Training) -> Problem:
        return sdml(
            data.X,
            data.tuples,
            data.y,
            balance=self.balance,
            sparsity=self.sparsity,
            prior=prior_matrix(self.prior, data.X),
            diagonal=self.diagonal,
        )


@estimator
class MMC(PairLearner):
    """Metric learning for clustering with side information (Xing and others, 2002).

    It solves `marginratio.problems.mmc`. The optimum does not depend on the features' units, and
    often has rank 1. With no penalty, it needs many more similar pairs than features.

    Attributes
    ----------
    components_, result_, n_iter_, threshold_, classes_
        As for `PairMetric`.
    """

    _unpenalised = True

    def _problem(self, data: Training) -> Problem:
        return mmc(data.X, data.tuples, data.y, diagonal=self.diagonal)
