"""Judge the answers of a solver that works on the whole problem, the caller's own included."""

from collections.abc import Iterable
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from ...problems.problem import Problem
from ...problems.support.arrays import Floats
from ...problems.support.clock import clock
from ...problems.support.diagonal import Diagonal, Matrix
from ...problems.support.workers import OutOfTime
from ..certificate.certify import dual_bound, relaxed_for
from ..certificate.infeasibility import proves_infeasible
from ..certificate.restoration import restored
from ..certificate.zero import LARGEST_ZERO
from ..dual import AnyMultipliers, Dual, as_dual
from ..finishing.zeros import removed_entries, with_zeros
from ..options import Options
from ..presolve.presolve import presolve
from ..presolve.presolved import Presolved
from .bracket import Bracket
from .monitor import Monitor
from .progress import Progress

Candidate = tuple[ArrayLike, AnyMultipliers]


@runtime_checkable
class Solver(Protocol):
    """What `solve` needs of a caller's own solver."""

    @property
    def name(self) -> str:
        """The name that results carry."""

    def run(self, problem: Problem, options: Options) -> Iterable[Candidate]:
        """Yield ever better candidates; `solve` certifies each, and stops asking when it can.

        Yields
        ------
        metric : array_like, shape (p, p)
        multipliers : Dual, sequence or None
            A sequence has one entry per term: None, a `Multipliers`, or one multiplier for each of
            the term's constraints, in the order of `term.rows.take`. A smooth loss needs none, as
            its tangent at the metric serves. Otherwise, without multipliers the bound stays 0.
        """


def counted(solver: Solver, monitor: Monitor) -> Iterable[Candidate]:
    """Run a caller's solver, and count each of its candidates as one iteration."""
    began, unknown = clock(), np.full(1, np.nan)
    for candidate in solver.run(monitor.problem, monitor.options):
        if not (isinstance(candidate, tuple | list) and len(candidate) == 2):
            raise TypeError("A solver's run must yield pairs: (metric, multipliers or None).")
        monitor.count(began, unknown, unknown, np.nan)
        yield candidate
        began = clock()


def _standardising(X: Floats) -> Matrix:
    """Return the factor that gives each column of the centred points the same spread."""
    spread = np.sqrt(np.square(X).mean(axis=0))
    return Diagonal(1 / np.where(spread > 0, spread, np.inf))


def offer_finished(
    best: Bracket, factor: Matrix, dual: Dual | None, gap: float, progress: Progress
) -> None:
    """Give a metric its exact zeros, make it feasible, and offer it with its objective."""
    objective, workers = best.objective, progress.workers
    with progress.timing("scan"):
        zeros = None if dual is None else removed_entries(objective, factor, dual, min(gap, 1.0))
        if zeros is not None:
            factor = with_zeros(factor, zeros, objective.diagonal)
        if not objective.hard or (feasible := restored(objective, factor, zeros, workers)) is None:
            best.offer_metric(
                np.inf if objective.hard else objective.value(factor, workers), factor
            )
        else:
            best.offer_metric(sum(objective.parts(feasible, workers)), feasible)


def offer_zero(presolved: Presolved, monitor: Monitor) -> None:
    """If the optimum may be 0, try the regularisation's minimiser, which iterates only approach."""
    objective, bound, gap = monitor.certificate
    if gap and not bound and objective < LARGEST_ZERO * monitor.objective.magnitude:
        factor = presolved.lift(presolved.embed(presolved.unconstrained))
        monitor.offer_metric(monitor.objective.value(factor, monitor.workers), factor)


def judge(candidates: Iterable[Candidate], monitor: Monitor) -> None:
    """Certify candidates until one is optimal, they run out, or a limit is reached."""
    problem, remaining = monitor.problem, iter(candidates)
    monitor.check_limits()
    with monitor.timing("setup"):
        presolved = presolve(relaxed_for(problem, Dual((None,) * len(problem.terms))))
    # Only the solver can stop at a time limit. Whatever it returns, however late, is valued.
    monitor.workers.deadline = np.inf
    objective = monitor.objective
    while not monitor.solved:
        with monitor.timing("solve"):
            candidate = next(remaining, None)
        if candidate is None:
            if clock() <= monitor.deadline:
                return
            if not monitor.rounds:
                monitor.propose(_standardising(monitor.objective.X))
            raise OutOfTime
        metric, multipliers = candidate
        if not np.isfinite(metric).all():
            raise np.linalg.LinAlgError("the solver returned a metric that is not finite")
        factor = objective.factor(metric)
        dual = as_dual(problem, multipliers, factor)
        if multipliers is not None or objective.smooth_losses or objective.matrix_losses:
            with monitor.timing("certify"):
                if objective.hard:
                    if monitor.best.value == np.inf and proves_infeasible(objective, dual):
                        monitor.stop_infeasible(dual)
                    presolved = presolve(relaxed_for(problem, dual))
                monitor.offer_bound(dual_bound(presolved, dual, monitor.workers), dual)
        # Without multipliers, nothing shows which entries are 0.
        known = dual if multipliers is not None else None
        offer_finished(monitor.best, factor, known, monitor.options.tol, monitor)
        offer_zero(presolved, monitor)
        monitor.end_round(monitor.objective.constraint_count)
