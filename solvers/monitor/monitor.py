"""The record of one solve: its best metric and bound, its limits, its history and its clock."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

import numpy as np

from ...problems.fingerprint import fingerprint
from ...problems.objective import Objective
from ...problems.problem import Problem
from ...problems.resolution.rounding import left_out
from ...problems.support.arrays import Floats
from ...problems.support.clock import clock
from ...problems.support.diagonal import Matrix, dense
from ...problems.support.workers import Workers
from ...problems.terms.hard import FEASIBILITY_TOLERANCE
from ..certificate.certify import Certificate, certificate
from ..certificate.metric_rounding import rounded_up
from ..components import metric_fields
from ..dual import Dual
from ..options import Options
from ..records import TRACE, Status
from ..result import Result
from .bracket import Bracket
from .progress import Progress
from .progress import Stop as Stop

_ILL_CONDITIONED = (
    "the features' contributions to M all but cancel, so that as a float64 matrix it loses more. "
    "`components` does not; dropping nearly dependent columns helps"
)


class Monitor(Progress):
    """Every solver reports here, so that all are judged and limited alike.

    Solvers see the `working` problem. That is the caller's, whose bracket is `best`, unless its
    iterates need finishing.
    """

    def __init__(self, problem: Problem, solver: str, options: Options):
        self.solver = self.method = solver
        super().__init__(options)
        self.best = self.working = Bracket(problem, options.tol, options.n_jobs)
        self.fingerprint = fingerprint(problem)
        # Gives the objective and the bound of an inner iterate, if the history is to show them.
        self.observer: Callable[[Matrix, Floats], tuple[float, float]] | None = None
        self._observed: list[tuple[float, int, float, float]] = []
        self._after_round: Callable[[], None] | None = None

    @property
    def problem(self) -> Problem:
        return self.working.problem

    @property
    def objective(self) -> Objective:
        return self.working.objective

    @property
    def certificate(self) -> Certificate:
        return self.working.certificate

    @property
    def solved(self) -> bool:
        return self.best.closed

    @contextmanager
    def working_on(
        self, problem: Problem, options: Options, after_round: Callable[[], None]
    ) -> Iterator[Bracket]:
        """Show solvers another problem and other options, and call back after each round."""
        own, self.options, self._after_round = self.options, options, after_round
        self.working = Bracket(problem, options.tol, options.n_jobs, relaxed=True)
        try:
            yield self.working
        finally:
            if self.best.value == math.inf and self.working.stand_in is not None:
                self.best.offer_metric(math.inf, self.working.stand_in[1])
            self.options, self.working, self._after_round = own, self.best, None

    def offer_metric(self, objective: float, factor: Matrix) -> None:
        """Keep a (p, r) factor, in the caller's coordinates, if it is the best so far."""
        self.working.offer_metric(objective, factor)

    def propose(self, factor: Matrix) -> None:
        """Note a metric that no full scan has valued, to return if none ever is."""
        self.offer_metric(math.inf, factor)

    def offer_bound(self, bound: float, dual: Dual) -> None:
        """Keep a lower bound if it is the best so far."""
        self.working.offer_bound(bound, dual)

    def stop_infeasible(self, proof: Dual) -> NoReturn:
        """End the solve, given multipliers that `proves_infeasible` accepts."""
        self.best.offer_bound(math.inf, proof)
        raise Stop(Status.INFEASIBLE, "No metric meets all the Hard terms, and `dual` proves it.")

    def observe(self, metric: Matrix, multipliers: Floats) -> None:
        """Value an inner iterate for the history alone, with the solve's clock stopped."""
        if self.observer is None or self.working is not self.best:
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

    def finish(self) -> None:
        """Hand the working problem's best metric and bound on to the caller's problem."""
        if self._after_round is not None:
            self._after_round()

    def end_round(self, constraints: int) -> None:
        """Record a round, and raise `Stop` if it falls short and must be the last."""
        try:
            self.finish()
        finally:  # A round that ends its relaxation still counts.
            self._record_round(constraints)
        if not self.solved:
            if self.best.ill_conditioned:
                raise Stop(Status.INACCURATE, _ILL_CONDITIONED)
            self.check_limits()

    def _record_round(self, constraints: int) -> None:
        number, last, lines = self.rounds + 1, self.best.certificate, []
        for time, iteration, objective, bound in self._observed:
            # Observed iterates are not kept, so none may claim more than the round has kept.
            kept = max(objective, last.objective), min(bound, last.lower_bound)
            if iteration < self.iterations:
                interval = certificate(*kept)
                lines.append((time, number, iteration, constraints, *interval))
        lines.append((self.elapsed, number, self.iterations, constraints, *last))
        self._observed, record = [], self.record(lines)
        factor, callback = self.best.factor, self.options.callback
        if callback is not None and callback(record.copy(), dense(factor @ factor.T)):
            raise Stop(Status.STOPPED, "the callback stopped it")

    def result(self, status: Status, reason: str) -> Result:
        """Return the best so far. `status` and `reason` apply only if the gap is still open."""
        best = self.best
        best.avoid_zero()
        if status == Status.INACCURATE:  # A limit leaves no time for this.
            best.measure_rounding()
        objective, bound, gap = best.certificate
        if best.rounding and best.ill_conditioned and not self.solved:
            # Then the change of coordinates shows too, and so does the factor's own rounding.
            objective = rounded_up(best.objective, best.factor, objective, best.rounding)
            objective, bound, gap = certificate(objective, bound)
        status, message = self.verdict(gap, self.solved, status, reason)
        if self.solved and not bound:
            message = f"Optimal: the objective, {objective:.1e}, is 0 to within its own rounding."
        elif status == Status.INFEASIBLE:
            message = reason
        elif not self.solved:
            message = " ".join([message, *self._remarks(status, reason)])
        if best.objective.resolved is not None:
            message += f" {left_out(best.objective.resolved[1])}"
        return Result._of(
            **metric_fields(best.factor, best.objective),
            objective=objective,
            lower_bound=bound,
            gap=gap,
            status=status,
            message=message,
            dual=Dual(best.dual.terms, best.dual.reference),
            history=self.history,
            trace=np.concatenate([np.empty(0, TRACE), *self._trace]),
            iterations=self.iterations,
            solver=self.solver,
            method=self.method,
            fingerprint=self.fingerprint,
            timings=self.timings,
        )

    def _remarks(self, status: Status, reason: str) -> Iterator[str]:
        """Yield what else the caller should know about a result that is not optimal."""
        best = self.best
        column = best.objective.dwarfed_column() if status == Status.INACCURATE else None
        if column and f"column {column.number} " not in reason:
            yield f"Note that {column}."
        if best.ill_conditioned and reason != _ILL_CONDITIONED:
            yield f"Also, {_ILL_CONDITIONED}."
        if best.value < math.inf:
            return
        if (violation := best.objective.violation(best.factor, Workers())) > FEASIBILITY_TOLERANCE:
            yield f"The metric is infeasible: it misses a Hard term by {violation:.1e} of its size."
        elif best.stand_in is not None:
            yield "As no full scan has ended, the metric's objective is unknown."
