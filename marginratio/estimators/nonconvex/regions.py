"""Influential regions (Dong 2018, chapter 3): the distance through them, and their training.

A stretch of the segment inside a ball is measured by that ball's metric, and what is left by
the background metric. Each row is first related to every region (`locate`), after which a
pair costs O(p) per region and not O(p^2).
"""

from typing import NamedTuple

import numpy as np

from marginratio.problems.scan.partners import Relation, nearest
from marginratio.problems.support.arrays import Floats, Ints
from marginratio.problems.support.jit import inlined, summing_kernel
from marginratio.solvers.admm.dense import project_psd

from .base import Report, clusters

# A length's slope in its metric grows without bound as the length vanishes, which on gridded data
# throws a metric far off in one step. The slope is capped below this share of the Euclidean length.
_FLATTEST = 0.01
_SIGNS: dict[Relation, float] = {"within": 1.0, "between": -1.0}
_STARTING_COVER = 0.8  # The share of its cluster that a ball holds at the start
_STARTING_TILT = 0.1  # How far a region's metric leans towards the features that separate


class Regions(NamedTuple):
    """S balls and their metrics, or a gradient with respect to them."""

    centers: Floats  # (S, p)
    radii: Floats  # (S,)
    metrics: Floats  # (S + 1, p, p), with the background last


class Located(NamedTuple):
    """Rows, with all that the regions need to know of each."""

    X: Floats  # (n, p)
    images: Floats  # (n, S + 1, p): M x for each metric
    powers: Floats  # (n, S): |x - center|^2 - radius^2, which is negative inside the ball


class NeighborPairs(NamedTuple):
    """Pairs of rows, each with the loss ``weight * max(sign * (distance - limit), 0)``."""

    first: Ints
    second: Ints
    signs: Floats
    limits: Floats
    weights: Floats


def locate(X: Floats, regions: Regions) -> Located:
    """Relate (n, p) rows to the regions."""
    n, width = X.shape
    images = X @ regions.metrics.reshape(-1, width).T
    powers = ((X[:, None] - regions.centers) ** 2).sum(axis=2) - regions.radii**2
    return Located(X, images.reshape(n, -1, width), powers)


def pair_loss(X: Floats, pairs: NeighborPairs, regions: Regions) -> tuple[float, Regions]:
    """Return the pairs' total loss, and its gradient."""
    rows = locate(X, regions)
    forces, power_slopes = np.zeros_like(rows.images), np.zeros_like(rows.powers)
    loss = _add_pair_slopes(rows, pairs, forces, power_slopes)
    totals = power_slopes.sum(axis=0)
    outer_sums = np.tensordot(forces, X, axes=(0, 0))
    return loss, Regions(
        centers=2 * (totals[:, None] * regions.centers - power_slopes.T @ X),
        radii=-2 * totals * regions.radii,
        metrics=(outer_sums + outer_sums.swapaxes(1, 2)) / 2,
    )


@inlined
def _crossing(span: float, start: float, end: float) -> tuple[float, float]:
    """Return where a segment enters and leaves a ball, as shares of its length.

    `span` is its squared length, and `start` and `end` are the powers of its two ends. The
    answers are not cut to [0, 1]; a line that misses the ball gives (0, 0).
    """
    if start <= 0.0 and end <= 0.0:
        return 0.0, 1.0
    middle = 0.5 + 0.5 * (start - end) / span
    squared_half = middle * middle - start / span
    if not squared_half > 0.0:
        return 0.0, 0.0
    half = np.sqrt(squared_half)
    return middle - half, middle + half


@inlined
def _measure(
    rows: Located, i: int, others: Located, j: int, shares: Floats, lengths: Floats
) -> tuple[float, float]:
    """Return a segment's distance and squared Euclidean length, and fill in its two factors.

    Where a ball's share is 0, its length is not computed and is set to 0.
    """
    width, background = rows.X.shape[1], len(shares) - 1
    span = 0.0
    for f in range(width):
        span += (rows.X[i, f] - others.X[j, f]) ** 2
    distance, left = 0.0, 1.0
    for s in range(background + 1):
        if span == 0.0:
            share = 0.0
        elif s == background:
            share = max(left, 0.0)
        else:
            enter, leave = _crossing(span, rows.powers[i, s], others.powers[j, s])
            share = max(min(leave, 1.0) - max(enter, 0.0), 0.0)
        square = 0.0
        if share > 0.0:
            for f in range(width):
                step = rows.X[i, f] - others.X[j, f]
                square += step * (rows.images[i, s, f] - others.images[j, s, f])
        shares[s], lengths[s] = share, np.sqrt(max(square, 0.0))
        distance += share * lengths[s]
        left -= share
    return distance, span


