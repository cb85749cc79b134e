"""Exact float64 distances and sums of outer products, in a fixed order of summation.

The operations on one pair are written as vector code, because a row is short, and a compiled loop
over it spends most of its time deciding how to vectorise.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..support.arrays import Floats, Ints
from ..support.diagonal import Matrix, column_products, identity
from ..support.jit import emitted, flat, kernel
from ..support.psd import rows_per_block, triangular_root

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


# All points pass this many rows of a factor before the next rows are read.
_FEATURES_IN_CACHE = 64


@kernel
def distances(Z: Floats, first: Ints, second: Ints) -> Floats:
    """Return the squared distance of each listed pair."""
    out = np.empty(len(first))
    for k in range(len(first)):
        i, j = first[k], second[k]
        out[k] = 0.0 if i == j else cross_distance(Z, Z, i, j)
    return out


@flat
@kernel
def add_constraints(
    laplacian: Floats, X: Floats, anchor: Ints, near: Ints, far: Ints, weights: Floats
) -> None:
    """Apply `add_pair` to each far pair at its weight, and to each near pair at minus that."""
    for k in range(len(anchor)):
        if weights[k] != 0.0 and far[k] != anchor[k]:
            add_pair(laplacian, X, anchor[k], far[k], weights[k])
        if weights[k] != 0.0 and near[k] != anchor[k]:
            add_pair(laplacian, X, anchor[k], near[k], -weights[k])


def add_pairs(laplacian: Floats, X: Floats, first: Ints, second: Ints, weights: Floats) -> None:
    """Apply `add_pair` to each listed pair."""
    add_constraints(laplacian, X, first, first, second, weights)


def outer_sum(X: Floats, laplacian: Floats) -> Floats:
    """Return the sum of outer products that `laplacian` has gathered."""
    total = X.T @ laplacian
    return (total + total.T) / 2


def scatter_of(X: Floats, laplacian: Floats, diagonal: bool) -> Matrix:
    """Return that sum, or only its diagonal."""
    return column_products(X, laplacian, True) if diagonal else outer_sum(X, laplacian)


def difference_root(X: Floats, first: Ints, second: Ints) -> Floats:
    """Return R whose R'R is the listed pairs' scatter, with no more rows than columns."""
    block, roots = rows_per_block(X.shape[1]), [X[:0]]
    for k in range(0, len(first), block):
        rows = X.take(first[k : k + block], axis=0) - X.take(second[k : k + block], axis=0)
        roots.append(triangular_root(rows) if len(rows) > X.shape[1] else rows)
    root = np.vstack(roots)
    return triangular_root(root) if len(roots) > 2 else root


def embed(X: Floats, factor: Matrix) -> Floats:
    """Return X @ factor with the same bits on any machine and any number of threads."""
    if not isinstance(factor, np.ndarray):
        return X @ factor
    Z = np.zeros((len(X) + 1, factor.shape[1]))
    _ordered_product(X, factor, Z)
    return Z[:-1]


@flat
@kernel
def _ordered_product(X: Floats, factor: Floats, Z: Floats) -> None:
    """Add the features up in order, which BLAS does not promise.

    A step covers two points and four features, so that arithmetic sets the pace and not memory.
    For that, Z has a spare row.
    """
    (n, p), width = X.shape, factor.shape[1]
    for start in range(0, p - p % 4, _FEATURES_IN_CACHE):
        for i in range(0, n, 2):
            j = min(i + 1, n - 1)
            first, second = Z[i], Z[i + 1]
            for f in range(start, min(start + _FEATURES_IN_CACHE, p - p % 4), 4):
                a0, a1, a2, a3 = X[i, f], X[i, f + 1], X[i, f + 2], X[i, f + 3]
                b0, b1, b2, b3 = X[j, f], X[j, f + 1], X[j, f + 2], X[j, f + 3]
                for k in range(width):
                    w0, w1 = factor[f, k], factor[f + 1, k]
                    w2, w3 = factor[f + 2, k], factor[f + 3, k]
                    first[k] = first[k] + a0 * w0 + a1 * w1 + a2 * w2 + a3 * w3
                    second[k] = second[k] + b0 * w0 + b1 * w1 + b2 * w2 + b3 * w3
    for i in range(n):
        for f in range(p - p % 4, p):
            value = X[i, f]
            for k in range(width):
                Z[i, k] += value * factor[f, k]


# A squared length is usual up to this many times the median.
_USUAL_LENGTH = 10.0


class Embedding:
    """Points X of shape (n, p), a factor of shape (p, r), and their product Z.

    With `diagonal`, a scan returns only the diagonal of its sums of outer products.
    """

    def __init__(self, X: Floats, factor: Matrix, diagonal: bool = False):
        self.X, self.diagonal = np.ascontiguousarray(X), diagonal
        self.factor = np.array(factor, order="C") if isinstance(factor, np.ndarray) else factor
        self.Z = embed(self.X, self.factor)

    @classmethod
    def of(cls, Z: Floats) -> "Embedding":
        """Return points that are already mapped, for scans of which only the losses matter."""
        return cls(Z, identity(Z.shape[1], True), True)

    @cached_property
    def floor(self) -> float:
        """A squared distance that is small beside the usual ones, and not 0."""
        probes = self.Z[:: max(1, len(self.Z) // 15)]
        norms = np.sort(np.square(probes - probes[0]).sum(axis=1))
        return 1e-9 * float(norms[len(norms) // 2] or norms[-1]) + 1e-200

    @cached_property
    def remoteness(self) -> Floats:
        """Each point's squared length, over the most that is usual.

        If M is all but singular, an outlier can lie among the rest, and a short step moves it far.
        """
        lengths = np.einsum("if,if->i", self.X, self.X)
        probes = np.sort(lengths[:: max(1, len(lengths) // 31)])
        return np.minimum(lengths / (_USUAL_LENGTH * probes[len(probes) // 2] or np.inf), 1e6)
