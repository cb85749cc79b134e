"""What the convex estimators share: one solve, its attributes, and its warnings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from marginratio.advice import warn_of_overfitting
from marginratio.problems.problem import Problem
from marginratio.problems.support.arrays import Floats
from marginratio.problems.support.checks import as_flag
from marginratio.problems.support.errors import warn
from marginratio.solvers.backends import AnySolver
from marginratio.solvers.resources import require_room_for
from marginratio.solvers.result import Result, Status
from marginratio.solvers.solve import solve_quietly, warn_of_data

from .validation import validate_training_data


class ConvexLearner(BaseEstimator):
    """An estimator whose `fit` builds a problem and solves it."""

    # Whether nothing in the problem holds the metric back from fitting noise.
    _unpenalised: ClassVar[bool] = False

    diagonal: bool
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
        shape: tuple[int, ...] = getattr(X, "shape", ())
        if len(shape) == 2:
            # Before a sparse X is made dense. The one more matrix is `components_`.
            require_room_for(shape[0], shape[1], 1.0)
        X, classes, codes = validate_training_data(self, X, y)
        if self._unpenalised and not as_flag(self.diagonal, "diagonal"):
            warn_of_overfitting(X, type(self).__name__, "SoftLMNN")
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

    def _start(self) -> Result | None:
        """Return the last fit's result, if this fit is to start from it."""
        return getattr(self, "result_", None) if self.warm_start else None

    def _fit_problem(self, problem: Problem, earlier_gaps: Sequence[float] = ()) -> None:
        self._keep(problem, self._solve(problem, self._start()), earlier_gaps)

    def _keep(self, problem: Problem, result: Result, earlier_gaps: Sequence[float] = ()) -> None:
        """Set `result_` and `n_iter_`, with one warning for this solve and those that led to it."""
        self.result_ = self._named(result)
        self.n_iter_ = result.iterations
        self._warn_if_short(earlier_gaps)
        warn_of_data(problem, result)

    def _named(self, result: Result) -> Result:
        """Return the result with the features' names, by which a saved one finds its columns."""
        names = getattr(self, "feature_names_in_", None)
        return result if names is None else replace(result, feature_names=tuple(map(str, names)))

    def _warn_if_short(self, earlier_gaps: Sequence[float]) -> None:
        shortfalls = []
        if self.result_.status != Status.OPTIMAL:
            shortfalls.append(self.result_.message)
        if open_gaps := [gap for gap in earlier_gaps if gap > self.tol]:
            shortfalls.append(
                f"In earlier folds or passes, {len(open_gaps)} of {len(earlier_gaps)} solves ended "
                f"above tol={self.tol:g}, with a gap of up to {max(open_gaps):.1e}."
            )
        if shortfalls:
            name = type(self).__name__
            warn(f"{name} did not converge. {' '.join(shortfalls)}", ConvergenceWarning)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Release 0.1.0 kept the names on the estimator alone.
        if self.__sklearn_is_fitted__() and self.result_.feature_names is None:
            self.result_ = self._named(self.result_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        return tags
