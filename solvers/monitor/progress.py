"""The limits, clock and history of a solve, whatever its variable is."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...problems.support.arrays import Floats
from ...problems.support.clock import clock, compile_seconds
from ...problems.support.errors import CALLERS_NOTE
from ...problems.support.workers import OutOfTime, Workers
from ..options import Options
from ..records import HISTORY, TRACE, Status
from .log import Log

# An inner solver stops at the limit; the scan that values its last iterate may take this longer.
_GRACE_SECONDS = 0.5
INTERRUPTED = Status.STOPPED, "it was interrupted"

Residuals = Floats | Sequence[float]


class Stop(Exception):
    """Ends a solve that has not reached its tolerance."""

    def __init__(self, status: Status, reason: str):
        super().__init__(reason)
        self.status = status


class Progress:
    """Counts a solve's time and iterations against its limits, and says how it ended."""

    def __init__(self, options: Options):
        self.options = options
        self._start, self._compiled = clock(), compile_seconds()
        limit = math.inf if options.time_limit is None else options.time_limit
        self.deadline = self._start + limit
        self.workers = Workers(options.n_jobs, self.deadline + _GRACE_SECONDS)
        self.iterations = 0
        self.log = Log(options.verbose)
        self._timings = dict.fromkeys(("setup", "scan", "solve", "certify"), 0.0)
        self._history: list[np.void] = []
        self._trace: list[np.ndarray] = []
        self._reserved = 0.0
        self._time_limit = options.time_limit  # As the caller gave it

    def charge(self, seconds: float) -> None:
        """Take time that passed before the solve off its limit, for a caller's solver too."""
        if self._time_limit is not None:
            seconds = min(seconds, self._time_limit)
            self.options = replace(self.options, time_limit=self._time_limit - seconds)
            self.deadline -= seconds
            self.workers.deadline -= seconds

    @property
    def rounds(self) -> int:
        return int(self._history[-1]["round"]) if self._history else 0

    @property
    def history(self) -> NDArray[np.void]:
        return np.array(self._history, HISTORY)

    @property
    def timings(self) -> dict[str, float]:
        compiling = compile_seconds() - self._compiled
        return {"compile": compiling, **self._timings, "total": self.elapsed}

    @property
    def elapsed(self) -> float:
        return clock() - self._start

    def reserve(self, seconds: float) -> None:
        """Stop inner iterations early enough for a scan of this length to value their work.

        If it is too late for that, they go on to the limit: they can still raise the bound, and
        the scan may be quicker than its estimate.
        """
        needed = max(seconds - _GRACE_SECONDS, 0.0)
        self._reserved = needed if clock() + needed + _GRACE_SECONDS < self.deadline else 0.0

    def allowance(self, wanted: int) -> int:
        """Return how many of `wanted` more inner iterations the limits allow."""
        if clock() + self._reserved > self.deadline:
            return 0
        limit = self.options.max_iter
        return wanted if limit is None else max(min(wanted, limit - self.iterations), 0)

    def is_short_of_time(self, stride: int) -> bool:
        """Whether the limits leave room for little more than scans this many times longer."""
        round_seconds = self._timings["scan"] / (self.rounds + 1)
        return not self.allowance(1) or clock() + 1.5 * stride * round_seconds > self.deadline

    def count(self, began: float, primal: Residuals, dual: Residuals, parameter: float) -> None:
        """Note a batch of inner iterations, given their residuals and when it began."""
        if self.options.trace:
            lines = np.empty(len(primal), TRACE)
            lines["time"] = np.linspace(began, clock(), len(lines) + 1)[1:] - self._start
            lines["round"] = self.rounds + 1
            lines["iteration"] = self.iterations + 1 + np.arange(len(lines))
            lines["primal_residual"], lines["dual_residual"] = primal, dual
            lines["parameter"] = parameter
            self._trace.append(lines)
        self.iterations += len(primal)

    def record(self, lines: Sequence[tuple[Any, ...]]) -> np.void:
        """Add lines to the history, and log and return the last."""
        self._history.extend(np.array(lines, HISTORY))
        self.log.record(self._history[-1])
        return self._history[-1]

    def check_limits(self) -> None:
        if clock() + self._reserved > self.deadline:
            raise OutOfTime
        if not self.allowance(1):
            raise Stop(Status.ITERATION_LIMIT, f"it reached max_iter={self.options.max_iter}")

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        start = clock()
        try:
            yield
        finally:
            self._timings[phase] += clock() - start

    def run(self, solver: Callable[[], object]) -> tuple[Status, str]:
        """Call a solver, and return the status and the reason that apply if its gap is open."""
        try:
            solver()
            return Status.INACCURATE, "the solver can do no better"
        except Stop as stop:
            return stop.status, str(stop)
        except OutOfTime:
            return Status.TIME_LIMIT, f"it reached time_limit={self._time_limit:g}"
        except np.linalg.LinAlgError as error:
            if CALLERS_NOTE in getattr(error, "__notes__", ()):
                raise
            return Status.INACCURATE, f"a numerical step failed: {error}"
        except (KeyboardInterrupt, SystemError) as error:
            # numba wraps a Ctrl-C that arrives while a kernel boxes its results.
            if not _was_interrupted(error):
                raise
            return INTERRUPTED
        finally:
            self.workers.close()
            self.log.close()

    def verdict(self, gap: float, solved: bool, status: Status, reason: str) -> tuple[Status, str]:
        """Return a result's status and message, given how the solver ended."""
        tol = self.options.tol
        if solved:
            return Status.OPTIMAL, f"Optimal: the gap is {gap:.1e}, within {tol:g}."
        return status, f"The gap is {gap:.1e}, above tol={tol:g}: {reason}."


def _was_interrupted(error: BaseException | None) -> bool:
    return error is not None and (
        isinstance(error, KeyboardInterrupt) or _was_interrupted(error.__cause__)
    )
