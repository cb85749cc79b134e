"""The margin-ratio transformer, with its trade-off and tail chosen by cross-validation."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from marginratio.problems.builders.margin_ratio import margin_ratio
from marginratio.problems.problem import Problem
from marginratio.problems.support.arrays import Floats, Ints
from marginratio.problems.support.checks import as_count, as_number
from marginratio.solvers.backends import AnySolver
from marginratio.solvers.options import DEFAULT_TOLERANCE
from marginratio.solvers.result import Result

from .cross_validated import CrossValidated, Fold, as_grid, best_setting, vote_accuracy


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
    diagonal : bool, default False
        Learn one weight per feature.
    solver, tol, max_iter, time_limit, n_jobs, verbose
        As for `marginratio.solve`. The limits apply to each solve.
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

    _unpenalised = True

    def __init__(
        self,
        *,
        cs: Sequence[float] = (0.3, 0.6, 1.0),
        tails: Sequence[float] = (1.0, 0.5),
        n_neighbors: int = 5,
        cv: Any = 3,
        dispersion: Literal["diameter", "intra"] = "intra",
        slack: Literal["pair", "point"] = "pair",
        diagonal: bool = False,
        solver: AnySolver = "auto",
        tol: float = DEFAULT_TOLERANCE,
        max_iter: int | None = None,
        time_limit: float | None = None,
        n_components: int | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool = False,
    ):
        self.cs = cs
        self.tails = tails
        self.n_neighbors = n_neighbors
        self.cv = cv
        self.dispersion = dispersion
        self.slack = slack
        self.diagonal = diagonal
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.time_limit = time_limit
        self.n_components = n_components
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _choose(self, X: Floats, codes: Ints, folds: list[Fold]) -> list[float]:
        cs = [as_number(c, "Each of cs", positive=True) for c in as_grid(self.cs, "cs")]
        tails = [as_number(tail, "Each of tails", most=1) for tail in as_grid(self.tails, "tails")]
        voters = as_count(self.n_neighbors, "n_neighbors")
        grid = [(multiple, tail) for tail in tails for multiple in cs]

        scores, gaps = [], []
        for train, test in folds:
            for result in self._path(X[train], codes[train], grid):
                components = result.components[: self.n_components]
                scores.append(vote_accuracy(components, X, codes, (train, test), voters))
                gaps.append(result.gap)
        by_setting = np.reshape(scores, (-1, len(grid))).T
        self.cv_scores_ = by_setting.reshape(len(tails), len(cs), -1)
        multiple, self.tail_ = grid[best_setting(by_setting)]
        self.c_ = multiple * _between_class_pairs(codes)
        return gaps

    def _problem(self, X: Floats, y: NDArray) -> Problem:
        return self._problem_at(X, y, self.c_, self.tail_)

    def _problem_at(self, X: Floats, y: NDArray, c: float, tail: float) -> Problem:
        return margin_ratio(
            X,
            y,
            dispersion=self.dispersion,
            c=c,
            tail=tail,
            slack=self.slack,
            diagonal=self.diagonal,
        )

    def _path(self, X: Floats, codes: Ints, grid: list[tuple[float, float]]) -> Iterator[Result]:
        pairs, result = _between_class_pairs(codes), None
        for multiple, tail in grid:
            result = self._solve(self._problem_at(X, codes, multiple * pairs, tail), result)
            yield result


def _between_class_pairs(codes: Ints) -> float:
    return float(len(codes) ** 2 - np.square(np.bincount(codes)).sum()) / 2
