"""A term from outside the package, written as docs/adding-a-term.md describes."""

import numpy as np

from marginratio.problems.maps.entries import Entries
from marginratio.problems.terms.matrix_loss import MatrixLoss
from marginratio.problems.terms.matrix_term import MatrixTerm


class GroupLasso(MatrixTerm):
    """weight * the sum of the lengths of M's rows."""

    def __init__(self, weight):
        self._set(weight=weight)

    def matrix_loss(self, p, diagonal):
        entries = np.diag_indices(p) if diagonal else np.divmod(np.arange(p * p), p)

        def lengths(values):
            return np.linalg.norm(values.reshape(p, -1), axis=1, keepdims=True)

        def project(multipliers):
            shares = self.weight / np.maximum(lengths(multipliers), self.weight)
            return (multipliers.reshape(p, -1) * shares).ravel()

        return MatrixLoss(Entries(*entries), lambda r: self.weight * lengths(r).sum(), project)

    def expression_of(self, residuals, p, diagonal):
        import cvxpy as cp

        return self.weight * cp.sum(cp.norm(cp.reshape(residuals, (p, -1), order="C"), axis=1))
