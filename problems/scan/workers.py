"""Where a scan's tasks run, and when they must stop."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from ..clock import clock

if TYPE_CHECKING:
    from .cluster import Cluster

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")


class OutOfTime(Exception):
    """The deadline passed between two tasks."""


@dataclass
class Workers:
    """Threads, an optional cluster, and a deadline on `clock`."""

    threads: int = 1
    deadline: float = math.inf
    cluster: "Cluster | None" = None
    _pool: ThreadPoolExecutor | None = None  # Kept, as starting threads costs a short task's time

    def check_time(self) -> None:
        if clock() > self.deadline:
            raise OutOfTime

    def map(self, work: Callable[[Task], Outcome], tasks: Iterable[Task]) -> Iterator[Outcome]:
        """Yield outcomes in task order, so that sums do not depend on the thread count."""
        tasks = list(tasks)
        if self.threads == 1 or len(tasks) < 2:
            for task in tasks:
                self.check_time()
                yield work(task)
            return
        self._pool = self._pool or ThreadPoolExecutor(self.threads)
        running: deque[Future[Outcome]] = deque()
        try:
            for task in tasks:
                running.append(self._pool.submit(work, task))
                if len(running) > 2 * self.threads:
                    self.check_time()
                    yield running.popleft().result()
            while running:
                self.check_time()
                yield running.popleft().result()
        finally:
            wait([future for future in running if not future.cancel()])

    def close(self) -> None:
        """End the threads."""
        if self._pool is not None:
            self._pool.shutdown()
