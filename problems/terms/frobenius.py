"""The squared distance from a prior."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..support import checks
from ..support.arrays import Floats
from ..support.diagonal import Diagonal, Matrix
from ..support.psd import identity_multiple, is_diagonal, scaled_identity
from .regulariser import Regularisation, Regulariser

if TYPE_CHECKING:
    from ..maps.symbol import Modelled, Symbol


class Frobenius(Regulariser):
    """The penalty weight * |M - prior|_F^2.

    Parameters
    ----------
    weight : float
    prior : array_like of shape (p, p), optional
        Symmetric and positive semidefinite. The default is 0.
    """

    weight: float
    prior: Floats | None

    def __init__(self, weight: float, prior: ArrayLike | None = None):
        self._set(
            weight=checks.as_number(weight, "weight"),
            prior=None if prior is None else checks.as_psd(prior, "prior"),
        )

    def check(self, n: int, p: int) -> None:
        if self.prior is not None:
            checks.check_square(self.prior, "prior", p)

    def regularisation(self, p: int, diagonal: bool) -> Regularisation:
        if self.prior is None or not self.weight:
            return Regularisation(np.empty((0, p)), diagonal, self.weight)
        prior: Matrix = self.prior
        rest = 0.0
        if is_diagonal(prior):
            prior = Diagonal(np.diag(self.prior))
        elif diagonal:
            prior = Diagonal(np.diag(self.prior))
            rest = (
                2 * self.weight * sum(float(row[:f] @ row[:f]) for f, row in enumerate(self.prior))
            )
        return Regularisation(np.empty((0, p)), diagonal, self.weight, prior, constant=rest)

    def on_axes(self, size: int) -> "Frobenius":
        prior = None if self.prior is None else scaled_identity(size, identity_multiple(self.prior))
        return Frobenius(self.weight, prior)

    def expression(self, M: "Symbol") -> "Modelled":
        import cvxpy as cp

        if not self.weight:
            return cp.Constant(0.0), []
        prior = np.zeros((len(M.basis),) * 2) if self.prior is None else self.prior
        units = np.linalg.norm(M.basis, axis=0)  # With a strict regulariser it is orthogonal.
        axes = M.basis / units
        inside = axes.T @ prior @ axes
        inside = np.diag(inside.diagonal()) if M.diagonal else inside
        offsets = cp.multiply(units[M.row] * units[M.column], M.entries) - inside[M.row, M.column]
        cost = cp.sum_squares(cp.multiply(np.sqrt(self.weight * M.repeats), offsets))
        return cost + self.weight * np.square(prior - axes @ inside @ axes.T).sum(), []
