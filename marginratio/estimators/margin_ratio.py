"""The margin-ratio transformers: one with given settings, and one that chooses them."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from marginratio.problems.builders.margin_ratio import margin_ratio
from marginratio.problems.problem import Problem
from marginratio.problems.support.arrays import Ints
from marginratio.problems.support.checks import as_count, as_number

from .arguments import estimator
from .cross_validated import (
    CrossValidated,
    Trial,
    as_grid,
    best_setting,
    fold_solves,
    held_out_scores,
)
from .learner import Solved, Training
from .transformer import MetricTransformer
from .votes import vote_accuracy


@estimator
class MarginRatio(MetricTransformer):
    """Learn the metric that keeps classes apart at the least dispersion (Dong, 2018).

    It solves `marginratio.problems.margin_ratio`. The defaults are the published model;
    `MarginRatioCV` usually gives better neighbours.

    Parameters
    ----------
    dispersion : {"diameter", "intra"}, default "diameter"
        The largest squared distance over all pairs, or over the same-class pairs.
    c : float, optional
        The weight of the dispersion. The default is n_samples / 2.
    tail : float in [0, 1], default 0
        Replace the largest squared distance by the mean of this share of the largest.
    slack : {"pair", "point"}, default "pair"
        One slack per pair, or one per point (at most 3,000 rows).

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The map L, with rows in order of the variance of the transformed training data.
    result_ : Result
        The solve, with the whole metric and its certificate.
    n_iter_ : int
    """

    dispersion: Literal["diameter", "intra"] = "diameter"
    c: float | None = None
    tail: float = 0.0
    slack: Literal["pair", "point"] = "pair"

    _unpenalised = True

    def _problem(self, data: Training) -> Problem:
        return margin_ratio(
            data.X,
            data.y,
            dispersion=self.dispersion,
            c=self.c,
            tail=self.tail,
            slack=self.slack,
            diagonal=self.diagonal,
        )


@estimator
class MarginRatioCV(CrossValidated):
    """`MarginRatio`, with c and `tail` chosen by cross-validated nearest-neighbour accuracy.

    Each fold solves the whole grid, every problem warm-started from the one before. The best
    setting is then solved on all rows; a tie goes to the first tail, and then to the first c.

    Parameters
    ----------
    cs : sequence of float, default (0.3, 0.6, 1)
        The values of c, in multiples of the number of between-class pairs, so that they carry
        over from the folds to all rows.
    tails : sequence of float in [0, 1], default (1, 0.5)
    n_neighbors : int, default 5
        The neighbours that vote when a setting is scored.
    cv : int, splitter or iterable of (train, test), default 3
        A number means stratified folds, not shuffled, that keep each of `fit`'s `groups` whole.
        A fold that trains on one class is skipped.
    dispersion : {"diameter", "intra"}, default "intra"
    slack : {"pair", "point"}, default "pair"
    n_components : int, optional
        Keep this many of the map's rows, in the folds too. The default is all n_features.
    warm_start : bool, default False
        Start the solve on all rows from the last fit's result.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The map L, with rows in order of the variance of the transformed training data.
    result_ : Result
        The solve, with the whole metric and its certificate.
    n_iter_ : int
        Of the solve on all rows.
    c_, tail_ : float
        The chosen setting, as `MarginRatio` takes it: `c_` is not a multiple.
    cv_scores_ : ndarray of shape (n_tails, n_cs, n_folds)
        The accuracies. M = 0 has no nearest neighbours, and scores 0.
    """

    cs: Sequence[float] = (0.3, 0.6, 1.0)
    tails: Sequence[float] = (1.0, 0.5)
    n_neighbors: int = 5
    cv: Any = 3
    dispersion: Literal["diameter", "intra"] = "intra"
    slack: Literal["pair", "point"] = "pair"

    _unpenalised = True

    def _grid(self) -> list[tuple[float, float]]:
        cs = [as_number(c, "Each of cs", positive=True) for c in as_grid(self.cs, "cs")]
        tails = [as_number(tail, "Each of tails", most=1) for tail in as_grid(self.tails, "tails")]
        return [(multiple, tail) for tail in tails for multiple in cs]

    def _solve_count(self, data: Training) -> float:
        return 1 + fold_solves(data, len(self._grid()))

    def _problem(self, data: Training) -> Problem:
        return self._plain(MarginRatio, c=self.c_, tail=self.tail_)._problem(data)

    def _trials(self, part: Training) -> Iterator[Trial]:
        start = None
        for multiple, tail in self._grid():
            plain = self._plain(MarginRatio, c=multiple * _between_class_pairs(part.y), tail=tail)
            solved = self._solve(partial(plain._problem, part), start)
            start = solved.result
            yield self._map(solved), [start.gap]

    def _learn(self, data: Training) -> Solved:
        vote = partial(vote_accuracy, voters=as_count(self.n_neighbors, "n_neighbors"))
        scores, gaps = held_out_scores(data, self._trials, vote)
        self.cv_scores_ = scores.reshape(len(self.tails), len(self.cs), -1)
        multiple, self.tail_ = self._grid()[best_setting(scores)]
        self.c_ = multiple * _between_class_pairs(data.y)
        return super()._learn(data)._replace(earlier_gaps=gaps)


def _between_class_pairs(codes: Ints) -> float:
    return float(len(codes) ** 2 - np.square(np.bincount(codes)).sum()) / 2
