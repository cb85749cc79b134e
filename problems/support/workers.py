"""Where a scan's tasks run, on threads or on a Dask cluster, and when they must stop."""

import logging
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, TypeVar

from .arrays import Floats
from .blas_threads import limit_this_thread, one_blas_thread
from .clock import clock

_BATCHES_PER_THREAD = 3
_TILES_PER_BATCH = 64
_RESENDS = 3
# This is enough for a local worker to start. A queued job may take hours.
_PATIENCE_SECONDS = 5.0

_preparing = threading.Lock()
_log = logging.getLogger("marginratio")


class _NoWorkers(RuntimeError):
    """The cluster has had no worker for a while."""


@dataclass
class _Data:
    """What the workers keep for a whole solve; Dask would split a tuple into its parts."""

    X: Floats
    sets: tuple[object, ...]
    prepared: tuple[int, Callable[[list[Any]], list[Any]]] | None = None  # The latest scan's

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the prepared scan behind when Dask moves or spills the data."""
        return _Data, (self.X, self.sets)


class Cluster:
    """Sends the points and constraint sets to the workers once, and then a factor per scan.

    While it has no workers, the tiles are scanned in this process, with the same result.
    """

    def __init__(self, client: Any, X: Floats, sets: Iterable[object]):
        self._client, self._data = client, _Data(X, tuple(sets))
        self._remote: Any = None
        self._scans = 0
        self._greeting: Any = None  # A task that stays queued while the cluster has no workers

    def map(
        self,
        prepare: Callable[..., Callable[[list[Any]], list[Any]]],
        constraints: object,
        request: tuple[Any, ...],
        tiles: list[Any],
        check_time: Callable[[], None],
    ) -> Iterator[Any]:
        """Yield the tiles' outcomes in order.

        Each worker calls `prepare(X, constraints, *request)` once, and passes batches of tiles to
        the function that this returns.
        """
        self._scans += 1
        self._connect(check_time)
        threads = max(1, sum(self._client.nthreads().values()))
        size = min(_TILES_PER_BATCH, -(-len(tiles) // (_BATCHES_PER_THREAD * threads)))
        batches = [tiles[start : start + size] for start in range(0, len(tiles), max(size, 1))]
        request = (self._scans, prepare, self._data.sets.index(constraints), *request)
        futures: list[Any] = []
        resends = 0
        try:
            while batches:
                if not self._connect(check_time):
                    check_time()
                    yield from _run(self._data, batches.pop(0), *request)
                    continue
                while len(futures) < min(len(batches), _BATCHES_PER_THREAD * threads):
                    arguments = (self._remote, batches[len(futures)], *request)
                    futures.append(self._client.submit(_run, *arguments, pure=False))
                try:
                    yield from self._wait_for(futures[0], check_time)
                    del futures[0], batches[0]
                except (CancelledError, _NoWorkers):
                    # Dask reruns a dead worker's tasks, but not if it held the only copy of X.
                    self._client.cancel(futures)
                    self._remote, futures, resends = None, [], resends + 1
                    if resends > _RESENDS:
                        raise
        finally:
            self._data.prepared = None
            if futures:
                self._client.cancel(futures)

    def _connect(self, check_time: Callable[[], None]) -> bool:
        """Give the workers the data unless they have it; return false if there are none."""
        if self._remote is not None:
            return True
        if not self._client.nthreads():
            if self._greeting is not None:
                return False
            _log.warning("Waiting for the Dask cluster's first worker.")
        # `scatter` would wait past the limit, and an adaptive cluster grows only for tasks.
        self._greeting = self._client.submit(list, pure=False)
        try:
            self._wait_for(self._greeting, check_time)
        except _NoWorkers:
            _log.warning("The Dask cluster has no workers. Scanning here until it has one.")
            return False
        self._greeting = None
        self._remote = self._client.scatter(self._data, broadcast=True, hash=False)
        return True

    def _wait_for(self, future: Any, check_time: Callable[[], None]) -> list[Any]:
        last_seen = clock()
        while True:
            check_time()
            try:
                return future.result(timeout=0.2)
            except TimeoutError:
                if self._client.nthreads():
                    last_seen = clock()
                elif clock() - last_seen > _PATIENCE_SECONDS:
                    raise _NoWorkers from None


def _run(
    data: _Data, tiles: list[Any], scan: int, prepare: Callable[..., Any], which: int, *request: Any
) -> list[Any]:
    with one_blas_thread():
        with _preparing:
            if data.prepared is None or data.prepared[0] != scan:
                data.prepared = None  # Free the last scan's arrays first.
                # Arrays arrive read-only or not, depending on the transport.
                data.prepared = scan, prepare(data.X.copy(), data.sets[which], *request)
            work = data.prepared[1]
        return work(tiles)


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
