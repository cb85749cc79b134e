"""The cone of M in the Newton system, with Nesterov-Todd scaling.

Matrices are stacks of diagonal blocks: a full M is one block, and a diagonal M is d blocks of
size 1. The scaling R has R^-1 M R^-T = R' S R = diag(values), where S is the dual matrix.
"""

import numpy as np

from ...problems.support.arrays import Floats


class NesterovTodd:
    """The scaling at a `point`, which stacks M and S. Unless both are definite, LAPACK raises."""

    def __init__(self, point: Floats):
        root = np.linalg.cholesky(point[0])
        squares, vectors = np.linalg.eigh(root.mT @ point[1] @ root)
        if not squares.min() > 0:
            raise np.linalg.LinAlgError("the dual matrix is not positive definite")
        self._values = values = np.sqrt(squares)[..., None]
        to_dual = (root @ vectors).mT / values
        self._to_primal = to_dual @ point[1] / values
        self._whitening = np.array([self._to_primal, to_dual])  # These take M and S to I.
        self.inverse = self._to_primal.mT @ (values * self._to_primal)  # Of R R'

    def whitened(self, step: Floats) -> Floats:
        """Return the steps of M and S, in coordinates where each of the two is the identity."""
        return self._whitening @ step @ self._whitening.mT

    def centring(self, target: float, whitened: Floats) -> Floats:
        """Return what S + dS + inverse dM inverse should be, given the predicted steps."""
        values = self._values
        product = whitened[0] @ (values * whitened[1])
        middle = (product + product.mT) / -(1 / values + 1 / values.mT)
        return self._to_primal.mT @ (middle @ self._to_primal + target * self._to_primal)


def blocking(whitened: Floats) -> list[float]:
    """Return the reciprocals of the longest primal and dual steps that stay in the cone."""
    return [-min(least) for least in np.linalg.eigvalsh(whitened)[..., 0].tolist()]
