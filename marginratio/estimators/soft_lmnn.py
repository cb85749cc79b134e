"""The soft LMNN transformers: one with given settings, and one that chooses them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from marginratio.problems import LogDet, Problem
from marginratio.problems.builders.soft_lmnn import build_soft_lmnn, check_some_class_has_two
from marginratio.problems.support.arrays import Floats, Ints
from marginratio.problems.support.blas_threads import one_blas_thread
from marginratio.problems.support.checks import as_count, as_flag, as_number
from marginratio.problems.support.workers import Workers
from marginratio.solvers.backends import AnySolver
from marginratio.solvers.options import DEFAULT_TOLERANCE, checked_options
from marginratio.solvers.result import Result
from marginratio.solvers.smooth.refit import refit

from .cross_validated import CrossValidated, Fold, as_grid, best_setting, vote_accuracy
from .passes import solve_passes
from .transformer import MetricTransformer


class _Soft(MetricTransformer):
    """What both share: the problem, its passes, and the map that is cut from the metric."""

    _keeps_float32 = True

    n_neighbors: int
    prior: ArrayLike | None
    beta: float | None
    refit: bool

    def _begin_fit(self, X: ArrayLike, y: ArrayLike) -> tuple[Floats, NDArray]:
        X, y = super()._begin_fit(X, y)
        if as_flag(self.refit, "refit") and as_flag(self.diagonal, "diagonal"):
            raise ValueError("refit=True mixes the features, so it needs diagonal=False.")
        check_some_class_has_two(np.unique(y, return_inverse=True)[1])
        return X, y

    def _workers(self) -> Workers:
        return Workers(checked_options(1, n_jobs=self.n_jobs).n_jobs)

    def _build(
        self, X: Floats, y: NDArray, lam: float, beta: float | None, targets: Ints | None = None
    ) -> Problem:
        with closing(self._workers()) as workers:
            settings = self.n_neighbors, targets, lam, self.prior, beta, self.diagonal
            return build_soft_lmnn(X, y, *settings, workers)

    def _passes(
        self, first: Problem, y: NDArray, passes: int, start: Result | None
    ) -> Iterator[tuple[Problem, Result]]:
        def rebuild(targets: Ints) -> Problem:
            given = first.parameters
            return self._build(first.X, y, given["lam"], given["beta"], targets)

        return solve_passes(first, y, passes, rebuild=rebuild, solve=self._solve, start=start)

    def _fit_passes(self, first: Problem, y: NDArray, passes: int, gaps: Sequence[float]) -> None:
        gaps = list(gaps)
        for problem, result in self._passes(first, y, passes, self._start()):  # noqa: B007
            gaps.append(result.gap)
        self.beta_, self.targets_ = problem.parameters["beta"], problem.parameters["targets"].copy()
        self._keep(problem, result, gaps[:-1])

    def _keep(self, problem: Problem, result: Result, earlier_gaps: Sequence[float] = ()) -> None:
        super()._keep(problem, result, earlier_gaps)
        self.n_iter_ = max(self.n_iter_, 1)  # scikit-learn wants one, though the prior may do.

    def _refits(self, p: int) -> bool:
        return self.refit and self.n_components not in (None, p)

    def _map(self, problem: Problem, result: Result) -> Floats:
        components = result.components[: self.n_components]
        if not self._refits(problem.X.shape[1]):
            return components
        seconds = math.inf if self.time_limit is None else self.time_limit
        with one_blas_thread(), closing(self._workers()) as workers:
            # A spare dimension lets classes pass each other, which avoids poor local minima.
            spare, lam = result.components[: len(components) + 1], problem.parameters["lam"]
            spare = refit(problem, spare, lam, workers, seconds / 2)
            return refit(problem, spare[:-1], lam, workers, seconds / 2)

    def _final_map(self, X: Floats, y: NDArray, lam: float) -> Floats:
        if lam == math.inf or not self._refits(X.shape[1]):
            return super()._components(X, y)
        return self._map(self._build(X, y, lam, self.beta_, self.targets_), self.result_)


class SoftLMNN(_Soft):
    """Soft LMNN: a metric for nearest neighbours, on embeddings and on tables.

    It solves `marginratio.problems.soft_lmnn`. X's overall scale does not matter. Standardise
    a table whose columns have different units, and leave embeddings as they are.

    Parameters
    ----------
    n_neighbors : int, default 10
        Each point's targets are this many nearest points of its class, or all that it has.
    lam : float, default 1
        The weight of the LogDet penalty. A larger one keeps the metric nearer the prior.
    prior : array-like of shape (n_features, n_features), optional
        Symmetric and positive definite. The default is the identity.
    beta : float, optional
        The prior's scale. The default is the one at which the loss is least.
    diagonal : bool, default False
        Learn one weight per feature.
    passes : int, default 1
        Each further pass chooses the targets again under the learned metric, and solves again.
        That helps on tables, and not on embeddings. The passes end early if no target changes.
    solver, tol, max_iter, time_limit, n_jobs, verbose
        As for `marginratio.solve`. The limits apply to each solve.
    n_components : int, optional
        Keep this many of the map's rows, after the solve. The default is all n_features.
    refit : bool, default False
        Go on to minimise the loss over those rows alone, which helps when they are very few.
        That step is not convex, and `result_` does not cover it.
    warm_start : bool, default False
        Start from the last fit's result.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The map L, with rows in order of the variance of the transformed training data.
    result_ : Result
        The last pass's solve, with the whole metric and its certificate.
    n_iter_ : int
        Of the last pass, and at least 1.
    beta_ : float
    targets_ : ndarray of shape (n_samples, at most n_neighbors)
        With these two, `soft_lmnn` builds the problem that `result_` solves.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 10,
        lam: float = 1.0,
        prior: ArrayLike | None = None,
        beta: float | None = None,
        diagonal: bool = False,
        passes: int = 1,
        solver: AnySolver = "auto",
        tol: float = DEFAULT_TOLERANCE,
        max_iter: int | None = None,
        time_limit: float | None = None,
        n_components: int | None = None,
        refit: bool = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool = False,
    ):
        self.n_neighbors = n_neighbors
        self.lam = lam
        self.prior = prior
        self.beta = beta
        self.diagonal = diagonal
        self.passes = passes
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.time_limit = time_limit
        self.n_components = n_components
        self.refit = refit
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _problem(self, X: Floats, y: NDArray) -> Problem:
        return self._build(X, y, self.lam, self.beta)

    def _learn(self, X: Floats, y: NDArray, earlier_gaps: Sequence[float] = ()) -> None:
        passes = as_count(self.passes, "passes")
        self._fit_passes(self._problem(X, y), y, passes, earlier_gaps)

    def _components(self, X: Floats, y: NDArray) -> Floats:
        return self._final_map(X, y, self.lam)


