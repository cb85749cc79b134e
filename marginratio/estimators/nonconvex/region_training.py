"""Start and train the influential regions (Dong 2018, chapter 3)."""

import numpy as np

from marginratio.problems.scan.partners import Relation, nearest
from marginratio.problems.support.arrays import Floats, Ints
from marginratio.solvers.linalg.dense import project_psd

from .clustering import clusters
from .progress import Report
from .segments import Pairs, Regions, pair_loss

_SIGNS: dict[Relation, float] = {"within": 1.0, "between": -1.0}
_STARTING_COVER = 0.8  # The share of its cluster that a ball holds at the start
_STARTING_TILT = 0.1  # How far a region's metric leans towards the features that separate


def neighbor_pairs(X: Floats, codes: Ints, n_neighbors: int, margin: float) -> Pairs:
    """Pair each row with its nearest rows of the same class, and with those of other classes."""
    n_neighbors = min(n_neighbors, len(X))
    parts = []
    for relation, sign in _SIGNS.items():
        partners = nearest(X, codes, n_neighbors, relation)
        first, rank = np.nonzero(partners >= 0)
        ones = np.ones(len(first))
        limits = (1 - sign * margin) * ones
        parts.append(Pairs(first, partners[first, rank], sign * ones, limits, ones / len(first)))
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def starting_regions(X: Floats, pairs: Pairs, count: int, random: np.random.RandomState) -> Regions:
    """Put a ball on each cluster of rows that lie together and are separated by like features."""
    separation = np.zeros_like(X)
    for f, column in enumerate(X.T):
        gaps = np.abs(column[pairs.first] - column[pairs.second])
        separation[:, f] = np.bincount(pairs.first, -pairs.signs * gaps, len(X))
    centers, radii, diagonals = [], [], []
    for rows in clusters(np.hstack([X, separation]), count, random):
        centers.append(X[rows].mean(axis=0))
        radii.append(np.quantile(np.linalg.norm(X[rows] - centers[-1], axis=1), _STARTING_COVER))
        diagonals.append(np.maximum(1 + _STARTING_TILT * separation[rows].mean(axis=0), 0))
    metrics = [*map(np.diag, diagonals), np.eye(X.shape[1])]
    return Regions(np.array(centers), np.array(radii), np.array(metrics))


def objective(X: Floats, pairs: Pairs, regions: Regions, alpha: float) -> tuple[float, Regions]:
    """Return the loss plus alpha times the metrics' Frobenius norms, and the gradient."""
    loss, gradient = pair_loss(X, pairs, regions)
    norms = np.linalg.norm(regions.metrics, axis=(1, 2), keepdims=True)
    shrinkage = alpha * regions.metrics / np.where(norms > 0, norms, 1.0)
    return loss + alpha * norms.sum(), gradient._replace(metrics=gradient.metrics + shrinkage)


def descend(
    X: Floats,
    pairs: Pairs,
    regions: Regions,
    *,
    alpha: float,
    learning_rate: float,
    steps: int,
    report: Report,
) -> tuple[Regions, float]:
    """Take projected gradient steps, and return the last iterate and its objective."""
    value, gradient = objective(X, pairs, regions, alpha)
    for _ in range(steps):
        regions = Regions(
            regions.centers - learning_rate * gradient.centers,
            np.maximum(regions.radii - learning_rate * gradient.radii, 0),
            np.array([project_psd(M) for M in regions.metrics - learning_rate * gradient.metrics]),
        )
        value, gradient = objective(X, pairs, regions, alpha)
        report(value)
    return regions, float(value)
