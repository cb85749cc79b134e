"""The record of one solve: its best metric and bound, its limits, its history and its clock."""

import math
from collections.abc import Callable

import numpy as np

from ...problems.fingerprint import fingerprint
from ...problems.problem import Problem, objective_of
from ...problems.support.arrays import Floats
from ...problems.support.clock import clock
from ...problems.support.workers import Workers
from ..certificate.certify import Certificate, certificate
from ..certificate.metric_rounding import metric_rounding, rounded_up
from ..certificate.zero import is_rounding
from ..dual import Dual
from ..options import Options
from ..records import TRACE, Status
from ..result import Result, components_of
from .progress import Progress
from .progress import Stop as Stop

_NEGLIGIBLE = 0.03  # Of the tolerance: rounding under this is allowed for, and not measured.
_ILL_CONDITIONED = (
    "the features' contributions to M all but cancel, so that as a float64 matrix it loses more. "
    "`components` does not; dropping nearly dependent columns helps"
)


class Monitor(Progress):
    """Every solver reports here, so that all are judged and limited alike."""

    def __init__(self, problem: Problem, solver: str, options: Options):
        self.problem, self.solver = problem, solver
        self.objective, self.method = objective_of(problem), solver
        super().__init__(options)
        self.fingerprint = fingerprint(problem)
        # Gives the objective and the bound of an inner iterate, if the history is to show them.
        self.observer: Callable[[Floats, Floats], tuple[float, float]] | None = None
        self._observed: list[tuple[float, int, float, float]] = []
        # M = 0 needs no scan, so there is a true answer from the first moment.
        self._primal = (self.objective.at_zero, np.zeros((problem.X.shape[1], 0)))
        self._stand_in: tuple[float, Floats] | None = None
        self._rounding: float | None = None  # Of the best metric as a matrix, once it matters
        self._zero: bool | None = None  # Whether its objective is only rounding, likewise
        self._dual = (0.0, Dual((None,) * len(problem.terms)))

    @property
    def certificate(self) -> Certificate:
        """The gap, which once it closes also covers the rounding of M as a matrix."""
        (value, factor), bound = self._primal, self._dual[0] * (self._primal[0] > 0)
        if self._zero is None and not bound:  # A positive bound shows that the optimum is not 0.
            self._zero = is_rounding(self.objective, factor, value)
        found = certificate(value, bound, bool(self._zero and not bound))
        if (bound and found.gap <= self.options.tol) or (found.gap and not value):
            self._measure_rounding()
        if not (self._rounding and found.lower_bound):
            return found
        return certificate(value, max(found.lower_bound - self._rounding, 0.0))

    def _measure_rounding(self) -> None:
        value, factor = self._primal
        if self._rounding is None and value < math.inf:
            workers, small = Workers(self.options.n_jobs), _NEGLIGIBLE * self.options.tol * value
            self._rounding = metric_rounding(self.objective, factor, value, small, workers)
            workers.close()

    @property
    def ill_conditioned(self) -> bool:
        """Whether rounding the best metric to a matrix takes most of the tolerance."""
        allowed = self.options.tol * self._primal[0]
        return (self._rounding or 0.0) > allowed / 2

    @property
    def solved(self) -> bool:
        return self.certificate.gap <= self.options.tol

    def offer_metric(self, objective: float, factor: Floats) -> None:
        """Keep a (p, r) factor, in the caller's coordinates, if it is the best so far."""
        if objective < self._primal[0]:
            self._primal, self._rounding, self._zero = (objective, factor), None, None
        if factor.any() and (self._stand_in is None or objective <= self._stand_in[0]):
            self._stand_in = (objective, factor)

    def propose(self, factor: Floats) -> None:
        """Note a metric that no full scan has valued, to return if none ever is."""
        self.offer_metric(math.inf, factor)

    def offer_bound(self, bound: float, dual: Dual) -> None:
        """Keep a lower bound if it is the best so far."""
        if bound > self._dual[0]:
            self._dual = (bound, dual)

    def observe(self, metric: Floats, multipliers: Floats) -> None:
        """Value an inner iterate for the history alone, with the solve's clock stopped."""
        if self.observer is None:
            return
        began, (objective, bound) = clock(), self.observer(metric, multipliers)
        upper, lower = self._observed[-1][2:] if self._observed else self.certificate[:2]
        best = min(upper, objective), max(lower, bound)
        self._observed.append((began - self._start, self.iterations, *best))
        spent = clock() - began
        self._start += spent
        self.deadline += spent
        self.workers.deadline += spent
        self._timings["solve"] -= spent

    def end_round(self, constraints: int) -> None:
        """Record a round, and raise `Stop` if it falls short and must be the last."""
        number, last, lines = self.rounds + 1, self.certificate, []
        for time, iteration, objective, bound in self._observed:
            # Observed iterates are not kept, so none may claim more than the round has kept.
            kept = max(objective, last.objective), min(bound, last.lower_bound)
            if iteration < self.iterations:
                interval = certificate(*kept)
                lines.append((time, number, iteration, constraints, *interval))
        lines.append((self.elapsed, number, self.iterations, constraints, *last))
        self._observed, record = [], self.record(lines)
        factor, callback = self._primal[1], self.options.callback
        if callback is not None and callback(record.copy(), np.asarray(factor @ factor.T)):
            raise Stop(Status.STOPPED, "the callback stopped it")
        if not self.solved:
            if self.ill_conditioned:
                raise Stop(Status.INACCURATE, _ILL_CONDITIONED)
            self.check_limits()

    def result(self, status: Status, reason: str) -> Result:
        """Return the best so far. `status` and `reason` apply only if the gap is still open."""
        if not self.solved and not self._primal[1].any() and self._stand_in is not None:
            self._primal, self._rounding = self._stand_in, 0.0  # M = 0 is of no use to anyone.
        if status == Status.INACCURATE:  # A limit leaves no time for this.
            self._measure_rounding()
        objective, bound, gap = self.certificate
        if self._rounding and self.ill_conditioned and not self.solved:
            # Then the change of coordinates shows too, and so does the factor's own rounding.
            objective = rounded_up(self.objective, self._primal[1], objective, self._rounding)
            objective, bound, gap = certificate(objective, bound)
        status, message = self.verdict(gap, self.solved, status, reason)
        if self.solved and not bound:
            message = f"Optimal: the objective, {objective:.1e}, is 0 to within its own rounding."
        elif not self.solved:
            if status == Status.INACCURATE and self.objective.wild and "column" not in reason:
                message += f" Note that {self.objective.wild[0]}."
            if self.ill_conditioned and reason != _ILL_CONDITIONED:
                message += f" Also, {_ILL_CONDITIONED}."
            if objective == math.inf and self._stand_in is not None:
                message += " As no full scan has ended, the metric's objective is unknown."
        factor, dual = self._primal[1], self._dual[1]
        metric, components, rank = components_of(factor, self.objective.X, self.problem.diagonal)
        if dual.reference is not None:
            dual = Dual(dual.terms, np.asarray(dual.reference))
        return Result(
            metric=metric,
            components=components,
            rank=rank,
            objective=objective,
            lower_bound=bound,
            gap=gap,
            status=status,
            message=message,
            dual=dual,
            history=self.history,
            trace=np.concatenate([np.empty(0, TRACE), *self._trace]),
            iterations=self.iterations,
            solver=self.solver,
            method=self.method,
            fingerprint=self.fingerprint,
            timings=self.timings,
        )
