"""Every distance from a run of anchors to the candidates, as one matrix product."""

import threading
from functools import cached_property

import numpy as np

from ...support.arrays import Floats, Ints
from .kernels import Tile, target_distances
from .layout import Layout

Span = tuple[int, int]

# A product of coordinates errs by the precision times their squared length, and the softmax
# turns that into a relative error. Past these lengths, distances are taken from differences.
_LONGEST = {np.float32: 1e4, np.float64: 1e5}
_CACHED_CELLS, _MOST_CELLS = 2**18, 2**25
_TALLEST = 512


def spans(layout: Layout, width: int) -> list[Span]:
    """Cut the anchors into tiles, for points of this width. Threads do not change them.

    A product is fast if the tile is tall, and the softmax if it stays in the cache.
    """
    count, columns = len(layout.anchors), len(layout.candidates)
    height = min(max(2 * width, 32), _TALLEST, _MOST_CELLS // columns)
    height = max(height, _CACHED_CELLS // columns, 1)
    return [(top, min(top + height, count)) for top in range(0, count, height)]


class Points:
    """Points in float64, with what every product with them needs."""

    def __init__(self, points: Floats):
        self.doubles = np.ascontiguousarray(points, np.float64)
        self.lengths = np.einsum("if,if->i", self.doubles, self.doubles)

    @classmethod
    def mapped(cls, points: Floats, centre: Floats, scale: float) -> "Points":
        """Return (points - centre) * scale, with one copy."""
        moved = points - centre
        moved *= scale
        return cls(moved)

    @classmethod
    def both_sides(cls, layout: Layout, Z: Floats) -> tuple["Points", "Points"]:
        """Return the anchors and the candidates among the (n, r) points."""
        candidates = cls(rows_of(Z, layout.candidates))
        same = np.array_equal(layout.anchors, layout.candidates)
        return candidates if same else cls(rows_of(Z, layout.anchors)), candidates

    @cached_property
    def _singles(self) -> Floats:
        return self.doubles.astype(np.float32)  # type: ignore[return-value]

    def of_type(self, dtype: type) -> Floats:
        return self._singles if dtype is np.float32 else self.doubles


def rows_of(X: Floats, rows: Ints) -> Floats:
    """Return X[rows], and spare the copy if they are consecutive."""
    if len(rows) and (np.diff(rows) == 1).all():
        return X[rows[0] : rows[-1] + 1]
    return X.take(rows, axis=0)


class DistanceTiles:
    """The table of distances, a tile at a time. With `rough`, it is float32 where that is safe."""

    def __init__(self, layout: Layout, anchors: Points, candidates: Points, *, rough: bool):
        self.layout, self.anchors, self.candidates = layout, anchors, candidates
        longer = max((each.lengths / len(each.lengths)).sum() for each in (anchors, candidates))
        self.dtype: type = (
            np.float32 if rough and longer <= _LONGEST[np.float32] / 10 else np.float64
        )
        self._remote = anchors.lengths > _LONGEST[self.dtype]
        self._operand = candidates.of_type(self.dtype)
        self._lengths: Floats = candidates.lengths.astype(self.dtype)
        self._local = threading.local()

    def near(self, span: Span) -> Floats:
        """Return the margin plus the distance of each of these anchors' targets."""
        starts, own = self.layout.starts[span[0] : span[1] + 1], self.anchors.doubles[slice(*span)]
        found = target_distances(own, self.candidates.doubles, starts, self.layout.targets)
        return self.layout.margin + found

    def tile(self, span: Span) -> Tile:
        """Return the tile of these anchors, which lasts until this thread's next one."""
        layout, part, height = self.layout, slice(*span), span[1] - span[0]
        if len(getattr(self._local, "buffer", ())) < height:
            self._local.buffer = np.empty((height, len(self._operand)), self.dtype)
        own, remote = self.anchors.doubles[part], self._remote[part]
        with np.errstate(over="ignore", invalid="ignore"):  # Only remote points can overflow.
            left: Floats = (-2 * own).astype(self.dtype, copy=False)
            cells = np.matmul(left, self._operand.T, out=self._local.buffer[:height])
        if remote.any():
            from scipy.spatial.distance import cdist

            cells[remote] = cdist(own[remote], self.candidates.doubles, "sqeuclidean")
        starts = layout.starts[span[0] : span[1] + 1]
        targets = slice(starts[0], starts[-1])
        return Tile(
            cells,
            cells.view(f"i{cells.itemsize}"),
            remote,
            self.anchors.lengths[part],
            self._lengths,
            span[0],
            layout.class_start[part],
            layout.class_stop[part],
            starts - starts[0],
            layout.targets[targets],
            layout.weights[targets],
            self.near(span),
        )
