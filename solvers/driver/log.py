"""The iteration log: to the `marginratio` logger, and to standard error if asked."""

import logging
import math
import sys
from contextlib import suppress
from typing import Any, Self

import numpy as np

from ...problems.builders.budget import Budget
from ...problems.support.arrays import EPSILON
from ...problems.support.clock import clock
from ..options import Options

logger = logging.getLogger("marginratio")

_HEADER = (
    f"{'round':>5} {'iteration':>9} {'constraints':>11} {'objective':>15} {'lower bound':>15} "
    f"{'gap':>8} {'time':>9}"
)
# A pipe whose reader has left, a full disk or a closed stream must not cost a solve its result.
_UNWRITABLE = (OSError, ValueError)
_SHARE_OF_TIME = 0.5  # A builder may take this share, as its solve needs many more scans.
_LEAST_SECONDS = 0.25  # A builder always gets this long, so that no limit changes a small problem.
_SECONDS_BETWEEN_LINES = 2.0


class ProgressLine:
    """A live line on standard error, if that is a terminal, which is gone once it is closed.

    Its bar runs from a gap of 1 to `tol`, in equal steps for each factor of ten.
    """

    def __init__(self, wanted: bool, tol: float = 0.0):
        self._tol, self._title = tol, ""
        self._progress: Any = None
        with suppress(*_UNWRITABLE):
            if wanted and sys.stderr is not None and sys.stderr.isatty():
                self._progress = _started_progress()

    @property
    def is_shown(self) -> bool:
        return self._progress is not None

    def begin(self, title: str) -> None:
        """Name what is being done. The clock starts again, and the bar waits for a record."""
        self._title = title
        if self.is_shown:
            with suppress(*_UNWRITABLE):
                for task in self._progress.task_ids:
                    self._progress.remove_task(task)
                self._task = self._progress.add_task(title, total=None)

    def record(self, record: np.void) -> None:
        if self.is_shown:
            gap, tol = float(record["gap"]), self._tol
            decades = [-math.log10(min(max(each, EPSILON), 1.0)) for each in (gap, tol)]
            self._progress.update(
                self._task,
                description=f"{self._title}, round {record['round']}: gap {gap:.1e}, aim {tol:g}",
                completed=decades[0],
                total=decades[1],
            )

    def close(self) -> None:
        if self.is_shown:
            with suppress(*_UNWRITABLE):
                self._progress.stop()
            self._progress = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Log:
    """One solve's log. On a terminal, a live line under it shows how far the solve has come."""

    def __init__(self, verbose: bool):
        self._verbose = verbose and sys.stderr is not None
        self._wanted = verbose or logger.isEnabledFor(logging.INFO)
        self._line = ProgressLine(False)

    def open(self, problem: object, solver: str, tol: float) -> None:
        self._line = ProgressLine(self._verbose, tol)
        self._line.begin("solving")
        if self._wanted:
            self.write(f"{str(problem).strip('<>')}. Solver {solver}, tolerance {tol:g}.")
            self.write(_HEADER)

    def record(self, record: np.void) -> None:
        if self._wanted:
            time, number, iteration, constraints, objective, bound, gap = record.item()
            self._line.record(record)
            self.write(
                f"{number:>5} {iteration:>9,} {constraints:>11,} {objective:>15.8e} "
                f"{bound:>15.8e} {gap:>8.1e} {time:>7.3f} s"
            )

    def close(self, message: str | None = None) -> None:
        self._line.close()
        if message and self._wanted:
            self.write(message)

    def write(self, line: str) -> None:
        logger.info(line)
        if self._verbose:
            with suppress(*_UNWRITABLE):
                print(line, file=sys.stderr)


def _started_progress() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True, soft_wrap=True)
    progress = Progress(
        SpinnerColumn("line"),
        BarColumn(20),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=console.is_dumb_terminal,
    )
    progress.start()
    return progress


def building_budget(options: Options) -> Budget:
    """Return the threads, time and log of a builder that starts now, and is solved next."""
    seconds = math.inf if options.time_limit is None else _SHARE_OF_TIME * options.time_limit
    log, last = Log(options.verbose), clock()

    def report(step: str, share: float) -> None:
        nonlocal last
        if share == 0 or clock() - last > _SECONDS_BETWEEN_LINES:
            last = clock()
            log.write(f"{step.capitalize()}{f': {share:.0%}' if share else ''}")

    return Budget(options.n_jobs, clock() + max(seconds, _LEAST_SECONDS), report=report)
