"""Factors of positive semidefinite matrices. A factor F has shape (p, rank), and M = F F'."""

import numpy as np

from .arrays import EPSILON, Floats
from .diagonal import Diagonal, Matrix, dense, identity, stored

_LEAST_REFLECTED = 64  # Under this size, one eigendecomposition is as quick as two smaller calls.
# An entry under this share of sqrt(M_ii M_jj) is only rounding. A factorisation and a rotation
# leave a hundredth of that.
_CANCELLED = 1e-12
# Rounding the entries can give an eigenvalue of this share of the largest.
_LEAST_EIGENVALUE = 4 * EPSILON
# Half a megabyte stays in the cache.
_CACHED_ENTRIES = 2**16
# Blocks are at least this tall, so that merging their roots adds little work.
_ROWS_PER_COLUMN = 32


def scaled_identity(size: int, multiple: float = 1.0) -> Floats:
    """Return multiple * I as a read-only array whose rows are windows on one vector."""
    line = np.zeros(2 * size - 1)
    line[size - 1] = multiple
    return np.lib.stride_tricks.sliding_window_view(line, size)[::-1]


def multiple_of(matrix: Floats, scale: float) -> Floats:
    """Return scale * matrix, which stays a `scaled_identity` if it is one."""
    if is_scaled_identity(matrix):
        return scaled_identity(len(matrix), scale * matrix[0, 0])
    return scale * matrix


def is_scaled_identity(matrix: object) -> bool:
    """Whether it is a PSD matrix from `scaled_identity`, which a copy would blow up."""
    return (
        isinstance(matrix, np.ndarray)
        and (matrix.strides, matrix.dtype, matrix.flags.writeable) == ((-8, 8), float, False)
        and 0 <= matrix[0, 0] < np.inf
        and not (matrix[0, 1:].any() or matrix[1:, 0].any())
    )


def is_diagonal(matrix: Matrix) -> bool:
    if is_scaled_identity(matrix):
        return True
    return np.count_nonzero(stored(matrix)) == np.count_nonzero(matrix.diagonal())


def identity_multiple(matrix: Matrix) -> float:
    """Return c if the matrix is c I, and else 0."""
    even = is_diagonal(matrix) and (matrix.diagonal() == matrix.diagonal()[0]).all()
    return float(matrix.diagonal()[0]) if even else 0.0


def metric_of(factor: Matrix) -> Floats:
    """Return factor factor' as an array, with exact zeros where its products cancel."""
    return with_exact_zeros(dense(factor @ factor.T))


def with_exact_zeros(metric: Floats) -> Floats:
    """Set to 0 the entries that are only the rounding of a factor's products."""
    scale = np.sqrt(metric.diagonal())
    return np.where(np.abs(metric) > _CANCELLED * np.outer(scale, scale), metric, 0.0)


def eigenpairs(matrix: Matrix, diagonal: bool) -> tuple[Floats, Matrix]:
    """Return the eigenvalues and vectors of a symmetric matrix, or of its diagonal."""
    if diagonal:
        return matrix.diagonal(), identity(len(matrix), True)
    return np.linalg.eigh(dense(matrix))


def factor_eigenpairs(factor: Matrix, diagonal: bool) -> tuple[Floats, Matrix]:
    """Return the eigenpairs of factor factor'; at low rank, by reflections that cost d^2 r."""
    size, rank = factor.shape
    if diagonal or size < _LEAST_REFLECTED or not 0 < 2 * rank < size:
        return eigenpairs(factor @ factor.T, diagonal)
    factor = dense(factor)
    values, turn = np.linalg.eigh(factor.T @ factor)
    axes = np.linalg.qr(factor @ turn[:, ::-1], mode="complete")[0]
    return np.append(np.zeros(size - rank), values), np.asarray(axes[:, ::-1], float, order="C")


