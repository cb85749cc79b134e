"""Feature selection by a sparse metric."""

from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from marginratio.advice import SOFTMAX_SCANS
from marginratio.problems import Problem, sparse_lmnn
from marginratio.problems.support.arrays import Bools
from marginratio.solvers.backends import AnySolver
from marginratio.solvers.options import DEFAULT_TOLERANCE

from .learner import ConvexLearner, Training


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
        3.3 sqrt(n log p), or less if that is needed for some feature to stay.
    random_state : int, RandomState or None, default 0
        The seed of the targets. None is NumPy's global generator.
    diagonal : bool, default False
        Judge each feature by one weight, which misses those that help only in combination.
    solver, tol, max_iter, time_limit, n_jobs, verbose
        As for `marginratio.solve`.
    warm_start : bool, default False
        Start from the last fit's result.

    Attributes
    ----------
    result_ : Result
        The solve, with its certificate. The kept features are those not 0 on its metric's diagonal.
    components_ : ndarray of shape (n_features, n_features)
        That metric's map L, which `transform` does not apply.
    lam_ : float
    n_iter_ : int
    """

    _recorded = ("lam",)
    _scans = SOFTMAX_SCANS
    _least_iterations = 1  # scikit-learn wants one, though M = 0 may do.

    def __init__(
        self,
        *,
        n_neighbors: int = 10,
        lam: float | None = None,
        random_state: int | np.random.RandomState | None = 0,
        diagonal: bool = False,
        solver: AnySolver = "auto",
        tol: float = DEFAULT_TOLERANCE,
        max_iter: int | None = None,
        time_limit: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool = False,
    ):
        self.n_neighbors = n_neighbors
        self.lam = lam
        self.random_state = random_state
        self.diagonal = diagonal
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.time_limit = time_limit
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose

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
        self._fit(self._read_labelled(X, y))
        return self

    def _problem(self, data: Training) -> Problem:
        seed = self.random_state
        return sparse_lmnn(
            data.X,
            data.y,
            n_neighbors=self.n_neighbors,
            lam=self.lam,
            random_state=(
                int(seed) if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)
            ),
            diagonal=self.diagonal,
        )

    def _get_support_mask(self) -> Bools:
        check_is_fitted(self)
        return np.diag(self.result_.metric) > 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