class SoftLMNNCV(_Soft, CrossValidated):
    """`SoftLMNN`, with lam and the passes chosen by cross-validated nearest-neighbour accuracy.

    The prior itself is a candidate, so it can decide to learn nothing. A tie goes to the prior,
    then to the first of `lams`, and then to fewer passes.

    Parameters
    ----------
    lams : sequence of float, default (8, 1)
    max_passes : int, default 3
    n_voters : int, default 5
        The neighbours that vote when a setting is scored.
    cv : int, splitter or iterable of (train, test), default 3
        A number means stratified folds, not shuffled, that keep each of `fit`'s `groups` whole.
        A fold that trains on one class, or on no two points of a class, is skipped.
    n_neighbors, prior, beta, diagonal, solver, tol, max_iter, time_limit, n_jobs, verbose
        As for `SoftLMNN`.
    n_components, refit
        As for `SoftLMNN`, in the folds too. The prior is cut to its principal components.
    warm_start : bool, default False
        Start the solve on all points from the last fit's result.

    Attributes
    ----------
    components_, result_, n_iter_, beta_, targets_
        As for `SoftLMNN`. If the prior wins, `result_` minimises the penalty alone.
    lam_ : float
    passes_ : int
        The chosen setting. If the prior wins, they are infinity and 0.
    cv_scores_ : ndarray of shape (n_lams, max_passes, n_folds)
        The accuracies.
    prior_scores_ : ndarray of shape (n_folds,)
    """

    def __init__(
        self,
        *,
        lams: Sequence[float] = (8.0, 1.0),
        max_passes: int = 3,
        n_voters: int = 5,
        cv: Any = 3,
        n_neighbors: int = 10,
        prior: ArrayLike | None = None,
        beta: float | None = None,
        diagonal: bool = False,
        solver: AnySolver = "auto",
        tol: float = DEFAULT_TOLERANCE,
        max_iter: int | None = None,
        time_limit: float | None = None,
        n_components: int | None = None,
        refit: bool = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool = False,
    ):
        self.lams = lams
        self.max_passes = max_passes
        self.n_voters = n_voters
        self.cv = cv
        self.n_neighbors = n_neighbors
        self.prior = prior
        self.beta = beta
        self.diagonal = diagonal
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.time_limit = time_limit
        self.n_components = n_components
        self.refit = refit
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _choose(self, X: Floats, codes: Ints, folds: list[Fold]) -> list[float]:
        lams = [as_number(lam, "Each of lams", positive=True) for lam in as_grid(self.lams, "lams")]
        most, voters = as_count(self.max_passes, "max_passes"), as_count(self.n_voters, "n_voters")
        folds = [fold for fold in folds if np.bincount(codes[fold[0]]).max() > 1]
        if not folds:
            raise ValueError("No fold of cv has two points of one class to train on.")
        self.cv_scores_ = np.empty((len(lams), most, len(folds)))
        self.prior_scores_, gaps = np.empty(len(folds)), []
        for k, fold in enumerate(folds):
            points, labels = X[fold[0]], codes[fold[0]]
            first = self._build(points, labels, lams[0], self.beta)
            unlearned = self._solve(self._penalty_of(first), None).components[: self.n_components]
            self.prior_scores_[k] = vote_accuracy(unlearned, X, codes, fold, voters)
            beta, targets, start = first.parameters["beta"], first.parameters["targets"], None
            for scores, lam in zip(self.cv_scores_, lams, strict=True):
                solved = self._passes(
                    self._build(points, labels, lam, beta, targets), labels, most, start
                )
                for done, (problem, result) in enumerate(solved):
                    # Passes that end early would change nothing, so they keep this score.
                    scores[done:, k] = vote_accuracy(
                        self._map(problem, result), X, codes, fold, voters
                    )
                    start = start if done else result
                    gaps.append(result.gap)
        settings = [(math.inf, 0), *((lam, done + 1) for lam in lams for done in range(most))]
        scores = np.vstack([self.prior_scores_, self.cv_scores_.reshape(-1, len(folds))])
        self.lam_, self.passes_ = settings[best_setting(scores)]
        return gaps

    def _problem(self, X: Floats, y: NDArray) -> Problem:
        return self._build(X, y, self.lam_ if self.passes_ else 1.0, self.beta)

    def _penalty_of(self, problem: Problem) -> Problem:
        """Return the problem whose optimum is the scaled prior."""
        penalty = LogDet(1.0, problem.parameters["beta"] * problem.parameters["prior"])
        return Problem(problem.X, [penalty], diagonal=problem.diagonal)

    def _learn(self, X: Floats, y: NDArray, earlier_gaps: Sequence[float] = ()) -> None:
        first = self._problem(X, y)
        if self.passes_:
            self._fit_passes(first, y, self.passes_, earlier_gaps)
        else:
            self.beta_, self.targets_ = first.parameters["beta"], first.parameters["targets"].copy()
            penalty = self._penalty_of(first)
            self._keep(penalty, self._solve(penalty, None), earlier_gaps)

    def _components(self, X: Floats, y: NDArray) -> Floats:
        return self._final_map(X, y, self.lam_)
