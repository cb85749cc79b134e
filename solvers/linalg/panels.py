"""Panels of a matrix's columns: they stay in the cache, and each thread can take its own.

Their widths never depend on the number of threads, so neither do a result's bits.
"""

import math

import numpy as np
from numpy.typing import DTypeLike

from ...problems.support.arrays import Floats
from ...problems.support.workers import Workers

_WIDTH = 128  # At most. Narrower panels slow the products, and wider ones leave the cache.
_LINE = 64  # Bytes. A point that straddles lines of the cache is slower to gather.
_LEAST_SHARED = 2**22  # Multiplications. Fewer are done before another thread has woken.


def column_panels(columns: int) -> list[slice]:
    """Return about equal panels, of which all but the last hold whole lines of float32."""
    step, count = _LINE // 4, max(-(-columns // _WIDTH), 1)
    width = max(-(-columns // (count * step)), 1) * step
    return [slice(left, min(left + width, columns)) for left in range(0, max(columns, 1), width)]


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Floats:
    """Return a matrix that starts on a line of the cache."""
    room = np.zeros(math.prod(shape) + _LINE, dtype)
    start = -room.ctypes.data % _LINE // room.itemsize
    return room[start : start + math.prod(shape)].reshape(shape)


def whole_lines(columns: int, dtype: DTypeLike) -> int:
    """Round a number of columns up, so that each row fills its lines of the cache."""
    return columns + -columns % (_LINE // np.dtype(dtype).itemsize)


def product(A: Floats, B: Floats, workers: Workers) -> Floats:
    """Return A @ B; if it is large, a panel at a time."""
    if A.size * B.shape[1] < _LEAST_SHARED:
        return A @ B
    out = np.empty((len(A), B.shape[1]), np.result_type(A, B))
    workers.run(lambda k: np.matmul(A, B[:, k], out=out[:, k]), column_panels(B.shape[1]))
    return out
