"""One BLAS thread for the length of a solve, however solves overlap."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_users = 0
_limiter: Any = None


@lru_cache(maxsize=1)
def _controller(modules: int) -> ThreadpoolController:
    """Finding the libraries is slow, so look again only after an import, which may add one."""
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS, process-wide, from the first caller's entry to the last one's exit.

    The matrices are mostly too small to gain from threads, and with one thread a result's
    bits do not depend on `n_jobs` or on what else is running.
    """
    import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded for the controller to find it.

    global _users, _limiter
    with _lock:
        if _users == 0:
            _limiter = _controller(len(sys.modules)).limit(limits=1, user_api="blas")
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _limiter.restore_original_limits()
