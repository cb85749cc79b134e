"""A small problem in vector form, and the linear system that ADMM and interior point solve."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from ...problems.support.arrays import Floats, Ints
from ...problems.support.diagonal import Diagonal, Matrix, dense
from ...problems.support.jit import flat, summing_kernel
from ...problems.support.workers import Workers
from ...problems.terms.point_slack import incidence
from .operator import ConstraintOperator

_CHUNK_ENTRIES = 2**16  # So many stay in the cache.
_LEAST_CHUNK = 512  # With fewer constraints, adding a chunk's product costs as much as forming it.
_WORK_PER_TASK = 2**26
# Threads each fill a copy of the system, which pays only while it is small.
_LARGEST_COPIED = 400
_BLOCK = 1024


class Svec(NamedTuple):
    """The free entries of a symmetric matrix as a vector, scaled to keep inner products."""

    row: Ints
    column: Ints
    scale: Floats
    size: int

    def pack(self, matrix: Matrix) -> Floats:
        if len(self.row) == self.size:
            return matrix.diagonal().copy()
        return dense(matrix)[self.row, self.column] * self.scale

    def pack_rows(self, matrices: Floats) -> Floats:
        """Pack matrices that are given as rows of their entries, or of their diagonals."""
        if len(self.row) == self.size:
            return matrices
        return matrices[:, self.row * self.size + self.column] * self.scale

    def unpack(self, vector: Floats) -> Matrix:
        if len(self.row) == self.size:
            return Diagonal(vector.copy())
        return (vector / self.scale).take(_packed_places(self.size))


@cache
def _packed_places(size: int) -> Ints:
    places, (row, column) = np.empty((size, size), np.int64), np.triu_indices(size)
    places[row, column] = places[column, row] = np.arange(len(row))
    return places


@cache
def svec(size: int, diagonal: bool) -> Svec:
    row, column = np.diag_indices(size) if diagonal else np.triu_indices(size)
    return Svec(row.copy(), column.copy(), np.where(row == column, 1.0, np.sqrt(2)), size)


def variable_count(size: int, diagonal: bool) -> int:
    return size if diagonal else size * (size + 1) // 2


class _Constraints(NamedTuple):
    """The constraints' vectors, feature by feature, so that loops along them use vector code."""

    near: Floats  # (d, m)
    far: Floats
    starts: Ints
    svec: Svec


