"""The plot of certified gap against time."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SMALLEST_GAP = 1e-12


def pyplot() -> Any:
    """Return matplotlib's pyplot, or say how to install it."""
    try:
        import matplotlib.pyplot as plt
    except ImportError:
        raise ImportError(
            "Plots need matplotlib, which the extra `plot` installs: pip install matplotlib"
        ) from None
    return plt


def plot_gaps(results: Mapping[str, Result], ax: "Axes | None" = None) -> "Axes":
    """Draw one line per result, on logarithmic axes, with a marker at each certificate."""
    if ax is None:
        ax = pyplot().subplots(layout="constrained")[1]
    lines = [
        ax.loglog(
            result.history["time"], np.maximum(result.history["gap"], _SMALLEST_GAP), "o-", ms=4
        )[0]
        for result in results.values()
    ]
    ax.set(xlabel="seconds", ylabel="certified relative gap")
    ax.grid(alpha=0.3)
    for text in ax.legend(lines, list(results)).get_texts():
        text.set_parse_math(False)
    return ax
