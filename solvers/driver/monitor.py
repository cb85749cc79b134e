"""The limits, clock and history of a solve, whatever its variable is."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from ...problems.support.arrays import Floats
from ...problems.support.clock import clock, compile_seconds
from ...problems.support.diagonal import Matrix, dense
from ...problems.support.workers import OutOfTime, Workers
from ..certificate.certify import certificate
from ..options import Options
from ..records import HISTORY, TRACE, Status
from ..result import Interrupted, Result
from .interval import ILL_CONDITIONED, Interval
from .log import Log

# An inner solver stops at the limit; the scan that values its last iterate may take this longer.
_GRACE_SECONDS = 0.5
_OVERTIME_SECONDS = 1.0  # Past a limit or a Ctrl-C, this long is left to value the last point.
_INTERRUPTED = Status.STOPPED, "it was interrupted"

Residuals = Floats | Sequence[float]


class Stop(Exception):
    """Ends a solve that has not reached its tolerance."""

    def __init__(self, status: Status, reason: str):
        super().__init__(reason)
        self.status = status


class Monitor:
    """Every solver reports here, so that all are limited and recorded alike.

    `spent` is the part of the time limit that passed before the solve.
    """

    def __init__(self, solver: str, options: Options, spent: float = 0.0):
        self.solver = self.method = solver
        self._start, self._compiled = clock(), compile_seconds()
        self._time_limit, limit = options.time_limit, math.inf
        if options.time_limit is not None:
            options = replace(options, time_limit=(limit := max(options.time_limit - spent, 0.0)))
        self.options = options
        self.deadline = self._start + limit
        self.workers = Workers(options.n_jobs, self.deadline + _GRACE_SECONDS)
        self.iterations = 0
        self.log = Log(options.verbose)
        self._timings = dict.fromkeys(("setup", "scan", "solve", "certify"), 0.0)
        self._history: list[np.void] = []
        self._trace: list[np.ndarray] = []
        self._reserved = 0.0
        # Gives the objective and the bound of an inner iterate, if the history is to show them.
        self.observer: Callable[[Matrix, Floats], tuple[float, float]] | None = None
        self._observed: list[tuple[float, int, float, float]] = []

    @property
    def rounds(self) -> int:
        return int(self._history[-1]["round"]) if self._history else 0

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

    def observe(self, metric: Matrix, multipliers: Floats) -> None:
        """Value an inner iterate for the history alone, with the solve's clock stopped."""
        if self.observer is not None:
            began, found = clock(), self.observer(metric, multipliers)
            self._observed.append((began - self._start, self.iterations, *found))
            self.overlook(clock() - began)

    def overlook(self, seconds: float) -> None:
        """Leave this much of the inner solver's time out of the timings and the limit."""
        self._start += seconds
        self.deadline += seconds
        self.workers.deadline += seconds
        self._timings["solve"] -= seconds

    def allow_overtime(self, seconds: float) -> bool:
        """Let a solve that must stop make one more scan of this length, if that is soon done."""
        left = max(self.deadline - clock(), 0.0)
        allowed = _OVERTIME_SECONDS + (left if left <= self._reserved else 0.0)
        self.workers.deadline = clock() + allowed
        return seconds < allowed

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

    def run(
        self,
        rounds: Iterable[int],
        interval: Interval,
        title: object,
        lift: Callable[[Result], Result] | None = None,
    ) -> Result:
        """Record a solver's rounds, each given by its number of constraints, and return the best.

        Raises
        ------
        Interrupted
            On Ctrl-C; its `result` is the best so far.
        """
        try:
            self.log.open(title, self.solver, interval.tol)
            with interval.noting_failure():
                for constraints in rounds:
                    self._end_round(interval, constraints)
            ending = Status.INACCURATE, interval.obstacle
        except Stop as stop:
            ending = stop.status, str(stop)
        except OutOfTime:
            ending = Status.TIME_LIMIT, f"it reached time_limit={self._time_limit:g}"
        except (KeyboardInterrupt, SystemError) as error:
            # numba wraps a Ctrl-C that arrives while a kernel boxes its results.
            if not _was_interrupted(error):
                raise
            ending = _INTERRUPTED
        finally:
            self.workers.close()
            self.log.close()
        result = self._result(interval.fields(*ending))
        result = lift(result) if lift else result
        if ending is _INTERRUPTED:
            raise Interrupted(result)
        self.log.close(result.message)
        return result

    def _end_round(self, interval: Interval, constraints: int) -> None:
        """Add a round to the history, and raise `Stop` if no other may follow."""
        number, last, lines = self.rounds + 1, interval.certificate, []
        upper, lower = self._history[-1].item()[4:6] if self._history else (math.inf, 0.0)
        for time, iteration, objective, bound in self._observed:
            # Observed iterates are not kept, so none may claim more than the round has kept.
            upper = max(min(upper, objective), last.objective)
            lower = min(max(lower, bound), last.lower_bound)
            if iteration < self.iterations:
                lines.append((time, number, iteration, constraints, *certificate(upper, lower)))
        lines.append((self.elapsed, number, self.iterations, constraints, *last))
        self._history.extend(np.array(lines, HISTORY))
        self._observed, record, factor = [], self._history[-1], interval.factor
        self.log.record(record)
        callback = self.options.callback
        if callback is not None and callback(record.copy(), dense(factor @ factor.T)):
            raise Stop(Status.STOPPED, "the callback stopped it")
        if interval.ill_conditioned and not interval.closed:
            raise Stop(Status.INACCURATE, ILL_CONDITIONED)

    def _result(self, fields: dict[str, Any]) -> Result:
        compiling = compile_seconds() - self._compiled
        return Result._of(
            **fields,
            history=np.array(self._history, HISTORY),
            trace=np.concatenate([np.empty(0, TRACE), *self._trace]),
            iterations=self.iterations,
            solver=self.solver,
            method=self.method,
            timings={"compile": compiling, **self._timings, "total": self.elapsed},
        )


def _was_interrupted(error: BaseException | None) -> bool:
    return error is not None and (
        isinstance(error, KeyboardInterrupt) or _was_interrupted(error.__cause__)
    )
