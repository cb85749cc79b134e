"""A float32 copy of the points that rules most pairs out, and never rules one out wrongly."""

from typing import NamedTuple

import numpy as np

from ..support.arrays import Floats, Singles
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
    (n, width), count = Z.shape, -(-len(Z) // LANES)
    points = np.zeros((count * LANES, width))
    np.subtract(Z, crowd_centre(Z), out=points[:n])
    # High in float32's range, even a wild outlier leaves the rest clear of underflow.
    scale = 2.0**40 / max(points.max(initial=1e-100), -points.min(initial=0.0))
    points *= scale
    norms = np.einsum("if,if->i", points, points)
    # This covers the inputs' rounding, a dot product's, and that of the limit it is compared with.
    errors = (width + 16) * 2.0**-23 * norms + 1e-30
    anchors, panels = np.empty((len(points), 1 + width), np.float32), empty_lanes(count, 1 + width)
    anchors[:, 0], anchors[:, 1:] = sign * norms - errors, points
    panels[:] = anchors.reshape(count, LANES, -1).mT
    anchors[:, 1:] *= -2 * sign
    bounds = 2 * errors.reshape(count, LANES)
    return Screen(anchors[:n], panels, bounds.ravel()[:n], bounds.max(axis=1), scale**2, sign)


def crowd_centre(Z: Floats) -> Floats:
    """Return an origin among the usual points, as rounding grows with the distance from it."""
    probes = np.sort(Z[:: max(1, len(Z) // 31)], axis=0)
    return probes[len(probes) // 2]
