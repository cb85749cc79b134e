"""A builder's part of a solve's options: its threads, its share of the time, and its log."""

import math

from ...problems.builders.budget import Budget
from ...problems.support.clock import clock
from ..options import Options
from .log import Log

_SHARE_OF_TIME = 0.5  # The solve needs the rest, and many more scans than its builder.
_LEAST_SECONDS = 0.25  # So that no limit, however short, changes a small problem
_SECONDS_BETWEEN_LINES = 2.0


def building_budget(options: Options) -> Budget:
    """Return the budget of a builder that starts now, and whose problem is solved next."""
    seconds = math.inf if options.time_limit is None else _SHARE_OF_TIME * options.time_limit
    deadline = clock() + max(seconds, _LEAST_SECONDS)
    return Budget(options.n_jobs, deadline, report=_Progress(Log(options.verbose)))


class _Progress:
    """Log each step as it begins, and then how far it has come."""

    def __init__(self, log: Log):
        self._log, self._last = log, clock()

    def __call__(self, step: str, share: float) -> None:
        if share == 0 or clock() - self._last > _SECONDS_BETWEEN_LINES:
            self._last = clock()
            self._log.write(f"{step.capitalize()}{f': {share:.0%}' if share else ''}")
