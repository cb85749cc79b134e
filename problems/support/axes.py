"""The matrices of a wide diagonal problem, held as vectors.

A diagonal metric, its factor and the presolve's basis all have multiples of the coordinate axes
as their columns. `Axes` stores just those multiples and obeys NumPy's operators, so the loop and
the certificate are written once for full and for diagonal matrices.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .arrays import Floats, Ints

# Up to this size, NumPy's arithmetic on a whole matrix takes no longer than a call to `Axes`.
_LARGEST_WRITTEN_OUT = 64
_KEEP_ZEROS = (np.negative, np.absolute, np.square, np.sqrt, np.sign)


def diagonal_matrix(values: Floats) -> Floats:
    """Return the matrix with this diagonal: an array if it is small, and else `Axes`."""
    if len(values) <= _LARGEST_WRITTEN_OUT:
        return np.diag(values)
    return cast(Floats, Axes(np.arange(len(values)), values, len(values)))


def identity(size: int, diagonal: bool) -> Floats:
    """Return the identity, as a full or a diagonal problem holds it."""
    return diagonal_matrix(np.ones(size)) if diagonal else np.eye(size)


def outer_square(vector: Floats, diagonal: bool) -> Floats:
    """Return vector vector', to multiply or divide a problem's matrices entry by entry."""
    if diagonal and len(vector) > _LARGEST_WRITTEN_OUT:
        return diagonal_matrix(vector * vector)
    return np.outer(vector, vector)


def column_products(A: Floats, B: Floats, diagonal: bool) -> Floats:
    """Return A'B, or only its diagonal as a matrix."""
    return diagonal_matrix(np.einsum("if,if->f", A, B)) if diagonal else A.T @ B


def stored(matrix: Any) -> Floats:
    """Return an array that holds all of a matrix's entries that are not 0."""
    return matrix.values if isinstance(matrix, Axes) else matrix


class Axes(NDArrayOperatorsMixin):
    """An immutable matrix whose column k is `values[k]` times the axis `rows[k]`.

    No two columns that are not 0 share an axis. Whatever leaves this form gives an array, so an
    operation that has no rule here is slow, and never wrong.
    """

    ndim = 2

    def __init__(self, rows: Ints, values: Floats, height: int):
        self.rows, self.values = rows, values
        self.shape, self.size = (height, len(values)), height * len(values)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        matrix, used = np.zeros(self.shape, dtype), self.values.nonzero()[0]
        matrix[self.rows[used], used] = self.values[used]
        return matrix

    @property
    def T(self) -> "Axes":
        rows, values = np.zeros(len(self), np.int64), np.zeros(len(self))
        used = self.values.nonzero()[0]
        rows[self.rows[used]], values[self.rows[used]] = used, self.values[used]
        return Axes(rows, values, self.shape[1])

    def __getitem__(self, key: Any) -> Any:
        """Select rows or columns by slices, masks or distinct indices."""
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        if not (isinstance(rows, slice) or isinstance(columns, slice)):
            return np.asarray(self)[key]
        if np.isscalar(columns):
            return np.asarray(self[rows, :][:, [columns]])[:, 0]
        if np.isscalar(rows):
            return self.T[columns, rows]
        part = Axes(self.rows[columns], self.values[columns], len(self))
        return part if isinstance(rows, slice) and rows == slice(None) else part.T[:, rows].T

    def diagonal(self) -> Floats:
        return np.where(self.rows == np.arange(len(self.rows)), self.values, 0.0)[: len(self)]

    def sum(self, axis: int | None = None) -> Any:
        return self.values.sum() if axis is None else (self.T if axis else self).values.copy()

    def any(self, axis: int | None = None) -> Any:
        return self.values.any() if axis is None else self.sum(axis) != 0

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if options.get("out", (None,))[0] is inputs[0] and isinstance(inputs[0], Axes):
            del options["out"]  # As for a number, `+=` makes a new value.
        if method == "__call__" and not options:
            found = _product(*inputs) if ufunc is np.matmul else self._entrywise(ufunc, inputs)
            if found is not None:
                return found
        return getattr(ufunc, method)(*_written_out(inputs), **options)

    def _entrywise(self, ufunc: np.ufunc, inputs: tuple[Any, ...]) -> "Axes | None":
        if ufunc in _KEEP_ZEROS:
            return Axes(self.rows, ufunc(self.values), len(self))
        if not self.size or np.broadcast_shapes(*map(np.shape, inputs)) != self.shape:
            return None
        if ufunc is np.multiply or (ufunc is np.divide and inputs[0] is self):
            return Axes(self.rows, ufunc(*map(self._alongside, inputs)), len(self))
        if ufunc not in (np.add, np.subtract):
            return None
        other = inputs[inputs[0] is self]
        if isinstance(other, Axes) and other._on_diagonal() and self._on_diagonal():
            values = ufunc(inputs[0].values, inputs[1].values)
            return Axes(np.arange(len(values)), values, len(self))
        if np.isscalar(other) and other == 0:
            return Axes(self.rows, ufunc(*map(self._alongside, inputs)), len(self))
        return None

    def _on_diagonal(self) -> bool:
        square = len(self) == len(self.rows)
        return square and not self.values[self.rows != np.arange(len(self))].any()

    def _alongside(self, other: Any) -> Any:
        """Return the entries of a matrix, or of what broadcasts to one, at this one's places."""
        if isinstance(other, Axes):
            return np.where(other.rows == self.rows, other.values, 0.0)
        return np.broadcast_to(other, self.shape)[self.rows, np.arange(len(self.rows))]

    def __array_function__(
        self, function: Callable[..., Any], _: Any, arguments: Any, options: dict[str, Any]
    ) -> Any:
        if function in _RULES and not options:
            return _RULES[function](*arguments)
        return function(*_written_out(arguments), **options)


def _product(A: Any, B: Any) -> Any:
    if A.shape[-1] != len(B):
        raise ValueError(f"Matrices of shapes {A.shape} and {B.shape} have no product.")
    if not (A.size and B.size):
        if isinstance(A, Axes) and isinstance(B, Axes):
            return Axes(np.zeros(B.shape[1], np.int64), np.zeros(B.shape[1]), len(A))
        return np.zeros(A.shape[:-1] + B.shape[1:])
    if not isinstance(B, Axes):
        turned = A.T
        product = B.take(turned.rows, axis=0)
        product *= turned.values.reshape(-1, *[1] * (B.ndim - 1))
        return product
    if isinstance(A, Axes):
        return Axes(A.rows[B.rows], A.values[B.rows] * B.values, len(A))
    product = A.take(B.rows, axis=-1)
    product *= B.values
    return product


def _inverse(matrix: Axes) -> Axes:
    if matrix.shape[1] != len(matrix) or not matrix.values.all():
        raise np.linalg.LinAlgError("Singular matrix")
    return Axes(matrix.rows, 1 / matrix.values, len(matrix)).T


def _written_out(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_written_out, value))
    return np.asarray(value) if isinstance(value, Axes) else value


_RULES: dict[Callable[..., Any], Callable[..., Any]] = {
    np.shape: lambda A: A.shape,
    np.ndim: lambda A: A.ndim,
    np.diag: Axes.diagonal,
    np.trace: lambda A: A.diagonal().sum(),
    np.count_nonzero: lambda A: np.count_nonzero(A.values),
    np.vdot: lambda A, B: (A * B).sum(),
    np.dot: lambda A, B: A * B if np.isscalar(A) or np.isscalar(B) else A @ B,
    np.linalg.norm: lambda A: np.linalg.norm(A.values),
    np.linalg.inv: _inverse,
}
