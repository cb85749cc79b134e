"""Set BLAS's thread count for the length of a solve, however solves overlap."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from threadpoolctl import OpenBLASController, get_cached_controller

_lock = threading.Lock()
_wanted: dict[int, list[int]] = {}  # Each Python thread's open requests, the innermost last
_found: dict[str, tuple[Any, int]] = {}  # By file: a shared library, and its count before ours


@contextmanager
def blas_threads(count: int = 1) -> Iterator[None]:
    """Give BLAS `count` threads, and put back what it had when the last caller leaves.

    Within a Python thread the innermost request holds. Most builds of BLAS have one count for
    the whole process; where threads ask for different counts, that is the smallest.
    """
    import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded for the controller to find it.

    libraries = get_cached_controller().select(user_api="blas").lib_controllers
    with ExitStack() as undo:
        with _lock:
            _wanted.setdefault(threading.get_ident(), []).append(count)
            undo.callback(_withdraw_request)
            for library in libraries:
                if _counts_per_thread(library):
                    undo.callback(library.set_num_threads, library.num_threads)
                    library.set_num_threads(count)
                else:
                    _found.setdefault(library.filepath, (library, library.num_threads))
            _set_shared_counts()
        yield


def one_blas_thread() -> AbstractContextManager[None]:
    """Limit BLAS to one thread.

    The matrices are mostly too small to gain from more, and with one thread a result's bits do
    not depend on `n_jobs` or on what else is running.
    """
    return blas_threads(1)


def _counts_per_thread(library: Any) -> bool:
    kind = library.internal_api
    return kind == "mkl" or (kind == "openblas" and library.threading_layer == "openmp")


def _withdraw_request() -> None:
    with _lock:
        requests = _wanted[threading.get_ident()]
        requests.pop()
        if not requests:
            del _wanted[threading.get_ident()]
        _set_shared_counts()
        if not _wanted:
            _found.clear()


def _set_shared_counts() -> None:
    for library, before in _found.values():
        count = min((requests[-1] for requests in _wanted.values()), default=before)
        if count != library.num_threads:
            # threadpoolctl obeys only the thread that last took control of OpenBLAS. The first
            # solve in need not be the last one out, so take control, and then keep it from nobody.
            OpenBLASController.clear_controlling_thread(force=True)
            library.set_num_threads(count)
            OpenBLASController.clear_controlling_thread()
