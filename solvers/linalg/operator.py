"""A small problem's constraints as a linear map of M, which every inner solver shares.

Constraint k is A_k = uu' - vv', where u is the difference of its far pair and v of its near pair.
The first few may be given as matrices instead, and their pairs then have no length.
"""

from typing import NamedTuple

import numpy as np

from ...problems.rows.distances import (
    add_pair,
    add_row,
    cross_distance,
    distances,
    row_product,
    scatter_of,
)
from ...problems.rows.listed import Listed
from ...problems.support.arrays import Bools, Floats, Ints
from ...problems.support.diagonal import Diagonal, Matrix, dense
from ...problems.support.jit import kernel

_SINGLE_MARGIN = 20.0  # A sum in float32 errs by several times its precision.
_SINGLE_RANGE = 1e6  # Preconditioners take fourth powers of the coordinates, which must fit.


def fits_singles(points: Floats, growth: float, accuracy: float) -> bool:
    """Whether float32, which is twice as fast, will do where its error grows this many times."""
    error = _SINGLE_MARGIN * float(np.finfo(np.float32).eps) * growth
    return error < accuracy and 1 / _SINGLE_RANGE < np.abs(points).max(initial=0.0) < _SINGLE_RANGE


class ConstraintOperator(NamedTuple):
    """The constraints as pairs of points, which cost O(d) each where a matrix costs O(d^2).

    Triplets share most of their pairs, so each distinct pair is held once. Products with the
    points are taken in their precision, and arguments and results are float64.
    """

    X: Floats
    first: Ints
    second: Ints
    near: Ints  # (m,): the number of each constraint's near pair
    far: Ints
    matrices: Floats  # Each as a row of its d * d entries, or of its d diagonal ones
    diagonal: bool

    @classmethod
    def of(
        cls, X: Floats, constraints: Listed, matrices: Floats, diagonal: bool
    ) -> "ConstraintOperator":
        anchors, partners = constraints.anchor, np.array([constraints.near, constraints.far])
        keys = np.minimum(anchors, partners) * len(X) + np.maximum(anchors, partners)
        keys, numbers = np.unique((keys * (anchors != partners)).ravel(), return_inverse=True)
        (first, second), (near, far) = np.divmod(keys, len(X)), numbers.reshape(2, -1)
        return cls(X, first, second, near, far, matrices, diagonal)

    def apply(self, metric: Matrix) -> Floats:
        """Return <A_k, M> for each constraint."""
        X = self.X
        entries = (metric.diagonal() if self.diagonal else dense(metric)).astype(
            X.dtype, copy=False
        )
        values = mapped_values(X, X * entries if self.diagonal else X @ entries, *self[1:5])
        if len(self.matrices):
            values[: len(self.matrices)] += self.apply_matrices(metric)
        return values

    def adjoint(self, weights: Floats) -> Matrix:
        """Return sum_k weights_k A_k; only its diagonal, if M is diagonal."""
        total = scatter_of(self.X, laplacian(self.X, weights, *self[1:5]), self.diagonal)
        return total + self.adjoint_matrices(weights) if len(self.matrices) else total

    def apply_matrices(self, metric: Matrix) -> Floats:
        """Return <A_k, M> for the constraints that are matrices."""
        return self.matrices @ (metric.diagonal() if self.diagonal else dense(metric).ravel())

    def adjoint_matrices(self, weights: Floats) -> Matrix:
        """Return their part of the adjoint."""
        total = weights[: len(self.matrices)] @ self.matrices
        return Diagonal(total) if self.diagonal else total.reshape(self.X.shape[1], -1)

    def in_basis(self, basis: Matrix) -> "ConstraintOperator":
        """Return the operator on N, where M = basis N basis' for a square basis."""
        matrices, size = self.matrices, len(basis)
        if len(matrices) and self.diagonal:
            matrices = matrices @ basis**2
        elif len(matrices):
            basis = dense(basis)
            matrices = (basis.T @ matrices.reshape(-1, size, size) @ basis).reshape(matrices.shape)
        return self._replace(X=self.X @ basis, matrices=matrices)

    def select(self, which: Bools) -> "ConstraintOperator":
        """Return some constraints, among them all matrices, on the pairs that they use."""
        near, far, used = self.near[which], self.far[which], np.zeros(len(self.first), bool)
        used[near] = used[far] = True
        number = used.cumsum() - 1
        pairs = self.first[used], self.second[used], number[near], number[far]
        return ConstraintOperator(self.X, *pairs, self.matrices, self.diagonal)

    def lengths(self) -> Floats:
        """Return the (2, m) squared lengths of the near and the far pairs."""
        return distances(self.X, self.first, self.second)[[self.near, self.far]]

    def squared_norms(self) -> Floats:
        """Return about each |A_k|^2, taking a triplet for two pairs."""
        norms = np.square(self.lengths()).sum(axis=0)
        norms[: len(self.matrices)] = np.square(self.matrices).sum(axis=1)
        return norms


@kernel
def mapped_values(
    X: Floats, XM: Floats, first: Ints, second: Ints, near: Ints, far: Ints
) -> Floats:
    """Return <A_k, M> for each constraint but the matrices, given X M.

    Inner products read half as much as differences do, but cancel. In float32, speed is the aim.
    """
    rho, values = np.empty(len(first)), np.empty(len(near))
    norms = np.empty(len(X) if X.itemsize == 4 else 0)
    for i in range(len(norms)):
        norms[i] = row_product(XM, i, X, i)
    for pair in range(len(rho)):
        i, j = first[pair], second[pair]
        if len(norms):
            rho[pair] = norms[i] + norms[j] - 2.0 * row_product(XM, i, X, j)
        else:
            rho[pair] = cross_distance(XM, X, i, j)
    for k in range(len(values)):
        values[k] = rho[np.uint64(far[k])] - rho[np.uint64(near[k])]
    return values


@kernel
def pair_slopes(weights: Floats, near: Ints, far: Ints, pairs: int) -> Floats:
    """Return each pair's total weight as a far pair, less that as a near pair."""
    slopes = np.zeros(pairs)
    for k in range(len(weights)):
        if weights[k] != 0.0:
            slopes[np.uint64(far[k])] += weights[k]
            slopes[np.uint64(near[k])] -= weights[k]
    return slopes


@kernel
def laplacian(
    X: Floats, weights: Floats, first: Ints, second: Ints, near: Ints, far: Ints
) -> Floats:
    """Return H such that the symmetric part of X'H is the pairs' part of the adjoint."""
    slopes, total = pair_slopes(weights, near, far, len(first)), np.zeros_like(X)
    degrees = np.zeros(len(X) if X.itemsize == 4 else 0)
    for pair in range(len(slopes)):
        i, j, slope = first[pair], second[pair], slopes[pair]
        if i != j and slope != 0.0 and len(degrees):
            add_row(total, i, X, j, -2.0 * slope)
            degrees[i] += slope
            degrees[j] += slope
        elif i != j and slope != 0.0:
            add_pair(total, X, i, j, slope)
    for i in range(len(degrees)):
        add_row(total, i, X, i, degrees[i])
    return total
