"""Run one command, and turn whatever happens into plain messages and an exit code."""

import io
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import cache
from importlib import import_module
from typing import Any

from ..solvers.driver.log import ProgressLine
from .arguments import parser
from .report import ExitCode, tell


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line.

    Parameters
    ----------
    argv : sequence of str, optional
        The arguments after the program's name. The default is the process's own.

    Returns
    -------
    int
        0 for `optimal` or a finished transform or export, 1 for another status or Ctrl-C, and 2
        for bad input or any other failure.
    """
    with _expendable_errors(), warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        # Python forgets what it has shown whenever a library changes the filters.
        tell_once = cache(tell)
        warnings.showwarning = lambda message, *_, **__: tell_once(f"warning: {message}")
        try:
            with _whole_output():
                return _run(argv)
        except BrokenPipeError:  # The reader has left, as `head` does.
            return ExitCode.FELL_SHORT
        except KeyboardInterrupt:
            tell("interrupted")
            return ExitCode.FELL_SHORT
        except Exception as error:
            tell(f"error: {_explain(error)}")
            return ExitCode.BAD_INPUT


def _run(argv: Sequence[str] | None) -> int:
    try:
        args = parser().parse_args(argv)
    except SystemExit as ending:
        return int(ending.code or 0)
    # Each command is the module of its name. It is imported late, so that --help is quick.
    with ProgressLine(getattr(args, "verbose", False) is not False) as line:
        line.begin("starting")
        command = import_module(f".{args.command}", __package__)
    return int(command.run(args))


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ValueError | OSError | ImportError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}"
    return f"unexpected {type(error).__name__}: {error}"


class _Expendable(io.FileIO):
    """A file whose contents matter less than the work that they describe."""

    def write(self, content: Any) -> int:
        with suppress(OSError):
            return super().write(content) or len(content)
        return len(content)


@contextmanager
def _whole_output() -> Iterator[None]:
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
def _expendable_errors() -> Iterator[None]:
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
