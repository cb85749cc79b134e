"""The operations on a pair of points, as vector code with a fixed order of summation.

A row is short, and a compiled loop over it spends most of its time deciding how to vectorise.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..support.jit import emitted

_LINE_BITS = 512


class _Row:
    """One row of a C-ordered matrix of floats, read and written a vector at a time."""

    def __init__(self, context: Any, builder: Any, kind: Any, matrix: Any, index: Any):
        array = context.make_array(kind)(context, builder, matrix)
        self.builder, self.length = builder, builder.extract_value(array.shape, 1)
        self.element = context.get_value_type(kind.dtype)
        widest = _LINE_BITS // kind.dtype.bitwidth
        self.widths = [widest >> shift for shift in range(widest.bit_length())]
        self._start = builder.gep(array.data, [builder.mul(index, self.length)])

    def _at(self, offset: Any, width: int) -> Any:
        vector = ir.VectorType(self.element, width)
        return self.builder.bitcast(self.builder.gep(self._start, [offset]), vector.as_pointer())

    def load(self, offset: Any, width: int) -> Any:
        return self.builder.load(self._at(offset, width), align=4)

    def store(self, offset: Any, vector: Any) -> None:
        self.builder.store(vector, self._at(offset, vector.type.count), align=4)

    def for_each_piece(self, emit: Callable[[Any, int], None]) -> None:
        """Cover the row with vectors of a cache line, and then at most one of each half size."""
        builder, length, number = self.builder, self.length, self.length.type
        widest, *narrower = self.widths
        with cgutils.for_range(builder, builder.udiv(length, number(widest))) as loop:
            emit(builder.mul(loop.index, number(widest)), widest)
        for width in narrower:
            present = builder.icmp_unsigned("!=", builder.and_(length, number(width)), number(0))
            with builder.if_then(present):
                emit(builder.and_(length, number(-2 * width)), width)

    def total(self, term: Callable[[Any, int], Any]) -> Any:
        """Add up the lanes of the vectors that `term` emits for the row's pieces."""
        builder = self.builder
        sums = {
            width: cgutils.alloca_once_value(builder, ir.VectorType(self.element, width)(None))
            for width in self.widths
        }

        def accumulate(offset: Any, width: int) -> None:
            builder.store(builder.fadd(builder.load(sums[width]), term(offset, width)), sums[width])

        self.for_each_piece(accumulate)
        total = builder.load(sums[self.widths[0]])
        for width in self.widths[1:]:
            total = builder.fadd(_halved(builder, total), builder.load(sums[width]))
        return builder.extract_element(total, ir.IntType(32)(0))


def broadcast(builder: Any, scalar: Any, width: int) -> Any:
    """Emit a vector that holds `scalar` in every lane."""
    empty = ir.VectorType(scalar.type, width)(ir.Undefined)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), width)(None))


def _halved(builder: Any, vector: Any) -> Any:
    half = vector.type.count // 2
    picks = ir.VectorType(ir.IntType(32), half)
    low, high = (
        builder.shuffle_vector(vector, vector, picks(list(range(start, start + half))))
        for start in (0, half)
    )
    return builder.fadd(low, high)


@emitted
def cross_distance(_: Any, A: Any, B: Any, i: Any, j: Any) -> Any:
    """Return (A[i] - A[j]) . (B[i] - B[j]), with the same bits wherever it is called.

    That is what lets a certificate tell exactly which constraints a scan has folded.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a_i, a_j, b_i, b_j = (
            _Row(context, builder, signature.args[matrix], args[matrix], args[index])
            for matrix in (0, 1)
            for index in (2, 3)
        )

        def product(offset: Any, width: int) -> Any:
            first = builder.fsub(a_i.load(offset, width), a_j.load(offset, width))
            second = builder.fsub(b_i.load(offset, width), b_j.load(offset, width))
            return builder.fmul(first, second)

        return a_i.total(product)

    if A.layout == B.layout == "C":
        return A.dtype(A, B, types.intp, types.intp), generate
    return None


@emitted
def add_pair(_: Any, laplacian: Any, X: Any, i: Any, j: Any, weight: Any) -> Any:
    """Change `laplacian` so that X' laplacian gains weight * (x_i - x_j)(x_i - x_j)'."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        on_i, on_j, x_i, x_j = (
            _Row(context, builder, signature.args[matrix], args[matrix], args[index])
            for matrix in (0, 1)
            for index in (2, 3)
        )

        def push(offset: Any, width: int) -> None:
            difference = builder.fsub(x_i.load(offset, width), x_j.load(offset, width))
            change = builder.fmul(difference, broadcast(builder, args[4], width))
            on_i.store(offset, builder.fadd(on_i.load(offset, width), change))
            on_j.store(offset, builder.fsub(on_j.load(offset, width), change))

        x_i.for_each_piece(push)

    if laplacian.layout == X.layout == "C":
        return types.void(laplacian, X, types.intp, types.intp, X.dtype), generate
    return None


@emitted
def row_product(_: Any, A: Any, i: Any, B: Any, j: Any) -> Any:
    """Return A[i] . B[j]."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (_Row(context, builder, signature.args[k], args[k], args[k + 1]) for k in (0, 2))
        return a.total(lambda *piece: builder.fmul(a.load(*piece), b.load(*piece)))

    if A.layout == B.layout == "C":
        return A.dtype(A, types.intp, B, types.intp), generate
    return None


@emitted
def add_row(_: Any, A: Any, i: Any, B: Any, j: Any, weight: Any) -> Any:
    """Add weight * B[j] to A[i]."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        a, b = (_Row(context, builder, signature.args[k], args[k], args[k + 1]) for k in (0, 2))

        def add(offset: Any, width: int) -> None:
            scaled = builder.fmul(b.load(offset, width), broadcast(builder, args[4], width))
            a.store(offset, builder.fadd(a.load(offset, width), scaled))

        a.for_each_piece(add)

    if A.layout == B.layout == "C":
        return types.void(A, types.intp, B, types.intp, B.dtype), generate
    return None
