"""The matrix M as a cvxpy variable. Importing this module imports cvxpy."""

import cvxpy as cp
import numpy as np

from ..rows.listed import Listed
from ..support.arrays import Floats, Ints

# A term's cost and its constraints. The duals of a loss's first constraint are its multipliers.
Modelled = tuple[cp.Expression, list[cp.Constraint]]


class Symbol:
    """M = basis N basis' for a PSD variable N. With `vector`, a diagonal N is a vector."""

    def __init__(self, X: Floats, basis: Floats, diagonal: bool, *, vector: bool):
        size = basis.shape[1]
        self.X, self.basis, self.diagonal = X @ basis, basis, diagonal
        self.row, self.column = np.diag_indices(size) if diagonal else np.triu_indices(size)
        self.repeats = np.where(self.row == self.column, 1.0, 2.0)
        if vector:
            self.variable = cp.Variable(size, nonneg=True)
        else:
            self.variable = cp.Variable((size, size), symmetric=diagonal, PSD=not diagonal)
        self.entries = self.variable if vector else self.variable[self.row, self.column]
        self.constraints: list[cp.Constraint] = []
        if diagonal and not vector:
            self.constraints = [self.entries >= 0, *[cp.upper_tri(self.variable) == 0] * (size > 1)]

    def matrix(self) -> cp.Expression:
        """Return M, in the caller's coordinates."""
        inner = cp.diag(self.variable) if self.variable.ndim == 1 else self.variable
        return self.basis @ inner @ self.basis.T

    def inner(self, C: Floats) -> cp.Expression:
        """Return <C, N> for a symmetric C."""
        return (self.repeats * C[self.row, self.column]) @ self.entries

    def residuals(self, constraints: Listed) -> cp.Expression:
        """Return the (m,) residuals of listed constraints."""
        anchor, near, far, offset = constraints
        v, u = self.X[anchor] - self.X[near], self.X[anchor] - self.X[far]
        i, j = self.row, self.column
        return offset + (self.repeats * (v[:, i] * v[:, j] - u[:, i] * u[:, j])) @ self.entries

    def distances(self, first: Ints, second: Ints) -> cp.Expression:
        """Return the (m,) squared distances of listed pairs."""
        return self.residuals(Listed(first, second, first, np.zeros(len(first))))

    def value(self) -> Floats:
        """Return the solved N as a matrix."""
        value = np.asarray(self.variable.value)
        return np.diag(value) if value.ndim == 1 else value
