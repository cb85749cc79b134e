"""The soft LMNN transformers: one with given settings, and one that chooses them."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from marginratio.advice import SOFTMAX_SCANS
from marginratio.problems import LogDet, Problem, soft_lmnn
from marginratio.problems.builders.scale import BetaAtLimit
from marginratio.problems.builders.soft_lmnn import check_some_class_has_two
from marginratio.problems.support.arrays import Ints
from marginratio.problems.support.blas_threads import one_blas_thread
from marginratio.problems.support.checks import as_count, as_flag, as_number, as_weights
from marginratio.problems.support.psd import multiple_of
from marginratio.problems.support.workers import Workers
from marginratio.solvers.backends import AnySolver
from marginratio.solvers.options import DEFAULT_TOLERANCE
from marginratio.solvers.result import low_rank_of
from marginratio.solvers.smooth.refit import refit

from .cross_validated import CrossValidated, as_grid, best_setting, fold_solves
from .learner import Fold, Solved, Training
from .passes import further_passes, last_of
from .transformer import MetricTransformer
from .votes import vote_accuracy


class SoftLMNN(MetricTransformer):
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
        As for `marginratio.solve`. The limits apply to each solve, with its builder.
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

    _keeps_float32 = True
    _recorded = ("beta", "targets")
    _pulls_whole_classes = False
    _scans = SOFTMAX_SCANS
    _least_iterations = 1  # scikit-learn wants one, though the prior may do.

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

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the metric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training points, which are not scaled. A sparse matrix is made dense.
        y : array-like of shape (n_samples,)
            Their labels, from two or more classes.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each point's own loss. With 0, it is still a neighbour of the others.

        Returns
        -------
        self
        """
        self._fit(_weighted(self._read_labelled(X, y), sample_weight))
        return self

    def _problem(self, data: Training) -> Problem:
        return self._problem_with(data, self.beta, None)

    def _solve_count(self, data: Training) -> float:
        return as_count(self.passes, "passes")

    def _learn(self, data: Training) -> Solved:
        _check_training(self, data)
        return self._refitted(last_of(self._passes(data, super()._learn(data))))

    def _problem_with(self, data: Training, beta: float | None, targets: Ints | None) -> Problem:
        return soft_lmnn(
            data.X,
            data.y,
            n_neighbors=self.n_neighbors,
            targets=targets,
            lam=self.lam,
            prior=self.prior,
            beta=beta,
            weights=data.weights,
            diagonal=self.diagonal,
        )

    def _passes(self, data: Training, first: Solved) -> Iterator[Solved]:
        rebuild = partial(self._problem_with, data, first.problem.parameters["beta"])
        return further_passes(first, data.y, self.passes, rebuild, self._solve)

    def _refitted(self, solved: Solved) -> Solved:
        """Add the map that goes on from the leading rows, if `refit` asks for one."""
        problem, count, options = solved.problem, self.n_components, self._options()
        if not self.refit or count is None or count == problem.X.shape[1]:
            return solved
        seconds = math.inf if options.time_limit is None else options.time_limit
        with one_blas_thread(), closing(Workers(options.n_jobs)) as workers:
            # A spare dimension lets classes pass each other, which avoids poor local minima.
            spare, lam = low_rank_of(solved.result).components(count + 1), problem.parameters["lam"]
            spare = refit(problem, spare, lam, workers, seconds / 2)
            return solved._replace(refitted=refit(problem, spare[:-1], lam, workers, seconds / 2))


