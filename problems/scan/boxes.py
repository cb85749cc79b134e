"""The spatial index of the mapped points: k-d leaves, and bounds on the distances to their boxes.

Leaf k is positions 64 k to 64 k + 63, so it is also a panel of the screen. Every bound holds for
the float64 distances of the points as given, whatever the index's own rounding.
"""

from typing import NamedTuple

import numpy as np

from ..rows.distances import embed
from ..rows.implicit import ClassOrder
from ..support.arrays import Floats, Ints, Singles
from ..support.jit import kernel
from ..support.workers import Workers
from .lanes import LANES, empty_lanes, nearest_to_box
from .sampling import select
from .screen import crowd_centre

# A scan risks an index only from this size, as one costs a few hundred pairs per point.
LEAST_PAIRS_PER_POINT = 4000
# With more axes, boxes rule out too little to be worth building.
_MOST_AXES = 64
# These many points choose the axes of the boxes, and the axis of one split.
_PROBES, _SPLIT_PROBES = 2000, 96
_POINTS_PER_TASK = 2**14
# The padding is four times the error of rounding a coordinate to float32. A point's error grows
# with its length, which is at most its partner's length plus their distance, so a box can cover
# both ends' errors.
_PADDING = 2.0**-22


class Boxes(NamedTuple):
    """The float32 arrays that kernels pass to `nearest_to_box` and `farthest_from_box`.

    Those bound `unit` times a squared distance. Spare lanes repeat the last point or box.
    """

    points: Singles  # (leaves, r, LANES)
    low: Singles  # (leaves, r): each leaf's corners
    high: Singles
    low_lanes: Singles  # (blocks, r, LANES): the corners again, for LANES leaves at a time
    high_lanes: Singles
    unit: float


class BoxIndex:
    """Sorts (n, r) points Z into leaves, within each class, which keeps its range of positions.

    The same Z and `axes` give the same leaves on any machine.

    Attributes
    ----------
    order : ndarray of int, shape (n,)
        The row of Z at each position.
    axes : ndarray, shape (r, r)
        The orthonormal directions of the boxes' edges.
    boxes : Boxes
    """

    def __init__(
        self, Z: Floats, classes: ClassOrder, workers: Workers, axes: Floats | None = None
    ):
        (n, width), centre = Z.shape, crowd_centre(Z)
        self.axes = _principal_axes(Z, centre) if axes is None else axes
        # High in float32's range, so that even a wild outlier leaves the rest clear of underflow.
        scale = 2.0**40 / max(Z.max() - centre.min(), centre.max() - Z.min(), 1e-100)
        turned, places = np.empty(Z.shape, np.float32), np.arange(n)

        def turn(start: int) -> None:
            part = slice(start, start + _POINTS_PER_TASK)
            turned[part] = embed(Z.take(classes.order[part], axis=0) - centre, scale * self.axes)

        def split(start: int) -> None:
            _split(turned, places, start, int(classes.class_stop[start]))

        workers.run(turn, range(0, n, _POINTS_PER_TASK))
        leads = classes.class_start == places
        workers.run(split, np.flatnonzero(leads & (classes.class_stop - places > LANES)).tolist())
        self.order = classes.order[places]

        leaves = -(-n // LANES)
        points = empty_lanes(leaves, width)
        low, high = np.empty((2, leaves, width), np.float32)

        def enclose(start: int) -> None:
            stop = min(start + _POINTS_PER_TASK // LANES, leaves)
            _enclose(turned, places, start, stop, points, low, high)

        workers.run(enclose, range(0, leaves, _POINTS_PER_TASK // LANES))
        self.boxes = Boxes(points, low, high, _by_lanes(low), _by_lanes(high), scale * scale)

    def __len__(self) -> int:
        """Return the number of leaves."""
        return len(self.boxes.low)

    def leaf_bounds(self, leaf: int) -> Floats:
        """Return (leaves,) lower bounds on the squared distances from one leaf to each leaf."""
        bounds = _leaf_bounds(self.boxes, leaf).ravel()[: len(self)]
        return np.divide(bounds, self.boxes.unit, dtype=float)


def indexable(Z: Floats) -> bool:
    """Return whether an index can hold these (n, r) points, and may be of use."""
    return 0 < Z.shape[1] <= _MOST_AXES and bool(np.isfinite(Z).all())


def _principal_axes(Z: Floats, centre: Floats) -> Floats:
    """Return the usual points' axes. A learned metric is thin along some, and then so are boxes."""
    probes = Z[:: max(1, len(Z) // _PROBES)] - centre
    sizes = np.abs(probes).max(axis=1, keepdims=True)
    probes /= np.maximum(sizes, np.median(sizes) + 1e-200)
    return np.ascontiguousarray(np.linalg.eigh(probes.T @ probes)[1])


def _by_lanes(corners: Singles) -> Singles:
    padded = np.pad(corners, ((0, -len(corners) % LANES), (0, 0)), "edge")
    lanes = empty_lanes(len(padded) // LANES, corners.shape[1])
    lanes[:] = padded.reshape(len(lanes), LANES, -1).transpose(0, 2, 1)
    return lanes


@kernel
def _split(points: Singles, places: Ints, start: int, stop: int) -> None:
    """Order a range of `places` by halving it along its widest axis, down to single leaves."""
    keys, pending, depth = np.empty(stop - start), np.empty(64, np.int64), 1
    pending[0] = stop
    while depth:
        stop = pending[depth - 1]
        if start // LANES == (stop - 1) // LANES:
            start, depth = stop, depth - 1
            continue
        axis, widest, step = 0, -1.0, (stop - start) // _SPLIT_PROBES + 1
        for f in range(points.shape[1]):
            total = squares = count = 0.0
            for k in range(start, stop, step):
                offset = np.float64(points[places[k], f]) - points[places[start], f]
                total, squares, count = total + offset, squares + offset * offset, count + 1.0
            if squares - total * total / count > widest:
                axis, widest = f, squares - total * total / count
        for k in range(start, stop):
            keys[k - start] = points[places[k], axis]
        cut = (start // LANES + (stop - 1) // LANES + 1) // 2 * LANES
        select(keys, places[start:stop], stop - start, cut - start)
        pending[depth], depth = cut, depth + 1


@kernel
def _enclose(
    turned: Singles,
    places: Ints,
    start: int,
    stop: int,
    points: Singles,
    low: Singles,
    high: Singles,
) -> None:
    """Fill in some leaves' points and boxes."""
    n, width = turned.shape
    for leaf in range(start, stop):
        for lane in range(LANES):
            place = places[min(leaf * LANES + lane, n - 1)]
            for f in range(width):
                points[leaf, f, lane] = turned[place, f]
        length = 0.0
        for f in range(width):
            least = most = points[leaf, f, 0]
            for lane in range(LANES):
                least, most = min(least, points[leaf, f, lane]), max(most, points[leaf, f, lane])
            low[leaf, f], high[leaf, f] = least, most
            length += np.float64(max(-least, most)) ** 2
        padding = _PADDING * np.sqrt(length) + 1e-15  # The last part covers underflow.
        for f in range(width):
            low[leaf, f] -= padding
            high[leaf, f] += padding


@kernel
def _leaf_bounds(boxes: Boxes, leaf: int) -> Singles:
    out = np.empty((len(boxes.low_lanes), LANES), np.float32)
    for k in range(len(out)):
        nearest_to_box(boxes.low_lanes, boxes.high_lanes, k, boxes.low, boxes.high, leaf, out, k)
    return out
