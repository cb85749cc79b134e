"""The compiled loops over a tile of distances.

The exponential and the softplus are written out, as a library call would stop a loop vectorising.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from ...support.arrays import Bools, Floats, Ints
from ...support.jit import emitted, flat, inlined, summing_kernel

_LOG_DEGREE = 31  # Here the series of atanh(1 / 3) reaches float64's precision.


@emitted
def decay(_: Any, x: Any) -> Any:
    """Return exp(-x) to x's precision, or 0 where it is negligible, for x not far under 0."""
    # The cuts leave room to multiply the result by a small number, and stay clear of subnormals.
    degree, mantissa, cut = (6, 23, 40.0) if x.bitwidth == 32 else (12, 52, 200.0)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        real, whole = args[0].type, ir.IntType(x.bitwidth)

        def multiply_add(a: Any, b: Any, c: Any) -> Any:
            return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

        # Adding this rounds to a whole number, and leaves it in the lowest bits.
        rounder = real(1.5 * 2**mantissa)
        shifted = multiply_add(args[0], real(-1 / math.log(2)), rounder)
        halvings = builder.fsub(shifted, rounder)
        rest = multiply_add(halvings, real(math.log(2)), args[0])
        series = real((-1) ** degree / math.factorial(degree))
        for power in reversed(range(degree)):
            series = multiply_add(series, rest, real((-1) ** power / math.factorial(power)))
        exponent = builder.shl(builder.bitcast(shifted, whole), whole(mantissa))
        value = builder.bitcast(builder.add(builder.bitcast(series, whole), exponent), real)
        return builder.select(builder.fcmp_ordered("<", args[0], real(cut)), value, real(0.0))

    return x(x), generate


@inlined
def softplus(excess: float) -> tuple[float, float]:
    """Return log(1 + exp(excess)) and its slope."""
    # A whole loss may be tiny, so this goes on past `decay`'s cut, to where float64 ends.
    small = decay(abs(excess) / 4) ** 4
    ratio = small / (2 + small)  # log(1 + small) is twice its inverse hyperbolic tangent.
    series = 0.0
    for power in range(_LOG_DEGREE, 0, -2):
        series = series * (ratio * ratio) + 1 / power
    slope = (1.0 if excess > 0 else small) / (1 + small)
    return (0.0 if excess < 0 else excess) + 2 * ratio * series, slope


_LANES = 16  # The sampler's groups come in multiples of this, which fills whole vectors.
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples, modulo 1, are evenly spread.
# If the nearest impostor is farther than this, half the draws use a flatter softmax.
_USUAL_DISTANCE = 30.0
# The threshold is good enough once it gives this share of a point's draws.
_FILL = 0.75
# This stands for an infinite distance, which a weight of 0 would turn into NaN.
_EXCLUDED = 1e30


class DistanceTile(NamedTuple):
    """Some anchors, against the candidates. See `Layout` for the fields that it shares."""

    cells: Floats  # (anchors, candidates): -2 times the points' products, at first
    bits: Ints  # The cells, read as integers
    finished: Bools  # The rows that hold distances already
    own_lengths: Floats  # Squared
    lengths: Floats  # Of the candidates, in the cells' precision
    first: int  # The first anchor's place among all
    class_start: Ints
    class_stop: Ints
    starts: Ints
    targets: Ints  # May be empty, if all lie in their anchors' classes
    weights: Floats
    near: Floats  # The margin plus the distance of each target


@inlined
def _finish_row(tile: DistanceTile, a: int) -> float:
    """Make a row hold its anchor's distances to impostors alone, and return the least."""
    row, bits, lengths = tile.cells[a], tile.bits[a], tile.lengths
    row[tile.class_start[a] : tile.class_stop[a]] = np.inf
    for slot in range(tile.starts[a], min(tile.starts[a + 1], len(tile.targets))):
        row[tile.targets[slot]] = np.inf
    if not tile.finished[a]:
        own = row.dtype.type(tile.own_lengths[a])
        for k in range(len(row)):
            row[k] += lengths[k] + own
    # Floats over 0 order as their bits do, and a minimum of integers vectorises.
    lowest = bits[0]
    for k in range(len(row)):
        lowest = min(lowest, bits[k])
    first, bits[0] = bits[0], lowest  # The row's first cell turns those bits back into a float.
    least, bits[0] = row[0], first
    return least


@summing_kernel
def target_distances(anchors: Floats, candidates: Floats, starts: Ints, targets: Ints) -> Floats:
    """Return the squared distance from each of the anchors to each of its targets."""
    out = np.empty(starts[-1] - starts[0])
    for a in range(len(anchors)):
        for slot in range(starts[a], starts[a + 1]):
            total, j = 0.0, targets[slot]
            for f in range(anchors.shape[1]):
                total += (anchors[a, f] - candidates[j, f]) ** 2
            out[slot - starts[0]] = total
    return out


@inlined
def _sum(values: Floats) -> float:
    total = 0.0
    for k in range(len(values)):
        total += values[k]
    return total


@inlined
def _target_loss(
    near: Floats, weights: Floats, log_sum: float, slopes: Floats
) -> tuple[float, float]:
    """Return the weighted sum of log(1 + exp(near + log_sum)), and the total of its `slopes`."""
    loss = total_slope = 0.0
    for slot in range(len(near)):
        excess = near[slot] + log_sum
        small = math.exp(-abs(excess))
        loss += weights[slot] * (max(excess, 0.0) + math.log1p(small))
        slopes[slot] = weights[slot] * (1.0 if excess > 0 else small) / (1 + small)
        total_slope += slopes[slot]
    return loss, total_slope


