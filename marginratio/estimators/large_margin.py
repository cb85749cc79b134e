"""The LMNN and LMML transformers, which differ only in their regulariser."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, Literal

from numpy.typing import NDArray

from marginratio.problems.builders.large_margin import lmml, lmnn
from marginratio.problems.problem import Problem
from marginratio.problems.support.arrays import Floats, Ints
from marginratio.problems.support.checks import as_count
from marginratio.solvers.backends import AnySolver
from marginratio.solvers.options import DEFAULT_TOLERANCE

from .passes import solve_passes
from .transformer import MetricTransformer


class LargeMargin(MetricTransformer):
    """A transformer that puts each row's targets a margin nearer than the other classes."""

    _builder: ClassVar[Callable[..., Problem]]

    def __init__(
        self,
        *,
        n_neighbors: int = 3,
        loss_weight: float = 1.0,
        slack: Literal["triplet", "point"] = "triplet",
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
        self.n_neighbors = n_neighbors
        self.loss_weight = loss_weight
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

    def _problem(self, X: Floats, y: NDArray, targets: Ints | None = None) -> Problem:
        return type(self)._builder(
            X,
            y,
            n_neighbors=self.n_neighbors,
            targets=targets,
            loss_weight=self.loss_weight,
            slack=self.slack,
            diagonal=self.diagonal,
        )


class LMNN(LargeMargin):
    """Large-margin nearest neighbours: pull each row's targets in, and push impostors out.

    It solves `marginratio.problems.lmnn`. metric-learn's ``regularization=r`` is
    ``loss_weight=(1 - r) / r``.

    Parameters
    ----------
    n_neighbors : int, default 3
        Each row's targets are this many nearest rows of its class, by Euclidean distance.
    loss_weight : float, default 1
        The weight of the impostors' hinge loss.
    slack : {"triplet", "point"}, default "triplet"
        Add up every triplet's hinge, or only the largest of each point.
    diagonal : bool, default False
        Learn one weight per feature.
    passes : int, default 1
        Each further pass chooses the targets again under the learned metric, and solves again.
        The passes end early if no target changes. The limits apply to each solve.
    solver, tol, max_iter, time_limit, n_jobs, verbose
        As for `marginratio.solve`.
    n_components : int, optional
        Keep this many of the map's rows, after the solve. The default is all n_features.
    warm_start : bool, default False
        Start from the last fit's result.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The map L, with rows in order of the variance of the transformed training data.
    result_ : Result
        The last pass's solve, with the whole metric and its certificate.
    n_iter_ : int
        Of the last pass.
    targets_ : ndarray of shape (n_samples, n_neighbors)
        The last pass's targets, with which `lmnn` builds the problem that `result_` solves.
    """

    _builder = lmnn
    _unpenalised = True
    passes = 1  # For pickles of release 0.1.0, which have none.

    def __init__(
        self,
        *,
        n_neighbors: int = 3,
        loss_weight: float = 1.0,
        slack: Literal["triplet", "point"] = "triplet",
        diagonal: bool = False,
        passes: int = 1,
        solver: AnySolver = "auto",
        tol: float = DEFAULT_TOLERANCE,
        max_iter: int | None = None,
        time_limit: float | None = None,
        n_components: int | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool = False,
    ):
        super().__init__(
            n_neighbors=n_neighbors,
            loss_weight=loss_weight,
            slack=slack,
            diagonal=diagonal,
            solver=solver,
            tol=tol,
            max_iter=max_iter,
            time_limit=time_limit,
            n_components=n_components,
            warm_start=warm_start,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.passes = passes

    def _learn(self, X: Floats, y: NDArray, earlier_gaps: Sequence[float] = ()) -> None:
        passes, build = as_count(self.passes, "passes"), partial(self._problem, X, y)
        *earlier, (problem, result) = solve_passes(
            build(), y, passes, rebuild=build, solve=self._solve, start=self._start()
        )
        self.targets_ = problem.parameters["targets"].copy()
        self._keep(problem, result, [*earlier_gaps, *(each.gap for _, each in earlier)])


class LMML(LargeMargin):
    """Large-margin metric learning: LMNN's loss, with the penalty |M|_F^2 in place of the pull.

    It solves `marginratio.problems.lmml`. The penalty depends on X's units, so standardise first.

    Parameters
    ----------
    n_neighbors : int, default 3
        Each row's targets are this many nearest rows of its class, by Euclidean distance.
    loss_weight : float, default 1
        The weight of the impostors' hinge loss.
    slack : {"triplet", "point"}, default "triplet"
        Add up every triplet's hinge, or only the largest of each point.
    diagonal : bool, default False
        Learn one weight per feature.
    solver, tol, max_iter, time_limit, n_jobs, verbose
        As for `marginratio.solve`.
    n_components : int, optional
        Keep this many of the map's rows, after the solve. The default is all n_features.
    warm_start : bool, default False
        Start from the last fit's result.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The map L, with rows in order of the variance of the transformed training data.
    result_ : Result
        The solve, with the whole metric and its certificate.
    n_iter_ : int
    """

    _builder = lmml
