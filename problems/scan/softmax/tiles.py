"""Every distance from a run of anchors, as one matrix product."""

import threading

import numpy as np

from ...rows import Impostors
from ...rows.distances import distances
from ...support.arrays import Floats, Ints
from .kernels import Anchors

Span = tuple[int, int]

# A product of coordinates errs by the precision times their squared length, and the softmax
# turns that into a relative error. Past these lengths, distances are taken from differences.
_LONGEST = {np.float32: 1e4, np.float64: 1e5}
_CACHED_CELLS, _MOST_CELLS = 2**18, 2**24


def spans(n: int, width: int) -> list[Span]:
    """Cut n anchors into tiles. Threads do not change them.

    A product is fast if the tile is tall, and the softmax if it stays in the cache.
    """
    height = max(min(max(2 * width, 32), 256, _MOST_CELLS // n), _CACHED_CELLS // n, 1)
    return [(top, min(top + height, n)) for top in range(0, n, height)]


class DistanceTiles:
    """The (n, r) points Z in class order. With `rough`, tiles are float32 where that is safe."""

    def __init__(self, constraints: Impostors, Z: Floats, *, rough: bool):
        self.classes = constraints._classes
        anchor, slot, target = constraints._target_pairs()
        near = np.zeros(constraints.targets.shape)
        near[anchor, slot] = constraints.margin + distances(Z, anchor, target)
        order = self.classes.order
        self.near, self.targets = near[order], np.bincount(anchor, minlength=len(Z))[order]
        self._Z = Z = Z.take(order, axis=0)
        lengths = np.einsum("if,if->i", Z, Z)
        single = rough and lengths.mean() <= _LONGEST[np.float32] / 10
        self.dtype: type = np.float32 if single else np.float64
        self._remote = lengths > _LONGEST[self.dtype]
        self._operand = np.empty((len(Z), Z.shape[1] + 2), self.dtype)
        self._operand[:, :-2], self._operand[:, -2], self._operand[:, -1] = Z, lengths, 1.0
        self._local = threading.local()

    def tile(self, span: Span) -> tuple[Floats, Ints, Anchors]:
        """Return the distances, their bits and their anchors, until this thread's next tile."""
        part, height = slice(*span), span[1] - span[0]
        if len(getattr(self._local, "buffer", ())) < height:
            self._local.buffer = np.empty((height, len(self._Z)), self.dtype)
        own = self._operand[part]
        left = np.hstack([-2 * own[:, :-2], own[:, :-3:-1]])
        with np.errstate(over="ignore", invalid="ignore"):  # Only remote points can overflow.
            tile = np.matmul(left, self._operand.T, out=self._local.buffer[:height])
        if (remote := self._remote[part]).any():
            from scipy.spatial.distance import cdist

            tile[remote] = cdist(self._Z[part][remote], self._Z, "sqeuclidean")
        own_class = self.classes.class_start[part], self.classes.class_stop[part]
        anchors = Anchors(np.arange(*span), *own_class, self.targets[part], self.near[part])
        return tile, tile.view(f"i{tile.itemsize}"), anchors
