"""The LMNN and LMML transformers, which differ only in their regulariser."""

from typing import Any, Literal

from marginratio.problems.builders.large_margin import lmml, lmnn
from marginratio.problems.problem import Problem
from marginratio.problems.support.arrays import Ints
from marginratio.problems.support.checks import as_count
from marginratio.solvers.backends import AnySolver
from marginratio.solvers.options import DEFAULT_TOLERANCE

from .learner import Solved, Training
from .passes import further_passes, last_of
from .transformer import MetricTransformer


def _shared(model: "LMNN | LMML") -> dict[str, Any]:
    """Return the arguments that both builders take."""
    names = "n_neighbors", "loss_weight", "slack", "diagonal"
    return {name: getattr(model, name) for name in names}


class LMNN(MetricTransformer):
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

    _pulls_whole_classes = False
    _recorded = ("targets",)
    _unpenalised = True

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
        self.n_neighbors = n_neighbors
        self.loss_weight = loss_weight
        self.slack = slack
        self.diagonal = diagonal
        self.passes = passes
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.time_limit = time_limit
        self.n_components = n_components
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _problem(self, data: Training) -> Problem:
        return lmnn(data.X, data.y, **_shared(self))

    def _solve_count(self, data: Training) -> float:
        return as_count(self.passes, "passes")

    def _learn(self, data: Training) -> Solved:
        def rebuild(targets: Ints) -> Problem:
            return lmnn(data.X, data.y, targets=targets, **_shared(self))

        first = super()._learn(data)
        return last_of(further_passes(first, data.y, self.passes, rebuild, self._solve))


class LMML(MetricTransformer):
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

    _pulls_whole_classes = False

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

    def _problem(self, data: Training) -> Problem:
        return lmml(data.X, data.y, **_shared(self))
