"""The best metric and the best bound that have been offered for one problem."""

import math

import numpy as np

from ...problems.problem import Problem, objective_of
from ...problems.support.diagonal import Matrix
from ...problems.support.workers import Workers
from ..certificate.certify import Certificate, certificate
from ..certificate.metric_rounding import cancellation, metric_rounding
from ..certificate.restoration import gain_of_misses
from ..certificate.zero import is_zero
from ..dual import Dual

_NEGLIGIBLE = 0.03  # Of the tolerance: rounding under this is allowed for, and not measured.


class Bracket:
    """The optimum lies between the objective of `factor` and the bound of `dual`."""

    def __init__(self, problem: Problem, tol: float, threads: int, *, relaxed: bool = False):
        self.problem, self.objective = problem, objective_of(problem)
        self.tol, self._threads, self._relaxed = tol, threads, relaxed
        self.tol_at_zero = math.inf  # Applies as well, while the best metric is 0
        # M = 0 needs no scan, so there is a true answer from the first moment.
        self.value = self.objective.at_zero
        self.factor: Matrix = np.zeros((problem.X.shape[1], 0))
        self.bound, self.dual = 0.0, Dual((None,) * len(problem.terms))
        self.stand_in: tuple[float, Matrix] | None = None  # The best metric that is not 0
        self.rounding: float | None = None  # Of the best metric as a matrix, once it matters
        self._zero: bool | None = None  # Whether its objective is only rounding, likewise

    @property
    def certificate(self) -> Certificate:
        """The gap, which once it closes also covers the rounding of M as a matrix."""
        bound = self.bound if self.value > 0 else 0.0
        if self._zero is None and not bound:  # A positive bound shows that the optimum is not 0.
            self._zero = is_zero(self.objective, self.factor, self.value)
        value = self.value + gain_of_misses(self.objective, self.factor, self.dual)
        found = certificate(value, bound, bool(self._zero and not bound))
        if (bound and found.gap <= self.tol) or (found.gap and not self.value):
            self.measure_rounding()
        if not (self.rounding and found.lower_bound):
            return found
        bound = found.lower_bound - self.rounding
        # The matrix's objective may also lie above the factor's, and must be within `tol` there.
        if 0 <= self.tol * value - (value - bound) < self.rounding:
            bound -= self.rounding
        return certificate(value, max(bound, 0.0))

    @property
    def closed(self) -> bool:
        gap = self.certificate.gap
        return gap <= self.tol and (gap <= self.tol_at_zero or bool(self.factor.any()))

    @property
    def ill_conditioned(self) -> bool:
        """Whether rounding the best metric to a matrix takes most of the tolerance."""
        return (self.rounding or 0.0) > self.tol * self.value / 2

    def measure_rounding(self) -> None:
        # Heavy penalties magnify the rounding of a matrix that no caller gets.
        if self.rounding is None and self.value < math.inf and not self._relaxed:
            workers, small = Workers(self._threads), _NEGLIGIBLE * self.tol * self.value
            self.rounding = metric_rounding(self.objective, self.factor, self.value, small, workers)
            workers.close()

    def offer_metric(self, objective: float, factor: Matrix) -> None:
        """Keep a (p, r) factor, in the caller's coordinates, if it is the best so far."""
        if objective < self.value:  # A huge M must not win by what its rounding hides.
            objective += cancellation(self.objective, factor)
        if objective < self.value:
            self.value, self.factor, self.rounding, self._zero = objective, factor, None, None
        if factor.any() and (self.stand_in is None or objective <= self.stand_in[0]):
            self.stand_in = (objective, factor)

    def offer_bound(self, bound: float, dual: Dual) -> None:
        """Keep a lower bound if it is the best so far."""
        if bound > self.bound:
            self.bound, self.dual = bound, dual

    def avoid_zero(self) -> None:
        """Put any other metric in the place of an M = 0 that is not optimal, and so of no use."""
        if not self.closed and not self.factor.any() and self.stand_in is not None:
            (self.value, self.factor), self.rounding, self._zero = self.stand_in, 0.0, False
