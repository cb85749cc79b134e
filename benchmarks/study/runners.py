"""Time each solver on one instance, in CPU seconds, to each tolerance.

Every run has one thread, and is timed by that thread's clock: while a CPU limit is set, Linux moves
the process's clock only in ticks of several milliseconds.
"""

import math
import multiprocessing
import resource
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import cvxpy as cp
import numpy as np

import marginratio as mr
from marginratio.problems import Linear
from marginratio.solvers.cvxpy_backend.model import scaling, write_model
from marginratio.solvers.solve import solve_quietly

DIGITS = (2, 4, 6, 8)
NATIVE = {
    "interior point": mr.solvers.InteriorPoint(working_set=False),
    "ADMM": mr.solvers.ADMM(working_set=False),
    "factored": mr.solvers.Factored(),
}
_MOST_DIGITS = 11
# A run this short is repeated, as the first in a new process also pays for its pages.
_SHORT_SECONDS, _REPEATS = 0.05, 3

# Given an accuracy, a run returns its CPU seconds and its answer.
Run = Callable[[float], tuple[float, Any]]


def native_seconds(problem: mr.Problem, name: str, limit: float) -> list[float]:
    """Return the time of a whole solve to each certified gap, or infinity."""

    def run(tol: float) -> tuple[float, bool]:
        start = time.thread_time()
        result = solve_quietly(problem, NATIVE[name], tol=tol)
        if result.timings["compile"]:
            return run(tol)
        return time.thread_time() - start, result.status == "optimal"

    times = [math.inf] * len(DIGITS)
    for k, digits in enumerate(DIGITS):
        if (outcome := _limited(run, 10.0**-digits, limit)) is None:
            break
        times[k] = outcome[0] if outcome[1] else math.inf
    return times


def outside_seconds(problem: mr.Problem, name: str, limit: float, bound: float) -> list[float]:
    """Return the time to each tolerance on the raw or the scaled model, whichever is less."""
    raw, scaled = np.eye(problem.X.shape[1]), scaling(problem)
    bases = [raw] if np.array_equal(raw, scaled) else [raw, scaled]
    return np.min([_seconds_in(each, problem, name, limit, bound) for each in bases], 0).tolist()


def _seconds_in(
    basis: np.ndarray, problem: mr.Problem, name: str, limit: float, bound: float
) -> np.ndarray:
    """Return the time of the fastest run whose M is within each tolerance of a known bound.

    The solver's own tolerances are tightened until one is. Runs that fall short cost it nothing.
    """
    times, setting = np.full(len(DIGITS), math.inf), DIGITS[0]
    with OUTSIDE[name](problem, basis, limit) as run:
        while setting <= _MOST_DIGITS and (outcome := _limited(run, 10.0**-setting, limit)):
            seconds, metric = outcome
            usable = metric is not None and np.isfinite(metric).all()
            gap = 1 - bound / problem.objective(metric) if usable else math.inf
            reached = gap <= 10.0 ** -np.array(DIGITS)
            times[reached] = np.minimum(times[reached], seconds)
            if reached.all() or seconds == math.inf:
                break
            setting = max(setting + 1, DIGITS[reached.argmin()])
    return times


@contextmanager
def _through_cvxpy(
    name: str, problem: mr.Problem, basis: np.ndarray, _limit: float
) -> Iterator[Run]:
    """Time the solver's own call, on conic data that cvxpy has already made."""
    model = write_model(problem, basis)
    programme = cp.Problem(model.objective, model.constraints)
    data, chain, inverse = programme.get_problem_data(name, solver_opts={})

    def run(accuracy: float) -> tuple[float, np.ndarray | None]:
        settings: dict[str, Any] = {"eps_abs": accuracy, "eps_rel": accuracy, "max_iters": 10**9}
        settings["use_indirect"] = False  # This selects QDLDL, its fastest linear solver here.
        if name == "CLARABEL":
            settings = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), accuracy)
            settings["max_threads"] = 1
        start = time.thread_time()
        answer = chain.solve_via_data(programme, data, solver_opts=settings)
        seconds, solution = time.thread_time() - start, chain.invert(answer, inverse)
        if solution.status not in cp.settings.SOLUTION_PRESENT:
            return seconds, None
        programme.unpack(solution)
        return seconds, basis @ model.symbol.value() @ basis.T

    yield run


@contextmanager
def _csdp(problem: mr.Problem, basis: np.ndarray, limit: float) -> Iterator[Run]:
    """Time the program `csdp`, which includes reading the model and writing the solution."""
    row, column = np.triu_indices(p := basis.shape[1])
    # The study's other terms see M only through distances, which the basis keeps.
    terms = [
        Linear(basis.T @ term.C @ basis) if isinstance(term, Linear) else term
        for term in problem.terms
    ]

    def run(accuracy: float) -> tuple[float, np.ndarray | None]:
        lines = (f"{name}={accuracy:e}\n" for name in ("axtol", "atytol", "objtol"))
        Path(folder, "param.csdp").write_text("".join(lines) + "printlevel=0\n")
        (solution := Path(folder, "solution")).unlink(missing_ok=True)
        start, command = _children_seconds(), ["csdp", "model.dat-s", "solution"]
        done = subprocess.run(command, cwd=folder, capture_output=True, preexec_fn=stop_in_time)
        if done.returncode == -signal.SIGPROF:
            return math.inf, None
        seconds, metric = _children_seconds() - start, np.zeros((p, p))
        metric[row, column] = metric[column, row] = np.loadtxt(solution, max_rows=1)[: len(row)]
        return seconds, basis @ metric @ basis.T

    stop_in_time = partial(signal.setitimer, signal.ITIMER_PROF, limit)
    with tempfile.TemporaryDirectory() as folder:
        mr.to_sdpa(mr.Problem(problem.X @ basis, terms), Path(folder, "model.dat-s"))
        yield run


OUTSIDE = {
    "Clarabel": partial(_through_cvxpy, "CLARABEL"),
    "SCS": partial(_through_cvxpy, "SCS"),
    "CSDP": _csdp,
}


def _children_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _limited(run: Run, accuracy: float, limit: float) -> tuple[float, Any] | None:
    """Run in a fork that the system ends after `limit` CPU seconds; then the answer is None."""

    def work() -> None:
        signal.setitimer(signal.ITIMER_PROF, limit)
        seconds, answer = run(accuracy)
        if seconds < _SHORT_SECONDS:
            seconds = min(seconds, *(run(accuracy)[0] for _ in range(_REPEATS - 1)))
        signal.setitimer(signal.ITIMER_PROF, 0)
        sender.send((seconds, answer))

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    (process := context.Process(target=work)).start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        process.join()
        if process.exitcode != -signal.SIGPROF:
            raise RuntimeError(f"A run ended with exit code {process.exitcode}.") from None
        return None
    finally:
        process.join()
