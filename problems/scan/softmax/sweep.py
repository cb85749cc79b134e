"""One pass over every impostor: the softmax loss, its gradient, and the impostors that matter."""

from typing import NamedTuple

import numpy as np

from ...rows import Impostors
from ...rows.distances import add_pairs
from ...support.arrays import Floats, Ints
from ...support.workers import Workers
from .kernels import TileWeights, sampled_loss, weigh_tile
from .tiles import DistanceTiles, Span, spans

_LEAST_SHARE = 0.05  # Of the draws, for any point
_FEWEST_DRAWS = 4.0


class Request(NamedTuple):
    """What a sweep gathers beside the loss."""

    gradient: bool = False
    draws: int = 0  # About the most impostors to keep for a point
    rough: bool = False  # Whether float32 will do


class _TileSums(NamedTuple):
    loss: float
    target_slopes: Floats
    counts: Ints
    drawn: Ints
    log_counts: Floats
    means: Floats | None  # Each anchor's weighted sum of its impostors
    weights: Floats | None  # Each point's total weight as an impostor


class Sample(NamedTuple):
    """Each point's targets, and drawn impostors that stand for all."""

    first: Ints
    second: Ints
    log_counts: Floats  # Of the impostors that each drawn one stands for
    margin: float
    target_starts: Ints
    impostor_starts: Ints

    def loss(self, distances: Floats) -> tuple[float, Floats]:
        slopes = np.zeros(len(distances))
        starts = self.target_starts, self.impostor_starts
        return sampled_loss(distances, self.log_counts, self.margin, *starts, slopes), slopes


class Sweep(NamedTuple):
    """The gradient is the symmetric part of X' laplacian."""

    loss: float
    laplacian: Floats | None
    degrees: Floats | None  # The total size of the slopes of each point's pairs
    sample: Sample | None


class _Sweeper:
    def __init__(self, X: Floats, constraints: Impostors, factor: Floats, request: Request):
        self.tiles = DistanceTiles(constraints, X @ factor, rough=request.rough)
        self.request = request
        # A point with almost no loss still keeps impostors, as a step may bring them near. With
        # as many dimensions as points, a step can move any one distance alone.
        share = min(max(factor.shape[1] / len(X), _LEAST_SHARE), 1.0)
        self.fewest = max(request.draws * share, _FEWEST_DRAWS)
        if request.gradient:
            self.X: Floats = X.take(self.tiles.classes.order, axis=0).astype(
                self.tiles.dtype, copy=False
            )

    def __call__(self, span: Span) -> _TileSums:
        tile, bits, anchors = self.tiles.tile(span)
        height, room = len(tile), 2 * self.request.draws + 1
        out = TileWeights(
            np.empty(height),
            np.zeros(anchors.near.shape),
            np.empty(height),
            np.zeros(height, np.int64),
            np.empty((height, room), np.int64),
            np.empty((height, room)),
        )
        weigh_tile(tile, bits, anchors, self.request.draws, self.fewest, out)
        means = weights = None
        if self.request.gradient:
            means = out.scales[:, None] * (tile @ self.X)
            # Subnormal products are slow, and in float32 they are also of no account.
            weights = np.where(out.scales > np.finfo(tile.dtype).tiny ** 0.5, out.scales, 0.0)
            weights = weights.astype(tile.dtype) @ tile
        kept = np.arange(room) < out.counts[:, None]
        sample = out.counts, out.drawn[kept], out.log_counts[kept]
        return _TileSums(float(out.losses.sum()), out.target_slopes, *sample, means, weights)


def _sweep_batch(
    X: Floats, constraints: Impostors, factor: Floats, request: Request, tiles: list[Span]
) -> list[_TileSums]:
    return list(map(_Sweeper(X, constraints, factor, request), tiles))


def sweep(
    constraints: Impostors, X: Floats, factor: Floats, request: Request, workers: Workers
) -> Sweep:
    """Scan the (n, p) points at a (p, r) factor, in memory that is linear in n."""
    tiles, order = spans(len(X), factor.shape[1]), constraints._classes.order
    if workers.cluster is None:
        outcomes = workers.map(_Sweeper(X, constraints, factor, request), tiles)
    else:
        arguments = constraints, (factor, request), tiles, workers.check_time
        outcomes = workers.cluster.map(_sweep_batch, *arguments)

    loss, slopes, drawn = 0.0, np.empty(constraints.targets.shape), []
    laplacian, pushed = np.empty(X.shape if request.gradient else 0), np.zeros(len(X))
    for span, sums in zip(tiles, outcomes, strict=True):
        anchors = order[slice(*span)]
        loss, slopes[anchors] = loss + sums.loss, sums.target_slopes
        drawn.append((sums.counts, sums.drawn, sums.log_counts))
        if sums.means is not None and sums.weights is not None:
            laplacian[anchors] = 2 * sums.means
            pushed += sums.weights

    sample = None
    if request.draws:
        sample = _sample(constraints, *map(np.concatenate, zip(*drawn, strict=True)))
    if not request.gradient:
        return Sweep(loss, None, None, sample)
    anchor, slot, target = constraints._target_pairs()
    pressure, pulls = slopes.sum(axis=1), slopes[anchor, slot]
    degrees = pressure + pushed[constraints._classes.position]
    laplacian -= degrees[:, None] * X
    add_pairs(laplacian, X, anchor, target, pulls)
    return Sweep(loss, laplacian, degrees + pressure + np.bincount(target, pulls, len(X)), sample)


def _sample(constraints: Impostors, counts: Ints, drawn: Ints, log_counts: Floats) -> Sample:
    """List the pairs in class order, in which a point's partners are mostly in the cache."""
    order = constraints._classes.order
    targets = constraints.targets[order]
    present = targets >= 0
    sizes = present.sum(axis=1)
    starts = np.cumsum(np.concatenate([[0], sizes, counts]))
    return Sample(
        np.repeat(np.tile(order, 2), np.concatenate([sizes, counts])),
        np.concatenate([targets[present], order[drawn]]),
        log_counts,
        constraints.margin,
        starts[: len(order) + 1],
        starts[len(order) :],
    )
