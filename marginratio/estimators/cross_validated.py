"""What the estimators that tune themselves share: the folds, and the loop over them."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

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

from marginratio.problems.builders.scale import BetaAtLimit
from marginratio.problems.support.arrays import Floats, Ints
from marginratio.problems.support.checks import as_count, plain

from .learner import Training
from .transformer import MetricTransformer

# One setting's map on a fold, with the gaps of the solves that it took
Trial = tuple[Floats, Sequence[float]]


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
        self._fit(with_folds(self._read_labelled(X, y), self.cv, groups))
        return self


def with_folds(data: Training, cv: Any, groups: ArrayLike | None = None) -> Training:
    """Return the points that have weight, with their classes numbered and their folds."""
    if groups is not None and np.shape(groups)[:1] != data.y.shape:
        raise ValueError(
            f"groups must have one entry for each of the {len(data.y):,} points, not shape "
            f"{np.shape(groups)}."
        )
    cv, present = 5 if cv is None else plain(cv), data.present
    part = data.part(np.flatnonzero(present))
    codes = np.unique(part.y, return_inverse=True)[1]
    if isinstance(cv, Integral):
        splitter = _splitter(as_count(cv, "cv", least=2), codes, groups is not None)
        splits = splitter.split(
            part.X, codes, None if groups is None else np.asarray(groups)[present]
        )
    else:  # The caller's folds number all the points.
        place = np.where(present, present.cumsum() - 1, -1)
        given = check_cv(cv).split(data.X, np.unique(data.y, return_inverse=True)[1], groups)
        splits = ([place[side][place[side] >= 0] for side in fold] for fold in given)
    folds = [(train, test) for train, test in splits if len(set(codes[train])) > 1 and len(test)]
    return replace(part, y=codes, folds=folds)


def with_targets(data: Training) -> Training:
    """Leave out the folds that train on no two points of one class."""
    folds = [fold for fold in data.folds if np.bincount(data.y[fold[0]]).max() > 1]
    return replace(data, folds=folds)


def cross_validate(
    folds: Iterable[tuple[Any, Any]],
    trials: Callable[[Any], Iterable[tuple[Any, Sequence[float]]]],
    score: Callable[[Any, Any], float | Floats],
) -> tuple[Floats, list[float]]:
    """Return a row of held-out scores for each setting, and the gaps of all the solves.

    A fold is (training, held_out). ``trials(training)`` yields each setting's model with its gaps,
    and ``score(model, held_out)`` gives that setting one or more columns.
    """
    scores, gaps = list[list[Any]](), list[float]()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", BetaAtLimit)  # The fit on all points reports its own.
        for training, held_out in folds:
            scores.append([])
            for model, more in trials(training):
                scores[-1].append(score(model, held_out))
                gaps += more
    return np.column_stack(scores), gaps


def held_out_scores(
    data: Training, trials: Callable[[Training], Iterable[Trial]], vote: Callable[..., float]
) -> tuple[Floats, list[float]]:
    """Cross-validate on labelled points, with ``vote(map, X, codes, fold)`` as a fold's score."""
    if not data.folds:
        raise ValueError("No fold of cv has enough points of two classes, and a point to score.")
    folds = ((data.part(fold[0]), fold) for fold in data.folds)
    return cross_validate(folds, trials, lambda rows, fold: vote(rows, data.X, data.y, fold))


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
