"""What every map offers."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..rows.listed import Listed
from ..support.arrays import Bools, Floats, Ints
from ..support.diagonal import Matrix

if TYPE_CHECKING:
    from .symbol import Symbol


class Rows(NamedTuple):
    """A map in a new basis, as solvers take it.

    Residual k is units_k * (the residual of constraint k on the points + <matrices_k, M>).
    """

    points: Floats  # (n, d)
    constraints: Listed
    matrices: Floats  # As `LinearMap.matrices` gives them, or with no rows
    units: Floats

    def select(self, which: Ints) -> "Rows":
        matrices = self.matrices[which] if len(self.matrices) else self.matrices
        return Rows(self.points, self.constraints.select(which), matrices, self.units[which])

    def differences(self) -> Floats:
        """Return the (2, k, d) vectors of the near and the far pairs, in the residuals' units."""
        anchor, near, far, _ = self.constraints
        return (self.points[anchor] - self.points[[near, far]]) * np.sqrt(self.units)[:, None]


class LinearMap(ABC):
    """The k residuals <A_k, M> + constants_k. Methods take M as a (p, r) factor."""

    @property
    @abstractmethod
    def constants(self) -> Floats:
        """The (k,) residuals at M = 0."""

    @property
    @abstractmethod
    def pulls(self) -> Bools:
        """Whether each A_k is positive semidefinite."""

    @property
    def listed(self) -> Listed:
        """The residuals as constraints. Without pairs of points, each is only its constant."""
        return Listed.of_constants(self.constants)

    @property
    def entries(self) -> tuple[Ints, Ints] | None:
        """The row and column of each residual, if these are entries of M."""
        return None

    @abstractmethod
    def apply(self, factor: Matrix) -> Floats:
        """Return the (k,) residuals."""

    @abstractmethod
    def matrices(self, basis: Floats, diagonal: bool) -> Floats:
        """Return each basis' A_k basis as a row: its d * d entries, or its d diagonal ones."""

    @abstractmethod
    def root(self, spread: Floats) -> Floats:
        """Return rows that span every A_k, as long as differences of points with this spread."""

    @abstractmethod
    def expression(self, M: "Symbol") -> Any:
        """Return the residuals for cvxpy."""

    def adjoint(self, weights: Floats, basis: Floats, diagonal: bool) -> Floats:
        """Return the weighted sum of the rows of `matrices`."""
        return weights @ self.matrices(basis, diagonal)

    def in_basis(self, basis: Floats, diagonal: bool) -> Rows:
        """Return the map as a function of N, where M = basis N basis'."""
        points, units = np.zeros((1, basis.shape[1])), np.ones(len(self.constants))
        return Rows(points, self.listed, self.matrices(basis, diagonal), units)


def no_matrices(size: int, diagonal: bool) -> Floats:
    """Return the `matrices` of rows that the points describe."""
    return np.empty((0, size if diagonal else size * size))


def outer_products(left: Floats, right: Floats, diagonal: bool) -> Floats:
    """Return the symmetric part of left_k right_k' for each k, laid out as `matrices` are."""
    if diagonal:
        return left * right
    products = left[:, :, None] * right[:, None, :]
    return (products + products.transpose(0, 2, 1)).reshape(len(left), left.shape[1] ** 2) / 2
