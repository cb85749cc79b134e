"""Where a scan's tasks run, and when they must stop."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import TypeVar

from .blas_threads import limit_this_thread
from .clock import clock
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
    cluster: Cluster | None = None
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
        if self._pool is None:
            self._pool = ThreadPoolExecutor(self.threads - 1, initializer=limit_this_thread)
        queue: deque[tuple[Task, Future[Outcome]]] = deque()
        try:
            for task in tasks:
                queue.append((task, self._pool.submit(work, task)))
                if len(queue) > 4 * self.threads:
                    yield self._oldest(work, queue)
            while queue:
                yield self._oldest(work, queue)
        finally:
            wait([future for _, future in queue if not future.cancel()])

    def run(self, work: Callable[[Task], object], tasks: Iterable[Task]) -> None:
        """Finish tasks that each write their own part of a result."""
        deque(self.map(work, tasks), maxlen=0)

    def _oldest(
        self, work: Callable[[Task], Outcome], queue: deque[tuple[Task, Future[Outcome]]]
    ) -> Outcome:
        """Return the first task's outcome. Waking a thread is slow, so this one works meanwhile."""
        for place in range(len(queue)):
            self.check_time()
            if queue[0][1].done():
                break
            task, future = queue[place]
            if future.cancel():
                queue[place] = task, Future()
                queue[place][1].set_result(work(task))
        return queue.popleft()[1].result()

    def close(self) -> None:
        """End the threads."""
        if self._pool is not None:
            self._pool.shutdown()
