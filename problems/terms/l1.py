"""The penalties that make M sparse: in its entries, and in its rows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..maps.entries import Entries
from ..support import checks
from ..support.arrays import Floats
from .matrix_loss import Box, MatrixLoss
from .matrix_term import MatrixTerm
from .term import Inequalities


class L1(MatrixTerm):
    """The penalty sum(weights * abs(M)), which makes M sparse.

    The entries that it removes are exactly 0 in `Result.metric`. A zero on the diagonal drops that
    feature.

    Parameters
    ----------
    weights : float or array_like of shape (p, p)
        Symmetric, and never negative.
    """

    weights: Floats

    def __init__(self, weights: ArrayLike):
        values = checks.as_floats(weights, "weights")
        if values.ndim:
            checks.check_square(values, "weights", None)
            if not np.allclose(values, values.T, rtol=1e-6, atol=0.0):
                raise ValueError("L1's weights must be symmetric, as M is.")
        if (values < 0).any():
            raise ValueError(f"weights must not be negative, but holds {values.min():g}.")
        self._set(weights=np.asarray((values + values.T) / 2))

    def check(self, n: int, p: int) -> None:
        if self.weights.ndim:
            checks.check_square(self.weights, "weights", p)

    def matrix_loss(self, p: int, diagonal: bool) -> MatrixLoss:
        entries, prices = self._priced(p, diagonal)
        # The diagonal is never negative, so its multipliers may as well stay at their bounds.
        return MatrixLoss.of_box(entries, Box(np.where(entries.pulls, prices, -prices), prices))

    def expression_of(self, residuals: Any, p: int, diagonal: bool) -> Any:
        import cvxpy as cp

        return self._priced(p, diagonal)[1] @ cp.abs(residuals)

    def inequalities(self, X: Floats, diagonal: bool) -> Inequalities:
        from scipy.sparse import eye_array, vstack

        entries, prices = self._priced(X.shape[1], diagonal)
        return Inequalities(entries, (1, -1), vstack([eye_array(len(prices))] * 2), prices)

    def _priced(self, p: int, diagonal: bool) -> tuple[Entries, Floats]:
        """Return the upper triangle, in which an entry off the diagonal stands for two."""
        row, column = np.diag_indices(p) if diagonal else np.triu_indices(p)
        weights = np.broadcast_to(self.weights, (p, p))[row, column]
        return Entries(row, column), np.where(row == column, weights, 2 * weights)


class GroupLasso(MatrixTerm):
    """The penalty weight * the sum of the Euclidean lengths of M's rows, which drops features.

    Parameters
    ----------
    weight : float
    """

    weight: float

    def __init__(self, weight: float):
        self._set(weight=checks.as_number(weight, "weight"))

    def matrix_loss(self, p: int, diagonal: bool) -> MatrixLoss:
        entries = Entries(*(np.diag_indices(p) if diagonal else np.divmod(np.arange(p * p), p)))

        def lengths(values: Floats) -> Floats:
            return np.linalg.norm(values.reshape(p, -1), axis=1, keepdims=True)

        def project(multipliers: Floats) -> Floats:
            shares = self.weight / np.maximum(lengths(multipliers), self.weight or 1.0)
            return (multipliers.reshape(p, -1) * shares).ravel()

        return MatrixLoss(entries, lambda r: self.weight * float(lengths(r).sum()), project)

    def expression_of(self, residuals: Any, p: int, diagonal: bool) -> Any:
        import cvxpy as cp

        return self.weight * cp.sum(cp.norm(cp.reshape(residuals, (p, -1), order="C"), axis=1))