class NormalMatrix:
    """The system over M's entries and then any point slacks.

    The constraints are written out only a chunk at a time, straight into a symmetric rank-k update.
    """

    def __init__(self, operator: ConstraintOperator, starts: Ints, ends: Ints, workers: Workers):
        self._workers, self.svec = workers, svec(operator.X.shape[1], operator.diagonal)
        X, first, second = operator[:3]
        vectors = X.T.take(first, axis=1) - X.T.take(second, axis=1)
        near, far = (vectors.take(pairs, axis=1) for pairs in (operator.near, operator.far))
        self._constraints, self._ends = _Constraints(near, far, starts, self.svec), ends
        self._matrices = self.svec.pack_rows(operator.matrices)
        entries, m = len(self.svec.row), len(operator.near)
        self._size = entries + int(ends.max(initial=-1)) + 1
        self._width = min(max(_CHUNK_ENTRIES // entries, _LEAST_CHUNK), m)
        # A power of two of equal tasks keeps a few threads evenly busy.
        tasks = 1 << (m * entries * (entries + 100) // _WORK_PER_TASK).bit_length()
        step = self._width * math.ceil(m / (self._width * tasks))
        self._spans = [(first, min(first + step, m)) for first in range(0, m, step)]

    @staticmethod
    def memory(size: int, variables: int, constraints: int) -> float:
        return 24.0 * variables**2 + 32.0 * size * constraints

    def factor(
        self, weights: Floats, shifts: Floats, metric: Floats, hessian_diagonal: Floats
    ) -> Floats:
        """Return the lower Cholesky factor of the system, or raise `LinAlgError`.

        The system is sum_k weights_k a_k a_k', plus the operator dM -> metric dM metric, plus
        diag(hessian_diagonal). Each group's constraints first lose `shifts` of their weighted
        mean, which eliminates its slack without the cancellation of subtracting after the update.
        """
        system = np.zeros((self._size, self._size))
        means = np.zeros((len(shifts), len(self.svec.row)))
        _group_means(self._constraints, weights, shifts, means)
        if self._size <= _LARGEST_COPIED and len(self._spans) > 1:
            parts = self._workers.map(
                lambda k: self._add(weights, means, k, np.zeros_like(system)), self._spans
            )
            for part in parts:
                system += part
        else:
            for span in self._spans:
                self._workers.check_time()
                self._add(weights, means, span, system)
        if len(self._matrices):
            self._add_matrices(weights, shifts, system)
        _add_operators(system, self.svec, metric, hessian_diagonal)
        for lift in (1e-15, 1e-13, 1e-10, 1e-7):
            factor = system.copy()
            factor.ravel()[:: self._size + 1] *= 1 + lift
            if self._factor_in_place(factor):
                return factor
        raise np.linalg.LinAlgError("the linear system is not positive definite")

    def _add(self, weights: Floats, means: Floats, span: tuple[int, int], to: Floats) -> Floats:
        entries, shared = len(self.svec.row), len(weights) - len(self._ends)
        for first in range(*span, self._width):
            roots = np.sqrt(weights[first : min(first + self._width, span[1])])
            chunk = np.empty((entries, len(roots)))
            _write_out(self._constraints, roots, means, first, chunk)
            to[:entries, :entries] += chunk @ chunk.T
            if (own := max(shared - first, 0)) < len(roots):
                ends = self._ends[first + own - shared :][: len(roots) - own]
                slacks = incidence(ends, self._size - entries).T * roots[own:]
                to[entries:, :entries] += slacks @ chunk[:, own:].T
                among = (slacks @ slacks.T).tocoo()
                to[entries:, entries:][among.row, among.col] += among.data
        return to

    def _add_matrices(self, weights: Floats, shifts: Floats, system: Floats) -> None:
        """Add the constraints that are matrices, which fill the first groups."""
        starts, entries = self._constraints.starts, len(self.svec.row)
        for group in np.flatnonzero(starts[:-1] < len(self._matrices)):
            part = slice(*starts[group : group + 2])
            rows, own = self._matrices[part], weights[part]
            if shifts[group]:
                rows = rows - shifts[group] * (own @ rows) / own.sum()
            system[:entries, :entries] += (rows.T * own) @ rows

    def _factor_in_place(self, matrix: Floats) -> bool:
        if len(matrix) <= 3 * _BLOCK:
            return _factor_lower(matrix)
        # Block by block, so that a time limit or Ctrl-C never waits long.
        for k in range(0, len(matrix), _BLOCK):
            here = slice(k, k + _BLOCK)
            corner = matrix[here, here] - matrix[here, :k] @ matrix[here, :k].T
            if not _factor_lower(corner):
                return False
            matrix[here, here] = corner
            for j in range(k + _BLOCK, len(matrix), _BLOCK):
                self._workers.check_time()
                below = slice(j, j + _BLOCK)
                block = matrix[below, here] - matrix[below, :k] @ matrix[here, :k].T
                matrix[below, here] = solve_triangular(corner, block.T, lower=True).T
        return True


def _factor_lower(matrix: Floats) -> bool:
    """Overwrite a lower triangle by its Cholesky factor, and return whether it has one."""
    return not lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)[1]


@flat
@summing_kernel
def _group_means(constraints: _Constraints, weights: Floats, shifts: Floats, means: Floats) -> None:
    near, far, starts, svec = constraints
    for group in range(len(shifts)):
        if shifts[group] == 0.0:
            continue
        first, last = np.uint64(starts[group]), np.uint64(starts[group + 1])
        mass = 0.0
        for k in range(first, last):
            mass += weights[k]
        for entry in range(len(svec.row)):
            f, g, total = svec.row[entry], svec.column[entry], 0.0
            for k in range(first, last):
                total += weights[k] * (far[f, k] * far[g, k] - near[f, k] * near[g, k])
            means[group, entry] = shifts[group] * total / mass


@flat
@summing_kernel
def _write_out(
    constraints: _Constraints, roots: Floats, means: Floats, first: int, chunk: Floats
) -> None:
    """Fill a chunk's columns with the constraints from `first` on, less their groups' means."""
    near, far, starts, svec = constraints
    base = np.uint64(first)
    for group in range(len(means)):
        low, high = max(starts[group], first), min(starts[group + 1], first + len(roots))
        for entry in range(len(chunk) if low < high else 0):
            f, g = svec.row[entry], svec.column[entry]
            scale, mean = svec.scale[entry], means[group, entry]
            for k in range(np.uint64(low), np.uint64(high)):
                value = far[f, k] * far[g, k] - near[f, k] * near[g, k]
                chunk[entry, k - base] = scale * roots[k - base] * (value - mean)


@flat
@summing_kernel
def _add_operators(system: Floats, svec: Svec, W: Floats, hessian_diagonal: Floats) -> None:
    row, column, scale, _ = svec
    for a in range(len(row)):
        i, j = row[a], column[a]
        for b in range(a + 1):
            f, g = np.uint64(row[b]), np.uint64(column[b])
            system[a, b] += 0.5 * scale[a] * scale[b] * (W[i, f] * W[j, g] + W[i, g] * W[j, f])
    for a in range(len(hessian_diagonal)):
        system[a, a] += hessian_diagonal[a]
