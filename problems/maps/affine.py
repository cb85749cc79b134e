"""Constraints that the caller gives as matrices."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..support import checks
from ..support.arrays import EPSILON, Bools, Floats, Ints
from ..support.diagonal import Matrix
from ..support.immutable import Immutable
from ..support.memory import require_memory
from ..support.psd import equilibration, metric_of, triangular_root
from .linear_map import LinearMap

if TYPE_CHECKING:
    from .symbol import Symbol

# This share of the largest entry allows for a matrix that was computed in float32.
_ASYMMETRY = 1e-6
# A solver holds this many copies of the matrices in its basis, as it scales and packs them.
_COPIES = 6


class Affine(Immutable, LinearMap):
    """A constraint set with the residuals <A_k, M> - b_k.

    Parameters
    ----------
    matrices : array_like of shape (k, p, p), or a sequence of k dense or sparse (p, p) matrices
        The symmetric A_k. A single (p, p) matrix is one constraint.
    offsets : float or array_like of shape (k,)
        The b_k.

    Examples
    --------
    >>> trace_at_most_one = Hard(Affine([np.eye(4)], [1.0]))
    """

    implicit = False
    offsets: Floats
    # The rows of a sparse (k, p * p) matrix, as the three arrays of its compressed form
    _stored: tuple[Floats, Ints, Ints]
    _size: int

    def __init__(self, matrices: Any, offsets: ArrayLike):
        from scipy.sparse import issparse

        many = hasattr(matrices, "__iter__") and not issparse(matrices)
        matrices = list(matrices) if many else [matrices]
        if many and matrices and np.ndim(matrices[0]) == 1:  # These are the rows of one matrix.
            matrices = [matrices]
        if not len(matrices):
            raise ValueError("matrices is empty, and Affine needs at least one constraint.")
        each = [_as_sparse(matrix, f"matrices[{k}]") for k, matrix in enumerate(matrices)]
        if len(shapes := {matrix.shape for matrix in each}) > 1:
            raise ValueError(f"matrices must have one shape, but has {sorted(shapes)}.")
        values = checks.as_floats(offsets, "offsets")
        if values.shape not in ((), (len(each),)):
            raise ValueError(
                f"offsets must be one number or {len(each)}, one for each matrix, but has shape "
                f"{values.shape}."
            )
        table = _symmetric_rows(each)
        stored = table.data, table.indices.astype(np.int64), table.indptr.astype(np.int64)
        self._set(offsets=np.full(len(each), values), _stored=stored, _size=each[0].shape[0])

    def __len__(self) -> int:
        return len(self.offsets)

    def select(self, indices: Ints) -> "Affine":
        """Return the constraints with these distinct numbers, in rising order."""
        if len(indices) == len(self):
            return self
        part, table = object.__new__(Affine), self._table[indices]
        stored = table.data, table.indices.astype(np.int64), table.indptr.astype(np.int64)
        part._set(offsets=self.offsets[indices], _stored=stored, _size=self._size)
        part._set(_blocks=[self._blocks[k] for k in indices])
        return part

    def check(self, p: int) -> None:
        """Raise unless the matrices fit p features."""
        if p != self._size:
            raise ValueError(
                f"Affine's matrices have shape {(self._size,) * 2}, and X has {p} features."
            )

    def identity(self) -> tuple[Ints, Ints]:
        """Return what gives the constraints' numbers their meaning, for a fingerprint."""
        return self._stored[1:]

    @property
    def constants(self) -> Floats:
        return -self.offsets

    @cached_property
    def pulls(self) -> Bools:
        def is_psd(block: Floats) -> bool:
            if not (block.diagonal() > 0).all():
                return False
            scale = np.sqrt(block.diagonal())
            values = np.linalg.eigvalsh(block / np.outer(scale, scale))
            return bool((values >= -4 * EPSILON * len(block)).all())

        return np.array([is_psd(block) for _, block in self._blocks])

    def apply(self, factor: Matrix) -> Floats:
        return self._table @ metric_of(factor).ravel() - self.offsets

    def magnitudes(self, metric: Floats) -> Floats:
        """Return |b_k| + sum |A_k * M| for each residual."""
        return abs(self._table) @ np.abs(metric).ravel() + np.abs(self.offsets)

    def matrices(self, basis: Floats, diagonal: bool) -> Floats:
        width = basis.shape[1] if diagonal else basis.shape[1] ** 2
        what = f"Holding {len(self):,} Affine constraints on {self._size:,} features"
        require_memory(8.0 * _COPIES * len(self) * width, what, "Use fewer constraints.")
        return np.array([_congruence(block, basis[used], diagonal) for used, block in self._blocks])

    def norms(self, basis: Floats, diagonal: bool) -> Floats:
        """Return the lengths of the rows of `matrices`."""
        return np.linalg.norm(self.matrices(basis, diagonal), axis=1)

    def ranges(self, basis: Floats, diagonal: bool) -> tuple[Ints, Floats, Floats]:
        """Return vectors that span each matrix in a (p, r) basis, after their owners and signs.

        The sign is that of an eigenvalue. Rounding errs by about EPSILON in each vector, however
        short it is. If M is diagonal, only the vectors' supports count.
        """
        found = []
        for owner, (used, block) in enumerate(self._blocks):
            part = basis[used][:, (columns := basis[used].any(axis=0))]
            form, gross = part.T @ block @ part, np.abs(part).T @ np.abs(block) @ np.abs(part)
            if diagonal:
                values, axes = np.sign(form.diagonal()), np.eye(len(form))
            else:
                scale = equilibration(gross)
                values, axes = np.linalg.eigh(form / np.outer(scale, scale))
                values /= np.linalg.norm(gross / np.outer(scale, scale)) or 1.0
                axes = axes.T * scale / np.linalg.norm(axes.T * scale, axis=1, keepdims=True)
            vectors = np.zeros((len(values), basis.shape[1]))
            vectors[:, columns] = values[:, None] * axes
            found.append((np.full(len(values), owner), np.sign(values), vectors))
        owners, signs, vectors = map(np.concatenate, zip(*found, strict=True))
        return owners, signs, vectors

    def adjoint(self, weights: Floats, basis: Floats, diagonal: bool) -> Floats:
        return _congruence((weights @ self._table).reshape(self._size, -1), basis, diagonal)

    def root(self, spread: Floats) -> Floats:
        root = np.empty((0, self._size))
        for used, block in self._blocks:
            rows = np.zeros((len(used), self._size))
            rows[:, used] = block / np.outer(spread[used], spread[used])
            root = np.vstack([root, rows / (np.linalg.norm(rows) or 1.0)])
            root = triangular_root(root) if len(root) > 2 * self._size else root
        return root * spread

    def coefficients(self, M: "Symbol") -> Any:
        from scipy.sparse import csr_array, vstack

        rows = []
        for used, block in self._blocks:
            form = M.basis[used].T @ block @ M.basis[used]
            rows.append(csr_array([M.repeats * form[M.row, M.column]]))
            M.reserve(rows[-1].nnz)
        return vstack(rows, format="csr")

    @cached_property
    def _table(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array(self._stored, shape=(len(self), self._size**2))

    @cached_property
    def _blocks(self) -> list[tuple[Ints, Floats]]:
        """For each matrix, the features that it uses and its dense block on them."""
        return list(_dense_blocks(*self._stored, self._size))


def _dense_blocks(
    values: Floats, places: Ints, starts: Ints, size: int
) -> Iterator[tuple[Ints, Floats]]:
    for part in map(slice, starts[:-1], starts[1:]):
        used, local = np.unique(np.divmod(places[part], size), return_inverse=True)
        block = np.zeros((len(used),) * 2)
        block[tuple(local.reshape(2, -1))] = values[part]
        yield used, block


def _congruence(matrix: Floats, basis: Floats, diagonal: bool) -> Floats:
    mapped = matrix @ basis
    return (basis * mapped).sum(axis=0) if diagonal else (basis.T @ mapped).ravel()


def _as_sparse(matrix: Any, name: str) -> Any:
    from scipy.sparse import coo_array, issparse

    if not issparse(matrix):
        return coo_array(checks.as_square(matrix, name))
    checks.check_square(matrix, name, None)
    matrix = coo_array(matrix, copy=True)
    matrix.data = checks.as_floats(matrix.data, name)
    return matrix


def _symmetric_rows(matrices: list[Any]) -> Any:
    """Return the sparse (k, p * p) table of matrices that are symmetric but for rounding."""
    from scipy.sparse import csr_array

    size, owners = matrices[0].shape[0], np.arange(len(matrices)).repeat([A.nnz for A in matrices])
    row, column = np.hstack([A.coords for A in matrices]).astype(np.int64)
    values, shape = np.concatenate([A.data for A in matrices]), (len(matrices), size * size)
    table, mirror = (
        csr_array((values, (owners, places)), shape)
        for places in (row * size + column, column * size + row)
    )
    skew, largest = (abs(each).max(axis=1).toarray().ravel() for each in (table - mirror, table))
    if len(wrong := np.flatnonzero(skew > _ASYMMETRY * largest)):
        raise ValueError(
            f"matrices[{wrong[0]}] is not symmetric. (A + A.T) / 2 gives the same constraint."
        )
    return (table + mirror) / 2
