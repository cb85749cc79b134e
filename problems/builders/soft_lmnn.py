"""Soft LMNN, with a softmax in place of the hinge, and sparse LMNN, which adds an L1 penalty."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ..problem import Problem
from ..rows import Impostors
from ..rows.distances import add_pairs, outer_sum
from ..scan.partners import nearest
from ..scan.softmax.temperature import best_multiple, least_loss
from ..support import checks
from ..support.arrays import Floats, Ints
from ..support.blas_threads import one_blas_thread
from ..support.memory import require_copies
from ..support.psd import identity_multiple, multiple_of
from ..support.workers import Workers
from ..terms.l1 import L1
from ..terms.logdet import LogDet
from ..terms.softmax import Softmax
from .budget import SAMPLE_SIZE, current_budget, sample_of
from .large_margin import nearest_targets
from .scale import inliers, mean_distance, warn_if_at_limit
from .tuples import as_prior

# This many classmates are sampled together. A sample still holds dozens of such runs.
_RUN = 10


def soft_lmnn(
    X: ArrayLike,
    y: ArrayLike,
    *,
    n_neighbors: int = 10,
    targets: ArrayLike | None = None,
    lam: float = 1.0,
    prior: ArrayLike | None = None,
    beta: float | None = None,
    weights: ArrayLike | None = None,
    diagonal: bool = False,
) -> Problem:
    """Minimise a softmax loss over every impostor + lam * LogDet(M, beta * prior).

    Each point adds the mean, over its targets, of log(1 + the sum over the points of other
    classes of exp(rho(point, target) - rho(point, impostor))). The loss is the N-pair loss of
    Sohn (2016), and the penalty is that of Davis and others (2007).

    Parameters
    ----------
    X : array_like, shape (n, p)
        Its overall scale does not matter.
    y : array_like, shape (n,)
        Class labels. A point that is alone in its class is only an impostor.
    n_neighbors : int, default 10
        Each point's targets are this many nearest points of its class, or all that it has. As
        for `lmnn`, nearness is Euclidean, and ties go to the lower index.
    targets : array_like of int with shape (n, k), optional
        The caller's own targets, in place of the nearest; -1 marks a missing one.
    lam : float, default 1
        The weight of the penalty. A larger one keeps the metric nearer the prior.
    prior : array_like of shape (p, p), optional
        Symmetric and positive definite. The default is the identity.
    beta : float, optional
        The prior's scale. The default has the least loss at beta * prior, among those that make
        the mean squared distance between points from 1 to 1000. Outliers play no part in that.
    weights : array_like of shape (n,), optional
        Multiplies each point's own loss. With 0, it is still a target and an impostor of others.
    diagonal : bool, default False
        Learn one weight per feature.

    Returns
    -------
    Problem

    Warns
    -----
    DataWarning
        If beta ends at one of its limits.
    """
    lam, X = checks.as_number(lam, "lam", positive=True), checks.as_features(X)
    n_neighbors = checks.as_count(n_neighbors, "n_neighbors")
    labels = checks.as_labels(y, len(X))[1]
    prior = as_prior(prior, X)
    check_some_class_has_two(labels)
    if targets is None:
        targets = nearest_targets(X, labels, min(n_neighbors, np.bincount(labels).max() - 1))
    rows = Impostors(labels, targets, margin=0.0)
    if not len(rows):
        raise ValueError("targets holds only -1, so no point has a target to be drawn towards.")
    loss = Softmax(rows, weights)
    if not loss.row_count:
        raise ValueError("The weights are zero for every point that has a target.")
    if beta is None:
        with one_blas_thread():
            beta = _best_beta(X, rows, loss.weights, prior)
    beta = checks.as_number(beta, "beta", positive=True)
    problem = Problem(X, [LogDet(lam, multiple_of(prior, beta)), loss], diagonal=diagonal)
    return problem._described(
        n_neighbors=n_neighbors,
        targets=rows.targets,
        lam=lam,
        prior=prior,
        beta=beta,
        weights=loss.weights,
    )


def check_some_class_has_two(labels: Ints) -> None:
    """Raise unless some point can have a target."""
    if np.bincount(labels).max() < 2:
        raise ValueError("No class has two points, so no point has a target to be drawn towards.")


def least_losses(
    X: Floats, labels: Ints, weights: Floats | None, n_neighbors: int, units: Sequence[Floats]
) -> list[float]:
    """Return the loss on one sample at its best beta, with X in each of the (p,) units.

    The targets are the nearest in those units. The losses are 0 if the sample cannot tell.
    """
    # The sample is drawn in runs of classmates, so that small classes keep their targets.
    random = np.random.default_rng(0)
    order = np.lexsort((random.random(len(X)), labels))
    runs = random.random(len(X))[np.arange(len(X)) // _RUN]
    kept = np.sort(order[runs.argsort(kind="stable")[:SAMPLE_SIZE]])
    kept = kept[np.all([inliers(X[kept] / unit) for unit in units], axis=0)]
    classes, labels, sizes = np.unique(labels[kept], return_inverse=True, return_counts=True)
    weights = np.ones(len(kept)) if weights is None else weights[kept]
    if len(classes) < 2 or not weights @ (sizes[labels] > 1) or not np.ptp(X[kept], axis=0).any():
        return [0.0] * len(units)

    def loss(Z: Floats) -> float:
        Z = (Z - Z.mean(axis=0)) / np.sqrt(mean_distance(Z))
        targets = nearest(Z, labels, min(n_neighbors, sizes.max() - 1), "within", Workers())
        return least_loss(Z, Impostors(labels, targets, margin=0.0), weights, Workers())

    with one_blas_thread():
        return [loss((X[kept] - X[kept[0]]) / unit) for unit in units]


def _best_beta(X: Floats, rows: Impostors, given: Floats | None, prior: Floats) -> float:
    Z, weights = X - np.median(X, axis=0), np.ones(len(X)) if given is None else given
    if identity_multiple(prior) != 1:
        Z = Z @ np.linalg.cholesky(prior)
    # One remote target would outweigh all the rest, as the loss grows with its squared distance.
    Z, rows, weights = _restricted(Z, rows, weights, np.flatnonzero(inliers(Z)))
    if not (unit := mean_distance(Z)):
        return 1.0  # The points coincide, so every metric has the same loss.
    Z = (Z - Z.mean(axis=0)) / np.sqrt(unit)

    def on_a_sample(workers: Workers) -> float:
        anchors = np.flatnonzero((rows.targets >= 0).any(axis=1) & (weights > 0))
        anchors = anchors[sample_of(len(anchors))]
        # A point of each of two classes, so that there are impostors however rare they are.
        two = np.unique(rows.labels, return_index=True)[1][:2]
        kept = np.concatenate([anchors, rows.targets[anchors].max(axis=1), two])
        return best_multiple(*_restricted(Z, rows, weights, np.unique(kept)), workers)

    on_all = partial(best_multiple, Z, rows, weights)
    multiple = current_budget().attempt("choosing beta", on_all, on_a_sample)
    warn_if_at_limit(multiple, "labels", "Check the labels, and standardise mixed units.")
    return multiple / unit


def _restricted(
    Z: Floats, rows: Impostors, weights: Floats, kept: Ints
) -> tuple[Floats, Impostors, Floats]:
    """Return the kept points, their constraints and their weights, or all if no loss is left."""
    if len(kept) == len(Z):
        return Z, rows, weights
    place = np.full(len(Z) + 1, -1)  # The last entry keeps a missing target, -1, missing.
    place[kept] = np.arange(len(kept))
    labels, targets = rows.labels[kept], place[rows.targets[kept]]
    if np.ptp(labels) == 0 or not weights[kept] @ (targets.max(axis=1) >= 0):
        return Z, rows, weights
    return Z[kept], Impostors(labels, targets, margin=0.0), weights[kept]


# The loss's slope along a noise column grows as sqrt(n), and the steepest of p such slopes grows as
# sqrt(log p).
_NOISE_MULTIPLE = 3.3
# lam is at most this share of a value at which some feature is sure to stay. Just under that value,
# the metric would be all but 0.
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
    return outer_sum(Z, laplacian)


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
