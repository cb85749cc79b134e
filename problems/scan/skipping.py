"""Use the boxes to leave out of a tile the pairs that cannot matter, or that are all violated."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..rows.distances import add_pairs, distances, outer_sum
from ..support.arrays import Floats, Ints, Singles
from ..support.jit import kernel
from .boxes import Boxes, BoxIndex
from .lanes import LANES, farthest_from_box, lanes_at_most, lanes_from, lowest_bit, nearest_to_box
from .sampling import Sampling
from .screen import Screen
from .tile_kernel import SetByPosition, Tile

Span = tuple[int, int, int, int]

# From this stride on, screening a leaf's few chosen points costs less than bounding all of them.
_LEAST_UNBOUNDED_STRIDE = 16
# Bounding a leaf's points costs as much as screening this many of them.
_BOUND_COST = 3
_PILOT_LEAVES = 24
# Boxes are used if they leave at most this share of the work of screening every pair.
_MOST_SHARE = 0.7


class Folded(NamedTuple):
    """Violated pairs, with each leaf that they take whole moved to its mean.

    What that leaves out is the leaf's own scatter, once for each point that met it.
    """

    pairs: int
    distance: float  # The pairs' total
    scatter: Floats  # (p, p)
    leaves: Ints
    meetings: Floats  # For each of those leaves


class BoxFilter:
    """Chooses the pairs of each tile for one scan, whose layout is in the index's order."""

    def __init__(
        self,
        index: BoxIndex,
        layout: SetByPosition,
        screen: Screen,
        sampling: Sampling,
        *,
        folds: bool,
    ):
        self._boxes, self._layout, self._stride = index.boxes, layout, sampling.stride
        self._sign, self._units = screen.sign, index.boxes.unit / screen.unit
        self._edge = screen.sign * index.boxes.unit * layout.kinks[0, 0]
        self._panel_radii = np.pad(layout.panel_radii, (0, -len(index) % LANES))
        self._depth = np.inf
        if folds and not layout.triplets and sampling.stride == 1:
            # Not by the current cutoff, or the order of the sums would depend on the threads.
            wanted = max(sampling.reach, layout.horizon) + sampling.bias
            self._depth = wanted if sampling.capacity else 0.0

    def pays(self) -> bool:
        """Return whether the boxes spare enough work, on a sample of the leaves."""
        first, stop, work, whole = self._layout.first, self._layout.stop, 0.0, 0.0
        for leaf in np.linspace(0, len(self._boxes.low) - 1, _PILOT_LEAVES).astype(int).tolist():
            top, bottom = leaf * LANES, min(leaf * LANES + LANES, len(first))
            span = top, bottom, int(first[top]), int(stop[bottom - 1])
            tile, _, bounded = self._filter(span, 0.0)
            work += int(tile.ends[-1:].sum()) + _BOUND_COST * bounded
            whole += int((stop[top:bottom] - first[top:bottom]).sum()) / LANES / self._stride
        return work <= _MOST_SHARE * whole

    def tile(self, span: Span, cutoff: float) -> tuple[Tile, Folded | None]:
        """Return the pairs to scan under this cutoff, and the sums of those to fold."""
        tile, folds, _ = self._filter(span, cutoff)
        return tile, self._fold(span, folds) if len(folds) else None

    def spread(self, meetings: Floats) -> tuple[float, Floats]:
        """Return the distance and the scatter that `Folded` leaves out, given each leaf's count."""
        leaves, roots = np.flatnonzero(meetings), []
        for points, means in zip((self._layout.Z, self._layout.X), self._means, strict=True):
            root = _by_leaf(points)[leaves] - means[leaves, None]
            root *= np.sqrt(meetings[leaves, None, None])
            roots.append(root.reshape(-1, root.shape[2]))
        return float(np.vdot(roots[0], roots[0])), roots[1].T @ roots[1]

    def _filter(self, span: Span, cutoff: float) -> tuple[Tile, Ints, int]:
        layout, (top, bottom, left, right) = self._layout, span
        width = max(cutoff, layout.horizon)
        count = max(-(-right // LANES) - left // LANES, 0)
        panels, starts = np.empty(count, np.int64), np.empty(count + 1, np.int64)
        rows = np.empty(count * ((bottom - top) // self._stride + 1), np.int64)
        folds = np.empty((count * -(-(bottom - top) // LANES), 3), np.int64)
        rules = _Rules(self._sign, self._edge, self._units, width, self._depth, self._stride)
        arrays = layout.first, layout.stop, layout.radii, self._panel_radii
        count, folded, bounded = _filter(
            self._boxes, *arrays, rules, span, panels, starts, rows, folds
        )
        tile = Tile(top, bottom, panels[:count], starts[:count], starts[1 : count + 1], 1, rows)
        return tile, folds[:folded], bounded

    @cached_property
    def _means(self) -> tuple[Floats, Floats]:
        Z, X = (_by_leaf(points) for points in (self._layout.Z, self._layout.X))
        return Z.mean(axis=1), X.mean(axis=1)

    def _fold(self, span: Span, folds: Ints) -> Folded:
        top, bottom, left, right = span
        own = np.arange(top // LANES, bottom // LANES)
        others = np.arange(left // LANES, right // LANES)
        leaves = np.concatenate([own, others])
        Z, X = (
            np.concatenate([means[leaves], points[top:bottom]])
            for points, means in zip((self._layout.Z, self._layout.X), self._means, strict=True)
        )
        leaf, panel, words = folds[:, 0] - top // LANES, folds[:, 1] - left // LANES, folds[:, 2]
        panel += len(own)
        whole = words == -1
        bits = np.unpackbits(words[~whole].astype("<i8").view(np.uint8), bitorder="little")
        entry, lane = np.divmod(np.flatnonzero(bits), LANES)
        first = np.concatenate([leaf[whole], len(leaves) + leaf[~whole][entry] * LANES + lane])
        second = np.concatenate([panel[whole], panel[~whole][entry]])
        sizes = np.where(first < len(leaves), float(LANES), 1.0)
        meetings = np.zeros(len(leaves))
        meetings += np.bincount(second, sizes, len(leaves))
        meetings += LANES * np.bincount(leaf[whole], minlength=len(leaves))
        laplacian, counts = np.zeros(X.shape), LANES * sizes
        add_pairs(laplacian, X, first, second, counts)
        distance = float(counts @ distances(Z, first, second))
        return Folded(int(counts.sum()), distance, outer_sum(X, laplacian), leaves, meetings)


def _by_leaf(points: Floats) -> Floats:
    """Return the full leaves, as a (leaves, LANES, columns) view."""
    return points[: len(points) // LANES * LANES].reshape(-1, LANES, points.shape[1])


class _Rules(NamedTuple):
    sign: float  # 1 if near pairs are violated, and -1 if far ones are
    edge: float  # A pair's kink, times the sign and the boxes' unit
    units: float  # The boxes' unit over that of the radii
    width: float  # The greatest nearness at which a satisfied constraint is wanted
    depth: float  # And a violated one; infinite if no box is to be folded
    stride: int


@kernel
def _filter(
    boxes: Boxes,
    first: Ints,
    stop: Ints,
    radii: Singles,
    panel_radii: Singles,
    rules: _Rules,
    span: Span,
    panels: Ints,
    starts: Ints,
    rows: Ints,
    folds: Ints,
) -> tuple[int, int, int]:
    """List a tile's panels, the rows that each must meet, and (leaf, panel, lanes) to fold.

    Returns the numbers of panels, of folds, and of leaves whose points were bounded one by one.
    """
    points, low, high, low_lanes, high_lanes, _ = boxes
    sign, edge, units, width, depth, stride = rules
    top, bottom, left, right = span
    first_leaf, leaves = top // LANES, (bottom - top + LANES - 1) // LANES
    words, bounds = np.empty(leaves, np.int64), np.empty(LANES, np.float32)
    no_limits = np.full(LANES, -np.inf, np.float32)
    gain = 1.0 / (units * (1.0 + width))
    far_limit = edge + width * max(units * radii[0], -edge)
    chosen = 0
    for lane in range(0, LANES, stride):
        chosen |= 1 << lane
    count = listed = folded = bounded = starts[0] = 0

    for block in range(left // LANES**2, (right + LANES**2 - 1) // LANES**2):
        met = 0
        for k in range(leaves):
            leaf = first_leaf + k
            begin = max(first[leaf * LANES], left) // LANES - block * LANES
            end = min(stop[min(leaf * LANES + LANES, bottom) - 1], right)
            word = lanes_from(begin) & ~lanes_from((end + LANES - 1) // LANES - block * LANES)
            if word and sign > 0:
                nearest_to_box(low_lanes, high_lanes, block, low, high, leaf, bounds, 0)
                word &= lanes_at_most(bounds, gain, panel_radii, block, panel_radii[leaf])
            elif word:
                farthest_from_box(low_lanes, high_lanes, block, low, high, leaf, bounds, 0)
                word &= lanes_at_most(bounds, -1.0, no_limits, 0, far_limit)
            words[k] = word
            met |= word

        while met:
            bit = lowest_bit(met)
            met &= met - 1
            panel, base = block * LANES + bit, (block * LANES + bit) * LANES
            diagonal = 0.0
            for f in range(low.shape[1] if depth < 1.0 else 0):
                diagonal += np.float64(high[panel, f] - low[panel, f]) ** 2
            for k in range(leaves):
                if not words[k] & (1 << bit):
                    continue
                leaf = first_leaf + k
                start, end = leaf * LANES, min(leaf * LANES + LANES, bottom)
                word = ~lanes_from(end - start)
                if stride > 1:
                    offset = (panel - start) % stride
                    word &= chosen << offset if offset < LANES else 0
                if stride < _LEAST_UNBOUNDED_STRIDE:
                    bounded += 1
                    if sign > 0:
                        nearest_to_box(points, points, leaf, low, high, panel, bounds, 0)
                        word &= lanes_at_most(bounds, gain, radii, leaf, panel_radii[panel])
                    else:
                        farthest_from_box(points, points, leaf, low, high, panel, bounds, 0)
                        word &= lanes_at_most(bounds, -1.0, no_limits, 0, far_limit)
                # No point is nearer to a box's farthest corner than half the diagonal.
                if word and depth < 1.0 and (sign < 0 or diagonal < 4.0 * edge):
                    radius = max(units * max(panel_radii[leaf], panel_radii[panel]), abs(edge))
                    unwanted = edge - depth * radius - (radius - abs(edge)) if depth else edge
                    if sign > 0:
                        farthest_from_box(points, points, leaf, low, high, panel, bounds, 0)
                    else:
                        nearest_to_box(points, points, leaf, low, high, panel, bounds, 0)
                    deep = word & lanes_at_most(bounds, sign, no_limits, 0, unwanted - 1e-30)
                    if deep and first[end - 1] <= base and base + LANES <= stop[start]:
                        folds[folded, 0], folds[folded, 1], folds[folded, 2] = leaf, panel, deep
                        folded, word = folded + 1, word & ~deep
                while word:
                    rows[listed] = start + lowest_bit(word)
                    listed, word = listed + 1, word & (word - 1)
            if listed > starts[count]:
                panels[count], starts[count + 1] = panel, listed
                count += 1
    return count, folded, bounded
