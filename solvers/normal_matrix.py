"""A small problem in vector form, and the linear system that ADMM and interior point solve."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from ..problems.arrays import Floats, Ints
from ..problems.jit import summing_kernel
from ..problems.point_slacks import incidence
from ..problems.scan.workers import Workers
from .subproblem import Subproblem

_CHUNK_ENTRIES = 2**16
_LEAST_CHUNK = 256
_BLOCK = 1024


class Packing(NamedTuple):
    """The free entries of a symmetric matrix as a vector, scaled to keep inner products."""

    row: Ints
    column: Ints
    scale: Floats
    size: int

    def pack(self, matrix: Floats) -> Floats:
        return matrix[self.row, self.column] * self.scale

    def unpack(self, vector: Floats) -> Floats:
        matrix = np.zeros((self.size, self.size))
        matrix[self.row, self.column] = matrix[self.column, self.row] = vector / self.scale
        return matrix


@cache
def packing(size: int, diagonal: bool) -> Packing:
    row, column = np.diag_indices(size) if diagonal else np.triu_indices(size)
    return Packing(row.copy(), column.copy(), np.where(row == column, 1.0, np.sqrt(2)), size)


def variable_count(size: int, diagonal: bool) -> int:
    return size if diagonal else size * (size + 1) // 2


class RowMatrix:
    """The rows as vectors over the variables: M's entries, then any point slacks.

    It is written out only a chunk at a time, straight into a symmetric rank-k update.
    """

    def __init__(self, small: Subproblem, workers: Workers):
        self.small, self.workers = small, workers
        self.packing = packing(small.size, small.diagonal)
        anchors = small.X[small.rows.anchor]
        self._near = np.array((anchors - small.X[small.rows.near]).T, order="C")
        self._far = np.array((anchors - small.X[small.rows.far]).T, order="C")
        self._step = max(_CHUNK_ENTRIES // len(self.packing.row), _LEAST_CHUNK)
        self._shared: Any = None
        if len(small.ends):
            self._shared = incidence(small.ends, len(small.point_budgets))

    def gram(self, weights: Floats, kept: Floats | None = None) -> Floats:
        """Return the upper triangle of sum_k weights_k a_k a_k', in Fortran order.

        With `kept`, each run's slack is eliminated: only that share of its mean row stays.
        Shifting the rows before the update avoids the cancellation of subtracting after it.
        """
        small, entries = self.small, len(self.packing.row)
        starts, roots = small.starts, np.sqrt(weights)
        shift = np.zeros(len(small.budgets)) if kept is None else 1 - np.sqrt(kept)
        total = np.zeros((entries, entries), order="F")
        means = np.zeros((len(shift), entries))
        if shift.any():
            _run_means(self._near, self._far, self.packing, weights, starts, shift, means)
        for first in range(0, len(weights), self._step):
            self.workers.check_time()
            chunk = self._chunk(first, roots, means)
            blas.dsyrk(1.0, chunk.T, 1.0, total, trans=1, overwrite_c=True)
        return total if self._shared is None else self._with_point_slacks(total, weights)

    def _chunk(self, first: int, scales: Floats, means: Floats) -> Floats:
        chunk = np.empty((len(self.packing.row), min(self._step, len(scales) - first)))
        _write_rows(self._near, self._far, self.packing, scales, self.small.starts, means, first, chunk)
        return chunk

    def _with_point_slacks(self, corner: Floats, weights: Floats) -> Floats:
        shared, entries = self._shared, len(corner)
        total = np.zeros((entries + shared.shape[1],) * 2, order="F")
        total[:entries, :entries] = corner
        offset = len(weights) - shared.shape[0]
        none = np.zeros((len(self.small.budgets), entries))
        for first in range(offset, len(weights), self._step):
            part = shared[first - offset : first - offset + self._step]
            total[:entries, entries:] += self._chunk(first, weights, none) @ part
        total[entries:, entries:] = (shared.T @ (shared * weights[offset:, None])).toarray()
        return total


def cholesky(matrix: Floats, workers: Workers) -> Floats:
    """Factor an upper triangle in Fortran order, raising its diagonal if rounding requires it."""
    diagonal = matrix.diagonal().copy()
    for lift in (1e-15, 1e-13, 1e-10, 1e-7):
        factor = matrix.copy(order="F")
        np.fill_diagonal(factor, diagonal * (1 + lift))
        if _factor_in_place(factor, workers):
            return factor
    raise np.linalg.LinAlgError("the linear system is not positive definite")


def _factor_in_place(matrix: Floats, workers: Workers) -> bool:
    if len(matrix) <= 3 * _BLOCK:
        return bool(lapack.dpotrf(matrix, overwrite_a=True, clean=False)[1] == 0)
    # Block by block, so that a time limit or Ctrl-C never waits long.
    for k in range(0, len(matrix), _BLOCK):
        here = slice(k, k + _BLOCK)
        for j in range(k, len(matrix), _BLOCK):
            workers.check_time()
            there = slice(j, j + _BLOCK)
            block = matrix[here, there] - matrix[:k, here].T @ matrix[:k, there]
            if j == k:
                corner, failed = lapack.dpotrf(block)
                if failed:
                    return False
            matrix[here, there] = corner if j == k else blas.dtrsm(1.0, corner, block, trans_a=1)
    return True


@summing_kernel
def _run_means(
    near: Floats,
    far: Floats,
    packing: Packing,
    weights: Floats,
    starts: Ints,
    shift: Floats,
    means: Floats,
) -> None:
    for run in range(len(shift)):
        if shift[run] == 0.0:
            continue
        first, last = np.uint64(starts[run]), np.uint64(starts[run + 1])
        mass = 0.0
        for k in range(first, last):
            mass += weights[k]
        for entry in range(len(packing.row)):
            f, g, total = packing.row[entry], packing.column[entry], 0.0
            for k in range(first, last):
                total += weights[k] * (far[f, k] * far[g, k] - near[f, k] * near[g, k])
            means[run, entry] = shift[run] * total / mass


@summing_kernel
def _write_rows(
    near: Floats,
    far: Floats,
    packing: Packing,
    scales: Floats,
    starts: Ints,
    means: Floats,
    first: int,
    chunk: Floats,
) -> None:
    base = np.uint64(first)
    for run in range(len(means)):
        low, high = max(starts[run], first), min(starts[run + 1], first + chunk.shape[1])
        if low >= high:
            continue
        for entry in range(len(chunk)):
            f, g = packing.row[entry], packing.column[entry]
            scale, mean = packing.scale[entry], means[run, entry]
            for k in range(np.uint64(low), np.uint64(high)):
                value = far[f, k] * far[g, k] - near[f, k] * near[g, k]
                chunk[entry, k - base] = scale * scales[k] * (value - mean)
