"""A float32 copy of the points that rules most pairs out, and never rules one out wrongly."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Singles
from ..jit import kernel
from .lanes import LANES


class Screen(NamedTuple):
    """Operands whose `panel_products` bound unit * sign * distance from below.

    The bound for points i and j is short by at most doubt[i] + doubt[j].
    """

    anchors: Singles  # (n, 1 + r)
    panels: Singles  # (panels, 1 + r, LANES)
    doubt: Floats  # (n,)
    panel_doubt: Floats  # (panels,), the largest in each
    unit: float
    sign: float


def in_panels(values: np.ndarray) -> np.ndarray:
    """Lay an (n, r) array out as (panels, r, LANES), padded with zeros."""
    n, width = values.shape
    count = -(-n // LANES)
    padded = np.zeros((count * LANES, width), values.dtype)
    padded[:n] = values
    # Vector loads that straddle cache lines run at half speed, and NumPy does not align.
    raw = np.empty(padded.nbytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    panels = raw[start : start + padded.nbytes].view(values.dtype).reshape(count, width, LANES)
    panels[:] = padded.reshape(count, LANES, width).transpose(0, 2, 1)
    return panels


def make_screen(Z: Floats, sign: float) -> Screen:
    """Build the screen of (n, r) points; `sign` is 1 to find near pairs and -1 for far ones."""
    n, width = Z.shape
    # Rounding grows with the distance from the origin, so move that into the crowd.
    probes = np.sort(Z[:: max(1, n // 31)], axis=0)
    centred = Z - probes[len(probes) // 2]
    # High in float32's range, so that even a wild outlier leaves the rest clear of underflow.
    scale = 2.0**40 / max(float(np.abs(centred).max(initial=0.0)), 1e-100)
    anchors, columns = np.empty((2, n, 1 + width), np.float32)
    doubt = np.empty(n)
    _fill(centred, scale, sign, anchors, columns, doubt)
    panel_doubt = np.maximum.reduceat(doubt, np.arange(0, n, LANES))
    return Screen(anchors, in_panels(columns), doubt, panel_doubt, scale**2, sign)


@kernel
def _fill(
    Z: Floats, scale: float, sign: float, anchors: Singles, columns: Singles, doubt: Floats
) -> None:
    # Covers the inputs' rounding, a dot product's, and that of the limit it is compared with.
    rounding = (Z.shape[1] + 16) * 2.0**-23
    for i in range(len(Z)):
        norm = 0.0
        for f in range(Z.shape[1]):
            value = scale * Z[i, f]
            norm += value * value
            anchors[i, 1 + f] = -2.0 * sign * value
            columns[i, 1 + f] = value
        error = rounding * norm + 1e-30
        anchors[i, 0] = columns[i, 0] = sign * norm - error
        doubt[i] = 2.0 * error
