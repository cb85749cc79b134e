"""What the convex estimators share: one solve, its attributes, and its warnings."""

from collections.abc import Sequence

from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from marginratio.problems.problem import Problem
from marginratio.problems.support.arrays import Floats
from marginratio.problems.support.checks import as_flag
from marginratio.problems.support.errors import warn
from marginratio.solvers.backends import AnySolver
from marginratio.solvers.result import Result, Status
from marginratio.solvers.solve import solve_quietly, warn_if_zero

from .validation import validate_training_data


class ConvexLearner(BaseEstimator):
    """An estimator whose `fit` builds a problem and solves it."""

    solver: AnySolver
    tol: float
    max_iter: int | None
    time_limit: float | None
    warm_start: bool
    n_jobs: int | None
    verbose: bool

    def _begin_fit(self, X: ArrayLike, y: ArrayLike) -> tuple[Floats, NDArray]:
        """Return the checked rows and their labels, and be unfitted until `components_` is set."""
        self.__dict__.pop("components_", None)
        as_flag(self.warm_start, "warm_start")
        X, classes, codes = validate_training_data(self, X, y)
        return X, classes[codes]

    def _solve(self, problem: Problem, start: Result | None) -> Result:
        return solve_quietly(
            problem,
            self.solver,
            tol=self.tol,
            max_iter=self.max_iter,
            time_limit=self.time_limit,
            warm_start=start,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )

    def _fit_problem(self, problem: Problem, fold_gaps: Sequence[float] = ()) -> None:
        """Set `result_` and `n_iter_`, with one warning for this solve and those that led to it."""
        start = getattr(self, "result_", None) if self.warm_start else None
        self.result_ = self._solve(problem, start)
        self.n_iter_ = self.result_.iterations
        self._warn_if_short(fold_gaps)
        warn_if_zero(problem, self.result_)

    def _warn_if_short(self, fold_gaps: Sequence[float]) -> None:
        shortfalls = []
        if self.result_.status != Status.OPTIMAL:
            shortfalls.append(self.result_.message)
        if open_gaps := [gap for gap in fold_gaps if gap > self.tol]:
            shortfalls.append(
                f"In cross-validation, {len(open_gaps)} of {len(fold_gaps)} solves ended above "
                f"tol={self.tol:g}, with a gap of up to {max(open_gaps):.1e}."
            )
        if shortfalls:
            name = type(self).__name__
            warn(f"{name} did not converge. {' '.join(shortfalls)}", ConvergenceWarning)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        return tags
