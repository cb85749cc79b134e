"""Every distance from a run of anchors to the candidates, as one matrix product."""

import threading
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...support.arrays import Floats, Ints
from .kernels import Tile, target_distances
from .layout import Layout

Span = tuple[int, int]

# A product of coordinates errs by the precision times their squared length, and the softmax
# turns that into a relative error. Past these lengths, distances are taken from differences.
_LONGEST: dict[type, float] = {np.float32: 1e4, np.float64: 1e5}
_LARGEST_SINGLE = 1e24  # A squared length that no float32 sum or product overflows on
_CACHED_CELLS, _MOST_CELLS = 2**18, 2**26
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


class Block(NamedTuple):
    """A tile, and where it lies in the table."""

    tile: Tile
    columns: Ints | None = None  # If it does not have all
    excess: float = 0.0  # A bound on the loss that the other columns would add


class DistanceTiles:
    """The table of distances, a tile at a time. With `rough`, it is float32 where that is safe."""

    def __init__(self, layout: Layout, anchors: Points, candidates: Points, *, rough: bool):
        self.layout, self.anchors, self.candidates = layout, anchors, candidates
        self.spans = spans(layout, anchors.doubles.shape[1])
        self._dtype = precision(anchors, candidates, rough)
        self._local = threading.local()

    def near(self, span: Span) -> Floats:
        """Return the margin plus the distance of each of these anchors' targets."""
        starts, own = self.layout.starts[span[0] : span[1] + 1], self.anchors.doubles[slice(*span)]
        found = target_distances(own, self.candidates.doubles, starts, self.layout.targets)
        return self.layout.margin + found

    def block(self, span: Span) -> Block:
        """Return the tile of these anchors, which lasts until this thread's next one."""
        own = Points(self.anchors.doubles[slice(*span)])
        return Block(self._tile(span, own, self.candidates, self._dtype))

    def _tile(self, span: Span, own: Points, others: Points, dtype: type) -> Tile:
        layout, part, operand = self.layout, slice(*span), others.of_type(dtype)
        cells = self._room((len(own.lengths), len(operand)), dtype)
        with np.errstate(over="ignore", invalid="ignore"):  # Only remote points can overflow.
            np.matmul((-2 * own.doubles).astype(dtype, copy=False), operand.T, out=cells)
        if (remote := own.lengths > _LONGEST[dtype]).any():
            from scipy.spatial.distance import cdist

            cells[remote] = cdist(own.doubles[remote], others.doubles, "sqeuclidean")
        starts = layout.starts[span[0] : span[1] + 1]
        targets = slice(starts[0], starts[-1])
        return Tile(
            cells,
            cells.view(f"i{cells.itemsize}"),
            remote,
            own.lengths,
            others.lengths.astype(dtype, copy=False),
            span[0],
            layout.class_start[part],
            layout.class_stop[part],
            starts - starts[0],
            layout.targets[targets],
            layout.weights[targets],
            self.near(span),
        )

    def _room(self, shape: tuple[int, int], dtype: type) -> Floats:
        """Reuse this thread's memory, as fresh pages cost as much as the softmax."""
        size = shape[0] * shape[1] * np.dtype(dtype).itemsize
        if len(getattr(self._local, "buffer", ())) < size:
            self._local.buffer = np.empty(size, np.uint8)
        return self._local.buffer[:size].view(dtype).reshape(shape)


def precision(anchors: Points, candidates: Points, rough: bool) -> type:
    """Return float32 if that will do and few anchors are too long for it, or else float64."""
    if not rough or max(anchors.lengths.max(), candidates.lengths.max()) > _LARGEST_SINGLE:
        return np.float64
    return np.float32 if np.mean(anchors.lengths > _LONGEST[np.float32]) < 0.1 else np.float64
