"""What every map offers, and the map of listed pairs or triplets."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..rows.listed import Listed
from ..support.arrays import Bools, Floats, Ints
from ..support.diagonal import Matrix, dense

if TYPE_CHECKING:
    from .symbol import Symbol


class MapInBasis(NamedTuple):
    """A map in a new basis, as solvers take it.

    Residual k is units_k * (the residual of constraint k on the points + <matrices_k, M>).
    """

    points: Floats  # (n, d)
    constraints: Listed
    matrices: Floats  # As `LinearMap.matrices` gives them, or with no rows
    units: Floats

    def select(self, which: Ints) -> "MapInBasis":
        matrices = self.matrices[which] if len(self.matrices) else self.matrices
        return MapInBasis(self.points, self.constraints.select(which), matrices, self.units[which])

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
    def coefficients(self, M: "Symbol") -> Any:
        """Return the sparse matrix that takes `M.entries` to the residuals less their constants."""

    def expression(self, M: "Symbol") -> Any:
        """Return the residuals for cvxpy."""
        return self.coefficients(M) @ M.entries + self.constants

    def adjoint(self, weights: Floats, basis: Floats, diagonal: bool) -> Floats:
        """Return the weighted sum of the rows of `matrices`."""
        return weights @ self.matrices(basis, diagonal)

    def in_basis(self, basis: Floats, diagonal: bool) -> MapInBasis:
        """Return the map as a function of N, where M = basis N basis'."""
        points, units = np.zeros((1, basis.shape[1])), np.ones(len(self.constants))
        return MapInBasis(points, self.listed, self.matrices(basis, diagonal), units)


def no_matrices(size: int, diagonal: bool) -> Floats:
    """Return the `matrices` of rows that the points describe."""
    return np.empty((0, size if diagonal else size * size))


def outer_products(left: Floats, right: Floats, diagonal: bool) -> Floats:
    """Return the symmetric part of left_k right_k' for each k, laid out as `matrices` are."""
    if diagonal:
        return left * right
    products = left[:, :, None] * right[:, None, :]
    return (products + products.transpose(0, 2, 1)).reshape(len(left), left.shape[1] ** 2) / 2


_CELLS_PER_BATCH = 2**21


@dataclass(frozen=True)
class Distances(LinearMap):
    """The residuals of listed constraints on the centred (n, p) points X."""

    X: Floats
    constraints: Listed

    @property
    def listed(self) -> Listed:
        return self.constraints

    @property
    def constants(self) -> Floats:
        return self.constraints.offset

    @property
    def pulls(self) -> Bools:
        return self.constraints.pulls

    def apply(self, factor: Matrix) -> Floats:
        return self.constraints.residuals(np.ascontiguousarray(self.X @ factor))

    def magnitudes(self, metric: Floats) -> Floats:
        """Return |constant| + sum |A_k * M| for each residual."""
        near, far = self._differences()
        sizes, triplets = np.abs(near + far), np.flatnonzero(near.any(axis=1) & far.any(axis=1))
        sums = (sizes @ np.abs(metric) * sizes).sum(axis=1)
        for part in np.array_split(triplets, 1 + len(triplets) * metric.size // _CELLS_PER_BATCH):
            pull, push = (outer_products(each[part], each[part], False) for each in (near, far))
            sums[part] = np.abs(pull - push) @ np.abs(metric).ravel()
        return sums + np.abs(self.constants)

    def norms(self, basis: Floats, diagonal: bool) -> Floats:
        """Return the lengths of the rows of `matrices`."""
        if diagonal:
            return np.linalg.norm(self.matrices(basis, True), axis=1)
        near, far = (each @ basis for each in self._differences())
        a, b = near + far, near - far
        return np.sqrt(((a * a).sum(axis=1) * (b * b).sum(axis=1) + (a * b).sum(axis=1) ** 2) / 2)

    def ranges(self, basis: Floats, diagonal: bool) -> tuple[Ints, Floats, Floats]:
        """Return vectors that span each matrix in a basis, as `Affine.ranges` does."""
        near, far = (each @ basis for each in self._differences())
        if diagonal:
            vectors = [np.maximum(sign * (np.abs(near) - np.abs(far)), 0) for sign in (1, -1)]
        else:
            # The matrix is the symmetric part of a b', whose eigenvectors bisect those two.
            a, b = near + far, near - far
            lengths = np.linalg.norm([a, b], axis=2, keepdims=True)
            a, b = lengths.min(axis=0) / np.where(lengths > 0, lengths, 1.0) * [a, b]
            vectors = [(a + b) / 2, (a - b) / 2]
        owners = np.arange(len(near))
        return np.tile(owners, 2), np.repeat([1.0, -1.0], len(owners)), np.vstack(vectors)

    def matrices(self, basis: Floats, diagonal: bool) -> Floats:
        near, far = (each @ basis for each in self._differences())
        return outer_products(near, near, diagonal) - outer_products(far, far, diagonal)

    def adjoint(self, weights: Floats, basis: Floats, diagonal: bool) -> Floats:
        total = self.constraints.weighted_sum(
            np.ascontiguousarray(self.X @ basis), weights, diagonal
        )
        matrix = total.pull - total.push
        return matrix.diagonal() if diagonal else dense(matrix).ravel()

    def root(self, spread: Floats) -> Floats:
        return np.vstack(self._differences()) / np.sqrt(len(self.constants))

    def in_basis(self, basis: Matrix, diagonal: bool) -> MapInBasis:
        matrices = no_matrices(basis.shape[1], diagonal)
        points, constraints = self.constraints.on_own_points(self.X)
        return MapInBasis(points @ basis, constraints, matrices, np.ones(len(self.constants)))

    def coefficients(self, M: "Symbol") -> Any:
        return M.coefficients(M.X, self.constraints)

    def _differences(self) -> tuple[Floats, Floats]:
        anchor, near, far, _ = self.constraints
        return self.X[anchor] - self.X[near], self.X[anchor] - self.X[far]
