"""The best point and the best bound that have been offered for one problem."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from ...problems.problem import Problem, objective_of
from ...problems.resolution import left_out
from ...problems.support.diagonal import Matrix
from ...problems.support.errors import CALLERS_NOTE
from ...problems.support.workers import Workers
from ...problems.terms.hard import FEASIBILITY_TOLERANCE
from ..certificate.certify import Certificate, certificate
from ..certificate.restoration import gain_of_misses
from ..certificate.rounding import LARGEST_ZERO, is_zero, metric_rounding, rounded_up
from ..components import LowRank, metric_fields
from ..dual import Dual
from ..presolve.presolved import Presolved
from ..records import Status

_NEGLIGIBLE = 0.03  # Rounding under this share of the tolerance is allowed for, and not measured.
ILL_CONDITIONED = (
    "the features' contributions to M all but cancel, so that as a float64 matrix it loses more. "
    "`components` does not; dropping nearly dependent columns helps"
)


class Interval:
    """The optimum lies between the objective of a (p, r) `factor` and the bound of `dual`."""

    def __init__(self, tol: float, factor: Matrix, value: float = math.inf, terms: int = 0):
        self.tol, self.factor, self.value = tol, factor, value
        self.bound, self.dual, self.fingerprint = 0.0, Dual((None,) * terms), ""
        self.obstacle = "the solver can do no better"  # Why the gap is open, if no limit is why
        self.stand_in: tuple[float, Matrix] | None = None  # The best point that is not 0

    @property
    def certificate(self) -> Certificate:
        return certificate(self.value, self.bound, zero=not self.value)

    @property
    def closed(self) -> bool:
        return self.certificate.gap <= self.tol

    @property
    def width(self) -> float:
        objective, bound, _ = self.certificate
        return objective - bound

    @property
    def ill_conditioned(self) -> bool:
        """Whether rounding the best point for the caller takes most of the tolerance."""
        return False

    def offer_factor(self, value: float, factor: Matrix) -> None:
        """Keep a factor if it is the best so far. If its objective is unknown, pass infinity."""
        if factor.any() and (self.stand_in is None or value <= self.stand_in[0]):
            self.stand_in = value, factor
        if value < self.value:
            self._keep(value, factor)

    def offer_bound(self, bound: float, dual: Dual) -> None:
        """Keep a lower bound if it is the best so far."""
        if bound > self.bound:
            self.bound, self.dual = bound, dual

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        """Make a failure in LAPACK or cvxpy the obstacle, as another attempt may follow."""
        try:
            yield
        except np.linalg.LinAlgError as error:
            if CALLERS_NOTE in getattr(error, "__notes__", ()):
                raise
            self.obstacle = f"a numerical step failed: {error}"

    def fields(self, status: Status, reason: str) -> dict[str, Any]:
        """Return a result's metric and certificate. The arguments apply if the gap is open."""
        if not self.closed and not self.factor.any() and self.stand_in is not None:
            self._keep(*self.stand_in)  # An M = 0 that is not optimal is of no use.
        objective, bound, gap = self._final_certificate(status)
        if self.closed:
            status, message = Status.OPTIMAL, f"Optimal: the gap is {gap:.1e}, within {self.tol:g}."
            if not bound:
                message = (
                    f"Optimal: the objective, {objective:.1e}, is 0 to within its own rounding."
                )
        elif bound == math.inf:
            status = Status.INFEASIBLE
            message = "No metric meets all the Hard terms, and `dual` proves it."
        else:
            message = f"The gap is {gap:.1e}, above tol={self.tol:g}: {reason}."
        return dict(
            **self._metric_fields(),
            objective=objective,
            lower_bound=bound,
            gap=gap,
            status=status,
            message=" ".join([message, *self._remarks(status, reason)]),
            dual=Dual(self.dual.terms, self.dual.reference),
            fingerprint=self.fingerprint,
        )

    def _keep(self, value: float, factor: Matrix) -> None:
        self.value, self.factor = value, factor

    def _final_certificate(self, status: Status) -> Certificate:
        return self.certificate

    def _metric_fields(self) -> dict[str, Any]:
        return {"_low_rank": LowRank(np.ascontiguousarray(self.factor.T)), "rank": len(self.factor)}

    def _remarks(self, status: Status, reason: str) -> Iterator[str]:
        """Yield what else the caller should know."""
        if self.value == math.inf and self.bound < math.inf and self.stand_in is not None:
            yield "As no full scan has ended, the objective is unknown."


