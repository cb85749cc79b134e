"""A tuple learner as an ordinary transformer, on tuples that are drawn from class labels."""

from copy import copy
from dataclasses import field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from marginratio.advice import warn_of_overfitting
from marginratio.problems.support.arrays import Bools, Floats, Ints
from marginratio.problems.support.checks import as_count, plain
from marginratio.problems.support.memory import require_memory
from marginratio.solvers.result import Result, Status, low_rank_of

from ..arguments import estimator
from ..transformer import MetricMap
from ..validation import validate_training_data
from ..votes import warn_if_worse
from .base import points_of
from .orderings import OrderingLearner
from .pairs import PairLearner

# docs/pairs-and-triplets.md has the accuracy that this gives.
_CONSTRAINTS_PER_POINT = 10
# A small class repeats its pairs to keep up with a large one. Past this, a class of two points
# would have one pair count as much as a whole class.
_MOST_COPIES = 10
_BYTES_PER_CONSTRAINT = 500


@estimator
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

    estimator: PairLearner | OrderingLearner = field(kw_only=False)
    n_constraints: int | None = None
    random_state: int | np.random.RandomState | None = None
    preprocessor: Any = None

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
        learner.result_ = learner._described(learner.result_, learner.components_)
        self.result_: Result = learner.result_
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


class Draw:
    """Tuples of the points that have these classes.

    Were every pair as likely, a class would count as the square of its size, and the metric would
    serve the largest alone.
    """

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
        self.order = np.argsort(self.labels, kind="stable")
        self.starts = self.sizes.cumsum() - self.sizes
        # Without a seed this is NumPy's global generator, as in scikit-learn.
        self.random = np.random.default_rng(check_random_state(plain(seed)).randint(2**31, size=4))

    def pairs(self) -> tuple[Ints, Ints]:
        """Return pairs and their labels. Of each kind there are no more than the set has."""
        between = (len(self.labels) ** 2 - int(self.sizes @ self.sizes)) // 2
        near = self._similar()
        anchors = np.resize(near[:, 0], self._checked(min(self.count, between)))
        far = np.column_stack([anchors, self._impostors(anchors)])
        return np.vstack([near, far]), np.repeat([1, -1], [len(near), len(far)])

    def triplets(self) -> Ints:
        near = np.resize(self._similar(), (self._checked(self.count), 2))
        near = self.random.permuted(near, axis=1)
        return np.column_stack([near, self._impostors(near[:, 0])])

    def quadruplets(self) -> Ints:
        triplets = self.triplets()
        return np.hstack([triplets[:, :2], self.random.permutation(triplets[:, ::2])])

    def _similar(self) -> Ints:
        """Return same-class pairs in random order. A class repeats none before it has used all."""
        available, parts = self.sizes * (self.sizes - 1) // 2, []
        quotas = self._quotas(np.minimum(_MOST_COPIES * available, available.max()))
        self._checked(int(quotas.sum()))
        for k in np.flatnonzero(quotas):
            chosen = self.random.choice(available[k], min(quotas[k], available[k]), replace=False)
            # With the class in a ring, a pair is a point and the number of steps to its partner.
            steps, first = np.divmod(np.resize(chosen, quotas[k]), self.sizes[k])
            places = np.column_stack([first, (first + steps + 1) % self.sizes[k]])
            parts.append(self.order[self.starts[k] + places])
        return self.random.permuted(self.random.permutation(np.vstack(parts)), axis=1)

    def _quotas(self, most: Ints) -> Ints:
        """Share the count equally among the classes, but give none more than its most."""
        quotas, left = np.zeros_like(most), self.count
        for done, k in enumerate(np.lexsort((self.random.random(len(most)), most))):
            quotas[k] = min(int(most[k]), left // (len(most) - done))
            left -= int(quotas[k])
        return quotas

    def _impostors(self, anchors: Ints) -> Ints:
        """Return, for each anchor, a random point of another class."""
        own = self.labels[anchors]
        # With the points in order of class, a place among the others skips the anchor's class.
        place = self.random.integers(len(self.labels) - self.sizes[own])
        return self.order[place + self.sizes[own] * (place >= self.starts[own])]

    @staticmethod
    def _checked(count: int) -> int:
        what = f"Learning from {count:,} constraints"
        require_memory(float(_BYTES_PER_CONSTRAINT) * count, what, "Lower n_constraints.")
        return count
