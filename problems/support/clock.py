"""A clock that stands still while kernels compile, so that limits and timings leave that out."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_lock = threading.Lock()
_depth, _since, _total = 0, 0.0, 0.0
_timer: Callable[[], float] = time.perf_counter
_offset = 0.0  # Keeps the clock from jumping when the timer changes


def _now() -> float:
    return _timer() + _offset


def cpu_seconds() -> float:
    """Return the CPU time of this process's threads, and of its children that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


@contextmanager
def timed_by(timer: Callable[[], float]) -> Iterator[None]:
    """Run the clock, in all threads, at the pace of another timer."""
    before = _switch(timer)
    try:
        yield
    finally:
        _switch(before)


def _switch(timer: Callable[[], float]) -> Callable[[], float]:
    global _timer, _offset
    with _lock:
        before, _timer, _offset = _timer, timer, _now() - timer()
    return before


@contextmanager
def compiling() -> Iterator[None]:
    """Stop the clock while any thread compiles a kernel or loads one from the cache."""
    global _depth, _since, _total
    with _lock:
        if _depth == 0:
            _since = _now()
        _depth += 1
    try:
        yield
    finally:
        with _lock:
            _depth -= 1
            if _depth == 0:
                _total += _now() - _since


def compile_seconds() -> float:
    """Return the time that this process has spent compiling and loading kernels."""
    return _total


def clock() -> float:
    """Return seconds from an arbitrary start, not counting compilation."""
    with _lock:
        return (_since if _depth > 0 else _now()) - _total
