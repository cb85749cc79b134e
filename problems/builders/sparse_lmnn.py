"""Sparse LMNN: soft LMNN's loss with an entrywise L1 penalty, which drops whole features."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ..problem import Problem
from ..rows import Impostors
from ..rows.distances import add_pairs
from ..support import checks
from ..support.arrays import Floats, Ints
from ..support.memory import require_copies
from ..terms.l1 import L1
from ..terms.softmax import Softmax
from .soft_lmnn import check_some_class_has_two

# The loss's slope along a noise column grows as sqrt(n), and the steepest of p such as sqrt(log p).
_NOISE_MULTIPLE = 3.3
# Of a lam at which some feature is sure to stay. Just under that, the metric would be all but 0.
_SHARE_OF_LARGEST = 0.8
_COPIES_OF_X = 4


def sparse_lmnn(
    X: ArrayLike,
    y: ArrayLike,
    *,
    n_neighbors: int = 10,
    lam: float | None = None,
    random_state: int = 0,
    diagonal: bool = False,
) -> Problem:
    """Minimise soft LMNN's loss + lam * the sum of s_i s_j |M_ij|, to select features.

    s holds the columns' standard deviations, so their units do not matter. A feature is kept if
    its entry on the diagonal of M is not 0. The targets are random classmates: the nearest ones
    are nearer than average in the noise columns too, and would keep them.

    Parameters
    ----------
    X : array_like, shape (n, p)
    y : array_like, shape (n,)
        Class labels.
    n_neighbors : int, default 10
        Each point's targets are this many random points of its class, or all that it has.
    lam : float, optional
        A larger one keeps fewer features. The default is 3.3 sqrt(n log p), which drops nearly all
        noise, or less if that is needed for some feature to stay.
    random_state : int, default 0
        The seed of the targets.
    diagonal : bool, default False
        Learn one weight per feature.

    Returns
    -------
    Problem
    """
    X, diagonal = checks.as_features(X), checks.as_flag(diagonal, "diagonal")
    n_neighbors = checks.as_count(n_neighbors, "n_neighbors")
    random_state = checks.as_count(random_state, "random_state", least=0)
    labels = checks.as_labels(y, len(X))[1]
    check_some_class_has_two(labels)
    require_copies(X, _COPIES_OF_X)
    rows = Impostors(labels, _random_classmates(labels, n_neighbors, random_state), margin=0.0)
    Z = X - X[0]
    Z -= Z.mean(axis=0)
    # A constant column must have a price too, or its entries would be free and it would be kept.
    spread = np.where(Z.any(axis=0), Z.std(axis=0), 1.0)
    if lam is None:
        lam = _NOISE_MULTIPLE * math.sqrt(len(X) * math.log(max(X.shape[1], 2)))
        if (largest := _steepest_descent(_slope_at_zero(Z / spread, rows), diagonal)) > 0:
            lam = min(lam, _SHARE_OF_LARGEST * largest)
    lam = checks.as_number(lam, "lam", positive=True)
    problem = Problem(X, [L1(lam * np.outer(spread, spread)), Softmax(rows)], diagonal=diagonal)
    return problem._described(
        n_neighbors=n_neighbors, lam=lam, random_state=random_state, targets=rows.targets
    )


def _random_classmates(labels: Ints, k: int, seed: int) -> Ints:
    """Put each class in a random ring, and return the k points after each; -1 if there are fewer.

    Every point is then a target equally often, which takes most of the noise out of the slopes.
    """
    order = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    sizes = np.bincount(labels)
    start, size = (sizes.cumsum() - sizes)[labels, None], sizes[labels, None]
    steps = np.arange(1, min(k, sizes.max() - 1) + 1)
    places = start + (order.argsort()[:, None] - start + steps) % size
    return np.where(steps < size, order[places], -1)


def _slope_at_zero(Z: Floats, rows: Impostors) -> Floats:
    """Return the (p, p) gradient of the loss at M = 0, where a point's impostors weigh the same.

    So the sum over all impostors needs only the classes' sums, and no scan.
    """
    labels, (anchor, _, target) = rows.labels, rows._target_pairs()
    sizes, sums = np.bincount(labels), np.zeros((labels.max() + 1, Z.shape[1]))
    np.add.at(sums, labels, Z)
    impostors = len(Z) - sizes
    push = (sizes > 1) / (1 + impostors)  # The slope of each of a class's pairs with an impostor
    degrees = push * (impostors - sizes) + push @ sizes
    partners = push[:, None] * (sums.sum(axis=0) - 2 * sums) + push @ sums
    laplacian = partners[labels] - degrees[labels, None] * Z
    pulls = (push * impostors)[labels[anchor]] / np.bincount(anchor)[anchor]
    add_pairs(laplacian, Z, anchor, target, pulls)
    slope = Z.T @ laplacian
    return (slope + slope.T) / 2


def _steepest_descent(slope: Floats, diagonal: bool) -> float:
    """Return the most that the loss falls per unit of |M|_1, among a few M = v v'.

    Below that lam, M = 0 is not optimal. It is positive if any M lowers the loss.
    """
    single = -np.diag(slope)
    if diagonal:
        return float(single.max())
    paired = (single[:, None] + single + 2 * np.abs(slope + np.diag(single))) / 4
    values, vectors = np.linalg.eigh(slope)
    return float(max(single.max(), paired.max(), -values[0] / np.abs(vectors[:, 0]).sum() ** 2))
