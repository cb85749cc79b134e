"""The soft LMNN transformers: one with given settings, and one that chooses them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from marginratio.advice import SOFTMAX_SCANS
from marginratio.problems import LogDet, Problem, soft_lmnn
from marginratio.problems.builders.large_margin import nearest_targets
from marginratio.problems.builders.soft_lmnn import check_some_class_has_two
from marginratio.problems.builders.tuples import under_prior
from marginratio.problems.support.arrays import Ints
from marginratio.problems.support.blas_threads import one_blas_thread
from marginratio.problems.support.checks import as_count, as_flag, as_number, as_weights
from marginratio.problems.support.psd import multiple_of
from marginratio.solvers.models.thin_factor import refit
from marginratio.solvers.result import low_rank_of

from .arguments import estimator
from .cross_validated import (
    CrossValidated,
    Trial,
    as_grid,
    best_setting,
    fold_solves,
    held_out_scores,
    with_folds,
    with_targets,
)
from .learner import Solved, Training
from .passes import PassLearner, last_of
from .priors import Prior, prior_matrix, prior_of_lower_loss
from .transformer import MetricTransformer
from .votes import vote_accuracy

# LogDet is a Wishart prior, whose strength must grow with the features to hold back as much noise.
_FEATURES_PER_LAM = 50
_LAM_MULTIPLES = (8.0, 1.0)  # Noisy or scarce labels do better with more than the default.


@estimator
class _SoftLearner(MetricTransformer):
    refit: bool = False

    _pulls_whole_classes = False
    _scans = SOFTMAX_SCANS
    _least_iterations = 1  # scikit-learn wants one, though the prior may do.

    def _check(self, data: Training) -> None:
        if as_flag(self.refit, "refit") and as_flag(self.diagonal, "diagonal"):
            raise ValueError("refit=True mixes the features, so it needs diagonal=False.")
        check_some_class_has_two(np.unique(data.y, return_inverse=True)[1])


@estimator
class SoftLMNN(_SoftLearner, PassLearner):
    """Soft LMNN: a metric for nearest neighbours, on embeddings and on tables.

    It solves `marginratio.problems.soft_lmnn`. Neither tables nor embeddings need scaling.

    Parameters
    ----------
    n_neighbors : int, default 10
        Each point's targets are this many nearest points of its class, or all that it has.
    lam : float, optional
        The weight of the LogDet penalty. A larger one keeps the metric nearer the prior. The
        default is max(1, n_features / 50).
    prior : array-like of shape (n_features, n_features) or str, default "auto"
        A positive definite matrix, "identity", or the inverse of the training points' "variance"
        or "covariance". "auto" is "identity" or "variance", whichever has the lower loss. It is
        "identity" if `beta` is given, or with over 1,000 features and at most half as many points.
        The targets are the nearest under a named prior, and by Euclidean distance with a matrix.
    beta : float, optional
        The prior's scale. The default is the one at which the loss is least.
    refit : bool, default False
        Go on to minimise the loss over the `n_components` rows, which helps if they are very few.
        That step is not convex, and `result_` does not cover it.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The map L, with rows in order of the variance of the transformed training data.
    result_ : Result
        The last pass's solve, with the whole metric and its certificate.
    n_iter_ : int
        Of the last pass, and at least 1.
    lam_, beta_ : float
    prior_ : ndarray of shape (n_features, n_features)
    targets_ : ndarray of shape (n_samples, at most n_neighbors)
        With these four, `soft_lmnn` builds the problem that `result_` solves. Points of weight 0
        are left out of it, and of the targets' numbering.
    """

    n_neighbors: int = 10
    lam: float | None = None
    prior: Prior = "auto"
    beta: float | None = None

    _recorded = ("lam", "beta", "prior", "targets")

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the metric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training points, which are not scaled. A sparse matrix is made dense.
        y : array-like of shape (n_samples,)
            Their labels, from two or more classes.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each point's own loss. A point of weight 0 is as good as absent. A weight
            of 2 is not a repeat, as copies would be each other's targets.

        Returns
        -------
        self
        """
        data = _weighted(self._read_labelled(X, y), sample_weight)
        self._fit(data if data.weights is None else data.part(np.flatnonzero(data.present)))
        return self

    def _problem(self, data: Training) -> Problem:
        codes, prior, targets = np.unique(data.y, return_inverse=True)[1], self.prior, None
        check_some_class_has_two(codes)
        count = min(as_count(self.n_neighbors, "n_neighbors"), np.bincount(codes).max() - 1)
        if isinstance(prior, str) and prior == "auto":
            # A given beta means something only as the multiple of a prior that the caller knows.
            free = self.beta is None
            prior = prior_of_lower_loss(data.X, codes, data.weights, count) if free else None
        matrix = prior_matrix(prior, data.X)
        if isinstance(prior, str) and matrix is not None:
            targets = nearest_targets(under_prior(data.X, np.asarray(matrix)), codes, count)
        return self._retargeted(data, {"prior": matrix, "beta": self.beta}, targets)

    def _learn(self, data: Training) -> Solved:
        self._check(data)
        return self._refitted(super()._learn(data))

    def _retargeted(
        self, data: Training, given: Mapping[str, Any], targets: Ints | None
    ) -> Problem:
        return soft_lmnn(
            data.X,
            data.y,
            n_neighbors=self.n_neighbors,
            targets=targets,
            lam=_default_lam(data) if self.lam is None else self.lam,
            prior=given["prior"],
            beta=given["beta"],
            weights=data.weights,
            diagonal=self.diagonal,
        )

    def _refitted(self, solved: Solved) -> Solved:
        """Add the map that goes on from the leading rows, if `refit` asks for one."""
        problem, count, options = solved.problem, self.n_components, self._options()
        if not self.refit or count is None or count == problem.X.shape[1]:
            return solved
        options = replace(options, time_limit=options.time_limit and options.time_limit / 2)
        with one_blas_thread():
            # A spare dimension lets classes pass each other, which avoids poor local minima.
            spare, lam = low_rank_of(solved.result).components(count + 1), problem.parameters["lam"]
            spare = refit(problem, spare, lam, options)
            return solved._replace(refitted=refit(problem, spare[:-1], lam, options))


