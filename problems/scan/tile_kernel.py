"""The tuned kernel: screen a tile of pairs in float32, then settle the rest in float64."""

from typing import NamedTuple

import numpy as np

from ..rows.distances import add_pair, cross_distance
from ..support.arrays import Floats, Ints, Singles
from ..support.jit import flat, inlined, kernel
from .lanes import LANES, bit_count, lanes_from, lanes_within, lowest_bit
from .sampling import Sampling, jitter, random_shift, thin
from .screen import Screen

# With this many violated lanes, adding a whole panel is faster than adding them one by one.
_LEAST_IN_BULK = 6


class SetByPosition(NamedTuple):
    """An implicit constraint set at one metric. All arrays are by position, class after class."""

    X: Floats  # (n, p)
    Z: Floats  # (n, r)
    first: Ints  # Position i pairs with first[i] <= j < stop[i]
    stop: Ints
    class_start: Ints
    home: Ints  # The position by which the point's constraints are numbered
    starts: Ints  # By that position: the number of its first constraint, less a pair's `first`
    kinks: Floats  # (n, k): the distance at which each of its constraints turns; -inf if absent
    reaches: Floats  # These three are as `point_reaches` describes them
    boosts: Floats
    radii: Singles
    panel_radii: Singles  # The largest in each
    # A constraint whose key is past this gets no random draw, so it is kept only if under the
    # cutoff.
    horizon: float
    triplets: bool
    wholesale: bool  # Whether mostly violated panels may be added whole
    least_kink: float  # A near pair inside this violates all of its constraints.


class Tile(NamedTuple):
    """The pairs of one task: panels[k] meets the positions rows[begins[k] : ends[k] : step]."""

    top: int  # Every such position is from here to `bottom`
    bottom: int
    panels: Ints
    begins: Ints
    ends: Ints
    step: int
    rows: Ints


class LaplacianProduct(NamedTuple):
    """A Laplacian product on a tile's rows, and then on the other points that it involves."""

    positions: Ints  # (points,)
    X: Floats  # (points, p)
    laplacian: Floats  # (points, p)


class Scratch(NamedTuple):
    """The room in which `scan_tile` works."""

    found: Ints  # (2, height + 1): the rows that pass the screen of a panel, and their lanes
    places: Ints  # (LANES,): of the panel's points among the singles
    by_lane: Floats  # (2 + p, LANES): the bulk's presence, degrees and sums of partners
    degrees: Floats  # Of the bulk's points

    @classmethod
    def of(cls, height: int, points: int, p: int) -> "Scratch":
        found, places = np.empty((2, height + 1), np.int64), np.empty(LANES, np.int64)
        return cls(found, places, np.zeros((2 + p, LANES)), np.zeros(points))


@inlined
def _shift(sampling: Sampling, point: int, panel: int) -> float:
    return random_shift(sampling, (point << 20) + panel + 1)


