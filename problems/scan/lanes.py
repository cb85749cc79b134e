"""Vector instructions for the scan, written as LLVM vectors that any CPU can lower.

LLVM does not turn a comparison loop into a bit mask by itself, nor keep 64 running sums
in registers. These few intrinsics do.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..jit import emitted

LANES = 64
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def _vector_at(builder: Any, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


def broadcast(builder: Any, scalar: Any, width: int = LANES) -> Any:
    """Emit a vector that holds `scalar` in every lane."""
    empty = ir.VectorType(scalar.type, width)(ir.Undefined)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), width)(None))


@emitted
def panel_products(_: Any, out: Any, panels: Any, panel: Any, anchors: Any, row: Any) -> Any:
    """Set out = panels[panel, 0] + anchors[row, 0] + anchors[row, 1:] @ panels[panel, 1:]."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        out, panels, anchors = (
            context.make_array(signature.args[k])(context, builder, args[k]) for k in (0, 1, 3)
        )
        width = builder.extract_value(anchors.shape, 1)

        def operands(feature: Any) -> tuple[Any, Any]:
            line = builder.add(builder.mul(args[2], width), feature)
            lanes = _vector_at(builder, panels.data, builder.mul(line, width.type(LANES)))
            entry = builder.gep(anchors.data, [builder.add(builder.mul(args[4], width), feature)])
            return builder.load(lanes, align=4), broadcast(builder, builder.load(entry))

        total = cgutils.alloca_once_value(builder, builder.fadd(*operands(width.type(0))))
        with cgutils.for_range(builder, width, start=width.type(1)) as loop:
            product = builder.fmul(*operands(loop.index), flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        builder.store(builder.load(total), _vector_at(builder, out.data, width.type(0)), align=4)

    return types.void(out, panels, types.intp, anchors, types.intp), generate


@emitted
def lanes_below(_: Any, values: Any, limit: Any) -> Any:
    """Return a word whose bit k says whether values[k] <= limit."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        lanes = builder.load(builder.bitcast(data, _VECTOR.as_pointer()), align=4)
        below = builder.fcmp_ordered("<=", lanes, broadcast(builder, args[1]))
        return builder.bitcast(below, ir.IntType(LANES))

    return types.int64(values, types.float32), generate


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
