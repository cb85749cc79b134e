"""The distances from a run of anchors to all candidates, or to those near enough to matter.

Leaving out impostors only lowers the loss, so a tangent stays under it. A tile that leaves some out
also gives a bound on their part, which the objective adds.
"""

import threading
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...rows.distances import embed
from ...support.arrays import Bools, Floats, Ints, Singles
from ...support.diagonal import Matrix
from ...support.jit import flat, kernel
from ...support.workers import Workers
from ..boxes import LEAST_PAIRS_PER_POINT, Boxes, BoxIndex, indexable
from ..lanes import LANES, nearest_to_box
from .kernels import DistanceTile, decay, target_distances
from .layout import Layout

Span = tuple[int, int]

# A product of coordinates errs by the precision times their squared length, and the softmax
# turns that into a relative error. Past these lengths, distances are taken from differences.
_LONGEST: dict[type, float] = {np.float32: 1e4, np.float64: 1e5}
# Up to this squared length, no float32 sum or product overflows.
_LARGEST_SINGLE = 1e24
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


class PlacedTile(NamedTuple):
    """A tile, and where it lies in the table."""

    tile: DistanceTile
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

    def block(self, span: Span) -> PlacedTile:
        """Return the tile of these anchors, which lasts until this thread's next one."""
        own = Points(self.anchors.doubles[slice(*span)])
        return PlacedTile(self._tile(span, own, self.candidates, self._dtype))

    def _tile(self, span: Span, own: Points, others: Points, dtype: type) -> DistanceTile:
        layout, part, operand = self.layout, slice(*span), others.of_type(dtype)
        cells = self._room((len(own.lengths), len(operand)), dtype)
        with np.errstate(over="ignore", invalid="ignore"):  # Only remote points can overflow.
            np.matmul((-2 * own.doubles).astype(dtype, copy=False), operand.T, out=cells)
        if (remote := own.lengths > _LONGEST[dtype]).any():
            from scipy.spatial.distance import cdist

            cells[remote] = cdist(own.doubles[remote], others.doubles, "sqeuclidean")
        starts = layout.starts[span[0] : span[1] + 1]
        targets = slice(starts[0], starts[-1])
        return DistanceTile(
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


# The work of all tiles is estimated from this many.
_PROBES = 24
# Beyond its cells, a tile costs this many for itself, and this many for gathering each column.
_TILE_COST, _COLUMN_COST = 6e4, 20
# This is above any value that `decay` gives as 0.
_UNDERFLOW = 1e-86
# This many leaves are kept however far they are, as a step may bring them near.
_NEAREST_LEAVES = 2


def may_skip(layout: Layout, Z: Floats) -> bool:
    """Say whether an index of the (n, r) points is worth trying."""
    return (
        layout.classes is not None and len(layout.anchors) >= LEAST_PAIRS_PER_POINT and indexable(Z)
    )


class Indexed:
    """The (n, p) points at a (p, r) factor, and their layout, in the order of a spatial index.

    The same arguments give the same order on any machine, if `axes` are among them.
    """

    def __init__(
        self,
        layout: Layout,
        X: Floats,
        factor: Matrix,
        workers: Workers,
        axes: Floats | None = None,
    ):
        assert layout.classes is not None
        Z = embed(np.ascontiguousarray(X), factor)
        self.index = BoxIndex(Z, layout.classes, workers, axes)
        self.layout = layout.reordered(self.index.order)
        self.sides = Points.both_sides(self.layout, Z)
        self.columns = np.argsort(self.index.order)[self.layout.anchors]  # Of the anchors


class SkippingTiles(DistanceTiles):
    """A tile has one leaf's anchors of one class, against the leaves that are near any of them.

    A leaf is left out if, for each of those anchors, its box is `depth` farther than every target.
    """

    def __init__(self, indexed: Indexed, depth: float, *, rough: bool):
        super().__init__(indexed.layout, *indexed.sides, rough=rough)
        self.axes, self.depth = indexed.index.axes, depth
        self._index, self._columns, self._rough = indexed.index, indexed.columns, rough
        layout, count = self.layout, len(self._columns)
        self._near = super().near((0, count))
        self._farthest = np.maximum.reduceat(self._near, layout.starts[:-1])
        self._weights = layout.totals(layout.weights)
        changes = np.diff(self._columns // LANES) | np.diff(layout.class_start)
        tops = [0, *(1 + np.flatnonzero(changes)).tolist(), count]
        self.spans = list(pairwise(tops))

    def cost(self) -> float:
        """Estimate the work of a scan, in the cells of a dense one."""
        probes = self.spans[:: max(len(self.spans) // _PROBES, 1)]
        cells = sum(len(self._kept(s)[0]) * (s[1] - s[0] + _COLUMN_COST) for s in probes)
        return len(self.spans) * (cells / len(probes) + _TILE_COST)

    def near(self, span: Span) -> Floats:
        return self._near[self.layout.starts[span[0]] : self.layout.starts[span[1]]]

    def block(self, span: Span) -> PlacedTile:
        columns, excess = self._kept(span)
        own = self.anchors.doubles[slice(*span)]
        centre = own[len(own) // 2]  # Products lose no digits to the leaf's own position.
        others = Points(_gathered(self.candidates.doubles, columns, centre))
        anchors = Points(own - centre)
        own_class = columns.searchsorted(
            [self.layout.class_start[span[0]], self.layout.class_stop[span[0]]]
        )
        tile = self._tile(span, anchors, others, precision(anchors, others, self._rough))
        first, stop = (np.full(len(own), each) for each in own_class)
        return PlacedTile(
            tile._replace(class_start=first, class_stop=stop, targets=columns[:0]), columns, excess
        )

    def _kept(self, span: Span) -> tuple[Ints, float]:
        """Return the columns to scan, and a bound on the loss that the others would add."""
        part, n = slice(*span), len(self.layout.candidates)
        leaf, lanes = self._columns[span[0]] // LANES, self._columns[part] % LANES
        bounds = self._index.leaf_bounds(leaf)
        start, stop = self.layout.class_start[span[0]], self.layout.class_stop[span[0]]
        bounds[-(-start // LANES) : len(bounds) if stop == n else stop // LANES] = np.inf
        kept, nearest = np.zeros(len(bounds), bool), bounds.argpartition(_NEAREST_LEAVES - 1)
        kept[nearest[:_NEAREST_LEAVES]] = bounds[nearest[:_NEAREST_LEAVES]] < np.inf
        cutoffs, masses = np.full(LANES, -np.inf), np.zeros(LANES)
        cutoffs[lanes], apart = self._farthest[part] + self.depth, np.empty((1, LANES), np.float32)
        shared = _near_leaves(self._index.boxes, leaf, cutoffs, bounds, kept, masses, apart)
        columns = (np.flatnonzero(kept)[:, None] * LANES + np.arange(LANES)).ravel()
        # log(1 + a + b) is at most log(1 + a) + b.
        excess = LANES * np.exp(-self.depth) * float(self._weights[part] @ (masses[lanes] + shared))
        return columns[: columns.searchsorted(n)], excess


@flat
@kernel
def _near_leaves(
    boxes: Boxes,
    leaf: int,
    cutoffs: Floats,
    bounds: Floats,
    kept: Bools,
    masses: Floats,
    apart: Singles,
) -> float:
    """Add to the leaves that are `kept`, and sum the others' exp(cutoff - distance) in each lane.

    `bounds` are the least distances between whole boxes, and infinite for the anchors' own class.
    Return the part of that sum that all lanes share.
    """
    highest, shared, scale = -np.inf, 0.0, 1 / boxes.unit
    for lane in range(LANES):
        highest = max(highest, cutoffs[lane])
    for other in range(len(bounds)):
        if kept[other] or bounds[other] == np.inf:
            continue
        if bounds[other] >= highest:
            shared += decay(bounds[other] - highest)
            continue
        nearest_to_box(boxes.points, boxes.points, leaf, boxes.low, boxes.high, other, apart, 0)
        inside = False
        for lane in range(LANES):
            inside |= apart[0, lane] * scale < cutoffs[lane]
        kept[other] = inside
        if not inside:
            for lane in range(LANES):
                masses[lane] += decay(apart[0, lane] * scale - cutoffs[lane])
    return shared + len(bounds) * _UNDERFLOW


@kernel
def _gathered(points: Floats, rows: Ints, centre: Floats) -> Floats:
    out = np.empty((len(rows), len(centre)))
    for k in range(len(rows)):
        for f in range(len(centre)):
            out[k, f] = points[rows[k], f] - centre[f]
    return out
