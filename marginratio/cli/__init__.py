"""The command line, described in docs/command-line.md."""

from .program import main

__all__ = ["main"]
