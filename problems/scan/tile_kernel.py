"""The tuned kernel: screen a tile of pairs in float32, then settle the rest in float64."""

from typing import NamedTuple

import numpy as np

from ..rows.pair_ops import add_pair, cross_distance
from ..support.arrays import Floats, Ints, Singles
from ..support.jit import inlined, kernel
from .lanes import LANES, bit_count, lanes_below, lanes_below_each, lanes_within, lowest_bit
from .sampling import Sampling, head_start, jitter, thin
from .screen import Screen

# With this many violated lanes, adding a whole panel is faster than adding them one by one.
_CROWDED = 6


class Layout(NamedTuple):
    """An implicit constraint set at one metric. All arrays are by position in class order."""

    Z: Floats  # (n, r)
    first: Ints  # Position i pairs with first[i] <= j < stop[i]
    stop: Ints
    class_start: Ints
    starts: Ints  # The number of each position's first constraint
    kinks: Floats  # (n, k): the distance at which each of its constraints turns; -inf if absent
    reaches: Floats  # These three are as `point_reaches` describes them
    boosts: Floats
    radii: Singles
    triplets: bool
    wholesale: bool  # Whether crowded panels may be added whole


class Tile(NamedTuple):
    """One task's points and sums. Local numbers count its rows first, then its columns."""

    row_start: int
    row_stop: int
    column_start: int
    column_stop: int
    X: Floats  # (points, p)
    laplacian: Floats  # (points, p), from the pairs added one by one
    crowd_laplacian: Floats  # (points, p), from the panels added whole
    target_counts: Floats  # (points, k): the violated triplets of each target
    keys: Floats
    indices: Ints


@inlined
def _lanes_from(lane: int) -> int:
    return -1 if lane <= 0 else 0 if lane >= LANES else -1 << lane


@inlined
def _lead(sampling: Sampling, point: int, panel: int) -> float:
    return head_start(sampling, (point << 20) + panel + 1)


@kernel
def _screen_panel(
    screen: Screen,
    radii: Singles,
    panel: int,
    points: range,
    sampling: Sampling,
    cutoff: float,
    edge: float,
    found_points: Ints,
    found_lanes: Ints,
) -> int:
    """List the points that may need a look in this panel, with their lanes; return how many.

    Nearly all of a scan's pairs end here, so the loop has no branch that depends on them.
    """
    anchors, panels, count = screen.anchors, screen.panels, np.uint64(0)
    for i in points:
        width = max(cutoff + _lead(sampling, i, panel), 0.0)
        if screen.sign > 0:
            hits = lanes_within(panels, panel, anchors, i, radii, 1.0 + width)
        else:
            hits = lanes_below(panels, panel, anchors, i, edge + width * max(radii[0], -edge))
        found_points[count], found_lanes[count] = i, hits
        count += np.uint64(hits != 0)
    return int(count)


