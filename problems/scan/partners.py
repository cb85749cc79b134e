"""Each point's nearest or farthest partners, exactly, with ties going to the lower index.

The two search loops skip panels by their radii or by their boxes. Both take anchors by rising
position, and improve their rows of `found` and of `scores`, which are squared distances times the
screen's sign.
"""

from functools import cached_property
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from ..rows import Relation
from ..rows.distances import cross_distance
from ..rows.implicit import ClassOrder
from ..support.arrays import Floats, Ints, Singles
from ..support.jit import flat, inlined, kernel
from ..support.memory import require_copies
from ..support.workers import Workers
from .boxes import LEAST_PAIRS_PER_POINT, Boxes, BoxIndex, indexable
from .lanes import (
    LANES,
    farthest_from_box,
    lanes_at_most,
    lanes_below,
    lanes_from,
    lowest_bit,
    nearest_to_box,
)
from .screen import Screen, make_screen

_ANCHORS_PER_SWEEP = 128


class Sorted(NamedTuple):
    """The points by position, class after class."""

    Z: Floats
    row: Ints  # Of the caller's points
    label: Ints
    between: bool


@inlined
def _best_case(radius: float, inner: float, outer: float, sign: float) -> float:
    """Bound sign * distance from below for a whole panel, by the triangle inequality."""
    if sign < 0:
        return -((radius + outer) ** 2) * (1 + 1e-9)
    return max(max(inner - radius, radius - outer) - 1e-9 * (radius + outer), 0.0) ** 2


@inlined
def _insert(found: Ints, scores: Floats, row: int, partner: int, score: float) -> None:
    place = found.shape[1]
    while place > 0 and (
        score < scores[row, place - 1]
        or (score == scores[row, place - 1] and partner < found[row, place - 1])
    ):
        place -= 1
    if place < found.shape[1]:
        for slot in range(found.shape[1] - 1, place, -1):
            found[row, slot], scores[row, slot] = found[row, slot - 1], scores[row, slot - 1]
        found[row, place], scores[row, place] = partner, score


@flat
@kernel
def search_shells(
    points: Sorted,
    screen: Screen,
    radius: Floats,
    inner: Floats,
    outer: Floats,
    anchors: Ints,
    found: Ints,
    scores: Floats,
) -> None:
    """Search points that are sorted by radius, given each panel's `inner` and `outer` one."""
    Z, index, label, between = points
    operands, panels, _, _, unit, sign = screen
    n, last = len(Z), found.shape[1] - 1
    for start in range(0, len(anchors), _ANCHORS_PER_SWEEP):
        stop = min(start + _ANCHORS_PER_SWEEP, len(anchors))
        # Good partners found early rule the most out: the near ones are at a like radius.
        origin = anchors[start] // LANES if sign > 0 else 0
        for step in range(len(panels)):
            panel = (origin + step) % len(panels)
            base = panel * LANES
            low, high = label[base], label[min(base + LANES, n) - 1]
            if not between and (high < label[anchors[start]] or low > label[anchors[stop - 1]]):
                continue
            hopeless = sign < 0 and not between and label[anchors[start]] == low == high
            hopeless &= label[anchors[stop - 1]] == high
            for row in range(start, stop):
                i = anchors[row]
                if (low == label[i] == high) if between else not (low <= label[i] <= high):
                    continue
                if _best_case(radius[i], inner[panel], outer[panel], sign) > scores[row, last]:
                    continue
                hopeless = False
                hits = lanes_below(panels, panel, operands, i, unit * scores[row, last])
                while hits:
                    j = base + lowest_bit(hits)
                    hits &= hits - 1
                    if j < n and j != i and (label[j] != label[i]) == between:
                        _insert(found, scores, row, index[j], sign * cross_distance(Z, Z, i, j))
            if hopeless:  # The class's other panels lie further in.
                break


