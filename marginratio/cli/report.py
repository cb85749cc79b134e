"""What the commands print, and how they end."""

import json
import sys
from collections.abc import Iterable
from enum import IntEnum
from typing import Any

from ..solvers.result import Result
from ..solvers.storage import scalar_fields

_MOST_LISTED = 8


class ExitCode(IntEnum):
    DONE = 0
    FELL_SHORT = 1
    BAD_INPUT = 2


def tell(message: str) -> None:
    """Print one line on standard error."""
    print("marginratio:", *message.splitlines(), file=sys.stderr)


def show(text: str) -> None:
    """Print on standard output, escaping whatever its encoding cannot hold."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def show_json(fields: dict[str, Any]) -> None:
    show(json.dumps(fields, indent=2, allow_nan=False))


def show_result(result: Result, heading: str, *, as_json: bool) -> None:
    if as_json:
        show_json(scalar_fields(result))
        return
    lines = {
        "solver": result.solver,
        "status": result.status,
        "objective": f"{result.objective:.8g}",
        "lower bound": f"{result.lower_bound:.8g}",
        "gap": f"{result.gap:.1e}",
        "rank": f"{result.rank} of {len(result.metric)}",
        "iterations": f"{result.iterations:,}",
        "seconds": f"{result.timings['total']:.3f}",
    }
    show("\n".join([heading, *(f"{name:<13}{value}" for name, value in lines.items())]))


def listing(items: Iterable[object]) -> str:
    """Join the first few items, and count the rest."""
    texts = [str(item) for item in items]
    rest = len(texts) - _MOST_LISTED
    return ", ".join(texts[:_MOST_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
