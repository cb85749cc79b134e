"""Each point's nearest or farthest partners, exactly, with ties going to the lower index."""

from functools import cached_property
from itertools import pairwise, starmap

import numpy as np

from ..rows import Relation
from ..rows.implicit import ClassOrder
from ..support.arrays import Floats, Ints
from ..support.jit import kernel
from ..support.memory import require_copies
from ..support.workers import Workers
from .boxes import LEAST_PAIRS_PER_POINT, BoxIndex, indexable
from .lanes import LANES
from .partner_kernels import Sorted, search_boxes, search_shells
from .screen import Screen, make_screen

_LEAST_ANCHORS = 32
_WORK_PER_TASK = 2**26
_BOXED_WORK_PER_TASK = 2**32  # If no box were skipped
# Of the points: sorted, and four times in float32; and the classes' sums
_COPIES_IN_A_SEARCH = 4


class PartnerSearch:
    """Search (n, r) points for partners in the same class, in other classes, or in any."""

    def __init__(self, Z: Floats, labels: Ints, relation: Relation, *, farthest: bool = False):
        self._Z, self._relation, self._sign = Z, relation, -1.0 if farthest else 1.0
        self._classes = np.zeros_like(labels) if relation == "all" else labels

    @cached_property
    def radius(self) -> Floats:
        """Each point's distance from the mean of all, or of its class if its partners are there."""
        groups = self._classes * (self._relation == "within")
        return _radii(self._Z, groups, int(groups.max()) + 1)

    def find(
        self, anchors: Ints, k: int, workers: Workers, beyond: float | None = None
    ) -> tuple[Ints, Floats]:
        """Return each anchor's k best partners and their squared distances, best first.

        Only partners that beat the distance `beyond` count. Missing partners are -1.
        """
        found = np.full((len(anchors), k), -1)
        scores = np.full((len(anchors), k), np.inf if beyond is None else self._sign * beyond)
        index, pairs = None, self._pairs_left(anchors, beyond)
        if pairs.sum() >= LEAST_PAIRS_PER_POINT * len(self._Z) and indexable(self._Z):
            index = BoxIndex(self._Z, ClassOrder.of(self._classes), workers)
        points, screen, position = self._by_radius if index is None else self._sort(index.order)
        order = position[anchors].argsort()
        positions = position[anchors[order]]
        work = pairs[order].cumsum() * screen.anchors.shape[1]
        work //= _WORK_PER_TASK if index is None else _BOXED_WORK_PER_TASK
        # A panel is read once for all the anchors of a task, so none has very few.
        starts = _LEAST_ANCHORS * np.flatnonzero(np.diff(work[::_LEAST_ANCHORS], prepend=-1))

        def search(part: slice) -> None:
            own = positions[part], found[part], scores[part]
            if index is None:
                search_shells(points, screen, *self._shells, *own)
            else:
                search_boxes(points, screen, index.boxes, *own)

        workers.run(search, starmap(slice, pairwise([*starts.tolist(), len(anchors)])))
        undo = np.empty_like(order)
        undo[order] = np.arange(len(order))
        return found[undo], self._sign * scores[undo]

    def _pairs_left(self, anchors: Ints, beyond: float | None) -> Ints:
        """Return at most how many partners of each anchor the labels and the radii leave."""
        n, pairs = len(self._Z), np.bincount(self._classes)[self._classes[anchors]]
        pairs = n - pairs if self._relation == "between" else pairs
        if self._sign < 0 and beyond is not None and len(anchors) >= LEAST_PAIRS_PER_POINT:
            needed = np.sqrt(max(beyond, 0.0)) - self.radius[anchors]
            pairs = np.minimum(pairs, n - np.sort(self.radius).searchsorted(needed))
        return pairs

    @cached_property
    def _by_radius(self) -> tuple[Sorted, Screen, Ints]:
        """The points by class and then by falling radius, so that each panel is a thin shell."""
        order = (-self.radius).argsort()
        return self._sort(order[self._classes[order].argsort(kind="stable")])

    @cached_property
    def _shells(self) -> tuple[Floats, Floats, Floats]:
        """The radii in that order, and the least and the greatest of each panel."""
        radius = self.radius[self._by_radius[0].row]
        starts = np.arange(0, len(radius), LANES)
        return radius, np.minimum.reduceat(radius, starts), np.maximum.reduceat(radius, starts)

    def _sort(self, order: Ints) -> tuple[Sorted, Screen, Ints]:
        Z, position = self._Z.take(order, axis=0), np.empty_like(order)
        position[order] = np.arange(len(order))
        points = Sorted(Z, order, self._classes[order], self._relation == "between")
        return points, make_screen(Z, self._sign), position


def nearest(
    X: Floats, labels: Ints, k: int, relation: Relation, workers: Workers | None = None
) -> Ints:
    """Return the (n, k) nearest others of each point; -1 where there are too few."""
    require_copies(X, _COPIES_IN_A_SEARCH + 4 * k / X.shape[1])
    return PartnerSearch(X, labels, relation).find(np.arange(len(X)), k, workers or Workers())[0]


@kernel
def _radii(Z: Floats, labels: Ints, classes: int) -> Floats:
    """Return each point's distance from the mean of its class."""
    n, width = Z.shape
    sums, sizes, radii = np.zeros((classes, width)), np.zeros(classes), np.empty(n)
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
