"""Draw influential regions in the plane."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from marginratio.problems.support.arrays import Floats
from marginratio.solvers.reports.gap_plot import require_matplotlib

from .segments import Regions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "os^Dv"
_LONGEST_ARM = 0.25  # In scaled units, where a typical row has norm 1


def draw_regions(
    ax: "Axes | None",
    regions: Regions,
    rows_by_label: Mapping[Any, Floats],
    *,
    unscale: Callable[[Floats], Floats],
    axis_names: Sequence[str],
) -> "Axes":
    """Draw the rows, each ball's outline, and at its centre the principal axes of its metric."""
    if ax is None:
        ax = _new_axes()
    for (label, rows), marker in zip(rows_by_label.items(), cycle(_MARKERS)):
        x, y = unscale(rows).T
        ax.scatter(x, y, s=14, marker=marker, alpha=0.4, linewidths=0, label=f"class {label}")

    angles = np.linspace(0, 2 * np.pi, 200)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    values, vectors = np.linalg.eigh(regions.metrics[:-1])
    stretches = np.sqrt(np.maximum(values, 0))
    arms = vectors * stretches[:, None] * _LONGEST_ARM / (stretches.max() or 1.0)
    for s, (center, radius) in enumerate(zip(regions.centers, regions.radii, strict=True)):
        color = f"C{len(rows_by_label) + s}"
        ax.plot(*unscale(center + radius * circle).T, color=color, lw=1, label=f"region {s}")
        for arm in arms[s].T:
            ax.plot(*unscale(np.array([center - arm, center + arm])).T, color=color, lw=2)
    ax.set(xlabel=axis_names[0], ylabel=axis_names[1])
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _new_axes() -> "Axes":
    require_matplotlib()
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]