class MetricInterval(Interval):
    """The interval of a `Problem`, which must hold of M as a rounded matrix too.

    That is left out if it is `relaxed`, as heavy penalties magnify a rounding that no caller sees.
    """

    def __init__(self, problem: Problem, tol: float, threads: int = 1, *, relaxed: bool = False):
        self.problem, self.objective = problem, objective_of(problem)
        # M = 0 needs no scan, so there is a true answer from the first moment.
        zero = np.zeros((problem.X.shape[1], 0))
        super().__init__(tol, zero, self.objective.at_zero, len(problem.terms))
        self.relaxed, self._threads = relaxed, threads
        self.tol_at_zero = math.inf  # Applies as well, while the best metric is 0
        self._rounding: float | None = None  # Of the best metric as a matrix, once it matters
        self._zero: bool | None = None  # Whether its objective is only rounding, likewise

    @property
    def certificate(self) -> Certificate:
        bound = self.bound if self.value > 0 else 0.0
        if self._zero is None and not bound:  # A positive bound shows that the optimum is not 0.
            self._zero = is_zero(self.objective, self.factor, self.value)
        value = self.value + gain_of_misses(self.objective, self.factor, self.dual)
        found = certificate(value, bound, bool(self._zero and not bound))
        if (bound and found.gap <= self.tol) or (found.gap and not self.value):
            self._measure_rounding()
        if not (self._rounding and found.lower_bound):
            return found
        bound = found.lower_bound - self._rounding
        # The matrix's objective may also lie above the factor's, and must be within `tol` there.
        if 0 <= self.tol * value - (value - bound) < self._rounding:
            bound -= self._rounding
        return certificate(value, max(bound, 0.0))

    @property
    def closed(self) -> bool:
        gap = self.certificate.gap
        return gap <= self.tol and (gap <= self.tol_at_zero or bool(self.factor.any()))

    @property
    def ill_conditioned(self) -> bool:
        return (self._rounding or 0.0) > self.tol * self.value / 2

    def offer_factor(self, value: float, factor: Matrix) -> None:
        if value < self.value:  # A huge M must not win by what its rounding hides.
            value += sum(loss.rounding(factor) for loss in self.objective.losses.values())
        super().offer_factor(value, factor)

    def offer_unconstrained(self, presolved: Presolved, workers: Workers) -> None:
        """If the optimum may be 0, try the regularisation's minimiser, which iterates only near."""
        objective, bound, gap = self.certificate
        if gap and not bound and objective < LARGEST_ZERO * self.objective.magnitude:
            factor = presolved.lift(presolved.embed(presolved.unconstrained))
            self.offer_factor(self.objective.value(factor, workers), factor)

    def fields(self, status: Status, reason: str) -> dict[str, Any]:
        self.tol_at_zero = math.inf
        return super().fields(status, reason)

    def _keep(self, value: float, factor: Matrix) -> None:
        self.value, self.factor, self._rounding, self._zero = value, factor, None, None

    def _measure_rounding(self) -> None:
        if self._rounding is None and self.value < math.inf and not self.relaxed:
            small = _NEGLIGIBLE * self.tol * self.value
            with closing(Workers(self._threads)) as workers:
                given = self.objective, self.factor, self.value
                self._rounding = metric_rounding(*given, small, workers)

    def _final_certificate(self, status: Status) -> Certificate:
        if status == Status.INACCURATE:  # A limit leaves no time for this.
            self._measure_rounding()
        objective, bound, _ = found = self.certificate
        doubtful = status == Status.INACCURATE or self.ill_conditioned
        if not (self._rounding and doubtful) or self.closed:
            return found
        # A stalled solve can gain from the rounding of its own coordinates, so it is valued again.
        return certificate(
            rounded_up(self.objective, self.factor, objective, self._rounding), bound
        )

    def _metric_fields(self) -> dict[str, Any]:
        return metric_fields(self.factor, self.objective)

    def _remarks(self, status: Status, reason: str) -> Iterator[str]:
        objective = self.objective
        if status not in (Status.OPTIMAL, Status.INFEASIBLE):
            column = objective.dwarfed_column() if status == Status.INACCURATE else None
            if column and f"column {column.number} " not in reason:
                yield f"Note that {column}."
            if self.ill_conditioned and reason != ILL_CONDITIONED:
                yield f"Also, {ILL_CONDITIONED}."
            miss = objective.violation(self.factor, Workers()) if self.value == math.inf else 0.0
            if miss > FEASIBILITY_TOLERANCE:
                yield f"The metric is infeasible: it misses a Hard term by {miss:.1e} of its size."
            else:
                yield from super()._remarks(status, reason)
        if objective.resolved is not None:
            yield left_out(objective.resolved[1])
