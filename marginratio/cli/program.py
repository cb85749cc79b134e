"""Run one command, and turn whatever happens into plain messages and an exit code."""

import warnings
from collections.abc import Sequence
from functools import cache
from importlib import import_module

from ..solvers.driver.log import ProgressLine
from .arguments import parser
from .report import ExitCode, tell
from .streams import expendable_errors, whole_output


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
    with expendable_errors(), warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        # Python forgets what it has shown whenever a library changes the filters.
        tell_once = cache(tell)
        warnings.showwarning = lambda message, *_, **__: tell_once(f"warning: {message}")
        try:
            with whole_output():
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
