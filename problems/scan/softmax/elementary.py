"""The exponential and the softplus, with no library call that would stop a loop vectorising."""

import math
from typing import Any

from llvmlite import ir

from ...support.jit import emitted, inlined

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
    return (0.0 if excess < 0 else excess) + 2 * ratio * series, (1.0 if excess > 0 else small) / (
        1 + small
    )
