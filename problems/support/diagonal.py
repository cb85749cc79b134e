"""The matrices of a diagonal problem, held as vectors.

A diagonal metric, its factor and the presolve's basis all have multiples of the coordinate axes
as their columns. Code that serves full and diagonal problems alike takes a `Matrix`, and uses the
operators and the functions here. NumPy's own functions refuse a `Diagonal`, and so does mypy.
"""

from typing import TYPE_CHECKING, Any, TypeAlias, overload

import numpy as np

from .arrays import Bools, Floats, Ints

_Index: TypeAlias = slice | Ints | Bools


class Diagonal:
    """A diagonal matrix whose columns may be dropped or reordered. It is immutable.

    Column k is `values[k]` times the axis `rows[k]`. No two columns that are not 0 share an axis.
    """

    __array_ufunc__ = None  # An array's operators then leave the work to this class.
    __slots__ = ("rows", "shape", "values")

    def __init__(self, values: Floats, rows: Ints | None = None, height: int = 0):
        self.values, self.rows = values, np.arange(len(values)) if rows is None else rows
        self.shape = (len(values) if rows is None else height, len(values))

    if not TYPE_CHECKING:  # A type checker would take it for a promise of an array.

        def __array__(self, *_: Any, **__: Any) -> None:
            raise TypeError("A Diagonal is not an array. `dense` writes one out.")

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def T(self) -> "Diagonal":
        rows, values = np.zeros(len(self), np.int64), np.zeros(len(self))
        used = self.values.nonzero()[0]
        rows[self.rows[used]], values[self.rows[used]] = used, self.values[used]
        return Diagonal(values, rows, self.shape[1])

    def __getitem__(self, key: tuple[_Index, _Index]) -> "Diagonal":
        """Select rows and columns, by slices, masks or distinct indices."""
        rows, columns = key
        part = Diagonal(self.values[columns], self.rows[columns], len(self))
        return part if isinstance(rows, slice) and rows == slice(None) else part.T[:, rows].T

    def diagonal(self) -> Floats:
        return np.where(self.rows == np.arange(len(self.rows)), self.values, 0.0)[: len(self)]

    def trace(self) -> float:
        return float(self.diagonal().sum())

    def sum(self, axis: int | None = None) -> Any:
        return self.values.sum() if axis is None else (self.T if axis else self).values.copy()

    def any(self, axis: int | None = None) -> Any:
        return self.values.any() if axis is None else self.sum(axis) != 0

    def __neg__(self) -> "Diagonal":
        return self._holding(-self.values)

    def __abs__(self) -> "Diagonal":
        return self._holding(np.abs(self.values))

    def __pow__(self, power: float) -> "Diagonal":
        """Raise each entry to a positive power."""
        return self._holding(self.values**power)

    def __mul__(self, other: "Matrix | float") -> "Diagonal":
        return self._holding(self.values * self._alongside(other))

    __rmul__ = __mul__

    def __truediv__(self, other: "Matrix | float") -> "Diagonal":
        return self._holding(self.values / self._alongside(other))

    def __rtruediv__(self, other: Floats) -> "Diagonal":
        """Divide the entries at this one's places. The others must be 0."""
        return self._holding(self._alongside(other) / self.values)

    def __add__(self, other: "Matrix | float") -> "Matrix":
        if not isinstance(other, Diagonal):
            return self if isinstance(other, int | float) and not other else dense(self) + other
        if self.shape == other.shape and self._is_square_diagonal() and other._is_square_diagonal():
            return Diagonal(self.values + other.values)
        return dense(self) + dense(other)

    __radd__ = __add__

    def __sub__(self, other: "Matrix | float") -> "Matrix":
        return self + -other

    def __rsub__(self, other: Floats | float) -> "Matrix":
        return -self + other

    @overload
    def __matmul__(self, other: "Diagonal") -> "Diagonal": ...
    @overload
    def __matmul__(self, other: Floats) -> Floats: ...
    def __matmul__(self, other: "Matrix") -> "Matrix":
        _check_product(self, other)
        if not isinstance(other, Diagonal):
            return np.ascontiguousarray((other.T @ self.T).T)
        if not len(other):
            return Diagonal(np.zeros(other.shape[1]), np.zeros(other.shape[1], np.int64), len(self))
        return Diagonal(self.values[other.rows] * other.values, self.rows[other.rows], len(self))

    def __rmatmul__(self, other: Floats) -> Floats:
        _check_product(other, self)
        if not len(self):
            return np.zeros((*other.shape[:-1], self.shape[1]))
        product = other.take(self.rows, axis=-1)
        product *= self.values
        return product

    def _holding(self, values: Floats) -> "Diagonal":
        return Diagonal(values, self.rows, len(self))

    def _is_square_diagonal(self) -> bool:
        square = len(self) == len(self.rows)
        return square and not self.values[self.rows != np.arange(len(self))].any()

    def _alongside(self, other: "Matrix | float") -> Floats | float:
        """Return the entries of a matrix, or of what broadcasts to one, at this one's places."""
        if isinstance(other, Diagonal):
            return np.where(other.rows == self.rows, other.values, 0.0)
        if isinstance(other, int | float) or not len(self):
            return other if len(self) else 1.0
        return np.broadcast_to(other, self.shape)[self.rows, np.arange(len(self.rows))]


Matrix: TypeAlias = Floats | Diagonal


def dense(matrix: Matrix) -> Floats:
    """Return the matrix as an array."""
    if not isinstance(matrix, Diagonal):
        return matrix
    array, used = np.zeros(matrix.shape), matrix.values.nonzero()[0]
    array[matrix.rows[used], used] = matrix.values[used]
    return array


def stored(matrix: Matrix) -> Floats:
    """Return an array that holds all of a matrix's entries that are not 0."""
    return matrix.values if isinstance(matrix, Diagonal) else matrix


def identity(size: int, diagonal: bool) -> Matrix:
    """Return the identity, as a full or a diagonal problem holds it."""
    return Diagonal(np.ones(size)) if diagonal else np.eye(size)


def outer_square(vector: Floats, diagonal: bool) -> Matrix:
    """Return vector vector', to multiply or divide a problem's matrices entry by entry."""
    return Diagonal(vector * vector) if diagonal else np.outer(vector, vector)


def column_products(A: Floats, B: Floats, diagonal: bool) -> Matrix:
    """Return A'B, or only its diagonal."""
    return Diagonal(np.einsum("if,if->f", A, B)) if diagonal else A.T @ B


def inner(A: Matrix, B: Matrix) -> float:
    """Return the sum of the entries' products."""
    if isinstance(A, Diagonal) or isinstance(B, Diagonal):
        return float((A * B).sum())
    return float(np.vdot(A, B))


def norm(matrix: Matrix) -> float:
    """Return the Frobenius norm."""
    return float(np.linalg.norm(stored(matrix)))


def inverse(matrix: Matrix) -> Matrix:
    """Return the inverse, or raise `LinAlgError`."""
    if not isinstance(matrix, Diagonal):
        return np.linalg.inv(matrix).astype(np.float64, copy=False)
    if matrix.shape[1] != len(matrix) or not matrix.values.all():
        raise np.linalg.LinAlgError("Singular matrix")
    return Diagonal(1 / matrix.values, matrix.rows, len(matrix)).T


def _check_product(A: Matrix, B: Matrix) -> None:
    if A.shape[-1] != len(B):
        raise ValueError(f"Matrices of shapes {A.shape} and {B.shape} have no product.")
