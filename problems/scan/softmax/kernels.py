"""The compiled loops of the softmax. They call each other, so they share a file."""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from ...support.arrays import Floats, Ints
from ...support.jit import emitted, inlined, summing_kernel

_LANES = 16  # The sampler's groups come in multiples of this, which fills whole vectors.
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples, modulo 1, are evenly spread.
_USUAL_DISTANCE = 30.0  # To the nearest impostor. Past it, half the draws use a flatter softmax.
_FILL = 0.75  # The share of a point's draws that is near enough to all of them


@emitted
def _decay(_: Any, x: Any) -> Any:
    """Return exp(-x) to x's precision, or 0 where it is negligible, for x not far under 0.

    The C library's exp is a call, which keeps a loop from using vector instructions.
    """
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
def _least(row: Floats, bits: Ints, scratch: Floats, scratch_bits: Ints) -> float:
    """Return the least distance. Floats over 0 order as their bits do, and integers vectorise."""
    lowest = bits[0]
    for k in range(len(row)):
        lowest = min(lowest, bits[k])
    scratch_bits[0] = lowest
    return scratch[0]


@inlined
def _sum(values: Floats) -> float:
    total = 0.0
    for k in range(len(values)):
        total += values[k]
    return total


@inlined
def _target_loss(near: Floats, crowd: float, slopes: Floats) -> tuple[float, float]:
    """Return the mean of log(1 + exp(near + crowd)) and its slope in `crowd`; fill in `slopes`."""
    loss = pressure = 0.0
    for slot in range(len(near)):
        excess = near[slot] + crowd
        small = math.exp(-abs(excess))
        loss += max(excess, 0.0) + math.log1p(small)
        slopes[slot] = (1.0 if excess > 0 else small) / ((1 + small) * len(near))
        pressure += slopes[slot]
    return loss / max(len(near), 1), pressure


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


class Anchors(NamedTuple):
    """The points of one tile."""

    position: Ints
    class_start: Ints  # The columns of the anchor's own class
    class_stop: Ints
    targets: Ints  # How many it has
    near: Floats  # (anchors, k): the margin plus the distance of each target


class TileWeights(NamedTuple):
    """What `weigh_tile` fills in."""

    losses: Floats
    target_slopes: Floats  # (anchors, k)
    scales: Floats  # An anchor's weights, times this, are minus the loss's slopes in its distances
    counts: Ints  # Of the impostors drawn
    drawn: Ints  # (anchors, room)
    log_counts: Floats  # The log of how many impostors each drawn one stands for


@summing_kernel
def weigh_tile(
    tile: Floats, bits: Ints, anchors: Anchors, draws: int, fewest: float, out: TileWeights
) -> None:
    """Replace a tile's distances by softmax weights, and draw impostors in proportion to them."""
    scratch_bits = np.empty(1, bits.dtype)
    scratch = scratch_bits.view(tile.dtype)
    # Enough groups that few hold two heavy weights, and few enough to be quick to search.
    width = max(int(math.sqrt(tile.shape[1] * draws)), 8 * draws, 16 * _LANES) // _LANES * _LANES
    groups = np.empty(min(width, tile.shape[1]), tile.dtype)
    tempered = np.empty(tile.shape[1], tile.dtype)
    for a in range(len(tile)):
        row, targets = tile[a], anchors.targets[a]
        row[anchors.class_start[a] : anchors.class_stop[a]] = np.inf
        least = _least(row, bits[a], scratch, scratch_bits)
        # A step changes long distances by more, so impostors from further behind can overtake.
        remote = draws > 0 and least > _USUAL_DISTANCE
        if remote:
            rate = tile.dtype.type(_USUAL_DISTANCE / least)
            for k in range(len(row)):
                tempered[k] = _decay((row[k] - least) * rate)
        groups[:] = 0
        for start in range(0, len(row), len(groups)):
            part = row[start : start + len(groups)]
            for k in range(len(part)):
                part[k] = _decay(part[k] - least)
                groups[k] += part[k]
        total = mass = _sum(groups)
        crowd = math.log(total) - least
        loss, pressure = _target_loss(anchors.near[a, :targets], crowd, out.target_slopes[a])
        out.losses[a], out.scales[a] = loss, pressure / total
        if draws == 0 or targets == 0:
            continue
        chances, wanted = row, max(draws * math.sqrt(pressure), fewest)
        if remote:
            groups[:], boost = 0, _sum(tempered) / total
            for k in range(len(row)):
                tempered[k] += boost * row[k]
                groups[k % len(groups)] += tempered[k]
            chances, mass = tempered, _sum(groups)
        threshold = _threshold(groups, mass, wanted)
        phase = anchors.position[a] * _GOLDEN % 1.0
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


@summing_kernel
def sampled_loss(
    distances: Floats,
    log_counts: Floats,
    margin: float,
    targets: Ints,
    impostors: Ints,
    slopes: Floats,
) -> float:
    """Return the loss over listed pairs, and fill in its slopes.

    Point i owns the target pairs from targets[i] to targets[i + 1], and likewise its impostors.
    """
    total = 0.0
    for i in range(len(targets) - 1):
        start, stop = impostors[i], impostors[i + 1]
        far, weights, least, mass = distances[start:stop], slopes[start:stop], np.inf, 0.0
        counted = log_counts[start - impostors[0] :]
        for k in range(len(far)):
            weights[k] = far[k] - counted[k]
            least = min(least, weights[k])
        for k in range(len(far)):
            weights[k] = _decay(weights[k] - least)
            mass += weights[k]
        own = slice(targets[i], targets[i + 1])
        if len(far):
            crowd = math.log(mass) - least
            loss, pressure = _target_loss(distances[own], crowd + margin, slopes[own])
            total += loss
            for k in range(len(far)):
                weights[k] *= -pressure / mass
    return total


@summing_kernel
def climb_ladder(tile: Floats, bits: Ints, anchors: Anchors, crowds: Floats, means: Floats) -> None:
    """Fill in log sum exp(-s rho) and the softmax's mean rho, for s = 1, 2, 4, ... by squaring."""
    scratch_bits, weights = np.empty(1, bits.dtype), np.empty(tile.shape[1], tile.dtype)
    scratch, zero, tiny = scratch_bits.view(tile.dtype), tile.dtype.type(0), tile.dtype.type(1e-12)
    for a in range(len(tile)):
        row = tile[a]
        row[anchors.class_start[a] : anchors.class_stop[a]] = 1e30
        least = _least(row, bits[a], scratch, scratch_bits)
        for k in range(len(row)):
            row[k] -= least
            weights[k] = _decay(row[k])
        for rung in range(crowds.shape[1]):
            total = moment = zero
            for k in range(len(row)):
                weight = weights[k]
                total += weight
                moment += weight * row[k]
                weights[k] = weight * weight if weight > tiny else zero
            crowds[a, rung] = math.log(np.float64(total)) - least * 2.0**rung
            means[a, rung] = least + moment / total
