"""What the pair learners share: labels, the threshold, and predictions."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.metrics import roc_auc_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from marginratio.problems.builders.tuples import as_tuple_weights, require_both_kinds
from marginratio.problems.support import checks
from marginratio.problems.support.arrays import Bools, Floats

from ..learner import Training
from .base import TupleLearner
from .calibration import Calibration, Strategy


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
