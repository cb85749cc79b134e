"""Hold BLAS at one thread for the length of a solve, however solves overlap."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from threadpoolctl import OpenBLASController, get_cached_controller

_lock = threading.Lock()
_holders = 0
_found: dict[str, tuple[Any, int]] = {}  # By file: a shared library, and its count before ours


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, and put back what it had when the last caller leaves.

    `n_jobs` goes to tiles and panels instead. NumPy and SciPy each bring a BLAS whose idle threads
    spin, so that with both in use more threads are slower; they would also change a result's bits.
    """
    global _holders
    libraries = _libraries()
    with ExitStack() as undo:
        with _lock:
            _holders += 1
            undo.callback(_release)
            for library in libraries:
                if _counts_per_thread(library):
                    undo.callback(library.set_num_threads, library.num_threads)
                    library.set_num_threads(1)
                else:
                    _found.setdefault(library.filepath, (library, library.num_threads))
                    _set_shared_count(library, 1)
        yield


def limit_this_thread() -> None:
    """Limit the libraries that keep a count for each thread, in a thread that is ours for good."""
    for library in filter(_counts_per_thread, _libraries()):
        library.set_num_threads(1)


def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded for the controller to find it.

    return get_cached_controller().select(user_api="blas").lib_controllers


def _counts_per_thread(library: Any) -> bool:
    kind = library.internal_api
    return kind == "mkl" or (kind == "openblas" and library.threading_layer == "openmp")


def _release() -> None:
    global _holders
    with _lock:
        _holders -= 1
        while _found and not _holders:
            _set_shared_count(*_found.popitem()[1])


def _set_shared_count(library: Any, count: int) -> None:
    if count != library.num_threads:
        # threadpoolctl obeys only the thread that last took control of OpenBLAS. The first solve
        # in need not be the last one out, so take control, and then keep it from nobody.
        OpenBLASController.clear_controlling_thread(force=True)
        library.set_num_threads(count)
        OpenBLASController.clear_controlling_thread()
