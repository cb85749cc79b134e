"""The tuned kernel: screen a tile of pairs in float32, then settle the rest in float64."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Singles
from ..jit import inlined, kernel
from .lanes import LANES, bit_count, lanes_below, lowest_bit, panel_products
from .pair_ops import add_pair, cross_distance
from .sampling import Sampling, head_start, jitter, thin
from .screen import Screen

# With this many violated lanes, adding a whole panel is faster than adding them one by one.
_CROWDED = 6


class Layout(NamedTuple):
    """An implicit row set at one metric. All arrays are by position in class order."""

    Z: Floats  # (n, r)
    first: Ints  # Position i pairs with first[i] <= j < stop[i]
    stop: Ints
    class_start: Ints
    starts: Ints  # The number of each position's first row
    kinks: Floats  # (n, k): the distance at which each of its rows turns; -inf if absent
    radii: Singles  # Its largest kink, in the screen's units, padded to whole panels
    floor: float  # Added to a kink to measure nearness, in case it is 0
    triplets: bool
    wholesale: bool  # Whether crowded panels may be added whole


class Tile(NamedTuple):
    """One task's points and sums. Local numbers count its rows first, then its columns."""

    row_start: int
    row_stop: int
    column_start: int
    column_stop: int
    X: Floats  # (points, p)
    forces: Floats  # (points, p), from the pairs added one by one
    crowd_forces: Floats  # (points, p), from the panels added whole
    target_counts: Floats  # (points, k): the violated triplets of each target
    keys: Floats
    indices: Ints


@inlined
def _lanes_from(lane: int) -> int:
    return -1 if lane <= 0 else 0 if lane >= LANES else -1 << lane


@kernel
def scan_tile(
    layout: Layout, screen: Screen, tile: Tile, sampling: Sampling, cutoff: float
) -> tuple[float, int, int, int, float]:
    """Fill the tile's sums and sample.

    Returns the loss and number of the violated rows added one by one, the number added
    in whole panels, the number of rows kept, and the cutoff.
    """
    Z, first, stop, class_start, starts, kinks, radii, floor, triplets, wholesale = layout
    anchors, panels, doubt, panel_doubt, unit, sign = screen
    row_start, row_stop, column_start, column_stop = tile[:4]
    X, forces, crowd_forces, target_counts, keys, indices = tile[4:]
    to_local = row_stop - row_start - column_start
    n, features, stride = len(Z), X.shape[1], sampling.stride
    edge, scale = unit * sign * kinks[0, 0], unit * (max(kinks[0, 0], 0.0) + floor)
    bounds = np.empty(LANES, np.float32)
    present, degrees = np.empty(LANES), np.zeros(LANES)
    partner_sums, row_degrees = np.zeros((features, LANES)), np.zeros(row_stop - row_start)
    loss, singly, crowded, kept = 0.0, 0, 0, 0

    for panel in range(column_start // LANES, (column_stop + LANES - 1) // LANES):
        base, crowded_before = panel * LANES, crowded
        for i in range(row_start + (panel - row_start) % stride, row_stop, stride):
            if first[i] >= base + LANES:
                break
            if stop[i] <= base:
                continue
            panel_products(bounds, panels, panel, anchors, i)
            lead = head_start(sampling, i * len(panels) + panel + 1)
            reach = max(cutoff + lead, 0.0)
            if triplets:
                gain, own = np.float32(1.0 + reach), radii[i]
                for lane in range(LANES):
                    bounds[lane] -= gain * max(own, radii[np.uint64(base + lane)])
                hits = lanes_below(bounds, 0.0)
            else:
                hits = lanes_below(bounds, edge + reach * scale)
            if not hits:
                continue
            hits &= _lanes_from(first[i] - base) & ~_lanes_from(stop[i] - base)

            added = 0
            if wholesale and bit_count(hits) >= _CROWDED:
                surely = edge - doubt[i] - panel_doubt[panel]
                violated = hits & lanes_below(bounds, surely)
                if bit_count(violated) >= _CROWDED:
                    added, depth = violated, max(cutoff + lead + sampling.favour, 0.0)
                    hits &= ~(added & lanes_below(bounds, surely - depth * scale))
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
                    anchor, local = (j, j + to_local) if side else (i, i - row_start)
                    for slot in range(kinks.shape[1]):
                        kink = kinks[anchor, slot]
                        residual = sign * (kink - rho)
                        if residual > 0.0 and not added & (1 << lane):
                            loss += residual
                            violations += 1
                            target_counts[local, slot] += 1.0
                        size = max(kink, 0.0) + floor
                        bonus = lead + (sampling.favour if residual > 0.0 else 0.0)
                        if abs(residual) > max(cutoff + bonus, 0.0) * size:
                            continue
                        rivals = n - (first[anchor] - class_start[anchor])
                        place = i if side else j - first[i] + (class_start[i] if triplets else 0)
                        index = starts[anchor] + slot * rivals + place
                        key = abs(residual) / size - bonus + jitter(index)
                        if key < cutoff:
                            keys[kept], indices[kept] = key, index
                            kept += 1
                            if kept == len(keys):
                                kept, cutoff = thin(keys, indices, kept, sampling.capacity)
                if violations:
                    singly += violations
                    add_pair(forces, X, i - row_start, j + to_local, violations)

        if crowded > crowded_before:
            for lane in range(min(LANES, column_stop - base)):
                j = base + lane + to_local
                for f in range(features):
                    crowd_forces[j, f] = degrees[lane] * X[j, f] - 2.0 * partner_sums[f, lane]
                    partner_sums[f, lane] = 0.0
                degrees[lane] = 0.0

    if crowded:
        for i in range(row_stop - row_start):
            for f in range(features):
                crowd_forces[i, f] = row_degrees[i] * X[i, f]
    return loss, singly, crowded, kept, cutoff