class SoftLMNNCV(CrossValidated):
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

    _keeps_float32 = True
    _recorded = ("beta", "targets")
    _pulls_whole_classes = False
    _scans = SOFTMAX_SCANS
    _least_iterations = 1  # scikit-learn wants one, though the prior may do.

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

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Choose the setting, and learn the metric with it.

        Parameters
        ----------
        X, y, sample_weight
            As for `SoftLMNN.fit`. The weights also count in the held-out accuracy.
        groups : array-like of shape (n_samples,), optional
            Passed to the splitter. If `cv` is a number, no group is split between folds.

        Returns
        -------
        self
        """
        self._fit(_weighted(self._read_with_folds(X, y, groups), sample_weight))
        return self

    def _lams(self) -> list[float]:
        return [as_number(lam, "Each of lams", positive=True) for lam in as_grid(self.lams, "lams")]

    def _solve_count(self, data: Training) -> float:
        return as_count(self.max_passes, "max_passes") * (1 + fold_solves(data, len(self._lams())))

    def _problem(self, data: Training) -> Problem:
        """Return the problem whose optimum is the scaled prior, with the beta and the targets."""
        given = self._plain(SoftLMNN)._problem(data).parameters
        penalty = LogDet(1.0, multiple_of(given["prior"], given["beta"]))
        problem = Problem(data.X, [penalty], diagonal=self.diagonal)
        return problem._described(beta=given["beta"], targets=given["targets"])

    def _learn(self, data: Training) -> Solved:
        _check_training(self, data)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", BetaAtLimit)  # The fit on all points reports its own.
            gaps = self._choose(data)
        if not self.passes_:
            return self._solve(partial(self._problem, data), None)._replace(earlier_gaps=gaps)
        best = self._plain(SoftLMNN, lam=self.lam_, passes=self.passes_)
        solved = best._refitted(
            last_of(best._passes(data, self._solve(partial(best._problem, data), self._start())))
        )
        return solved._replace(earlier_gaps=[*gaps, *solved.earlier_gaps])

    def _choose(self, data: Training) -> list[float]:
        """Score the prior and each setting, record the best, and return the solves' gaps."""
        lams, most, voters = self._lams(), self.max_passes, as_count(self.n_voters, "n_voters")
        folds = [fold for fold in data.folds if _is_usable(data, fold)]
        if not folds:
            raise ValueError(
                "No fold of cv has two points of one class to train on, and weight to score."
            )
        self.cv_scores_ = np.empty((len(lams), most, len(folds)))
        self.prior_scores_, gaps = np.empty(len(folds)), []
        for k, fold in enumerate(folds):
            score = partial(
                vote_accuracy,
                X=data.X,
                codes=data.y,
                fold=fold,
                voters=voters,
                weights=data.weights,
            )
            part, start = data.part(fold[0]), None
            prior = self._solve(partial(self._problem, part), None)
            self.prior_scores_[k] = score(self._map(prior))
            beta, targets = (prior.problem.parameters[name] for name in ("beta", "targets"))
            for scores, lam in zip(self.cv_scores_, lams, strict=True):
                plain = self._plain(SoftLMNN, lam=lam, passes=most)
                first = self._solve(partial(plain._problem_with, part, beta, targets), start)
                start = first.result
                for done, solved in enumerate(plain._passes(part, first)):
                    # Passes that end early would change nothing, so they keep this score.
                    scores[done:, k] = score(self._map(plain._refitted(solved)))
                    gaps.append(solved.result.gap)
        settings = [(math.inf, 0), *((lam, done + 1) for lam in lams for done in range(most))]
        scores = np.vstack([self.prior_scores_, self.cv_scores_.reshape(-1, len(folds))])
        self.lam_, self.passes_ = settings[best_setting(scores)]
        return gaps


def _weighted(data: Training, sample_weight: ArrayLike | None) -> Training:
    if sample_weight is None:
        return data
    weights = np.full(len(data.X), as_weights(sample_weight, "sample_weight", len(data.X)))
    if not weights.any():
        raise ValueError("sample_weight is zero for every point.")
    return replace(data, weights=weights)


def _is_usable(data: Training, fold: Fold) -> bool:
    """Say whether a fold trains on a weighted point that has a target, and holds out another."""
    weights, codes = np.ones(len(data.y)) if data.weights is None else data.weights, data.y[fold[0]]
    return bool(weights[fold[0]] @ (np.bincount(codes)[codes] > 1) and weights[fold[1]].any())


def _check_training(model: SoftLMNN | SoftLMNNCV, data: Training) -> None:
    if as_flag(model.refit, "refit") and as_flag(model.diagonal, "diagonal"):
        raise ValueError("refit=True mixes the features, so it needs diagonal=False.")
    check_some_class_has_two(np.unique(data.y, return_inverse=True)[1])
