"""Spread a scan's tiles over a Dask cluster."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

from ..rows import ImplicitSet
from ..scan.embedding import Embedding
from ..scan.sampling import Reservoir, Sampling
from ..scan.tiles import Span, TileScanner, TileSums
from .arrays import Floats

_BATCHES_PER_THREAD = 3
_TILES_PER_BATCH = 64
_RESENDS = 3


@dataclass
class _Data:
    """What the workers keep for a whole solve; Dask would split a tuple into its parts."""

    X: Floats
    rows: tuple[ImplicitSet, ...]


class Cluster:
    """Sends the points and row sets to the workers once, and then only a factor per scan."""

    def __init__(self, client: Any, X: Floats, rows: list[ImplicitSet]):
        self._client, self._data = client, _Data(X, tuple(rows))
        self._remote: Any = None

    def scan(
        self,
        rows: ImplicitSet,
        at: Embedding,
        level: float,
        sampling: Sampling,
        tiles: list[Span],
        check_time: Callable[[], None],
    ) -> Iterator[TileSums]:
        """Yield the tiles' sums in order, as a local scan does."""
        assert at.X is self._data.X
        threads = max(1, sum(self._client.nthreads().values()))
        size = min(_TILES_PER_BATCH, -(-len(tiles) // (_BATCHES_PER_THREAD * threads)))
        batches = [tiles[start : start + size] for start in range(0, len(tiles), max(size, 1))]
        request = (self._data.rows.index(rows), at.factor, level, sampling)
        futures: list[Any] = []
        resends = 0
        try:
            while batches:
                if self._remote is None:
                    self._remote = self._client.scatter(self._data, broadcast=True, hash=False)
                while len(futures) < min(len(batches), _BATCHES_PER_THREAD * threads):
                    arguments = (self._remote, *request, batches[len(futures)])
                    futures.append(self._client.submit(_scan_batch, *arguments, pure=False))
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


def _wait_for(future: Any, check_time: Callable[[], None]) -> list[TileSums]:
    while True:
        check_time()
        try:
            return future.result(timeout=0.2)
        except TimeoutError:
            continue


def _scan_batch(
    data: _Data, which: int, factor: Floats, level: float, sampling: Sampling, tiles: list[Span]
) -> list[TileSums]:
    # Arrays arrive read-only or not, depending on the transport.
    scanner = TileScanner(data.rows[which], Embedding(data.X.copy(), factor), level, sampling)
    reservoir = Reservoir(sampling)
    batch = []
    for span in tiles:
        batch.append(scanner.scan(span, reservoir.cutoff))
        reservoir.add(batch[-1].keys, batch[-1].indices, batch[-1].cutoff)
    return [
        sums._replace(keys=sums.keys[under], indices=sums.indices[under], cutoff=reservoir.cutoff)
        for sums in batch
        for under in [sums.keys < reservoir.cutoff]
    ]
