"""Compiled operations on a small problem's constraints, shared by the inner solvers.

Constraint k is A_k = uu' - vv', with u = x_anchor - x_far and v = x_anchor - x_near.
The first few may be given as matrices instead, and their three points then coincide.
"""

from typing import NamedTuple

import numpy as np

from ...problems.rows.distances import add_constraints, distances
from ...problems.rows.pair_ops import cross_distance
from ...problems.support.arrays import Floats, Ints
from ...problems.support.diagonal import Diagonal, Matrix, dense
from ...problems.support.jit import kernel, subroutine
from .dense import multiply


class ConstraintOperator(NamedTuple):
    """The constraints as triples of points, which cost O(d) each where a matrix costs O(d^2)."""

    X: Floats
    anchor: Ints
    near: Ints
    far: Ints
    matrices: Floats  # Each as a row of its d * d entries, or of its d diagonal ones
    diagonal: bool

    def apply(self, metric: Matrix) -> Floats:
        """Return <A_k, M> for each constraint."""
        if self.diagonal:
            values = mapped_values(self, self.X * metric.diagonal())
            values[: len(self.matrices)] += self.apply_matrices(metric)
            return values
        return constraint_values(self, dense(metric))

    def adjoint(self, weights: Floats) -> Matrix:
        """Return sum_k weights_k A_k; only its diagonal, if M is diagonal."""
        if self.diagonal:
            return Diagonal(adjoint_diagonal(self, weights))
        return adjoint(self, weights) if weights.any() else np.zeros((self.X.shape[1],) * 2)

    def apply_matrices(self, metric: Matrix) -> Floats:
        """Return <A_k, M> for the constraints that are matrices."""
        return self.matrices @ (metric.diagonal() if self.diagonal else dense(metric).ravel())

    def adjoint_matrices(self, weights: Floats) -> Floats:
        """Return their part of the adjoint, as an array."""
        total = weights[: len(self.matrices)] @ self.matrices
        return np.diag(total) if self.diagonal else total.reshape(self.X.shape[1], -1)

    def in_basis(self, basis: Matrix) -> "ConstraintOperator":
        """Return the operator on N, where M = basis N basis' for a square basis."""
        matrices, size = self.matrices, len(basis)
        if len(matrices) and self.diagonal:
            matrices = matrices @ basis**2
        elif len(matrices):
            basis = dense(basis)
            matrices = (basis.T @ matrices.reshape(-1, size, size) @ basis).reshape(matrices.shape)
        return self._replace(X=self.X @ basis, matrices=matrices)

    def distinct_pairs(self) -> tuple[Ints, Ints, Ints]:
        """Return each pair's two points once, and the (2, m) numbers of the near and far pairs.

        Triplets share most of their pairs. Every pair of a point with itself becomes (0, 0).
        """
        partners, anchors = np.concatenate([self.near, self.far]), np.tile(self.anchor, 2)
        keys = np.minimum(anchors, partners) * len(self.X) + np.maximum(anchors, partners)
        keys, numbers = np.unique(np.where(anchors == partners, 0, keys), return_inverse=True)
        return *np.divmod(keys, len(self.X)), numbers.reshape(2, -1)

    def squared_norms(self) -> Floats:
        """Return about each |A_k|^2, taking a triplet for two pairs."""
        near, far = (distances(self.X, self.anchor, k) for k in (self.near, self.far))
        norms = near**2 + far**2
        norms[: len(self.matrices)] = np.square(self.matrices).sum(axis=1)
        return norms


@kernel
def constraint_values(operator: ConstraintOperator, metric: Floats) -> Floats:
    """Return <A_k, M> for each constraint."""
    X = operator.X
    if operator.diagonal:
        XM = np.empty(X.shape)
        for i in range(len(X)):
            for f in range(X.shape[1]):
                XM[i, f] = X[i, f] * metric[f, f]
    else:
        XM = multiply(X, False, metric, False)
    values, matrices, size = mapped_values(operator, XM), operator.matrices, X.shape[1]
    for k in range(len(matrices)):
        for entry in range(matrices.shape[1]):
            row = entry if operator.diagonal else entry // size
            values[k] += matrices[k, entry] * metric[row, entry % size]
    return values


