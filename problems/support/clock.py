"""A clock that stands still while numba compiles, so that limits and timings leave that out."""

import sys
import threading
import time
from typing import Any

from numba.core import event


class _CompileTimer(event.Listener):
    """Adds up the time for which any thread holds numba's lock, to compile or to load its cache."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.depth, self.since, self.total = 0, 0.0, 0.0

    def on_start(self, _: Any) -> None:
        with self.lock:
            self.depth += 1
            if self.depth == 1:
                self.since = time.perf_counter()

    def on_end(self, _: Any) -> None:
        with self.lock:
            self.depth -= 1
            if self.depth == 0:
                self.total += time.perf_counter() - self.since


class _CompileNotice(event.Listener):
    """Tells a person at a terminal, once, why the first solve is slow."""

    shown = False

    def on_start(self, started: Any) -> None:
        ours = started.data["dispatcher"].py_func.__module__.startswith("marginratio.")
        if ours and not self.shown and sys.stderr is not None and sys.stderr.isatty():
            self.shown = True
            print("marginratio: compiling kernels for this machine (once) ...", file=sys.stderr)

    def on_end(self, _: Any) -> None:
        pass


_timer = _CompileTimer()
event.register("numba:compiler_lock", _timer)
event.register("numba:compile", _CompileNotice())


def compile_seconds() -> float:
    """Return the time that this process has spent compiling and loading kernels."""
    return _timer.total


def clock() -> float:
    """Return seconds from an arbitrary start, not counting compilation."""
    return (_timer.since if _timer.depth > 0 else time.perf_counter()) - _timer.total
