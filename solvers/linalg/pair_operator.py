"""A small problem's constraints as a fast linear map of its variables, for iterative solves.

Triplets share most of their pairs, so each distinct pair is measured once, from inner products:
a pair then reads one row of the points, where its difference would read four.
"""

import numpy as np

from ...problems.rows.pair_ops import add_row, row_product
from ...problems.support.arrays import Floats, Ints
from ...problems.support.jit import kernel
from .normal_matrix import svec
from .operator import ConstraintOperator

_CHUNK_ENTRIES = 2**18  # Of pairs' differences written out at once, which then stay in the cache


class PairOperator:
    """The map from M's packed entries, and then any point slacks, to the constraints' values.

    Products with the points are taken in `precision`; arguments and results are float64.
    """

    def __init__(self, operator: ConstraintOperator, ends: Ints, precision: type[np.floating]):
        X, matrices, self._diagonal = operator.X, operator.matrices, operator.diagonal
        self.svec, self._ends = svec(X.shape[1], self._diagonal), ends
        self._precision, self._entries = precision, len(self.svec.row)
        # Inner products cancel less from the middle of the points.
        self._X: Floats = (X - np.median(X[:: 1 + len(X) // 64], axis=0)).astype(precision)
        first, second, self._sides = operator.distinct_pairs()
        self._pairs, self._matrices = np.array([first, second]), self.svec.pack_rows(matrices)

    def apply(self, variables: Floats) -> Floats:
        """Return <A_k, M> plus its point slacks, for each constraint."""
        metric = self.matrix(variables)
        XM = self._X * metric if self._diagonal else self._X @ metric
        values = _values(self._X, XM, self._pairs, self._sides)
        if len(self._matrices):
            values[: len(self._matrices)] += self._matrices @ variables[: self._entries]
        if len(self._ends):
            values[-len(self._ends) :] += variables[self._entries + self._ends].sum(axis=1)
        return values

    def adjoint(self, weights: Floats) -> Floats:
        """Return the transpose's product with one weight for each constraint."""
        half = _half_laplacian(self._X, self._pairs, self._sides, weights)
        if self._diagonal:
            packed = 2 * np.einsum("if,if->f", self._X, half).astype(float)
        else:
            packed = self.packed(self._X.T @ half)
        if len(self._matrices):
            packed += weights[: len(self._matrices)] @ self._matrices
        if not len(self._ends):
            return packed
        shared = weights[-len(self._ends) :].repeat(2)
        return np.append(packed, np.bincount(self._ends.ravel(), shared))

    def jacobi(self, penalties: Floats) -> Floats:
        """Return about the diagonal of A' diag(penalties) A, taking a triplet for two pairs."""
        X, (first, second), (row, column, scale, size) = self._X, self._pairs, self.svec
        weights = np.bincount(self._sides.ravel(), np.tile(penalties, 2), len(first))
        weights[first == second] = 0.0
        chosen = weights.nonzero()[0]
        total = np.zeros(size if self._diagonal else (size, size))
        for part in np.array_split(chosen, 1 + len(chosen) * size // _CHUNK_ENTRIES):
            squares = np.square(X[first[part]] - X[second[part]])
            squares *= np.sqrt(weights[part, None]).astype(X.dtype)
            total += np.square(squares).sum(axis=0) if self._diagonal else squares.T @ squares
        entries = total if self._diagonal else total[row, column] * scale**2
        entries += penalties[: len(self._matrices)] @ np.square(self._matrices)
        shared = penalties[len(penalties) - len(self._ends) :].repeat(2)
        return np.append(entries, np.bincount(self._ends.ravel(), shared))

    def matrix(self, variables: Floats) -> Floats:
        """Return M, or a diagonal M's vector, in this operator's precision."""
        if self._diagonal:
            return variables[: self._entries].astype(self._precision)
        metric: Floats = np.empty((self.svec.size,) * 2, self._precision)
        _unpack(variables, metric)
        return metric

    def packed(self, half: Floats) -> Floats:
        """Return the packed entries of a matrix plus its transpose."""
        return _pack_sum(half)


@kernel
def _unpack(packed: Floats, matrix: Floats) -> None:
    k = 0
    for f in range(len(matrix)):
        matrix[f, f] = packed[k]
        for g in range(f + 1, len(matrix)):
            matrix[f, g] = matrix[g, f] = np.sqrt(0.5) * packed[k + g - f]
        k += len(matrix) - f


@kernel
def _pack_sum(half: Floats) -> Floats:
    packed, k = np.empty(len(half) * (len(half) + 1) // 2), 0
    for f in range(len(half)):
        packed[k] = 2.0 * half[f, f]
        for g in range(f + 1, len(half)):
            packed[k + g - f] = np.sqrt(2.0) * (np.float64(half[f, g]) + half[g, f])
        k += len(half) - f
    return packed


@kernel
def _values(X: Floats, XM: Floats, pairs: Ints, sides: Ints) -> Floats:
    norms, rho, values = np.empty(len(X)), np.empty(pairs.shape[1]), np.empty(sides.shape[1])
    for i in range(len(X)):
        norms[i] = row_product(XM, i, X, i)
    for pair in range(len(rho)):
        i, j = pairs[0, pair], pairs[1, pair]
        rho[pair] = norms[i] + norms[j] - 2.0 * row_product(XM, i, X, j)
    for k in range(len(values)):
        values[k] = rho[sides[1, k]] - rho[sides[0, k]]
    return values


@kernel
def _half_laplacian(X: Floats, pairs: Ints, sides: Ints, weights: Floats) -> Floats:
    """Return H such that X'H plus its transpose is the constraints' weighted sum."""
    slopes, degrees, half = np.zeros(pairs.shape[1]), np.zeros(len(X)), np.zeros_like(X)
    for k in range(len(weights)):
        slopes[sides[1, k]] += weights[k]
        slopes[sides[0, k]] -= weights[k]
    for pair in range(len(slopes)):
        i, j = pairs[0, pair], pairs[1, pair]
        if i != j:
            add_row(half, i, X, j, -slopes[pair])
            degrees[i] += slopes[pair]
            degrees[j] += slopes[pair]
    for i in range(len(X)):
        add_row(half, i, X, i, degrees[i] / 2)
    return half
