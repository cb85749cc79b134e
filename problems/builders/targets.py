"""Each point's targets: its nearest classmates."""

import numpy as np

from ..scan.partners import nearest
from ..support.arrays import Floats, Ints
from ..support.workers import Workers
from .budget import current_budget

# Short of time, a point looks among about this many classmates, so the search is linear in n.
_CANDIDATES = 128


def nearest_targets(X: Floats, labels: Ints, k: int) -> Ints:
    """Return the (n, k) nearest points of each point's class; -1 where there are too few."""

    def among_all(workers: Workers) -> Ints:
        return nearest(X, labels, k, "within", workers)

    def among_some(workers: Workers) -> Ints:
        parts = np.maximum(np.bincount(labels) // max(_CANDIDATES, 2 * k), 1)
        order = np.lexsort((np.random.default_rng(0).random(len(X)), labels))
        part = (parts.cumsum() - parts)[labels] + order.argsort() % parts[labels]
        return nearest(X, part, k, "within", workers)

    return current_budget().attempt("finding the targets", among_all, among_some)
