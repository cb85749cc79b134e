"""The matrix M as a cvxpy variable. Importing this module imports cvxpy."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.sparse import csr_array

from ..rows.listed import Listed
from ..support.arrays import Floats, Ints

# A term's cost and its constraints. The duals of a loss's first constraint are its multipliers.
Modelled = tuple[cp.Expression, list[cp.Constraint]]


class Symbol:
    """M = basis N basis' for a PSD variable N. With `vector`, a diagonal N is a vector.

    Before more coefficients are written, `check` gets the running count of those that are not 0.
    """

    def __init__(
        self,
        X: Floats,
        basis: Floats,
        diagonal: bool,
        *,
        vector: bool,
        check: Callable[[int], None] = lambda nonzeros: None,
    ):
        size, self._require_room, self._nonzeros = basis.shape[1], check, 0
        # Unlike the mean, the median leaves a sparse column sparse.
        self.X, self.basis, self.diagonal = (X - np.median(X, axis=0)) @ basis, basis, diagonal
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

    def inner(self, C: Floats) -> cp.Expression:
        """Return <C, N> for a symmetric C."""
        return (self.repeats * C[self.row, self.column]) @ self.entries

    def reserve(self, nonzeros: int) -> None:
        """Count coefficients that are about to be written."""
        self._nonzeros += int(nonzeros)
        self._require_room(self._nonzeros)

    def coefficients(self, X: Floats, constraints: Listed) -> Any:
        """Return the sparse (m, entries) coefficients of constraints on points in the basis."""
        points, (anchor, *partners, _) = csr_array(X), constraints
        used = np.diff(points.indptr).astype(np.int64)
        widths = np.minimum(used[anchor] + used[partners], X.shape[1]) * (anchor != partners)
        counts = widths if self.diagonal else widths * (widths + 1) // 2
        self.reserve(np.minimum(counts.sum(axis=0), len(self.row)).sum())
        near, far = (self._squares(points[anchor] - points[each]) for each in partners)
        return near - far

    def residuals(self, constraints: Listed) -> cp.Expression:
        """Return the (m,) residuals of listed constraints."""
        return self.coefficients(self.X, constraints) @ self.entries + constraints.offset

    def distances(self, first: Ints, second: Ints) -> cp.Expression:
        """Return the (m,) squared distances of listed pairs."""
        return self.residuals(Listed(first, second, first, np.zeros(len(first))))

    def value(self) -> Floats:
        """Return the solved N as a matrix."""
        value = np.asarray(self.variable.value)
        return np.diag(value) if value.ndim == 1 else value

    def _squares(self, vectors: Any) -> Any:
        """Return the coefficients of v' N v, for each row v of a sparse matrix."""
        if self.diagonal:
            return vectors.power(2)
        # Each stored number is multiplied by itself, and by those after it in its row.
        size, places = vectors.shape[1], np.arange(vectors.nnz)
        counts = np.repeat(vectors.indptr[1:], np.diff(vectors.indptr)) - places
        starts = np.append(0, counts.cumsum())
        later = np.arange(starts[-1]) - np.repeat(starts[:-1] - places, counts)
        row_starts = np.flatnonzero(self.row == self.column) - np.arange(size)
        entries = np.repeat(row_starts[vectors.indices], counts) + vectors.indices[later]
        values = np.repeat(vectors.data, counts) * vectors.data[later] * self.repeats[entries]
        shape = vectors.shape[0], len(self.row)
        return csr_array((values, entries, starts[vectors.indptr]), shape=shape)
