"""SciPy's BLAS and LAPACK for compiled code, on C-ordered float64 matrices.

numba's own wrappers take seconds to compile, and raise where these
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
def factor_lower(matrix: Floats) -> bool:
    """Overwrite a lower triangle by its Cholesky factor, and return whether it has one."""
    n = _integers(_U, len(matrix), 0, 0, 0, 0, 0, 0)
    _dpotrf(n.ctypes, n[1:].ctypes, matrix.ctypes, n[1:].ctypes, n[2:].ctypes)
    return n[2] == 0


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
    size, vectors, first = len(matrix), matrix.copy(), 0
    values, work = np.empty(size), np.empty(2 * size * size + 40 * size + 1)
    places = np.empty(5 * size + 3, np.int32)
    n = _integers(_V, _U, size, len(work), len(places), 0, 0, 0)
    _dsyevd(
        n.ctypes, n[1:].ctypes, n[2:].ctypes, vectors.ctypes, n[2:].ctypes, values.ctypes,
        work.ctypes, n[3:].ctypes, places.ctypes, n[4:].ctypes, n[5:].ctypes,
    )  # fmt: skip
    for k in range(len(values)):
        first += values[k] <= 0.0 and not n[5]
        root = np.nan if n[5] else np.sqrt(values[k])
        for f in range(len(values)):
            vectors[k, f] *= root
    return multiply(vectors[first:], True, vectors[first:], False)
