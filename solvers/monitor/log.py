"""The iteration log: to the `marginratio` logger, and to standard error if asked."""

import logging
import sys
from typing import Any

import numpy as np

logger = logging.getLogger("marginratio")

_HEADER = (
    f"{'round':>5} {'iteration':>9} {'constraints':>9} {'objective':>15} {'lower bound':>15} "
    f"{'gap':>8} {'time':>9}"
)


class Log:
    """One solve's log. On a terminal, a status line under it shows that the solve is alive."""

    def __init__(self, verbose: bool):
        self._verbose = verbose
        self._wanted = verbose or logger.isEnabledFor(logging.INFO)
        self._status: Any = None

    def open(self, problem: object, solver: str, tol: float) -> None:
        if self._verbose and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

            columns = SpinnerColumn(), "{task.description}", TimeElapsedColumn()
            console = Console(stderr=True)
            self._status = Progress(
                *columns, console=console, transient=True, redirect_stdout=False
            )
            self._task = self._status.add_task("round 1")
            self._status.start()
        if self._wanted:
            self._write(f"{str(problem).strip('<>')}. Solver {solver}, tolerance {tol:g}.")
            self._write(_HEADER)

    def record(self, record: np.void) -> None:
        if self._wanted:
            time, number, iteration, constraints, objective, bound, gap = record.item()
            self._write(
                f"{number:>5} {iteration:>9,} {constraints:>9,} {objective:>15.8e} {bound:>15.8e} "
                f"{gap:>8.1e} {time:>7.3f} s"
            )
            if self._status is not None:
                self._status.update(self._task, description=f"round {number + 1}, gap {gap:.1e}")

    def close(self, message: str | None = None) -> None:
        if self._status is not None:
            self._status.stop()
            self._status = None
        if message and self._wanted:
            self._write(message)

    def _write(self, line: str) -> None:
        logger.info(line)
        if self._verbose:
            print(line, file=sys.stderr)