@estimator
class SoftLMNNCV(_SoftLearner, CrossValidated):
    """`SoftLMNN`, with lam and the passes chosen by cross-validated nearest-neighbour accuracy.

    The prior itself is a candidate, so it can decide to learn nothing. A tie goes to the prior,
    then to the first of `lams`, and then to fewer passes.

    Parameters
    ----------
    lams : sequence of float, optional
        The default is 8 and 1 times `SoftLMNN`'s.
    max_passes : int, default 3
    n_voters : int, default 5
        The neighbours that vote when a setting is scored.
    cv : int, splitter or iterable of (train, test), default 3
        A number means stratified folds, not shuffled, that keep each of `fit`'s `groups` whole.
        A fold that trains on one class, or on no two points of a class, is skipped.
    n_neighbors, prior, beta
        As for `SoftLMNN`.
    n_components, refit
        As for `SoftLMNN`, in the folds too. The prior is cut to its principal components.
    warm_start : bool, default False
        Start the solve on all points from the last fit's result.

    Attributes
    ----------
    components_, result_, n_iter_, beta_, prior_, targets_
        As for `SoftLMNN`. If the prior wins, `result_` minimises the penalty alone.
    lam_ : float
    passes_ : int
        The chosen setting. If the prior wins, they are infinity and 0.
    cv_scores_ : ndarray of shape (n_lams, max_passes, n_folds)
        The accuracies.
    prior_scores_ : ndarray of shape (n_folds,)
    """

    lams: Sequence[float] | None = None
    max_passes: int = 3
    n_voters: int = 5
    cv: Any = 3
    n_neighbors: int = 10
    prior: Prior = "auto"
    beta: float | None = None

    _recorded = ("beta", "prior", "targets")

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
        data = _weighted(self._read_labelled(X, y), sample_weight)
        self._fit(with_targets(with_folds(data, self.cv, groups)))
        return self

    def _lams(self, data: Training) -> list[float]:
        if self.lams is None:
            return [multiple * _default_lam(data) for multiple in _LAM_MULTIPLES]
        return [as_number(lam, "Each of lams", positive=True) for lam in as_grid(self.lams, "lams")]

    def _solve_count(self, data: Training) -> float:
        return as_count(self.max_passes, "max_passes") * (
            1 + fold_solves(data, len(self._lams(data)))
        )

    def _problem(self, data: Training) -> Problem:
        """Return the problem whose optimum is the scaled prior, with the beta and the targets."""
        given = self._plain(SoftLMNN)._problem(data).parameters
        penalty = LogDet(1.0, multiple_of(given["prior"], given["beta"]))
        problem = Problem(data.X, [penalty], diagonal=self.diagonal)
        return problem._described(**{name: given[name] for name in self._recorded})

    def _learn(self, data: Training) -> Solved:
        self._check(data)
        lams, most = self._lams(data), self.max_passes
        voters = as_count(self.n_voters, "n_voters")
        vote = partial(vote_accuracy, voters=voters, weights=data.weights)
        scores, gaps = held_out_scores(data, self._trials, vote)
        self.prior_scores_, self.cv_scores_ = scores[0], scores[1:].reshape(len(lams), most, -1)
        settings = [(math.inf, 0), *((lam, done + 1) for lam in lams for done in range(most))]
        self.lam_, self.passes_ = settings[best_setting(scores)]
        if not self.passes_:
            return self._solve(partial(self._problem, data), None)._replace(earlier_gaps=gaps)
        best = self._plain(SoftLMNN, lam=self.lam_, passes=self.passes_)
        solved = best._refitted(
            last_of(best._passes(data, self._solve(partial(best._problem, data), self._start())))
        )
        return solved._replace(earlier_gaps=[*gaps, *solved.earlier_gaps])

    def _trials(self, part: Training) -> Iterator[Trial]:
        """Yield the prior, and then each lam with each number of passes."""
        prior, start = self._solve(partial(self._problem, part), None), None
        yield self._map(prior), []
        given = prior.problem.parameters
        for lam in self._lams(part):
            plain = self._plain(SoftLMNN, lam=lam, passes=self.max_passes)
            first = self._solve(partial(plain._retargeted, part, given, given["targets"]), start)
            start, left = first.result, self.max_passes
            for solved in plain._passes(part, first):
                components, left = self._map(plain._refitted(solved)), left - 1
                yield components, [solved.result.gap]
            # The passes end early only if further ones would change nothing.
            yield from [(components, ())] * left


def _default_lam(data: Training) -> float:
    return max(1.0, data.X.shape[1] / _FEATURES_PER_LAM)


def _weighted(data: Training, sample_weight: ArrayLike | None) -> Training:
    if sample_weight is None:
        return data
    weights = np.full(len(data.X), as_weights(sample_weight, "sample_weight", len(data.X)))
    if not weights.any():
        raise ValueError("sample_weight is zero for every point.")
    if len(np.unique(data.y[weights > 0])) < 2:
        raise ValueError("sample_weight leaves only one class, and at least 2 classes are needed.")
    return replace(data, weights=weights)
