"""SciPy's BLAS and LAPACK for compiled code, on C-ordered float64 matrices.

numba's own wrappers take seconds to compile, lack the rank-k update, and raise where these
return a flag. Routines are linked by name, so kernels that call them can still be cached.
"""

from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address

from ...problems.support.arrays import Floats
from ...problems.support.jit import kernel, subroutine

_N, _T, _U, _V = b"NTUV"


def _routine(library: str, name: str, arguments: int) -> Any:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    binding.add_symbol(f"marginratio_{name}", address)
    return types.ExternalFunction(f"marginratio_{name}", types.void(*[types.voidptr] * arguments))


_dgemm = _routine("blas", "dgemm", 13)
_dsyrk = _routine("blas", "dsyrk", 10)
_dtrsv = _routine("blas", "dtrsv", 8)
_dpotrf = _routine("lapack", "dpotrf", 5)
_dsyevd = _routine("lapack", "dsyevd", 11)


@subroutine
def _integers(a: int, b: int, c: int, d: int, e: int, f: int, g: int, h: int) -> np.ndarray:
    """Fortran takes every argument by address. A letter is the low byte of its slot."""
    slots = np.empty(8, np.int32)
    slots[0], slots[1], slots[2], slots[3] = a, b, c, d
    slots[4], slots[5], slots[6], slots[7] = e, f, g, h
    return slots


@subroutine
def multiply(A: Floats, transpose_a: bool, B: Floats, transpose_b: bool) -> Floats:
    """Return the product of two matrices, each transposed if asked."""
    rows, inner = (A.shape[1], A.shape[0]) if transpose_a else A.shape
    out = np.zeros((rows, B.shape[0] if transpose_b else B.shape[1]))
    one = np.empty(1)
    one[0] = 1.0
    first, second = _T if transpose_b else _N, _T if transpose_a else _N
    n = _integers(first, second, out.shape[1], rows, inner, B.shape[1], A.shape[1], 0)
    if out.size and inner:
        _dgemm(
            n.ctypes, n[1:].ctypes, n[2:].ctypes, n[3:].ctypes, n[4:].ctypes, one.ctypes,
            B.ctypes, n[5:].ctypes, A.ctypes, n[6:].ctypes, one.ctypes, out.ctypes, n[2:].ctypes,
        )  # fmt: skip
    return out


@subroutine
def add_gram(lower: Floats, chunk: Floats, columns: int) -> None:
    """Add C C' to the top left of a lower triangle, where C is the chunk's first columns."""
    one = np.empty(1)
    one[0] = 1.0
    n = _integers(_U, _T, len(chunk), columns, chunk.shape[1], len(lower), 0, 0)
    _dsyrk(
        n.ctypes, n[1:].ctypes, n[2:].ctypes, n[3:].ctypes, one.ctypes,
        chunk.ctypes, n[4:].ctypes, one.ctypes, lower.ctypes, n[5:].ctypes,
    )  # fmt: skip


@kernel
def factor_lower(matrix: Floats) -> bool:
    """Overwrite a lower triangle by its Cholesky factor, and return whether it has one."""
    n = _integers(_U, len(matrix), 0, 0, 0, 0, 0, 0)
    _dpotrf(n.ctypes, n[1:].ctypes, matrix.ctypes, n[1:].ctypes, n[2:].ctypes)
    return n[2] == 0


@subroutine
def eigen(matrix: Floats, vectors: bool) -> Floats:
    """Return rising eigenvalues, or NaNs. The matrix is overwritten, by their vectors as rows."""
    size = len(matrix)
    values, work = np.empty(size), np.empty(2 * size * size + 40 * size + 1)
    places = np.empty(5 * size + 3, np.int32)
    n = _integers(_V if vectors else _N, _U, size, len(work), len(places), 0, 0, 0)
    _dsyevd(
        n.ctypes, n[1:].ctypes, n[2:].ctypes, matrix.ctypes, n[2:].ctypes, values.ctypes,
        work.ctypes, n[3:].ctypes, places.ctypes, n[4:].ctypes, n[5:].ctypes,
    )  # fmt: skip
    for k in range(size if n[5] else 0):
        values[k] = np.nan
    return values


@subroutine
def substitute(lower: Floats, vector: Floats) -> None:
    """Solve lower lower' x = vector in place."""
    for transpose in (_T, _N):
        n = _integers(_U, transpose, _N, len(vector), 1, 0, 0, 0)
        _dtrsv(
            n.ctypes, n[1:].ctypes, n[2:].ctypes, n[3:].ctypes,
            lower.ctypes, n[3:].ctypes, vector.ctypes, n[4:].ctypes,
        )  # fmt: skip


@kernel
def project_psd(matrix: Floats) -> Floats:
    """Return the nearest PSD matrix, built from the positive eigenpairs only."""
    vectors = matrix.copy()
    values, first = eigen(vectors, True), 0
    for k in range(len(values)):
        first += values[k] <= 0.0
        root = np.sqrt(values[k])
        for f in range(len(values)):
            vectors[k, f] *= root
    return multiply(vectors[first:], True, vectors[first:], False)
