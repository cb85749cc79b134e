"""Entries of M."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..rows.listed import Listed
from ..support.arrays import Bools, Floats, Ints
from ..support.diagonal import Matrix
from ..support.psd import metric_of
from .linear_map import LinearMap, MapInBasis, no_matrices, outer_products

if TYPE_CHECKING:
    from .symbol import Symbol


@dataclass(frozen=True)
class Entries(LinearMap):
    """The entries M[row, column], as the map of a `MatrixLoss`.

    Parameters
    ----------
    row, column : ndarray of int, shape (k,)
    """

    row: Ints
    column: Ints

    @property
    def constants(self) -> Floats:
        return np.zeros(len(self.row))

    @property
    def pulls(self) -> Bools:
        return self.row == self.column

    @property
    def entries(self) -> tuple[Ints, Ints]:
        return self.row, self.column

    def apply(self, factor: Matrix) -> Floats:
        return metric_of(factor)[self.row, self.column]

    def matrices(self, basis: Floats, diagonal: bool) -> Floats:
        return outer_products(basis[self.row], basis[self.column], diagonal)

    def adjoint(self, weights: Floats, basis: Floats, diagonal: bool) -> Floats:
        if diagonal:
            return np.square(basis[self.row[self.pulls]]).T @ weights[self.pulls]
        half = np.zeros((len(basis),) * 2)
        np.add.at(half, self.entries, weights / 2)
        return (basis.T @ (half + half.T) @ basis).ravel()

    def root(self, spread: Floats) -> Floats:
        return np.diag(spread)[np.union1d(self.row, self.column)]

    def in_basis(self, basis: Floats, diagonal: bool) -> MapInBasis:
        """By polarisation, 4 M_ij = rho(e_i, -e_j) - rho(e_i, e_j): a triplet on 2 p points."""
        lengths = np.linalg.norm(basis, axis=1)
        axes = basis / (2 * np.where(lengths > 0, lengths, 1.0)[:, None])
        triplets = Listed(self.row, len(basis) + self.column, self.column, self.constants)
        units = lengths[self.row] * lengths[self.column]
        matrices = no_matrices(basis.shape[1], diagonal)
        return MapInBasis(
            np.vstack([axes, -axes]), triplets, matrices, np.where(units > 0, units, 1.0)
        )

    def coefficients(self, M: "Symbol") -> Any:
        points, triplets, _, units = self.in_basis(M.basis, M.diagonal)
        return M.coefficients(points, triplets).multiply(units[:, None]).tocsr()
