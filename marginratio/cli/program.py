"""Run one command, and turn whatever happens into plain messages and an exit code."""

import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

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
        0 for `optimal` or a finished transform, 1 for another status or Ctrl-C, and 2 for bad
        input or any other failure.
    """
    try:
        args = parser().parse_args(argv)
    except SystemExit as ending:
        return int(ending.code or 0)
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
        try:
            # Imported late, so that --help does not wait for pandas.
            return int(import_module(f".{args.command}", __package__).run(args))
        except BrokenPipeError:
            # The reader has left, as `head` does. Python's last flush must not complain again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return ExitCode.FELL_SHORT
        except KeyboardInterrupt:
            tell("interrupted")
            return ExitCode.FELL_SHORT
        except Exception as error:
            tell(f"error: {_explain(error)}")
            return ExitCode.BAD_INPUT


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ValueError | OSError | ImportError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}"
    return f"unexpected {type(error).__name__}: {error}"
