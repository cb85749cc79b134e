"""The plot of certified gap against time, and the little that all plots share."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from ..result import Result

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# A gap of 0 has no place on a logarithmic axis.
_SMALLEST_GAP = 1e-12


def require_matplotlib() -> None:
    """Say how to install matplotlib, if it is missing."""
    try:
        import_module("matplotlib")
    except ImportError:
        raise ImportError(
            "Plots need matplotlib, which the extra `plot` installs: pip install matplotlib"
        ) from None


def new_figure(**settings: Any) -> "Figure":
    """Return a pyplot figure."""
    require_matplotlib()
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained", **settings)


def literal_legend(
    ax: "Axes", handles: Iterable["Artist"], labels: Iterable[str], **settings: Any
) -> None:
    """Add a legend that shows labels as typed, also with `$` or a leading `_`."""
    handles = list(handles)
    legend = ax.legend(handles, [""] * len(handles), **settings)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False, usetex=False)


def plot_gaps(results: Mapping[str, Result], ax: "Axes | None" = None) -> "Axes":
    """Draw one line per result, on logarithmic axes, with a marker at each certificate."""
    ax = ax or new_figure().subplots()
    lines = []
    for result in results.values():
        times, gaps = result.history["time"], result.history["gap"]
        if not len(times):  # It stopped before its first round ended.
            times, gaps = np.array([result.timings["total"]]), np.array([result.gap])
        lines += ax.plot(times, np.maximum(gaps, _SMALLEST_GAP), "o-", markersize=4)
    ax.set(xlabel="seconds", ylabel="certified relative gap", xscale="log", yscale="log")
    # Whole decades have short labels, where a narrow range gets long ones that collide.
    left, right = np.log10(ax.get_xlim())
    ax.set_xlim(10 ** np.floor(left), 10 ** np.ceil(right))
    ax.tick_params(axis="x", which="minor", labelbottom=False)
    ax.grid(alpha=0.3)
    if lines:
        literal_legend(ax, lines, map(str, results))
    return ax
