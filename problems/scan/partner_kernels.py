"""The loops of a search for partners, which skip panels by their radii or by their boxes.

Both take anchors by rising position, and improve their rows of `found` and of `scores`, which are
squared distances times the screen's sign.
"""

from typing import NamedTuple

import numpy as np

from ..rows.pair_ops import cross_distance
from ..support.arrays import Floats, Ints, Singles
from ..support.jit import inlined, kernel
from .boxes import Boxes
from .lanes import (
    LANES,
    farthest_from_box,
    lanes_at_most,
    lanes_below,
    lanes_from,
    lowest_bit,
    nearest_to_box,
)
from .screen import Screen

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
