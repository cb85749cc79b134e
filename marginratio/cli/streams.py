"""Standard output that loses nothing unnoticed, and standard error that never fails a command."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any


class _Expendable(io.FileIO):
    """A file whose contents matter less than the work that they describe."""

    def write(self, content: Any) -> int:
        with suppress(OSError):
            return super().write(content) or len(content)
        return len(content)


@contextmanager
def whole_output() -> Iterator[None]:
    """Raise `OSError`, on leaving at the latest, unless all of standard output was written."""
    given = sys.stdout
    if given is not sys.__stdout__ or given is None:
        yield
        return
    given.flush()
    # Under PYTHONUNBUFFERED, Python's own stream drops the rest of a short write.
    with (
        open(given.fileno(), "w", encoding=given.encoding, closefd=False) as buffered,
        redirect_stdout(buffered),
    ):
        yield


@contextmanager
def expendable_errors() -> Iterator[None]:
    """Drop what standard error cannot take, as when its reader has left or its disk is full."""
    given = sys.stderr
    with ExitStack() as stack:
        if given is sys.__stderr__:
            raw = (
                _Expendable(os.devnull, "w")
                if given is None
                else _Expendable(given.fileno(), "w", closefd=False)
            )
            encoding = getattr(given, "encoding", "utf-8")
            stream = io.TextIOWrapper(
                io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True
            )
            stack.enter_context(redirect_stderr(stack.enter_context(stream)))
        yield
