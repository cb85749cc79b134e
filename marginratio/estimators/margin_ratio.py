"""The margin-ratio transformer."""

from typing import Literal

from marginratio.problems.builders.margin_ratio import margin_ratio
from marginratio.problems.problem import Problem
from marginratio.solvers.backends import AnySolver
from marginratio.solvers.options import DEFAULT_TOLERANCE

from .learner import Training
from .transformer import MetricTransformer


class MarginRatio(MetricTransformer):
    """Learn the metric that keeps classes apart at the least dispersion (Dong, 2018).

    It solves `marginratio.problems.margin_ratio`. The defaults are the published model;
    `MarginRatioCV` usually gives better neighbours.

    Parameters
    ----------
    dispersion : {"diameter", "intra"}, default "diameter"
        The largest squared distance over all pairs, or over the same-class pairs.
    c : float, optional
        The weight of the dispersion. The default is n_samples / 2.
    tail : float in [0, 1], default 0
        Replace the largest squared distance by the mean of this share of the largest.
    slack : {"pair", "point"}, default "pair"
        One slack per pair, or one per point (at most 3,000 rows).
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

    _unpenalised = True

    def __init__(
        self,
        *,
        dispersion: Literal["diameter", "intra"] = "diameter",
        c: float | None = None,
        tail: float = 0.0,
        slack: Literal["pair", "point"] = "pair",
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
        self.dispersion = dispersion
        self.c = c
        self.tail = tail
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
        return margin_ratio(
            data.X,
            data.y,
            dispersion=self.dispersion,
            c=self.c,
            tail=self.tail,
            slack=self.slack,
            diagonal=self.diagonal,
        )
