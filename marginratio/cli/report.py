"""What the commands print, and how they end."""

import json
import sys
from collections.abc import Iterable, Mapping
from enum import IntEnum
from importlib import import_module
from typing import Any, TextIO

from ..solvers.result import Result, feature_count

_MOST_LISTED = 8
_PLURALS = {"query": "queries", "match": "matches"}


class ExitCode(IntEnum):
    DONE = 0
    FELL_SHORT = 1
    BAD_INPUT = 2


def tell(message: str) -> None:
    """Print one line on standard error."""
    print("marginratio:", *message.splitlines(), file=sys.stderr)


def standard_output() -> TextIO:
    if sys.stdout is None:
        raise OSError("Standard output is closed.")
    return sys.stdout


def show(text: str) -> None:
    """Print on standard output, escaping whatever its encoding cannot hold."""
    encoding = standard_output().encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def show_json(fields: dict[str, Any]) -> None:
    # JSON has no infinity, which is the gap of a solve that stops before its first scan.
    finite = json.loads(json.dumps(fields), parse_constant=lambda _: None)
    show(json.dumps(finite, indent=2))


def certificate_lines(result: Result) -> dict[str, str]:
    """Return what the report says of a result, by the lines' names."""
    return {
        "status": result.status,
        "objective": f"{result.objective:.8g}",
        "lower bound": f"{result.lower_bound:.8g}",
        "gap": f"{result.gap:.1e}",
        "rank": f"{result.rank} of {feature_count(result)}",
        "iterations": f"{result.iterations:,}",
        "seconds": f"{result.timings['total']:.3f}",
    }


def show_lines(heading: str, lines: Mapping[str, str]) -> None:
    show("\n".join([heading, *(f"{name:<13}{value}" for name, value in lines.items())]))


def require_pyarrow() -> None:
    """Say how to install pyarrow, if it is missing."""
    try:
        import_module("pyarrow")
    except ImportError:
        raise ImportError(
            "Parquet needs pyarrow, which the extra `parquet` installs: pip install pyarrow"
        ) from None


def listing(items: Iterable[object]) -> str:
    """Join the first few items, and count the rest."""
    texts = [str(item) for item in items]
    rest = len(texts) - _MOST_LISTED
    return ", ".join(texts[:_MOST_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {_PLURALS.get(noun, f'{noun}s')}"