@kernel
def mapped_values(operator: ConstraintOperator, XM: Floats) -> Floats:
    """Return <A_k, M> for each constraint but the matrices, given X M."""
    X, anchor, near, far, _, _ = operator
    values = np.empty(len(anchor))
    for k in range(len(anchor)):
        value = cross_distance(XM, X, anchor[k], far[k]) if far[k] != anchor[k] else 0.0
        if near[k] != anchor[k]:
            value -= cross_distance(XM, X, anchor[k], near[k])
        values[k] = value
    return values


@kernel
def adjoint(operator: ConstraintOperator, weights: Floats) -> Floats:
    """Return sum_k weights_k A_k; only its diagonal, if M is diagonal."""
    X, anchor, near, far, matrices, diagonal = operator
    if diagonal:
        entries, total = adjoint_diagonal(operator, weights), np.zeros((X.shape[1], X.shape[1]))
        for f in range(X.shape[1]):
            total[f, f] = entries[f]
        return total
    laplacian = np.zeros(X.shape)
    add_constraints(laplacian, X, anchor, near, far, weights)
    total = multiply(X, True, laplacian, False)
    for k in range(len(matrices)):
        for f in range(len(total)):
            for g in range(len(total)):
                total[f, g] += weights[k] * matrices[k, f * len(total) + g]
    for f in range(len(total)):
        for g in range(f):
            total[f, g] = total[g, f] = (total[f, g] + total[g, f]) / 2
    return total


@kernel
def adjoint_diagonal(operator: ConstraintOperator, weights: Floats) -> Floats:
    """Return the diagonal of sum_k weights_k A_k."""
    X, anchor, near, far, matrices, _ = operator
    laplacian, entries = np.zeros(X.shape), np.zeros(X.shape[1])
    add_constraints(laplacian, X, anchor, near, far, weights)
    for i in range(len(X)):
        for f in range(X.shape[1]):
            entries[f] += X[i, f] * laplacian[i, f]
    for k in range(len(matrices)):
        for f in range(X.shape[1]):
            entries[f] += weights[k] * matrices[k, f]
    return entries


@subroutine
def _spent(shifted: Floats, penalties: Floats, bounds: Floats, level: float) -> tuple[float, float]:
    """Return the multipliers' total at a level, and the rate at which it falls there."""
    total = rate = 0.0
    for k in range(len(shifted)):
        value = shifted[k] - penalties[k] * level
        total += min(max(value, 0.0), bounds[k])
        rate += penalties[k] if 0.0 < value < bounds[k] else 0.0
    return total, rate


@kernel
def budget_level(
    shifted: Floats, penalties: Floats, bounds: Floats, budget: float, guess: float
) -> float:
    """Return the least t >= 0 with sum clip(shifted - penalties t, 0, bounds) <= budget.

    This is a bisection. The total is piecewise linear, so a Newton step replaces the midpoint
    whenever it stays inside the bracket, and a good guess ends it in a step or two.
    """
    low, high, level = -1.0, np.inf, guess
    for _ in range(200):
        total, rate = _spent(shifted, penalties, bounds, level)
        if abs(total - budget) <= 1e-13 * budget or (level == 0.0 and total <= budget):
            return level
        if total > budget:
            low = level
        else:
            high = level
        level = max(level + (total - budget) / rate, 0.0) if rate > 0.0 else -1.0
        if not low < level < high:
            if high == np.inf:
                high = 0.0
                for k in range(len(shifted)):
                    high = max(high, shifted[k] / penalties[k])
            level = 0.0 if low < 0.0 else (low + high) / 2
            if not low < level < high:
                break
    return high


@kernel
def project_multipliers(
    shifted: Floats,
    penalties: Floats,
    bounds: Floats,
    starts: Ints,
    budgets: Floats,
    epigraph: Floats,
) -> Floats:
    """Return the nearest multipliers in their sets, in the norm weighted by 1 / penalties.

    By Moreau's identity this is the prox of each loss: a clip for the hinge, and for a group
    with a budget the bisection prox. `epigraph` holds each group's threshold, and is updated.
    """
    multipliers = np.empty(len(shifted))
    for group in range(len(budgets)):
        first, last = starts[group], starts[group + 1]
        if budgets[group] < np.inf:
            epigraph[group] = budget_level(
                shifted[first:last],
                penalties[first:last],
                bounds[first:last],
                budgets[group],
                epigraph[group],
            )
        level = epigraph[group]
        for k in range(np.uint64(first), np.uint64(last)):
            multipliers[k] = min(max(shifted[k] - penalties[k] * level, 0.0), bounds[k])
    return multipliers