@summing_kernel
def fill_distances(rows: Located, others: Located, out: Floats) -> None:
    """Write the distance from each of `rows` to each of `others` into `out`."""
    shares, lengths = np.empty(rows.images.shape[1]), np.empty(rows.images.shape[1])
    for i in range(len(rows.X)):
        for j in range(len(others.X)):
            out[i, j] = _measure(rows, i, others, j, shares, lengths)[0]


@summing_kernel
def _add_pair_slopes(
    rows: Located, pairs: NeighborPairs, forces: Floats, power_slopes: Floats
) -> float:
    """Return the loss, and add to its slopes in the powers and (as forces' X) in the metrics."""
    X, images, powers = rows
    shares, lengths = np.empty(images.shape[1]), np.empty(images.shape[1])
    loss = 0.0
    for k in range(len(pairs.first)):
        i, j = pairs.first[k], pairs.second[k]
        distance, span = _measure(rows, i, rows, j, shares, lengths)
        slope = pairs.signs[k] * pairs.weights[k]
        violation = slope * (distance - pairs.limits[k])
        if violation <= 0.0:
            continue
        loss += violation
        for s in range(len(shares)):
            if lengths[s] > 0.0:
                strength = slope * shares[s] / (2.0 * max(lengths[s], _FLATTEST * np.sqrt(span)))
                for f in range(X.shape[1]):
                    force = strength * (X[i, f] - X[j, f])
                    forces[i, s, f] += force
                    forces[j, s, f] -= force
        for s in range(powers.shape[1]):
            if 0.0 < shares[s] < 1.0:
                # A ball gains its share from the background, whose length is 0 once used up.
                enter, leave = _crossing(span, powers[i, s], powers[j, s])
                rate = slope * (lengths[s] - lengths[-1]) / (span * (leave - enter))
                for boundary in (enter, leave):
                    if 0.0 < boundary < 1.0:
                        power_slopes[i, s] -= rate * (1.0 - boundary)
                        power_slopes[j, s] -= rate * boundary
    return loss


def neighbor_pairs(X: Floats, codes: Ints, n_neighbors: int, margin: float) -> NeighborPairs:
    """Pair each row with its nearest rows of the same class, and with those of other classes."""
    n_neighbors = min(n_neighbors, len(X))
    parts = []
    for relation, sign in _SIGNS.items():
        partners = nearest(X, codes, n_neighbors, relation)
        first, rank = np.nonzero(partners >= 0)
        ones = np.ones(len(first))
        limits = (1 - sign * margin) * ones
        parts.append(
            NeighborPairs(first, partners[first, rank], sign * ones, limits, ones / len(first))
        )
    return NeighborPairs(*map(np.concatenate, zip(*parts, strict=True)))


def starting_regions(
    X: Floats, pairs: NeighborPairs, count: int, random: np.random.RandomState
) -> Regions:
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


def region_objective(
    X: Floats, pairs: NeighborPairs, regions: Regions, alpha: float
) -> tuple[float, Regions]:
    """Return the loss plus alpha times the metrics' Frobenius norms, and the gradient."""
    loss, gradient = pair_loss(X, pairs, regions)
    norms = np.linalg.norm(regions.metrics, axis=(1, 2), keepdims=True)
    shrinkage = alpha * regions.metrics / np.where(norms > 0, norms, 1.0)
    return loss + alpha * norms.sum(), gradient._replace(metrics=gradient.metrics + shrinkage)


def descend(
    X: Floats,
    pairs: NeighborPairs,
    regions: Regions,
    alpha: float,
    learning_rate: float,
    steps: int,
    report: Report,
) -> tuple[Regions, float]:
    """Take projected gradient steps, and return the last iterate and its objective."""
    value, gradient = region_objective(X, pairs, regions, alpha)
    for _ in range(steps):
        regions = Regions(
            regions.centers - learning_rate * gradient.centers,
            np.maximum(regions.radii - learning_rate * gradient.radii, 0),
            np.array([project_psd(M) for M in regions.metrics - learning_rate * gradient.metrics]),
        )
        value, gradient = region_objective(X, pairs, regions, alpha)
        report(value)
    return regions, float(value)
