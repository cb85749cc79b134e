"""What the transformers that tune themselves share: the folds, and the vote that scores them."""

from abc import abstractmethod
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import StratifiedGroupKFold, check_cv
from sklearn.neighbors import KNeighborsClassifier

from marginratio.problems.support.arrays import Floats, Ints

from .passes import embedded
from .transformer import MetricTransformer

Fold = tuple[Ints, Ints]


class CrossValidated(MetricTransformer):
    """A transformer that chooses its setting on held-out folds, and then solves on all points."""

    cv: Any

    @abstractmethod
    def _choose(self, X: Floats, codes: Ints, folds: list[Fold]) -> Sequence[float]:
        """Record the best setting for `_learn`, and return the gaps of the folds' solves."""

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Choose the setting, and learn the metric with it.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training points, which are not scaled. A sparse matrix is made dense.
        y : array-like of shape (n_samples,)
            Their labels, from two or more classes.
        groups : array-like of shape (n_samples,), optional
            Passed to the splitter. If `cv` is a number, no group is split between folds.

        Returns
        -------
        self
        """
        X, y = self._begin_fit(X, y)
        codes = np.unique(y, return_inverse=True)[1]
        self._learn(X, y, self._choose(X, codes, self._folds(X, codes, groups)))
        self.components_ = self._components(X, y)
        return self

    def _folds(self, X: Floats, codes: Ints, groups: ArrayLike | None) -> list[Fold]:
        cv = self.cv
        if groups is not None:
            if np.shape(groups)[:1] != codes.shape:
                raise ValueError(
                    f"groups must have one entry for each of the {len(X):,} points, not shape "
                    f"{np.shape(groups)}."
                )
            if isinstance(cv, Integral):
                cv = StratifiedGroupKFold(cv)
        splits = check_cv(cv, codes, classifier=True).split(X, codes, groups)
        folds = [
            (train, test)
            for train, test in splits
            if len(np.unique(codes[train])) > 1 and len(codes[test])
        ]
        if not folds:
            raise ValueError("No fold of cv has two classes to train on, and a point to score.")
        return folds


def vote_accuracy(components: Floats, X: Floats, codes: Ints, fold: Fold, voters: int) -> float:
    """Return the accuracy of a neighbour vote on the fold's held-out points; M = 0 scores 0."""
    if not components.any():
        return 0.0
    (train, test), Z = fold, embedded(X, components)
    vote = KNeighborsClassifier(min(voters, len(codes[train])))
    return vote.fit(Z[train], codes[train]).score(Z[test], codes[test])


def as_grid(values: Sequence[Any], name: str) -> Sequence[Any]:
    """Return the values to try for one argument."""
    if np.ndim(values) != 1 or len(values) == 0:
        raise ValueError(f"{name} must be a sequence of one or more numbers, not {values!r}.")
    return values


def best_setting(scores: NDArray) -> int:
    """Return the first best of (n_settings, n_folds) scores. Rounding does not settle a tie."""
    return int(scores.mean(axis=1).round(12).argmax())