@kernel
def scan_tile(
    layout: Layout, screen: Screen, tile: Tile, sampling: Sampling, cutoff: float
) -> tuple[float, int, int, int, float]:
    """Fill the tile's sums and sample.

    Returns the loss and number of the violated constraints added one by one, the number added
    in whole panels, the number of constraints kept, and the cutoff.
    """
    Z, first, stop, class_start, starts, kinks, reaches, boosts, radii, triplets, wholesale = layout
    anchors, panels, rounding_bound, panel_rounding, unit, sign = screen
    row_start, row_stop, column_start, column_stop = tile[:4]
    X, laplacian, crowd_laplacian, target_counts, keys, indices = tile[4:]
    to_local = row_stop - row_start - column_start
    n, features, stride = len(Z), X.shape[1], sampling.stride
    edge, slots = unit * sign * kinks[0, 0], kinks.shape[1]
    found_points, found_lanes = np.empty((2, row_stop - row_start), np.int64)
    present, degrees = np.empty(LANES), np.zeros(LANES)
    partner_sums, row_degrees = np.zeros((features, LANES)), np.zeros(row_stop - row_start)
    loss, singly, crowded, kept = 0.0, 0, 0, 0
    top = bottom = row_start

    for panel in range(column_start // LANES, (column_stop + LANES - 1) // LANES):
        base, crowded_before = panel * LANES, crowded
        while top < row_stop and stop[top] <= base:
            top += 1
        while bottom < row_stop and first[bottom] < base + LANES:
            bottom += 1
        widest = 0.0
        for lane in range(base, base + LANES):
            widest = max(widest, radii[lane])
        points = range(top + (panel - top) % stride, bottom, stride)
        found = _screen_panel(
            screen, radii, panel, points, sampling, cutoff, edge, found_points, found_lanes
        )
        for entry in range(found):
            i = found_points[entry]
            hits = found_lanes[entry] & _lanes_from(first[i] - base) & ~_lanes_from(stop[i] - base)
            lead = _lead(sampling, i, panel)

            added = 0
            if wholesale and bit_count(hits) >= _CROWDED:
                surely = edge - rounding_bound[i] - panel_rounding[panel]
                # Lanes this deep are counted with the crowd, and cannot be wanted for the sample.
                depth = max(cutoff + lead + sampling.favour, 0.0)
                radius = max(radii[i], widest, abs(edge))
                unwanted = surely - depth * radius - (radius - abs(edge))
                violated, deep = lanes_below_each(panels, panel, anchors, i, surely, unwanted)
                if bit_count(hits & violated) >= _CROWDED:
                    added = hits & violated
                    hits &= ~deep
                    crowded += bit_count(added)
                    row_degrees[i - row_start] += bit_count(added)
                    for lane in range(LANES):
                        present[lane] = 1.0 if added & (1 << lane) else 0.0
                        degrees[lane] += present[lane]
                    for f in range(features):
                        value = X[i - row_start, f]
                        for lane in range(LANES):
                            partner_sums[f, lane] += value * present[lane]

            while hits:
                lane = lowest_bit(hits)
                hits &= hits - 1
                j = base + lane
                rho, violations = cross_distance(Z, Z, i, j), 0
                for side in range(2 if triplets else 1):
                    anchor, other, local = (j, i, j + to_local) if side else (i, j, i - row_start)
                    for slot in range(slots):
                        residual = sign * (kinks[anchor, slot] - rho)
                        if residual > 0.0 and not added & (1 << lane):
                            loss += residual
                            violations += 1
                            target_counts[local, slot] += 1.0
                        reach = max(reaches[anchor, slot], reaches[other, slots])
                        bonus = lead + max(boosts[anchor, slot], boosts[other, slots])
                        bonus += sampling.favour if residual > 0.0 else 0.0
                        if abs(residual) > max(cutoff + bonus, 0.0) * reach:
                            continue
                        rivals = n - (first[anchor] - class_start[anchor])
                        place = i if side else j - first[i] + (class_start[i] if triplets else 0)
                        index = starts[anchor] + slot * rivals + place
                        key = abs(residual) / reach - bonus + jitter(index)
                        if key < cutoff:
                            keys[kept], indices[kept] = key, index
                            kept += 1
                            if kept == len(keys):
                                kept, cutoff = thin(keys, indices, kept, sampling.capacity)
                if violations:
                    singly += violations
                    add_pair(laplacian, X, i - row_start, j + to_local, violations)

        if crowded > crowded_before:
            for lane in range(min(LANES, column_stop - base)):
                j = base + lane + to_local
                for f in range(features):
                    crowd_laplacian[j, f] = degrees[lane] * X[j, f] - 2.0 * partner_sums[f, lane]
                    partner_sums[f, lane] = 0.0
                degrees[lane] = 0.0

    if crowded:
        for i in range(row_stop - row_start):
            for f in range(features):
                crowd_laplacian[i, f] = row_degrees[i] * X[i, f]
    return loss, singly, crowded, kept, cutoff
