"""A clock that stands still while kernels compile, so that limits and timings leave that out."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()
_depth, _since, _total = 0, 0.0, 0.0


@contextmanager
def compiling() -> Iterator[None]:
    """Stop the clock while any thread compiles a kernel or loads one from the cache."""
    global _depth, _since, _total
    with _lock:
        if _depth == 0:
            _since = time.perf_counter()
        _depth += 1
    try:
        yield
    finally:
        with _lock:
            _depth -= 1
            if _depth == 0:
                _total += time.perf_counter() - _since


def compile_seconds() -> float:
    """Return the time that this process has spent compiling and loading kernels."""
    return _total


def clock() -> float:
    """Return seconds from an arbitrary start, not counting compilation."""
    with _lock:
        return (_since if _depth > 0 else time.perf_counter()) - _total
