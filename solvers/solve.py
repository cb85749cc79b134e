"""`solve`: run any solver, and report how it ended."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..problems.problem import Problem, fingerprint, objective_of
from ..problems.resolution import left_out
from ..problems.support.arrays import Floats
from ..problems.support.blas_threads import one_blas_thread
from ..problems.support.clock import clock
from ..problems.support.errors import ConvergenceWarning, DataWarning, warn
from .backends import AnySolver, Backend, Cvxpy, resolve
from .components import is_wide, require_room, require_room_for
from .driver.interval import MetricInterval
from .driver.monitor import Monitor
from .options import DEFAULT_TOLERANCE, checked_options
from .result import Result, Status
from .span import Span


def solve(
    problem: Problem,
    solver: AnySolver = "auto",
    *,
    tol: float = DEFAULT_TOLERANCE,
    time_limit: float | None = None,
    max_iter: int | None = None,
    warm_start: Result | ArrayLike | None = None,
    callback: Callable[[np.void, Floats], object] | None = None,
    trace: bool = False,
    verbose: bool = False,
    n_jobs: int | None = None,
    executor: Any = None,
) -> Result:
    """Minimise a problem, and certify how close the answer is to the optimum.

    Parameters
    ----------
    problem : Problem
    solver : str or solver object, default "auto"
        "auto", "admm", "ipm", "factored", "clarabel", "scs", "osqp" or "admm-published"; an
        object from `marginratio.solvers`; or the caller's own `Solver`.
    tol : float, default 1e-4
        The relative gap at which the result is `optimal`.
    time_limit : float, optional
        In seconds, not counting compilation.
    max_iter : int, optional
        Inner iterations, over all rounds.
    warm_start : Result or array_like of shape (p, p), optional
    callback : callable, optional
        Called after each round with its history record and the best (p, p) metric so far.
        Returning true stops the solve.
    trace : bool, default False
        Record every inner iteration in `Result.trace`. For a solver with `working_set=False`,
        `Result.history` then follows the gap within each round too, at no cost to the timings.
    verbose : bool, default False
        Show the log on standard error.
    n_jobs : int, optional
        Threads for the scan, the inner solvers and Clarabel. None is one, and -1 is all.
    executor : distributed.Client, optional
        A Dask client, whose workers scan the tiles.

    Returns
    -------
    Result
        The best metric found, whatever the status.

    Raises
    ------
    TooLargeError
        If the solver cannot fit the problem in memory.
    Interrupted
        On Ctrl-C; its `result` is the best so far.

    Warns
    -----
    ConvergenceWarning
        If the gap stays above `tol`, unless the callback stopped the solve.
    DataWarning
        If M = 0 is optimal, or if columns are dependent but for the data's own rounding.
    """
    result = solve_quietly(
        problem,
        solver,
        tol=tol,
        time_limit=time_limit,
        max_iter=max_iter,
        warm_start=warm_start,
        callback=callback,
        trace=trace,
        verbose=verbose,
        n_jobs=n_jobs,
        executor=executor,
    )
    if result.status not in (Status.OPTIMAL, Status.STOPPED):
        warn(f"{result.solver} ended {result.status}. {result.message}", ConvergenceWarning)
    warn_of_data(problem, result)
    return result


def solve_quietly(
    problem: Problem, solver: AnySolver, spent: float = 0.0, /, **given: Any
) -> Result:
    """Do as `solve` does but warn of nothing, for callers that report the status their own way.

    `spent` is the part of `time_limit` that the caller has used, as in building the problem.
    """
    objective_of(problem)  # This refuses anything that is not a Problem.
    backend, options = resolve(solver), checked_options(problem.X.shape[1], **given)
    require_room_for(len(problem.X), problem.X.shape[1], 0.0)
    with one_blas_thread():
        began = clock()
        # A caller's own solver is given the caller's own problem.
        span = Span.of(problem) if isinstance(backend, Backend) else None
        if isinstance(backend, Cvxpy) and not (backend.working_set or is_wide(*problem.X.shape)):
            span = None  # The full model checks the others, so it shares as little as it can.
        working = span.problem if span else problem
        low_rank = span is not None and span.keeps_low_rank
        require_room(working if low_rank else problem, written_out=not isinstance(backend, Backend))
        options = span.options(options) if span else options
        monitor = Monitor(str(backend.name), options, spent + (clock() - began if span else 0.0))
        interval = MetricInterval(working, options.tol, options.n_jobs)
        interval.fingerprint = fingerprint(problem)
        if isinstance(backend, Backend):
            backend._check(problem)
            rounds = backend._rounds(interval, monitor)
        else:
            from .candidates import counted, judged

            rounds = judged(counted(backend, problem, monitor), interval, monitor)
        return monitor.run(rounds, interval, problem, span.lifted if span else None)


def warn_of_data(problem: Problem, result: Result) -> None:
    """Warn of directions that were left out, and of an optimal metric that is 0."""
    if (resolved := objective_of(problem).resolved) is not None:
        warn(left_out(resolved[1]), DataWarning)
    if result.status == Status.OPTIMAL and result.rank == 0:
        advice = {"c": "Lower c", "loss_weight": "Raise loss_weight", "lam": "Lower lam"}
        move = next((advice[name] for name in advice if name in problem.parameters), None)
        warn(
            "M = 0 is optimal, which puts all points at distance 0. "
            f"{move or 'Give more weight to what pushes apart'} to learn a metric.",
            DataWarning,
        )
