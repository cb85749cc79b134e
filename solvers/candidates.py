"""Judge the answers of a solver that works on the whole problem, the caller's own included."""

from collections.abc import Iterable, Iterator

import numpy as np

from ..problems.problem import Problem
from ..problems.support.clock import clock
from ..problems.support.diagonal import Diagonal
from ..problems.support.workers import OutOfTime
from .certificate.certify import dual_bound, relaxed_for
from .certificate.infeasibility import proves_infeasible
from .driver.interval import MetricInterval
from .driver.monitor import Monitor
from .dual import Candidate, Dual, as_dual
from .options import Solver
from .presolve.presolve import presolve
from .stages import offer_finished


def counted(solver: Solver, problem: Problem, monitor: Monitor) -> Iterator[Candidate]:
    """Run a caller's solver, and count each of its candidates as one iteration."""
    began, unknown = clock(), np.full(1, np.nan)
    for candidate in solver.run(problem, monitor.options):
        if not (isinstance(candidate, tuple | list) and len(candidate) == 2):
            raise TypeError("A solver's run must yield pairs: (metric, multipliers or None).")
        monitor.count(began, unknown, unknown, np.nan)
        yield candidate
        began = clock()


def judged(
    candidates: Iterable[Candidate], best: MetricInterval, monitor: Monitor
) -> Iterator[int]:
    """Certify candidates until one is optimal, they run out, or a limit is reached."""
    problem, objective, remaining = best.problem, best.objective, iter(candidates)
    monitor.check_limits()
    with monitor.timing("setup"):
        presolved = presolve(relaxed_for(problem, Dual((None,) * len(problem.terms))))
    # Only the solver can stop at a time limit. Whatever it returns, however late, is valued.
    monitor.workers.deadline = np.inf
    while not best.closed:
        with monitor.timing("solve"):
            candidate = next(remaining, None)
        if candidate is None and clock() <= monitor.deadline:
            return
        if candidate is None:
            if not monitor.rounds:
                best.offer_factor(np.inf, Diagonal(objective.X.any(axis=0) / objective.spread))
            raise OutOfTime
        metric, multipliers = candidate
        if not np.isfinite(metric).all():
            raise np.linalg.LinAlgError("the solver returned a metric that is not finite")
        factor = objective.factor(metric)
        dual = as_dual(problem, multipliers, factor)
        if best.value == np.inf and proves_infeasible(objective, dual):
            return best.offer_bound(np.inf, dual)
        if multipliers is not None or not all(k.sampled for k in objective.losses.values()):
            with monitor.timing("certify"):
                if objective.feasible_set:
                    presolved = presolve(relaxed_for(problem, dual))
                best.offer_bound(dual_bound(presolved, dual, monitor.workers), dual)
        # Without multipliers, nothing shows which entries are 0.
        offer_finished(best, factor, None if multipliers is None else dual, best.tol, monitor)
        best.offer_unconstrained(presolved, monitor.workers)
        yield objective.constraint_count
        if not best.closed:
            monitor.check_limits()