@inlined
def _threshold(weights: Floats, total: float, wanted: float) -> float:
    """Return a threshold at which `_draw` gives nearly `wanted` draws, and no more.

    A few weights may hold nearly all of the mass. A step pushes just those impostors away, so
    the ones behind them must be drawn too.
    """
    real = weights.dtype.type
    threshold = real(total / wanted)
    while True:
        certain = rest = real(0)
        for k in range(len(weights)):
            above = weights[k] >= threshold
            certain += real(1) if above else real(0)
            rest += real(0) if above else weights[k]
        if not (rest > 0 and certain + rest / threshold < _FILL * wanted):
            return threshold
        threshold = real(rest / (wanted - certain))


@inlined
def _draw(weights: Floats, groups: Floats, threshold: float, phase: float, drawn: Ints) -> int:
    """Draw each weight with probability min(weight / threshold, 1), by systematic sampling.

    `groups` holds the sums of every len(groups)-th weight, so most weights are never read.
    Return the number drawn, which may be more than `drawn` has room for.
    """
    count, carried = 0, phase * threshold
    for group in range(len(groups)):
        if carried + groups[group] < threshold:
            carried += groups[group]
            continue
        for k in range(group, len(weights), len(groups)):
            carried += min(weights[k], threshold)
            if carried >= threshold and weights[k] > 0:
                carried -= threshold
                drawn[min(count, len(drawn) - 1)] = k
                count += 1
    return count


class TileWeights(NamedTuple):
    """What `weigh_tile` fills in."""

    losses: Floats
    target_slopes: Floats
    scales: Floats  # An anchor's weights, times this, are minus the loss's slopes in its distances
    counts: Ints  # Of the impostors drawn
    drawn: Ints  # (anchors, room)
    log_counts: Floats  # The log of how many impostors each drawn one stands for


def scratch_rows(cells: Floats, draws: int) -> tuple[Floats, Floats]:
    """Return room for a row's weights, and for the sums of their groups."""
    # There are enough groups that few hold two heavy weights, and few enough to search quickly.
    width = max(int(math.sqrt(cells.shape[1] * draws)), 8 * draws, 16 * _LANES) // _LANES * _LANES
    return np.empty_like(cells[0]), np.empty_like(cells[0, :width])


@flat
@summing_kernel
def weigh_tile(
    tile: DistanceTile,
    draws: int,
    fewest: float,
    offset: float,
    out: TileWeights,
    tempered: Floats,
    groups: Floats,
) -> None:
    """Replace a tile's cells by softmax weights, and draw impostors in proportion to them.

    The last two arguments come from `scratch_rows`.
    """
    cells = tile.cells
    for a in range(len(cells)):
        row, own = cells[a], slice(tile.starts[a], tile.starts[a + 1])
        least = _finish_row(tile, a)
        # A step changes long distances by more, so impostors from further behind can overtake.
        remote = draws > 0 and least > _USUAL_DISTANCE
        if remote:
            rate = cells.dtype.type(_USUAL_DISTANCE / least)
            for k in range(len(row)):
                tempered[k] = decay((row[k] - least) * rate)
        groups[:] = 0
        for start in range(0, len(row), len(groups)):
            part = row[start : start + len(groups)]
            for k in range(len(part)):
                part[k] = decay(part[k] - least)
                groups[k] += part[k]
        total = mass = _sum(groups)
        out.losses[a], total_slope = _target_loss(
            tile.near[own], tile.weights[own], math.log(total) - least, out.target_slopes[own]
        )
        out.scales[a] = total_slope / total
        if draws == 0:
            continue
        chances = row
        wanted = max(draws * math.sqrt(total_slope / _sum(tile.weights[own])), fewest)
        if remote:
            groups[:], boost = 0, cells.dtype.type(_sum(tempered) / total)
            for start in range(0, len(row), len(groups)):
                part, sharp = tempered[start : start + len(groups)], row[start:]
                for k in range(len(part)):
                    part[k] += boost * sharp[k]
                    groups[k] += part[k]
            chances, mass = tempered, _sum(groups)
        threshold = _threshold(groups, mass, wanted)
        phase = (offset + (tile.first + a) * _GOLDEN) % 1.0
        while True:
            count = _draw(chances, groups, threshold, phase, out.drawn[a])
            if count <= out.drawn.shape[1]:
                break
            threshold += threshold
        estimate = 0.0
        for k in range(count):
            out.log_counts[a, k] = max(threshold / chances[out.drawn[a, k]], 1.0)
            estimate += out.log_counts[a, k] * row[out.drawn[a, k]]
        # Make the sample's sum the true one, unless it missed most of the weight.
        for k in range(count):
            out.log_counts[a, k] = math.log(out.log_counts[a, k] * total / max(estimate, total / 4))
        out.counts[a] = count


@flat
@summing_kernel
def log_sums_by_scale(tile: DistanceTile, log_sums: Floats, means: Floats, weights: Floats) -> None:
    """Fill in log sum exp(-s rho) and the softmax's mean rho, for s = 1, 2, 4, ... by squaring."""
    cells, real = tile.cells, tile.cells.dtype.type
    zero, tiny, finite = real(0), real(1e-12), real(_EXCLUDED)
    for a in range(len(cells)):
        row, least = cells[a], _finish_row(tile, a)
        for k in range(len(row)):
            row[k] = min(row[k] - least, finite)
            weights[k] = decay(row[k])
        for power in range(log_sums.shape[1]):
            total = moment = zero
            for k in range(len(row)):
                weight = weights[k]
                total += weight
                moment += weight * row[k]
                weights[k] = weight * weight if weight > tiny else zero
            log_sums[a, power] = math.log(np.float64(total)) - least * 2.0**power
            means[a, power] = least + moment / total
