"""The estimators that learn from similar and dissimilar pairs."""

from collections.abc import Mapping
from typing import Any, Self

from numpy.typing import ArrayLike

from marginratio.problems import itml, mmc, sdml, soft_pairs
from marginratio.problems.problem import Problem
from marginratio.solvers.backends import AnySolver
from marginratio.solvers.options import DEFAULT_TOLERANCE

from ..learner import Training
from ..priors import Prior, prior_matrix
from .pair_learner import PairLearner


class PairMetric(PairLearner):
    """Learn a metric from pairs by a logistic loss. It is the first to try on pairs.

    It solves `marginratio.problems.soft_pairs`.

    Parameters
    ----------
    lam : float, default 1
        The weight of the penalty. A larger one keeps the metric nearer the prior.
    prior : array-like of shape (n_features, n_features) or str, default "auto"
        A positive definite matrix, "identity", or the inverse of the training points' "variance"
        or "covariance". "auto" is "variance" if a few features' units drown the others, and else
        "identity".
    beta : float, optional
        The prior's scale. The default fits the tuples best, whatever the data's overall scale.
    diagonal : bool, default False
        Learn one weight per feature.
    preprocessor : array-like of shape (n_samples, n_features) or callable, optional
        The points, so that tuples can be given as row numbers; or a function from an array of
        keys to their points.
    solver, tol, max_iter, time_limit, n_jobs, verbose
        As for `marginratio.solve`.
    n_components : int, optional
        Keep this many of the map's rows, after the solve. The default is all n_features.
    warm_start : bool, default False
        Start from the last fit's result.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The map L, with rows in order of the variance of the transformed training points.
    result_ : Result
        The solve, with the whole metric and its certificate.
    n_iter_ : int
    threshold_ : float
        The largest distance, not squared, at which `predict` calls a pair similar.
    classes_ : ndarray of shape (2,)
        The labels of a dissimilar and of a similar pair.
    beta_ : float
    prior_ : ndarray of shape (n_features, n_features)
        The penalty is least at ``beta_ * prior_``.
    """

    _recorded = ("beta", "prior")

    def __init__(
        self,
        *,
        lam: float = 1.0,
        prior: Prior = "auto",
        beta: float | None = None,
        diagonal: bool = False,
        preprocessor: Any = None,
        solver: AnySolver = "auto",
        tol: float = DEFAULT_TOLERANCE,
        max_iter: int | None = None,
        time_limit: float | None = None,
        n_components: int | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool = False,
    ):
        self.lam = lam
        self.prior = prior
        self.beta = beta
        super().__init__(
            diagonal=diagonal,
            preprocessor=preprocessor,
            solver=solver,
            tol=tol,
            max_iter=max_iter,
            time_limit=time_limit,
            n_components=n_components,
            warm_start=warm_start,
            n_jobs=n_jobs,
            verbose=verbose,
        )

    def fit(
        self,
        pairs: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        calibration_params: Mapping[str, Any] | None = None,
    ) -> Self:
        """Learn the metric, and calibrate the threshold on the same pairs.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features), or (n_pairs, 2) with a preprocessor
        y : array-like of shape (n_pairs,)
            1 for a similar pair and -1 for a dissimilar one; or 1 and 0, or True and False.
        sample_weight : array-like of shape (n_pairs,), optional
            A pair of weight 2 counts as two copies of it.
        calibration_params : dict, optional
            `strategy`, `min_rate` and `beta`, as for `calibrate_threshold`.

        Returns
        -------
        self
        """
        return self._fit_pairs(pairs, y, sample_weight, calibration_params)

    def _problem(self, data: Training) -> Problem:
        return soft_pairs(
            data.X,
            data.tuples,
            data.y,
            lam=self.lam,
            prior=prior_matrix(self.prior, data.X),
            beta=self.beta,
            weights=data.weights,
            diagonal=self.diagonal,
        )


