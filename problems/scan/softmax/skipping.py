"""Tiles that leave out the leaves of impostors which are too far away to matter.

Leaving out impostors only lowers the loss, so a tangent stays under it. Each tile also gives a
bound on what it left out, which the objective adds.
"""

from itertools import pairwise

import numpy as np

from ...rows.distances import embed
from ...support.arrays import Bools, Floats, Ints
from ...support.diagonal import Matrix
from ...support.jit import kernel
from ...support.workers import Workers
from ..boxes import LEAST_PAIRS_PER_POINT, Boxes, BoxIndex, indexable
from ..lanes import LANES, nearest_to_box
from .elementary import decay
from .layout import Layout
from .tiles import Block, DistanceTiles, Points, Span, precision

_PROBES = 24  # Tiles from which the work of all is estimated
# What a tile costs beyond its cells, in cells: for itself, and for gathering each of its columns.
_TILE_COST, _COLUMN_COST = 6e4, 20
_UNDERFLOW = 1e-86  # Above any value that `decay` gives as 0
_NEAREST_LEAVES = 2  # Kept however far they are, as a step may bring them near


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

    def block(self, span: Span) -> Block:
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
        return Block(
            tile._replace(class_start=first, class_stop=stop, targets=columns[:0]), columns, excess
        )

    def _kept(self, span: Span) -> tuple[Ints, float]:
        """Return the columns to scan, and a bound on the loss that the others would add."""
        part, n = slice(*span), len(self.layout.candidates)
        leaf, lanes = self._columns[span[0]] // LANES, self._columns[part] % LANES
        bounds = self._index.leaf_bounds(leaf)
        start, stop = self.layout.class_start[span[0]], self.layout.class_stop[span[0]]
        bounds[-(-start // LANES) : len(bounds) if stop == n else stop // LANES] = np.inf
        kept, masses = _near_leaves(
            self._index.boxes, leaf, lanes, self._farthest[part], self.depth, bounds
        )
        columns = (np.flatnonzero(kept)[:, None] * LANES + np.arange(LANES)).ravel()
        # log(1 + a + b) is at most log(1 + a) + b.
        excess = LANES * np.exp(-self.depth) * float(self._weights[part] @ masses)
        return columns[: columns.searchsorted(n)], excess


@kernel
def _near_leaves(
    boxes: Boxes, leaf: int, lanes: Ints, farthest: Floats, depth: float, bounds: Floats
) -> tuple[Bools, Floats]:
    """Return the leaves to keep and, for each anchor, the others' sum of exp(cutoff - distance).

    `bounds` are the least distances between whole boxes, and infinite for the anchors' own class.
    """
    kept, apart = np.zeros(len(bounds), np.bool_), np.empty((1, LANES), np.float32)
    for _ in range(_NEAREST_LEAVES):
        nearest = np.where(kept, np.inf, bounds).argmin()
        kept[nearest] |= bounds[nearest] < np.inf
    cutoffs, masses = np.full(LANES, -np.inf), np.zeros(LANES)
    cutoffs[lanes] = farthest + depth
    highest, shared, scale = cutoffs.max(), 0.0, 1 / boxes.unit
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
    return kept, masses[lanes] + shared + len(bounds) * _UNDERFLOW


@kernel
def _gathered(points: Floats, rows: Ints, centre: Floats) -> Floats:
    out = np.empty((len(rows), len(centre)))
    for k in range(len(rows)):
        for f in range(len(centre)):
            out[k, f] = points[rows[k], f] - centre[f]
    return out
