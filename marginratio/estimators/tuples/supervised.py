"""A tuple learner as an ordinary transformer, on tuples that are drawn from class labels."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.utils import Tags, check_random_state

from marginratio.problems.rows import AllPairs, Relation
from marginratio.problems.support.arrays import Bools, Ints
from marginratio.problems.support.checks import as_count
from marginratio.problems.support.memory import require_memory
from marginratio.solvers.result import Result

from ..transformer import MetricMap
from ..validation import validate_training_data
from .orderings import OrderingLearner
from .pair_learner import PairLearner

# docs/pairs-and-triplets.md has the accuracy that this gives.
_CONSTRAINTS_PER_POINT = 10
_BYTES_PER_CONSTRAINT = 500


class Supervised(MetaEstimatorMixin, MetricMap):
    """Draw tuples at random from class labels, and fit a tuple learner on them.

    Parameters
    ----------
    estimator : PairMetric, ITML, MMC, TripletMetric or LSML
    n_constraints : int, optional
        How many triplets or quadruplets to draw, or how many pairs of each kind. No pair is drawn
        twice, so a small set may give fewer pairs. The default is 10 for each labelled point.
    random_state : int or RandomState, optional
        Pass a number to get the same tuples each time.

    Attributes
    ----------
    estimator_ : estimator
        The fitted copy of `estimator`. It takes tuples of points.
    components_, result_, n_iter_
        Those of `estimator_`.
    """

    _keeps_float32 = True

    result_: Result

    def __init__(
        self,
        estimator: PairLearner | OrderingLearner,
        *,
        n_constraints: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ):
        self.estimator = estimator
        self.n_constraints = n_constraints
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the metric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training points, which are not scaled. A sparse matrix is made dense.
        y : array-like of shape (n_samples,)
            Their classes. A point labelled -1 is unlabelled, and is left out.

        Returns
        -------
        self
        """
        self.__dict__.pop("components_", None)
        if not isinstance(self.estimator, PairLearner | OrderingLearner):
            raise TypeError(
                "estimator must be PairMetric(), ITML(), MMC(), TripletMetric() or LSML(), not "
                f"{self.estimator!r}."
            )
        X, classes, codes = validate_training_data(self, X, _with_one_type(y))
        labelled = ~_is_unlabelled(classes)[codes]
        draw = _Draw(codes[labelled], self.n_constraints, self.random_state)
        learner = clone(self.estimator).set_params(preprocessor=X[labelled])
        if learner.warm_start and hasattr(self, "result_"):
            learner.result_ = self.result_
        if isinstance(learner, PairLearner):
            learner.fit(*draw.pairs())
        else:
            learner.fit(draw.triplets() if learner._tuple_size == 3 else draw.quadruplets())
        self.estimator_ = learner.set_params(preprocessor=None)
        if hasattr(self, "feature_names_in_"):
            learner.feature_names_in_ = self.feature_names_in_
        self.result_ = learner.result_ = learner._described(learner.result_, learner.components_)
        self.n_iter_, self.components_ = learner.n_iter_, learner.components_
        return self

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


class _Draw:
    """Random tuples of the points that have these classes. Each pair of a kind is as likely."""

    def __init__(self, labels: Ints, count: int | None, seed: int | np.random.RandomState | None):
        _, self.labels, self.sizes = np.unique(labels, return_inverse=True, return_counts=True)
        if len(self.sizes) < 2:
            raise ValueError(
                f"Supervised reads the label -1 as unlabelled, which leaves {len(self.sizes)} "
                "class(es), and at least 2 are needed. If -1 is a class, give it another label."
            )
        if self.sizes.max() < 2:
            raise ValueError("No class has two points, so there is no similar pair to draw.")
        default = _CONSTRAINTS_PER_POINT * len(labels)
        self.count = default if count is None else as_count(count, "n_constraints")
        source = None if seed is None else check_random_state(seed).randint(2**31, size=4)
        self.random = np.random.default_rng(source)

    def pairs(self) -> tuple[Ints, Ints]:
        """Return distinct pairs, and their labels."""
        near, far = self._pairs("within", repeat=False), self._pairs("between", repeat=False)
        return np.vstack([near, far]), np.repeat([1, -1], [len(near), len(far)])

    def triplets(self) -> Ints:
        near = self.random.permuted(self._pairs("within", repeat=True), axis=1)
        own = self.labels[near[:, 0]]
        # With the points in order of class, a place among the others skips the anchor's class.
        place = self.random.integers(len(self.labels) - self.sizes[own])
        place += self.sizes[own] * (place >= (self.sizes.cumsum() - self.sizes)[own])
        return np.column_stack([near, np.argsort(self.labels, kind="stable")[place]])

    def quadruplets(self) -> Ints:
        return np.hstack([self._pairs("within", repeat=True), self._pairs("between", repeat=True)])

    def _pairs(self, relation: Relation, *, repeat: bool) -> Ints:
        """Draw pairs, which repeat only if they may and there are too few."""
        everyone = AllPairs(self.labels, relation, similar=True, margin=0.0)
        count = self.count if repeat else min(self.count, len(everyone))
        what = f"Learning from {count:,} constraints"
        require_memory(float(_BYTES_PER_CONSTRAINT) * count, what, "Lower n_constraints.")
        chosen = self.random.choice(len(everyone), count, replace=count > len(everyone))
        return np.column_stack(everyone.take(chosen)[:2])
