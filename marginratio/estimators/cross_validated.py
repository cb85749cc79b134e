"""What the transformers that tune themselves share: the folds, and the choice of a setting."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import (
    GroupKFold,
    PredefinedSplit,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from marginratio.problems.support.arrays import Floats, Ints
from marginratio.problems.support.checks import as_count

from .learner import Fold, Training
from .transformer import MetricTransformer

Plain = TypeVar("Plain", bound=MetricTransformer)


class CrossValidated(MetricTransformer):
    """A transformer that chooses its setting on held-out folds, and then solves on all points."""

    cv: Any

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the metadata that `fit` asks for: `groups`, if the splitter `cv` asks for them.

        Returns
        -------
        MetadataRequest
        """
        request = super().get_metadata_routing()
        if request.fit.requests.get("groups") is None and hasattr(self.cv, "split"):
            wanted = get_routing_for_object(self.cv).split.requests.get("groups")
            request.fit.add_request(param="groups", alias=wanted)
        return request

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
        self._fit(self._read_with_folds(X, y, groups))
        return self

    def _read_with_folds(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None) -> Training:
        data = self._read_labelled(X, y)
        codes = np.unique(data.y, return_inverse=True)[1]
        return Training(data.X, codes, folds=self._folds(data.X, codes, groups))

    def _plain(self, kind: type[Plain], **setting: Any) -> Plain:
        """Return the estimator that is being tuned, with this setting and the shared arguments."""
        own = self.get_params(deep=False)
        return kind(**{name: own[name] for name in kind().get_params() if name in own} | setting)

    def _folds(self, X: Floats, codes: Ints, groups: ArrayLike | None) -> list[Fold]:
        if groups is not None and np.shape(groups)[:1] != codes.shape:
            raise ValueError(
                f"groups must have one entry for each of the {len(X):,} points, not shape "
                f"{np.shape(groups)}."
            )
        cv: Any = 5 if self.cv is None else self.cv
        if isinstance(cv, Integral):
            cv = _splitter(as_count(cv, "cv", least=2), codes, groups is not None)
        splits = check_cv(cv).split(X, codes, groups)
        folds = [
            (train, test)
            for train, test in splits
            if len(np.unique(codes[train])) > 1 and len(codes[test])
        ]
        if not folds:
            raise ValueError("No fold of cv has two classes to train on, and a point to score.")
        return folds


def _splitter(count: int, codes: Ints, grouped: bool) -> Any:
    """Return stratified folds, also for classes too small or too many for scikit-learn's."""
    sizes = np.bincount(codes)
    if sizes.max() >= count and 2 * len(sizes) <= len(codes):
        return StratifiedGroupKFold(count) if grouped else StratifiedKFold(count)
    if grouped:
        return GroupKFold(count)
    # Dealing the points out in order of class spreads each class over as many folds as it can.
    return PredefinedSplit(np.argsort(codes, kind="stable").argsort() % count)


def fold_solves(data: Training, settings: int) -> float:
    """Count the solves of so many settings on each fold, by their share of all pairs of points."""
    return settings * sum((len(data.y[train]) / len(data.y)) ** 2 for train, _ in data.folds)


def as_grid(values: Sequence[Any], name: str) -> Sequence[Any]:
    """Return the values to try for one argument."""
    if np.ndim(values) != 1 or len(values) == 0:
        raise ValueError(f"{name} must be a sequence of one or more numbers, not {values!r}.")
    return values


def best_setting(scores: NDArray) -> int:
    """Return the first best of (n_settings, n_folds) scores. Rounding does not settle a tie."""
    return int(scores.mean(axis=1).round(12).argmax())
