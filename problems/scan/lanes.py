"""Vector instructions for the scan, written as LLVM vectors that any CPU can lower.

LLVM does not turn a comparison loop into a bit mask by itself, nor keep 64 running sums
in registers. These few intrinsics do.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..rows.distances import broadcast
from ..support.arrays import Singles
from ..support.jit import emitted, inlined

LANES = 64
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
# This is ten times the relative rounding of a float32 sum over 64 axes and of its limit.
_BOX_MARGIN = 2.0**-14


def empty_lanes(panels: int, lines: int) -> Singles:
    """Return a (panels, lines, LANES) array in which no vector load straddles two cache lines."""
    size = panels * lines * LANES
    spare = np.empty(size + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:size].reshape(panels, lines, LANES)


def _address(builder: Any, array: Any, line: Any) -> Any:
    start = builder.gep(array.data, [builder.mul(line, line.type(LANES))])
    return builder.bitcast(start, _VECTOR.as_pointer())


def _load(builder: Any, array: Any, line: Any) -> Any:
    return builder.load(_address(builder, array, line), align=4)


def _larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


def _products(builder: Any, panels: Any, panel: Any, anchors: Any, *rows: Any) -> list[Any]:
    """Emit panels[panel, 0] + anchors[row, 0] + anchors[row, 1:] @ panels[panel, 1:] by row."""
    width = builder.extract_value(anchors.shape, 1)

    def operands(feature: Any) -> list[tuple[Any, Any]]:
        line = _load(builder, panels, builder.add(builder.mul(panel, width), feature))
        places = (builder.add(builder.mul(row, width), feature) for row in rows)
        entries = (builder.load(builder.gep(anchors.data, [place])) for place in places)
        return [(line, broadcast(builder, entry, LANES)) for entry in entries]

    firsts = [builder.fadd(*pair) for pair in operands(width.type(0))]
    totals = [cgutils.alloca_once_value(builder, first) for first in firsts]
    with cgutils.for_range(builder, width, start=width.type(1)) as loop:
        for total, pair in zip(totals, operands(loop.index), strict=True):
            product = builder.fmul(*pair, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
    return [builder.load(total) for total in totals]


def _below(builder: Any, values: Any, limits: Any) -> Any:
    return builder.bitcast(builder.fcmp_ordered("<=", values, limits), ir.IntType(LANES))


def _operands(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    return [
        context.make_array(kind)(context, builder, value)
        if isinstance(kind, types.Array)
        else value
        for kind, value in zip(signature.args, args, strict=True)
    ]


@emitted
def lanes_below(_: Any, panels: Any, panel: Any, anchors: Any, row: Any, limit: Any) -> Any:
    """Return a word whose bit k says whether a point's product with lane k is at most `limit`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        *pairs, limit = _operands(context, builder, signature, args)
        return _below(builder, _products(builder, *pairs)[0], broadcast(builder, limit, LANES))

    return types.int64(panels, types.intp, anchors, types.intp, types.float32), generate


@emitted
def lanes_within(
    _: Any, panels: Any, panel: Any, anchors: Any, rows: Any, radii: Any, gains: Any, shifts: Any
) -> Any:
    """Return `lanes_below` for a tuple of rows, which share the loads of the panel.

    A pair's limit is its row's shift, plus its gain times the larger of its two points' radii.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        panels, panel, anchors, rows, radii, gains, shifts = _operands(
            context, builder, signature, args
        )
        rows, gains, shifts = (cgutils.unpack_tuple(builder, k) for k in (rows, gains, shifts))
        # Narrower registers cannot hold the sums of more than one row.
        together = "+avx512f" in context.codegen().magic_tuple()[2]
        groups, words = [rows] if together else [[row] for row in rows], []
        sums = [
            each for group in groups for each in _products(builder, panels, panel, anchors, *group)
        ]
        for row, *line, products in zip(rows, gains, shifts, sums, strict=True):
            own = broadcast(builder, builder.load(builder.gep(radii.data, [row])), LANES)
            larger = _larger(builder, own, _load(builder, radii, panel))
            gain, shift = (
                broadcast(builder, builder.fptrunc(k, _VECTOR.element), LANES) for k in line
            )
            words.append(_below(builder, products, builder.fadd(builder.fmul(larger, gain), shift)))
        return context.make_tuple(builder, signature.return_type, words)

    each = types.UniTuple(types.int64, len(rows))
    return each(panels, types.intp, anchors, each, radii, gains, shifts), generate


def _box_bound(arrays: tuple[Any, ...], farthest: bool) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lows, highs, block, low, high, leaf, out, line = _operands(
            context, builder, signature, args
        )
        width, zero = builder.extract_value(low.shape, 1), _VECTOR(None)
        total = cgutils.alloca_once_value(builder, zero)
        with cgutils.for_range(builder, width) as loop:
            lanes, entry = (builder.add(builder.mul(k, width), loop.index) for k in (block, leaf))
            lower, upper = (
                broadcast(builder, builder.load(builder.gep(corner.data, [entry])), LANES)
                for corner in (low, high)
            )
            below, above = _load(builder, lows, lanes), _load(builder, highs, lanes)
            if farthest:
                gap = _larger(builder, builder.fsub(above, lower), builder.fsub(upper, below))
            else:
                gap = _larger(builder, builder.fsub(below, upper), builder.fsub(lower, above))
                gap = _larger(builder, gap, zero)
            # Not fused, so that every machine skips and folds the same boxes.
            builder.store(builder.fadd(builder.load(total), builder.fmul(gap, gap)), total)
        margin = _VECTOR([1 + (_BOX_MARGIN if farthest else -_BOX_MARGIN)] * LANES)
        builder.store(builder.fmul(builder.load(total), margin), _address(builder, out, line), 4)

    lows, highs, low, high, out = arrays
    return types.void(lows, highs, types.intp, low, high, types.intp, out, types.intp), generate


@emitted
def nearest_to_box(
    _: Any, lows: Any, highs: Any, block: Any, low: Any, high: Any, leaf: Any, out: Any, line: Any
) -> Any:
    """Bound the squared distances to a leaf's box from below, and write them to `out[line]`.

    Each lane of `block` is a box from `lows` to `highs`, or a point if these are one array.
    """
    return _box_bound((lows, highs, low, high, out), False)


@emitted
def farthest_from_box(
    _: Any, lows: Any, highs: Any, block: Any, low: Any, high: Any, leaf: Any, out: Any, line: Any
) -> Any:
    """Do as `nearest_to_box` does, with bounds from above."""
    return _box_bound((lows, highs, low, high, out), True)


@emitted
def lanes_at_most(_: Any, values: Any, gain: Any, limits: Any, line: Any, least_limit: Any) -> Any:
    """Return the word of gain * values[0] <= max(limits[line], least_limit)."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, gain, limits, line, least = _operands(context, builder, signature, args)
        scaled = builder.fmul(_load(builder, values, line.type(0)), broadcast(builder, gain, LANES))
        limit = _larger(builder, _load(builder, limits, line), broadcast(builder, least, LANES))
        return _below(builder, scaled, limit)

    return types.int64(values, types.float32, limits, types.intp, types.float32), generate


@emitted
def lowest_bit(_: Any, word: Any) -> Any:
    """Return the position of the lowest set bit, or 64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.int64(types.int64), generate


@emitted
def bit_count(_: Any, word: Any) -> Any:
    """Return the number of set bits."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), generate


@inlined
def lanes_from(lane: int) -> int:
    """Return the word of the lanes from this one on."""
    return -1 if lane <= 0 else 0 if lane >= LANES else -1 << lane