def positive_factor(matrix: Floats) -> Floats:
    """Factor the part of a symmetric matrix that is positive beyond rounding."""
    values, vectors = np.linalg.eigh(matrix)
    keep = values > _LEAST_EIGENVALUE * np.abs(values).max(initial=0.0)
    return vectors[:, keep] * np.sqrt(values[keep])


def diagonal_factor(diagonal: Floats) -> Matrix:
    """Factor the diagonal matrix that holds the positive entries of a vector."""
    return Diagonal(np.sqrt(np.maximum(diagonal, 0)))[:, diagonal > 0]


def feasible_factor(matrix: Matrix, diagonal: bool) -> Matrix:
    """Factor the nearest PSD matrix, or the nearest that is also diagonal."""
    return diagonal_factor(matrix.diagonal()) if diagonal else positive_factor(dense(matrix))


def scaled_factor(matrix: Floats, spread: Floats | None = None) -> Matrix:
    """Factor a nearly PSD matrix whose rows may be on very different scales.

    Negative eigenvalues are clipped at unit diagonal, where rounding is even. A solver's
    matrix can be indefinite well beyond rounding. It is clipped in the units of `spread`,
    the size of each feature, where the solver's error is even.
    """
    if is_diagonal(matrix):
        return diagonal_factor(np.diag(matrix))
    matrix = (matrix + matrix.T) / 2
    size = np.sqrt(np.abs(np.diag(matrix)))
    size = np.where(size > 0, size, 1.0 if spread is None else EPSILON / spread)
    if spread is not None and np.linalg.eigvalsh(matrix / np.outer(size, size))[0] < -1e-9:
        size = 1 / spread
    factor = positive_factor(scaled := matrix / np.outer(size, size))
    # LAPACK's error can put an eigenvalue of 0 over the floor. The Rayleigh quotient errs far less.
    values = np.square(factor).sum(axis=0)
    quotients = (factor * (scaled @ factor)).sum(axis=0) / values
    real = quotients > _LEAST_EIGENVALUE * values.max(initial=0.0)
    return (size * matrix.any(axis=1))[:, None] * factor[:, real]


def equilibration(sizes: Floats) -> Floats:
    """Return the (p,) units in which a matrix of non-negative entries has a unit diagonal."""
    diagonal = sizes.diagonal()
    return np.sqrt(np.where(diagonal > 0, diagonal, sizes.max(initial=0.0) or 1.0))


def triangular_root(rows: Floats) -> Floats:
    """Return R with R'R = rows' rows and no more rows than columns, without forming that."""
    if len(rows) > (block := rows_per_block(rows.shape[1])):
        starts = range(0, len(rows), block)
        return triangular_root(np.vstack([triangular_root(rows[k : k + block]) for k in starts]))
    return np.asarray(np.linalg.qr(rows, mode="r"))


def spanning_axes(X: Floats, count: int) -> Floats:
    """Return (p, count) orthonormal columns, of which the first n span the n < p points."""
    from scipy.linalg import lapack

    # The recursive QR takes a third of the time of NumPy's, and no time limit can cut it short.
    reflectors, blocks, _ = lapack.dgeqrt(min(len(X), 64), X.T)
    axes = np.eye(X.shape[1], count, order="F")
    return lapack.dgemqrt(reflectors, blocks, axes, overwrite_c=1)[0]


def rows_per_block(columns: int) -> int:
    """Return how many rows to factor at once. QR passes over them once for each column."""
    return max(_CACHED_ENTRIES // max(columns, 1), _ROWS_PER_COLUMN * columns)


def blend(first: Matrix, second: Matrix, share: float, diagonal: bool) -> Matrix:
    """Factor the matrix that lies this share of the way from one factor's to another's."""
    if diagonal:
        before, after = ((factor**2).sum(axis=1) for factor in (first, second))
        return diagonal_factor((1 - share) * before + share * after)
    both = np.hstack([np.sqrt(1 - share) * dense(first), np.sqrt(share) * dense(second)])
    return triangular_root(both.T).T if both.shape[1] > len(both) else both
