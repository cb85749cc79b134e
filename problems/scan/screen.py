"""A float32 copy of the points that rules most pairs out, and never rules one out wrongly."""

from typing import NamedTuple

import numpy as np

from ..support.arrays import Floats, Singles
from ..support.jit import kernel
from .lanes import LANES, empty_lanes


class Screen(NamedTuple):
    """Operands whose products in `lanes_below` bound unit * sign * distance from below.

    The bound for points i and j is short by at most the sum of their rounding bounds.
    """

    anchors: Singles  # (n, 1 + r)
    panels: Singles  # (panels, 1 + r, LANES)
    rounding_bound: Floats  # (n,)
    panel_rounding: Floats  # (panels,), the largest in each
    unit: float
    sign: float


def make_screen(Z: Floats, sign: float) -> Screen:
    """Build the screen of (n, r) points; `sign` is 1 to find near pairs and -1 for far ones."""
    panels = empty_lanes(-(-len(Z) // LANES), 1 + Z.shape[1])
    panels[-1] = 0.0
    anchors, rounding_bound, panel_rounding, unit = _operands(Z, crowd_centre(Z), sign, panels)
    return Screen(anchors, panels, rounding_bound, panel_rounding, unit, sign)


def crowd_centre(Z: Floats) -> Floats:
    """Return an origin among the usual points, as rounding grows with the distance from it."""
    probes = np.sort(Z[:: max(1, len(Z) // 31)], axis=0)
    return probes[len(probes) // 2]


@kernel
def _operands(
    Z: Floats, centre: Floats, sign: float, panels: Singles
) -> tuple[Singles, Floats, Floats, float]:
    (n, width), extent = Z.shape, 1e-100
    for i in range(n):
        for f in range(width):
            extent = max(extent, abs(Z[i, f] - centre[f]))
    # High in float32's range, so that even a wild outlier leaves the rest clear of underflow.
    scale = 2.0**40 / extent
    # Covers the inputs' rounding, a dot product's, and that of the limit it is compared with.
    rounding = (width + 16) * 2.0**-23
    count = (n + LANES - 1) // LANES
    anchors = np.empty((n, 1 + width), np.float32)
    rounding_bound, panel_rounding = np.empty(n), np.zeros(count)
    for i in range(n):
        panel, lane, norm = i // LANES, i % LANES, 0.0
        for f in range(width):
            value = scale * (Z[i, f] - centre[f])
            norm += value * value
            anchors[i, 1 + f] = -2.0 * sign * value
            panels[panel, 1 + f, lane] = value
        error = rounding * norm + 1e-30
        anchors[i, 0] = panels[panel, 0, lane] = sign * norm - error
        rounding_bound[i] = 2.0 * error
        panel_rounding[panel] = max(panel_rounding[panel], rounding_bound[i])
    return anchors, rounding_bound, panel_rounding, scale * scale
