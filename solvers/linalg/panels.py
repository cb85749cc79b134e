"""Panels of a matrix's columns: they stay in the cache, and each thread can take its own.

Their widths never depend on the number of threads, so neither do a result's bits.
"""

import math
from collections.abc import Sequence
from enum import Enum, auto

import numpy as np
from numpy.typing import DTypeLike

from ...problems.rows.distances import add_pairs, distances
from ...problems.support.arrays import Floats, Ints
from ...problems.support.workers import Workers

_WIDTH = 128  # At most. Narrower panels slow the products, and wider ones leave the cache.
_LINE = 64  # Bytes. A point that straddles lines of the cache is slower to gather.
_LEAST_SHARED = 2**22  # Multiplications. Fewer are done before another thread has woken.


def _column_panels(columns: int) -> list[slice]:
    """Return about equal panels, of which all but the last hold whole lines of float32."""
    step, count = _LINE // 4, max(-(-columns // _WIDTH), 1)
    width = max(-(-columns // (count * step)), 1) * step
    return [slice(left, min(left + width, columns)) for left in range(0, max(columns, 1), width)]


def _aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Floats:
    """Return a matrix that starts on a line of the cache."""
    room = np.zeros(math.prod(shape) + _LINE, dtype)
    start = -room.ctypes.data % _LINE // room.itemsize
    return room[start : start + math.prod(shape)].reshape(shape)


def _whole_lines(columns: int, dtype: DTypeLike) -> int:
    """Round a number of columns up, so that each row fills its lines of the cache."""
    return columns + -columns % (_LINE // np.dtype(dtype).itemsize)


def product(A: Floats, B: Floats, workers: Workers) -> Floats:
    """Return A @ B; if it is large, a panel at a time."""
    if A.size * B.shape[1] < _LEAST_SHARED:
        return A @ B
    out = np.empty((len(A), B.shape[1]), np.result_type(A, B))
    workers.run(lambda k: np.matmul(A, B[:, k], out=out[:, k]), _column_panels(B.shape[1]))
    return out


class Pattern(Enum):
    """Where a factor may be non-zero. A diagonal one, and its gradient, is held as a vector."""

    FULL = auto()
    LOWER = auto()
    DIAGONAL = auto()


class Panels:
    """Sets of pairs of the points Z = Y @ factor, a panel of the factor's columns at a time.

    That skips a triangular factor's zeros, keeps the gathered points in the cache, and gives each
    thread its own part of the result. Products are taken in Y's precision.
    """

    def __init__(
        self,
        Y: Floats,
        pairs: Sequence[tuple[Ints, Ints]],
        columns: int,
        pattern: Pattern,
        workers: Workers,
    ):
        self.Y, self._pairs, self._pattern, self._workers = Y, pairs, pattern, workers
        self._panels, self._columns = _column_panels(columns), columns
        shapes = [(len(Y), _whole_lines(k.stop - k.start, Y.dtype)) for k in self._panels]
        self._Z = [_aligned_zeros(shape, Y.dtype) for shape in shapes]
        self._laplacians = [_aligned_zeros(shape, Y.dtype) for shape in shapes]

    def measure(self, factor: Floats | None) -> list[Floats]:
        """Move the points to Y @ factor, or to Y, and return each set's squared distances."""

        def work(k: int) -> list[Floats]:
            panel, rows = self._panels[k], self._rows(k)
            Z = self._Z[k][:, : panel.stop - panel.start]
            if factor is None:
                Z[:] = self.Y[:, panel]
            elif self._pattern is Pattern.DIAGONAL:
                np.multiply(self.Y[:, panel], factor[panel], out=Z)
            else:
                np.matmul(self.Y[:, rows], factor[rows, panel], out=Z)
            return [distances(self._Z[k], *pairs) for pairs in self._pairs]

        parts = self._workers.map(work, range(len(self._panels)))
        totals = next(parts)
        for part in parts:
            for total, more in zip(totals, part, strict=True):
                total += more
        return totals

    def gather(self, weights: Sequence[Floats]) -> Floats:
        """Return the weighted sum of (y_i - y_j)(z_i - z_j)', on the factor's pattern at least."""
        size, diagonal = self.Y.shape[1], self._pattern is Pattern.DIAGONAL
        total = np.zeros(size if diagonal else (size, self._columns), self.Y.dtype)

        def work(k: int) -> None:
            panel, rows = self._panels[k], self._rows(k)
            self._laplacians[k].fill(0)
            for pairs, each in zip(self._pairs, weights, strict=True):
                add_pairs(self._laplacians[k], self._Z[k], *pairs, each)
            laplacian = self._laplacians[k][:, : panel.stop - panel.start]
            if diagonal:
                total[panel] = np.einsum("if,if->f", self.Y[:, panel], laplacian)
            else:
                total[rows, panel] = self.Y[:, rows].T @ laplacian

        self._workers.run(work, range(len(self._panels)))
        return total

    def _rows(self, k: int) -> slice:
        """Return the factor's rows that may be non-zero in a panel."""
        return slice(self._panels[k].start if self._pattern is Pattern.LOWER else 0, None)