@kernel
def search_boxes(
    points: Sorted, screen: Screen, boxes: Boxes, anchors: Ints, found: Ints, scores: Floats
) -> None:
    """Search points that are in their index's order, for one leaf's anchors at a time."""
    Z, index, label, between = points
    operands, panels, _, _, unit, sign = screen
    lanes, low, high, low_lanes, high_lanes, box_unit = boxes
    n, last, turns, row = len(Z), found.shape[1] - 1, 1, 0
    while turns < len(low_lanes):
        turns *= 2
    rows, limits = np.empty(LANES, np.int64), np.empty(LANES, np.float32)
    leaf_bounds, bounds = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    while row < len(anchors):
        leaf, least_label, present = anchors[row] // LANES, label[anchors[row]], 0
        for lane in range(LANES):
            limits[lane] = -np.inf
        while row < len(anchors) and anchors[row] // LANES == leaf:
            lane = anchors[row] % LANES
            rows[lane], limits[lane] = row, box_unit * scores[row, last]
            row, present = row + 1, present | 1 << lane
        most_label, loosest = label[anchors[row - 1]], _largest(limits)

        # Counting by exclusive or leads outwards through the tree, so near leaves come early.
        for turn in range(turns):
            block = turn ^ (leaf // LANES)
            if block >= len(low_lanes):
                continue
            begin, end = label[block * LANES**2], label[min((block + 1) * LANES**2, n) - 1]
            if _unrelated(least_label, most_label, begin, end, between):
                continue
            if sign > 0:
                nearest_to_box(low_lanes, high_lanes, block, low, high, leaf, leaf_bounds, 0)
            else:
                farthest_from_box(low_lanes, high_lanes, block, low, high, leaf, leaf_bounds, 0)
            near = lanes_at_most(leaf_bounds, sign, limits, 0, loosest)
            near &= ~lanes_from(len(low) - block * LANES)
            for step in range(LANES if near else 0):
                bit = step ^ (leaf % LANES)
                if not near & (1 << bit) or sign * leaf_bounds[bit] > loosest:
                    continue
                panel, base = block * LANES + bit, (block * LANES + bit) * LANES
                begin, end = label[base], label[min(base + LANES, n) - 1]
                if _unrelated(least_label, most_label, begin, end, between):
                    continue
                if sign > 0:
                    nearest_to_box(lanes, lanes, leaf, low, high, panel, bounds, 0)
                else:
                    farthest_from_box(lanes, lanes, leaf, low, high, panel, bounds, 0)
                hopeful = present & lanes_at_most(bounds, sign, limits, 0, -np.inf)
                improved = False
                while hopeful:
                    lane = lowest_bit(hopeful)
                    hopeful &= hopeful - 1
                    i, own = leaf * LANES + lane, rows[lane]
                    hits = lanes_below(panels, panel, operands, i, unit * scores[own, last])
                    while hits:
                        j = base + lowest_bit(hits)
                        hits &= hits - 1
                        if j < n and j != i and (label[j] != label[i]) == between:
                            _insert(found, scores, own, index[j], sign * cross_distance(Z, Z, i, j))
                            limits[lane], improved = box_unit * scores[own, last], True
                if improved:
                    loosest = _largest(limits)


@inlined
def _largest(limits: Singles) -> float:
    most = limits[0]
    for lane in range(LANES):
        most = max(most, limits[lane])
    return most


@inlined
def _unrelated(least: int, most: int, begin: int, end: int, between: bool) -> bool:
    """Return whether no label from `least` to `most` can pair with one from `begin` to `end`."""
    return (least == most == begin == end) if between else (end < least or begin > most)


_LEAST_ANCHORS = 32
_WORK_PER_TASK = 2**26
# This is counted as if no box were skipped, and most are.
_BOXED_WORK_PER_TASK = 2**32
# A search holds the sorted points, four float32 copies of them, and the classes' sums.
_COPIES_IN_A_SEARCH = 4


class PartnerSearch:
    """Search (n, r) points for partners in the same class, in other classes, or in any."""

    def __init__(self, Z: Floats, labels: Ints, relation: Relation, *, farthest: bool = False):
        self._Z, self._relation, self._sign = Z, relation, -1.0 if farthest else 1.0
        self._classes = np.zeros_like(labels) if relation == "all" else labels

    @cached_property
    def radius(self) -> Floats:
        """Each point's distance from the mean of all, or of its class if its partners are there."""
        if self._relation == "within":
            sizes, order = np.bincount(self._classes), self._classes.argsort(kind="stable")
            # An empty class takes any point for its sum.
            sums = np.add.reduceat(self._Z[order], sizes.cumsum() - sizes)
            offsets = self._Z - (sums / np.maximum(sizes, 1)[:, None])[self._classes]
        else:
            offsets = self._Z - self._Z.mean(axis=0)
        return np.sqrt(np.einsum("if,if->i", offsets, offsets))

    def find(
        self, anchors: Ints, k: int, workers: Workers, beyond: float | None = None
    ) -> tuple[Ints, Floats]:
        """Return each anchor's k best partners and their squared distances, best first.

        Only partners that beat the distance `beyond` count. Missing partners are -1.
        """
        found = np.full((len(anchors), k), -1)
        scores = np.full((len(anchors), k), np.inf if beyond is None else self._sign * beyond)
        index, pairs = None, self._pairs_left(anchors, beyond)
        if pairs.sum() >= LEAST_PAIRS_PER_POINT * len(self._Z) and indexable(self._Z):
            index = BoxIndex(self._Z, ClassOrder.of(self._classes), workers)
        points, screen, position = self._by_radius if index is None else self._sort(index.order)
        order = position[anchors].argsort()
        positions = position[anchors[order]]
        work = pairs[order].cumsum() * screen.anchors.shape[1]
        work //= _WORK_PER_TASK if index is None else _BOXED_WORK_PER_TASK
        # A panel is read once for all the anchors of a task, so none has very few.
        work = work[::_LEAST_ANCHORS]
        cuts = _LEAST_ANCHORS * (1 + (work[1:] > work[:-1]).nonzero()[0])

        def search(part: slice) -> None:
            own = positions[part], found[part], scores[part]
            if index is None:
                search_shells(points, screen, *self._shells, *own)
            else:
                search_boxes(points, screen, index.boxes, *own)

        workers.run(search, starmap(slice, pairwise([0, *cuts.tolist(), len(anchors)])))
        found[order], scores[order] = found.copy(), self._sign * scores
        return found, scores

    def _pairs_left(self, anchors: Ints, beyond: float | None) -> Ints:
        """Return at most how many partners of each anchor the labels and the radii leave."""
        n, pairs = len(self._Z), np.bincount(self._classes)[self._classes[anchors]]
        pairs = n - pairs if self._relation == "between" else pairs
        if self._sign < 0 and beyond is not None and len(anchors) >= LEAST_PAIRS_PER_POINT:
            needed = np.sqrt(max(beyond, 0.0)) - self.radius[anchors]
            pairs = np.minimum(pairs, n - np.sort(self.radius).searchsorted(needed))
        return pairs

    @cached_property
    def _by_radius(self) -> tuple[Sorted, Screen, Ints]:
        """The points by class and then by falling radius, so that each panel is a thin shell."""
        order = (-self.radius).argsort()
        return self._sort(order[self._classes[order].argsort(kind="stable")])

    @cached_property
    def _shells(self) -> tuple[Floats, Floats, Floats]:
        """The radii in that order, and the least and the greatest of each panel."""
        radius = self.radius[self._by_radius[0].row]
        starts = np.arange(0, len(radius), LANES)
        return radius, np.minimum.reduceat(radius, starts), np.maximum.reduceat(radius, starts)

    def _sort(self, order: Ints) -> tuple[Sorted, Screen, Ints]:
        Z, position = self._Z.take(order, axis=0), np.empty_like(order)
        position[order] = np.arange(len(order))
        points = Sorted(Z, order, self._classes[order], self._relation == "between")
        return points, make_screen(Z, self._sign), position


def nearest(
    X: Floats, labels: Ints, k: int, relation: Relation, workers: Workers | None = None
) -> Ints:
    """Return the (n, k) nearest others of each point; -1 where there are too few."""
    require_copies(X, _COPIES_IN_A_SEARCH + 4 * k / X.shape[1])
    return PartnerSearch(X, labels, relation).find(np.arange(len(X)), k, workers or Workers())[0]
