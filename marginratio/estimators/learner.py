"""What the convex estimators share: building and solving a problem, and what a fit records.

A subclass's `fit` checks its arguments, and passes them to `_fit` as one `Training`. Every hook
takes that alone: `_problem` builds the problem, and `_learn` is for those that solve several.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning

from ..advice import HINGE_SCANS, warn_of_long_fit, warn_of_overfitting
from ..problems.builders.budget import within
from ..problems.problem import Problem
from ..problems.support.arrays import Bools, Floats, Ints
from ..problems.support.checks import as_flag
from ..problems.support.clock import clock
from ..problems.support.errors import warn
from ..problems.support.immutable import packed, unpacked
from ..solvers.components import MATRICES_OF_A_RESULT, is_wide, require_room_for
from ..solvers.driver.log import building_budget
from ..solvers.options import Options, checked_options
from ..solvers.result import Result, Status, feature_count, low_rank_of
from ..solvers.solve import solve_quietly, warn_of_data
from .arguments import SolverArguments
from .validation import FromLabels, validate_training_data

Fold = tuple[Ints, Ints]
Plain = TypeVar("Plain", bound="ConvexLearner")


@dataclass(frozen=True)
class Training:
    """The checked arguments of `fit`."""

    X: Floats  # (n, p)
    y: NDArray  # Each point's class or, with pairs, whether each is similar
    tuples: Ints = field(default_factory=lambda: np.empty((0, 2), np.int64))  # Rows of X
    weights: Floats | None = None  # Of the tuples or, with classes, of the points
    folds: Sequence[Fold] = ()

    @property
    def present(self) -> Bools:
        """Which of the labelled points count. One of weight 0 is as good as absent."""
        return np.ones(len(self.y), bool) if self.weights is None else self.weights > 0

    def part(self, points: Ints) -> "Training":
        """Return some of the points, with their classes and weights."""
        weights = None if self.weights is None else self.weights[points]
        return Training(self.X[points], self.y[points], weights=weights)


class Solved(NamedTuple):
    """A problem with its result."""

    problem: Problem
    result: Result
    earlier_gaps: Sequence[float] = ()  # Of the folds and passes that led to it
    refitted: Floats | None = None  # The map, if it is not cut from the result's components


class ConvexLearner(FromLabels, SolverArguments, ABC):
    """An estimator whose `fit` builds a problem and solves it."""

    # Whether nothing in the problem holds the metric back from fitting noise.
    _unpenalised: ClassVar[bool] = False
    # The problem's parameters that a fit records, each with an underscore after its name.
    _recorded: ClassVar[tuple[str, ...]] = ()
    # The work of a solve, in scans of all pairs of points.
    _scans: ClassVar[float] = HINGE_SCANS
    _least_iterations: ClassVar[int] = 0

    @abstractmethod
    def _problem(self, data: Training) -> Problem:
        """Build the problem."""

    def _learn(self, data: Training) -> Solved:
        """Build and solve the problem."""
        return self._solve(partial(self._problem, data), self._start())

    def _solve_count(self, data: Training) -> float:
        """Return the most solves that `_learn` makes, of which a smaller one counts for less."""
        return 1

    def _read_labelled(self, X: ArrayLike, y: ArrayLike) -> Training:
        """Check points and their classes, and be unfitted until `_fit` ends."""
        self.__dict__.pop("components_", None)
        shape: tuple[int, ...] = getattr(X, "shape", ())
        if len(shape) == 2:
            self._require_room(shape[0], shape[1])  # Before a sparse X is made dense
        X, classes, codes = validate_training_data(self, X, y)
        if self._unpenalised and not as_flag(self.diagonal, "diagonal"):
            warn_of_overfitting(X, type(self).__name__, "SoftLMNN")
        return Training(X, classes[codes])

    def _require_room(self, n: int, p: int) -> None:
        """Refuse early what cannot fit. With `n_components`, wide points need no (p, p) array."""
        cut = getattr(self, "n_components", None) is not None and self.diagonal is not True
        require_room_for(n, p, 0 if cut and is_wide(n, p) else MATRICES_OF_A_RESULT + 1)

    def _fit(self, data: Training) -> Solved:
        """Learn, set the fitted attributes, and give one warning for all solves that fell short."""
        as_flag(self.warm_start, "warm_start")
        options, solves = self._options(), self._solve_count(data)
        warn_of_long_fit(data.X.shape, self._scans, solves, options.n_jobs, options.time_limit)
        problem, result, earlier_gaps, _ = solved = self._learn(data)
        for name in self._recorded:
            value = problem.parameters[name]
            setattr(self, f"{name}_", value.copy() if name == "targets" else value)
        self.result_ = self._described(result, components := self._map(solved))
        self.n_iter_ = max(result.iterations, self._least_iterations)
        warn_if_short(type(self).__name__, self.result_, earlier_gaps, self.tol)
        warn_of_data(problem, result)
        self.components_ = components
        return solved

    def _plain(self, kind: type[Plain], **setting: Any) -> Plain:
        """Return an estimator of that kind, with this setting and the arguments that both take."""
        shared = {name: getattr(self, name) for name in kind().get_params() if hasattr(self, name)}
        return kind(**shared | setting)

    def _options(self) -> Options:
        given = {"time_limit": self.time_limit, "n_jobs": self.n_jobs, "verbose": self.verbose}
        return checked_options(1, **given)

    def _solve(self, build: Callable[[], Problem], start: Result | None) -> Solved:
        """Build a problem and solve it, both within one `time_limit`."""
        began = clock()
        with within(building_budget(self._options())):
            problem = build()
        result = solve_quietly(
            problem,
            self.solver,
            clock() - began,
            tol=self.tol,
            max_iter=self.max_iter,
            time_limit=self.time_limit,
            warm_start=start,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )
        if result.status == Status.INFEASIBLE:
            raise ValueError(f"{type(self).__name__}'s problem is infeasible. {result.message}")
        return Solved(problem, result)

    def _start(self) -> Result | None:
        """Return the last fit's result, if this fit is to start from it."""
        return getattr(self, "result_", None) if self.warm_start else None

    def _map(self, solved: Solved) -> Floats:
        """Return the rows that `transform` applies."""
        if solved.refitted is not None:
            return solved.refitted
        return low_rank_of(solved.result).components(getattr(self, "n_components", None))

    def _described(self, result: Result, components: Floats) -> Result:
        """Return the result with the features' names and the map, so that a saved one has them."""
        names, count = getattr(self, "feature_names_in_", None), len(components)
        is_cut = np.array_equal(components, low_rank_of(result).components(count))
        return result._with(
            feature_names=None if names is None else tuple(map(str, names)),
            n_components=count if count < feature_count(result) else None,
            refitted=None if is_cut else components.copy(),
        )

    def __getstate__(self) -> dict[str, Any]:
        return packed(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(unpacked(state))


def warn_if_short(learner: str, result: Result, earlier_gaps: Sequence[float], tol: float) -> None:
    """Give one warning if a fit's last solve fell short, or earlier ones ended above `tol`."""
    shortfalls = [] if result.status == Status.OPTIMAL else [result.message]
    if open_gaps := [gap for gap in earlier_gaps if gap > tol]:
        shortfalls.append(
            f"In earlier folds or passes, {len(open_gaps)} of {len(earlier_gaps)} solves ended "
            f"above tol={tol:g}, with a gap of up to {max(open_gaps):.1e}."
        )
    if shortfalls:
        warn(f"{learner} did not converge. {' '.join(shortfalls)}", ConvergenceWarning)