@flat
@kernel
def scan_tile(
    layout: SetByPosition,
    screen: Screen,
    tile: Tile,
    singles: LaplacianProduct,
    bulk: LaplacianProduct,
    target_counts: Floats,
    keys: Floats,
    indices: Ints,
    sampling: Sampling,
    cutoff: float,
    scratch: Scratch,
) -> tuple[float, int, int, int, int, int, float]:
    """Add up a tile's violated constraints, and sample those near their kinks.

    They go one by one into `singles` and `target_counts`, or a panel at a time into `bulk`.
    Returns the singles' loss, the two kinds' numbers of constraints and then of points, the number
    of keys and indices, and the cutoff.
    """
    X, Z, first, stop, class_start, home, starts, kinks, reaches, boosts, radii = layout[:11]
    _, horizon, triplets, wholesale, least_kink = layout[11:]
    anchors, panels, rounding_bound, panel_rounding, unit, sign = screen
    top, bottom, panel_numbers, begins, ends, step, rows = tile
    positions, local_X, laplacian = singles
    bulk_positions, bulk_X, bulk_laplacian = bulk
    (n, features), slots, height = X.shape, kinks.shape[1], bottom - top
    edge = unit * sign * least_kink
    # Near pairs are wanted out to a multiple of the radius, and far ones from short of the kink.
    least_gain, shifts = (1.0, (0.0, 0.0)) if sign > 0 else (0.0, (edge, edge))
    screened, places, by_lane, bulk_degrees = scratch
    found_points, found_lanes = screened[0], screened[1]
    present, degrees, partner_sums = by_lane[0], by_lane[1], by_lane[2:]
    loss, singly, in_bulk, kept = 0.0, 0, 0, 0
    used = bulk_used = height

    for k in range(len(panel_numbers)):
        panel = panel_numbers[k]
        base, placed, before, found = panel * LANES, 0, in_bulk, np.uint64(0)
        # Nearly all of a scan's pairs end in this loop, so it has no branch that depends on them.
        for entry in range(begins[k], ends[k], 2 * step):
            paired = entry + step < ends[k]
            i, j = rows[np.uint64(entry)], rows[np.uint64(entry + step * paired)]
            gains = (
                least_gain + max(cutoff + _shift(sampling, i, panel), 0.0),
                least_gain + max(cutoff + _shift(sampling, j, panel), 0.0),
            )
            hits, others = lanes_within(panels, panel, anchors, (i, j), radii, gains, shifts)
            found_points[found], found_lanes[found] = i, hits
            found += np.uint64(hits != 0)
            found_points[found], found_lanes[found] = j, others
            found += np.uint64(paired & (others != 0))

        for entry in range(np.int64(found)):
            i = found_points[entry]
            hits = found_lanes[entry] & lanes_from(first[i] - base) & ~lanes_from(stop[i] - base)
            drawn, added = _shift(sampling, i, panel), 0
            if wholesale and bit_count(hits) >= _LEAST_IN_BULK:
                surely = edge - rounding_bound[i] - panel_rounding[panel]
                # Lanes this deep are counted in bulk, and cannot be wanted for the sample.
                depth = max(cutoff + drawn + sampling.bias, 0.0)
                violated, deep = lanes_within(
                    panels,
                    panel,
                    anchors,
                    (i, i),
                    radii,
                    (0.0, -1 - depth),
                    (surely, surely + abs(edge)),
                )
                if bit_count(hits & violated) >= _LEAST_IN_BULK:
                    added = hits & violated
                    hits &= ~(deep & added)
                    in_bulk += bit_count(added)
                    bulk_degrees[i - top] += bit_count(added)
                    for lane in range(LANES):
                        present[lane] = 1.0 if added & (1 << lane) else 0.0
                        degrees[lane] += present[lane]
                    for f in range(features):
                        value = local_X[i - top, f]
                        for lane in range(LANES):
                            partner_sums[f, lane] += value * present[lane]

            while hits:
                lane = lowest_bit(hits)
                hits &= hits - 1
                j, counts = base + lane, not added & (1 << lane)
                rho, violations = cross_distance(Z, Z, i, j), 0
                for side in range(2 if triplets else 1):
                    anchor, other = (j, i) if side else (i, j)
                    for slot in range(slots):
                        residual = sign * (kinks[anchor, slot] - rho)
                        if residual > 0.0 and counts:
                            if not placed & (1 << lane):
                                placed |= 1 << lane
                                places[lane], positions[used] = used, j
                                for f in range(features):
                                    local_X[used, f], laplacian[used, f] = X[j, f], 0.0
                                for f in range(slots):
                                    target_counts[used, f] = 0.0
                                used += 1
                            loss += residual
                            violations += 1
                            target_counts[places[lane] if side else i - top, slot] += 1.0
                        reach = max(reaches[anchor, slot], reaches[other, slots])
                        bonus = max(boosts[anchor, slot], boosts[other, slots])
                        bonus += sampling.bias if residual > 0.0 else 0.0
                        if abs(residual) > max(cutoff + bonus + drawn, 0.0) * reach:
                            continue
                        own, place = home[anchor], home[other]
                        if triplets:
                            size = first[anchor] - class_start[anchor]
                            index = starts[own] + slot * (n - size) + place - (0 if side else size)
                        else:
                            index = starts[min(own, place)] + max(own, place)
                        key = abs(residual) / reach - bonus
                        key = key - (drawn if key < horizon else 0.0) + jitter(index)
                        if key < cutoff:
                            keys[kept], indices[kept] = key, index
                            kept += 1
                            if kept == len(keys):
                                kept, cutoff = thin(keys, indices, kept, sampling.capacity)
                if violations:
                    singly += violations
                    add_pair(laplacian, local_X, i - top, places[lane], violations)

        for lane in range(LANES if in_bulk > before else 0):
            if degrees[lane]:
                bulk_positions[bulk_used] = j = base + lane
                bulk_degrees[bulk_used] = degrees[lane]
                for f in range(features):
                    bulk_X[bulk_used, f] = value = X[j, f]
                    entry = degrees[lane] * value - 2.0 * partner_sums[f, lane]
                    bulk_laplacian[bulk_used, f], partner_sums[f, lane] = entry, 0.0
                bulk_used, degrees[lane] = bulk_used + 1, 0.0

    for i in range(height if in_bulk else 0):
        bulk_positions[i] = top + i
        for f in range(features):
            bulk_X[i, f], bulk_laplacian[i, f] = local_X[i, f], bulk_degrees[i] * local_X[i, f]
    return loss, singly, in_bulk, used, bulk_used, kept, cutoff
