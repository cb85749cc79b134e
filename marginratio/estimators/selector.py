"""Feature selection by a sparse metric."""

from collections.abc import Iterator
from functools import partial
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from marginratio.advice import SOFTMAX_SCANS
from marginratio.problems import LogDet, Problem, sparse_lmnn
from marginratio.problems.support.arrays import Bools, Floats
from marginratio.problems.support.checks import as_number, plain

from .arguments import estimator
from .cross_validated import (
    Trial,
    best_setting,
    fold_solves,
    held_out_scores,
    with_folds,
    with_targets,
)
from .learner import ConvexLearner, Solved, Training
from .priors import prior_matrix, spread_of
from .soft_lmnn import SoftLMNN
from .votes import vote_brier

# Of the builder's lam, which drops nearly all noise but also features that help only together.
_MULTIPLES = (1.0, 0.6, 0.36)
_FOLDS = 3
_VOTERS = 10  # Enough for their shares to serve as probabilities
_FOLD_TOLERANCE = 1e-2  # The folds only rank the candidates, which a rough solve does as well.
_SHARED_WITH_JUDGE = ("diagonal", "max_iter", "time_limit", "n_jobs", "verbose")


@estimator
class MetricSelector(SelectorMixin, ConvexLearner):
    """Keep the features that a sparse metric uses to tell the classes apart.

    It solves `marginratio.problems.sparse_lmnn`, so the columns' units do not matter. `transform`
    returns the kept columns as they are: put `SoftLMNNCV` after it to learn a metric on them.

    Parameters
    ----------
    n_neighbors : int, default 10
        Each point's targets are this many random points of its class, or all that it has.
    lam : float, optional
        The weight of the L1 penalty. A larger one keeps fewer features. The default is
        1, 0.6 or 0.36 times the builder's, or no selection: whichever gives `SoftLMNN` the best
        neighbour vote on three held-out folds. A tie goes to the larger lam.
    random_state : int, RandomState or None, default 0
        The seed of the targets. None is NumPy's global generator.
    diagonal : bool, default False
        Judge each feature by one weight, which misses those that help only in combination.

    Attributes
    ----------
    result_ : Result
        The solve, with its certificate. The kept features are those not 0 on its metric's diagonal.
    components_ : ndarray of shape (n_features, n_features)
        That metric's map L, which `transform` does not apply.
    lam_ : float
        It is 0 if no selection wins, and the metric then only standardises the features.
    n_iter_ : int
    """

    n_neighbors: int = 10
    lam: float | None = None
    random_state: int | np.random.RandomState | None = 0

    _recorded = ("lam",)
    _scans = SOFTMAX_SCANS
    _least_iterations = 1  # scikit-learn wants one, though M = 0 may do.

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Choose the features.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training points. A sparse matrix is made dense.
        y : array-like of shape (n_samples,)
            Their labels, from two or more classes.

        Returns
        -------
        self
        """
        self._fit(self._prepared(self._read_labelled(X, y)))
        return self

    def _prepared(self, data: Training) -> Training:
        """Draw one seed for all the solves, and add the folds if lam is to be chosen."""
        seed = plain(self.random_state)
        self._seed = (
            int(seed) if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)
        )
        can_split = self.lam is None and len(data.y) >= _FOLDS
        return with_targets(with_folds(data, _FOLDS)) if can_split else data

    def _solve_count(self, data: Training) -> float:
        return 1 + fold_solves(data, 2 * len(_MULTIPLES) + 1)

    def _learn(self, data: Training) -> Solved:
        multiple, gaps = self._choose(data)
        solved = self._solve(partial(self._problem, data, multiple), self._start())
        return solved._replace(earlier_gaps=gaps)

    def _choose(self, data: Training) -> tuple[float, list[float]]:
        """Return the best multiple of lam, or 0 for no selection, and the folds' open gaps."""
        if not data.folds:
            return 1.0, []
        scores, gaps = held_out_scores(data, self._trials, partial(vote_brier, voters=_VOTERS))
        open_gaps = [gap if gap > _FOLD_TOLERANCE else 0.0 for gap in gaps]
        return (*_MULTIPLES, 0.0)[best_setting(scores)], open_gaps

    def _trials(self, part: Training) -> Iterator[Trial]:
        """Yield soft LMNN's map of the features that each lam keeps, and then of all."""
        tol = max(as_number(self.tol, "tol"), _FOLD_TOLERANCE)
        shared = {name: getattr(self, name) for name in _SHARED_WITH_JUDGE}
        rough = self._plain(MetricSelector, tol=tol)
        judge = SoftLMNN(prior="identity", tol=tol, **shared)
        spread, maps = spread_of(part.X), dict[bytes, Floats]()
        for multiple in (*_MULTIPLES, 0.0):
            kept, gaps = np.ones(len(spread), bool), []
            if multiple:
                # Starting from the last lam's sparser result is no quicker, and can stall.
                result = rough._solve(partial(self._problem, part, multiple), None).result
                kept, gaps = np.diag(result.metric) > 0, [result.gap]
            if (key := kept.tobytes()) not in maps:
                maps[key] = np.zeros((kept.sum(), len(kept)))
                if kept.any():
                    solved = judge._learn(Training(part.X[:, kept] / spread[kept], part.y))
                    maps[key][:, kept] = judge._map(solved) / spread[kept]
                    gaps.append(solved.result.gap)
            yield maps[key], gaps

    def _problem(self, data: Training, multiple: float = 1.0) -> Problem:
        if not multiple:
            penalty = LogDet(1.0, prior_matrix("variance", data.X))
            return Problem(data.X, [penalty], diagonal=self.diagonal)._described(lam=0.0)
        build = partial(
            sparse_lmnn,
            data.X,
            data.y,
            n_neighbors=self.n_neighbors,
            random_state=self._seed,
            diagonal=self.diagonal,
        )
        problem = build(lam=self.lam)
        return problem if multiple == 1 else build(lam=multiple * problem.parameters["lam"])

    def _get_support_mask(self) -> Bools:
        check_is_fitted(self)
        return np.diag(self.result_.metric) > 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
