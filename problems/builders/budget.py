"""The threads and the time that a builder's scans may use, and where they report progress.

A builder's arguments say what the problem is, so these reach it through a context variable.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ..support.arrays import Ints
from ..support.clock import clock
from ..support.errors import DataWarning, warn
from ..support.workers import OutOfTime, Workers

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

# All pairs of this many points take milliseconds, and give a percentile to a few percent.
SAMPLE_SIZE = 500
# A scan's pace is trusted once it has used this share of its time.
_TRIAL_SHARE = 0.1


@dataclass
class Budget(Workers):
    """Workers that report their progress, and give up a scan that will miss the deadline."""

    report: Callable[[str, float], None] = lambda step, share: None
    _step: str = ""

    def map(self, work: Callable[[Task], Outcome], tasks: Iterable[Task]) -> Iterator[Outcome]:
        tasks, began = list(tasks), clock()
        for done, outcome in enumerate(super().map(work, tasks), 1):
            yield outcome
            share, used, allowed = done / len(tasks), clock() - began, self.deadline - began
            self.report(self._step, share)
            if share < 1 and used > max(share, _TRIAL_SHARE) * allowed:
                raise OutOfTime

    def attempt(
        self, step: str, exact: Callable[[Workers], Outcome], sampled: Callable[[Workers], Outcome]
    ) -> Outcome:
        """Return the exact outcome or, with a warning if that takes too long, the sampled one."""
        self._step = step
        self.report(step, 0.0)
        try:
            self.check_time()
            return exact(self)
        except OutOfTime:
            warn(
                f"time_limit leaves too little time for {step} on all the points, so a sample was "
                "used. The certificate is for the problem that this gave.",
                DataWarning,
            )
        with closing(Workers(self.threads)) as workers:
            return sampled(workers)


_current: ContextVar[Budget] = ContextVar("budget")


def current_budget() -> Budget:
    """Return the budget of the enclosing `within`, or else one thread with no deadline."""
    return _current.get(None) or Budget()


@contextmanager
def within(budget: Budget) -> Iterator[None]:
    """Make the builders that this thread calls use the budget."""
    token = _current.set(budget)
    try:
        yield
    finally:
        _current.reset(token)
        budget.close()


def sample_of(n: int) -> Ints:
    """Return the numbers of a few of n points, in order, and the same each time."""
    return np.sort(np.random.default_rng(0).choice(n, min(n, SAMPLE_SIZE), replace=False))
