"""Each point's nearest or farthest partners, exactly, with ties going to the lower index."""

from typing import NamedTuple

import numpy as np

from ..rows import Relation
from ..rows.pair_ops import cross_distance
from ..support.arrays import Floats, Ints
from ..support.jit import inlined, kernel
from ..support.memory import require_copies
from ..support.workers import Workers
from .lanes import LANES, lanes_below, lowest_bit
from .screen import Screen, make_screen

_ANCHORS_PER_SWEEP = 128
_WORK_PER_TASK = 2**26
_COPIES_IN_A_SEARCH = 3  # Of the points: sorted, and twice in float32; and the classes' sums


class _Sorted(NamedTuple):
    """The points by class and then by falling radius, so that whole panels can be skipped."""

    Z: Floats
    row: Ints  # Of the caller's points
    label: Ints
    radius: Floats
    inner: Floats  # The smallest radius in each panel
    outer: Floats
    between: bool


class PartnerSearch:
    """Search (n, r) points for partners in the same class, in other classes, or in any."""

    def __init__(self, Z: Floats, labels: Ints, relation: Relation, *, farthest: bool = False):
        if relation == "all":
            labels = np.zeros_like(labels)
        self.radius = _radii(Z, labels if relation == "within" else np.zeros_like(labels))
        order = np.lexsort((-self.radius, labels))
        radius, starts = self.radius[order], np.arange(0, len(Z), LANES)
        self._points = _Sorted(
            Z.take(order, axis=0),
            order,
            labels[order],
            radius,
            np.minimum.reduceat(radius, starts),
            np.maximum.reduceat(radius, starts),
            relation == "between",
        )
        self._screen = make_screen(self._points.Z, -1.0 if farthest else 1.0)
        self._position = np.empty_like(order)
        self._position[order] = np.arange(len(order))

    def find(
        self, anchors: Ints, k: int, workers: Workers, beyond: float | None = None
    ) -> tuple[Ints, Floats]:
        """Return each anchor's k best partners and their squared distances, best first.

        Only partners that beat the distance `beyond` count. Missing partners are -1.
        """
        sign = self._screen.sign
        order = self._position[anchors].argsort()
        positions = self._position[anchors[order]]
        found = np.full((len(anchors), k), -1)
        scores = np.full((len(anchors), k), np.inf if beyond is None else sign * beyond)
        size = max(16, _WORK_PER_TASK // self._screen.panels.size)

        def search(start: int) -> None:
            part = slice(start, start + size)
            _search(self._points, self._screen, positions[part], found[part], scores[part])

        workers.run(search, range(0, len(anchors), size))
        undo = order.argsort()
        return found[undo], sign * scores[undo]


def nearest(
    X: Floats, labels: Ints, k: int, relation: Relation, workers: Workers | None = None
) -> Ints:
    """Return the (n, k) nearest others of each point; -1 where there are too few."""
    require_copies(X, _COPIES_IN_A_SEARCH + 4 * k / X.shape[1])
    return PartnerSearch(X, labels, relation).find(np.arange(len(X)), k, workers or Workers())[0]


@kernel
def _radii(Z: Floats, labels: Ints) -> Floats:
    """Return each point's distance from the mean of its class."""
    n, width = Z.shape
    sums, sizes, radii = np.zeros((n, width)), np.zeros(n), np.zeros(n)
    for i in range(n):
        sizes[labels[i]] += 1.0
        for f in range(width):
            sums[labels[i], f] += Z[i, f]
    for i in range(n):
        total = 0.0
        for f in range(width):
            offset = Z[i, f] - sums[labels[i], f] / sizes[labels[i]]
            total += offset * offset
        radii[i] = np.sqrt(total)
    return radii


@inlined
def _best_case(radius: float, inner: float, outer: float, sign: float) -> float:
    """Bound sign * distance from below for a whole panel, by the triangle inequality."""
    if sign < 0:
        return -((radius + outer) ** 2) * (1 + 1e-9)
    return max(max(inner - radius, radius - outer) - 1e-9 * (radius + outer), 0.0) ** 2


@inlined
def _insert(found: Ints, scores: Floats, row: int, partner: int, score: float) -> None:
    place = found.shape[1]
    while place > 0 and (
        score < scores[row, place - 1]
        or (score == scores[row, place - 1] and partner < found[row, place - 1])
    ):
        place -= 1
    if place < found.shape[1]:
        for slot in range(found.shape[1] - 1, place, -1):
            found[row, slot], scores[row, slot] = found[row, slot - 1], scores[row, slot - 1]
        found[row, place], scores[row, place] = partner, score


@kernel
def _search(points: _Sorted, screen: Screen, anchors: Ints, found: Ints, scores: Floats) -> None:
    Z, index, label, radius, inner, outer, between = points
    operands, panels, _, _, unit, sign = screen
    n, last = len(Z), found.shape[1] - 1
    for start in range(0, len(anchors), _ANCHORS_PER_SWEEP):
        stop = min(start + _ANCHORS_PER_SWEEP, len(anchors))
        # Good partners found early rule the most out: the near ones are at a like radius.
        origin = anchors[start] // LANES if sign > 0 else 0
        for step in range(len(panels)):
            panel = (origin + step) % len(panels)
            base = panel * LANES
            low, high = label[base], label[min(base + LANES, n) - 1]
            if not between and (high < label[anchors[start]] or low > label[anchors[stop - 1]]):
                continue
            for row in range(start, stop):
                i = anchors[row]
                if (low == label[i] == high) if between else not (low <= label[i] <= high):
                    continue
                if _best_case(radius[i], inner[panel], outer[panel], sign) > scores[row, last]:
                    continue
                hits = lanes_below(panels, panel, operands, i, unit * scores[row, last])
                while hits:
                    j = base + lowest_bit(hits)
                    hits &= hits - 1
                    if j < n and j != i and (label[j] != label[i]) == between:
                        _insert(found, scores, row, index[j], sign * cross_distance(Z, Z, i, j))