class ITML(PairLearner):
    """Information-theoretic metric learning (Davis and others, 2007).

    It solves `marginratio.problems.itml`.

    Parameters
    ----------
    bounds : (float, float), optional
        Similar pairs should have a squared distance under the first, and dissimilar pairs over
        the second. The default is the 5th and 95th percentiles of the prior's squared distances
        between the training points.
    gamma : float, default 1
        The weight of the pairs that break their bounds.
    prior : array-like of shape (n_features, n_features) or str, optional
        As for `PairMetric`, but the default is the identity, as published.
    diagonal, preprocessor, solver, tol, max_iter, time_limit
        As for `PairMetric`.
    n_components, warm_start, n_jobs, verbose
        As for `PairMetric`.

    Attributes
    ----------
    components_, result_, n_iter_, threshold_, classes_
        As for `PairMetric`.
    bounds_ : (float, float)
    """

    _recorded = ("bounds",)

    def __init__(
        self,
        *,
        bounds: tuple[float, float] | None = None,
        gamma: float = 1.0,
        prior: Prior = None,
        diagonal: bool = False,
        preprocessor: Any = None,
        solver: AnySolver = "auto",
        tol: float = DEFAULT_TOLERANCE,
        max_iter: int | None = None,
        time_limit: float | None = None,
        n_components: int | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool = False,
    ):
        self.bounds = bounds
        self.gamma = gamma
        self.prior = prior
        super().__init__(
            diagonal=diagonal,
            preprocessor=preprocessor,
            solver=solver,
            tol=tol,
            max_iter=max_iter,
            time_limit=time_limit,
            n_components=n_components,
            warm_start=warm_start,
            n_jobs=n_jobs,
            verbose=verbose,
        )

    def _problem(self, data: Training) -> Problem:
        return itml(
            data.X,
            data.tuples,
            data.y,
            bounds=self.bounds,
            gamma=self.gamma,
            prior=prior_matrix(self.prior, data.X),
            diagonal=self.diagonal,
        )


class SDML(PairLearner):
    """Sparse metric learning by an L1-penalised log-determinant (Qi and others, 2009).

    It solves `marginratio.problems.sdml`.

    Parameters
    ----------
    balance : float, optional
        The weight of the pairs. The default is 0.5, or half of the largest that has an optimum.
    sparsity : float, default 0.01
        A larger one makes more of the entries off the metric's diagonal exactly 0.
    prior : array-like of shape (n_features, n_features) or str, optional
        As for `PairMetric`, but the default is the identity, as published.
    diagonal, preprocessor, solver, tol, max_iter, time_limit
        As for `PairMetric`.
    n_components, warm_start, n_jobs, verbose
        As for `PairMetric`.

    Attributes
    ----------
    components_, result_, n_iter_, threshold_, classes_
        As for `PairMetric`. The zeros are exact in ``result_.metric``.
    balance_ : float
    """

    _recorded = ("balance",)

    def __init__(
        self,
        *,
        balance: float | None = None,
        sparsity: float = 0.01,
        prior: Prior = None,
        diagonal: bool = False,
        preprocessor: Any = None,
        solver: AnySolver = "auto",
        tol: float = DEFAULT_TOLERANCE,
        max_iter: int | None = None,
        time_limit: float | None = None,
        n_components: int | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool = False,
    ):
        self.balance = balance
        self.sparsity = sparsity
        self.prior = prior
        super().__init__(
            diagonal=diagonal,
            preprocessor=preprocessor,
            solver=solver,
            tol=tol,
            max_iter=max_iter,
            time_limit=time_limit,
            n_components=n_components,
            warm_start=warm_start,
            n_jobs=n_jobs,
            verbose=verbose,
        )

    def _problem(self, data: Training) -> Problem:
        return sdml(
            data.X,
            data.tuples,
            data.y,
            balance=self.balance,
            sparsity=self.sparsity,
            prior=prior_matrix(self.prior, data.X),
            diagonal=self.diagonal,
        )


class MMC(PairLearner):
    """Metric learning for clustering with side information (Xing and others, 2002).

    It solves `marginratio.problems.mmc`. The optimum does not depend on the features' units, and
    often has rank 1. With no penalty, it needs many more similar pairs than features.

    Parameters
    ----------
    diagonal, preprocessor, solver, tol, max_iter, time_limit
        As for `PairMetric`.
    n_components, warm_start, n_jobs, verbose
        As for `PairMetric`.

    Attributes
    ----------
    components_, result_, n_iter_, threshold_, classes_
        As for `PairMetric`.
    """

    _unpenalised = True

    def _problem(self, data: Training) -> Problem:
        return mmc(data.X, data.tuples, data.y, diagonal=self.diagonal)
