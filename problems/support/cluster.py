"""Spread a scan's tiles over a Dask cluster."""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

from .arrays import Floats

_BATCHES_PER_THREAD = 3
_TILES_PER_BATCH = 64
_RESENDS = 3


@dataclass
class _Data:
    """What the workers keep for a whole solve; Dask would split a tuple into its parts."""

    X: Floats
    sets: tuple[object, ...]


class Cluster:
    """Sends the points and constraint sets to the workers once, and then a factor per scan."""

    def __init__(self, client: Any, X: Floats, sets: Iterable[object]):
        self._client, self._data = client, _Data(X, tuple(sets))
        self._remote: Any = None

    def map(
        self,
        work: Callable[..., list[Any]],
        constraints: object,
        request: tuple[Any, ...],
        tiles: list[Any],
        check_time: Callable[[], None],
    ) -> Iterator[Any]:
        """Yield, in order, what `work(X, constraints, *request, some tiles)` lists."""
        self._send_data(check_time)
        threads = max(1, sum(self._client.nthreads().values()))
        size = min(_TILES_PER_BATCH, -(-len(tiles) // (_BATCHES_PER_THREAD * threads)))
        batches = [tiles[start : start + size] for start in range(0, len(tiles), max(size, 1))]
        request = (work, self._data.sets.index(constraints), *request)
        futures: list[Any] = []
        resends = 0
        try:
            while batches:
                self._send_data(check_time)
                while len(futures) < min(len(batches), _BATCHES_PER_THREAD * threads):
                    arguments = (self._remote, *request, batches[len(futures)])
                    futures.append(self._client.submit(_run, *arguments, pure=False))
                try:
                    yield from _wait_for(futures[0], check_time)
                    del futures[0], batches[0]
                except CancelledError:
                    # Dask reruns a dead worker's tasks, but not if it held the only copy of X.
                    self._remote, futures, resends = None, [], resends + 1
                    if resends > _RESENDS:
                        raise
        finally:
            if futures:
                self._client.cancel(futures)

    def _send_data(self, check_time: Callable[[], None]) -> None:
        """Wait for a worker, within the time limit, unless the workers have the data already."""
        if self._remote is not None:
            return
        if not self._client.nthreads():
            logging.getLogger("marginratio").warning("Waiting for the Dask cluster's first worker.")
        # `scatter` would wait past the limit, and an adaptive cluster grows only for tasks.
        greeting = self._client.submit(list, pure=False)
        try:
            _wait_for(greeting, check_time)
            self._remote = self._client.scatter(self._data, broadcast=True, hash=False)
        finally:
            greeting.release()


def _wait_for(future: Any, check_time: Callable[[], None]) -> list[Any]:
    while True:
        check_time()
        try:
            return future.result(timeout=0.2)
        except TimeoutError:
            continue


def _run(data: _Data, work: Callable[..., list[Any]], which: int, *request: Any) -> list[Any]:
    # Arrays arrive read-only or not, depending on the transport.
    return work(data.X.copy(), data.sets[which], *request)
