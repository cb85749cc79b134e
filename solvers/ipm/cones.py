"""The two cones of the interior-point method, each holding a primal and a dual point."""

import numpy as np
from scipy.linalg import lapack

from ...problems.arrays import Floats
from ...problems.jit import summing_kernel
from ..normal_matrix import Packing


def _checked(*outputs: Floats) -> tuple[Floats, ...]:
    if outputs[-1] != 0:
        raise np.linalg.LinAlgError("an iterate left the interior of the cone")
    return outputs[:-1]


class PsdCone:
    """M and its dual S, with Nesterov-Todd scaling: R^-1 M R^-T = R' S R = diag(values)."""

    def __init__(self, primal: Floats, dual: Floats, packing: Packing):
        self.primal, self.dual, self.packing = primal, dual, packing

    def rescale(self) -> None:
        (root,) = _checked(*lapack.dpotrf(self.primal, lower=True))
        squares, vectors = _checked(*lapack.dsyevd(root.T @ self.dual @ root))
        if not squares[0] > 0:
            raise np.linalg.LinAlgError("an iterate left the interior of the cone")
        self._values = np.sqrt(squares)
        # Scaled once more, so that both points become the identity.
        self._for_dual = root @ vectors / self._values
        self._for_primal = self.dual @ self._for_dual / self._values
        self._inverse = self._for_primal * np.sqrt(self._values)

    def add_hessian(self, matrix: Floats) -> None:
        """Add the operator dM -> W^-1 dM W^-1 to the upper triangle, where W = R R'."""
        _add_congruence(matrix.T, self._inverse @ self._inverse.T, self.packing)

    def pull(self, target: float, primal_step: Floats, dual_step: Floats) -> Floats:
        """Return the right side of dS + W^-1 dM W^-1, for Mehrotra's corrector."""
        roots = np.sqrt(self._values)
        scaled = self._for_dual * roots
        product = (self._inverse.T @ primal_step @ self._inverse) @ (scaled.T @ dual_step @ scaled)
        middle = np.diag(target / self._values) - (product + product.T) / np.add.outer(
            self._values, self._values
        )
        return self._inverse @ middle @ self._inverse.T - self.dual

    def blocking(self, primal_step: Floats, dual_step: Floats) -> tuple[float, float]:
        """Return the reciprocals of the longest steps that stay in the cone."""
        primal = self._for_primal.T @ primal_step @ self._for_primal
        dual = self._for_dual.T @ dual_step @ self._for_dual
        return -_least_eigenvalue(primal), -_least_eigenvalue(dual)


class DiagonalCone:
    """A diagonal M and its dual, for which every operation is elementwise."""

    def __init__(self, primal: Floats, dual: Floats, packing: Packing):
        self.primal, self.dual = np.diag(np.diag(primal)), np.diag(np.diag(dual))

    def rescale(self) -> None:
        self._primal, self._dual = np.diag(self.primal), np.diag(self.dual)

    def add_hessian(self, matrix: Floats) -> None:
        matrix[np.diag_indices(len(self._primal))] += self._dual / self._primal

    def pull(self, target: float, primal_step: Floats, dual_step: Floats) -> Floats:
        product = np.diag(primal_step) * np.diag(dual_step)
        return np.diag((target - product) / self._primal - self._dual)

    def blocking(self, primal_step: Floats, dual_step: Floats) -> tuple[float, float]:
        primal, dual = np.diag(primal_step) / self._primal, np.diag(dual_step) / self._dual
        return -float(primal.min()), -float(dual.min())


def _least_eigenvalue(matrix: Floats) -> float:
    return float(_checked(*lapack.dsyev(matrix, compute_v=False))[0][0])


@summing_kernel
def _add_congruence(lower: Floats, W: Floats, packing: Packing) -> None:
    row, column, scale, _ = packing
    for a in range(len(row)):
        i, j = row[a], column[a]
        for b in range(a + 1):
            f, g = np.uint64(row[b]), np.uint64(column[b])
            lower[a, b] += 0.5 * scale[a] * scale[b] * (W[i, f] * W[j, g] + W[i, g] * W[j, f])
