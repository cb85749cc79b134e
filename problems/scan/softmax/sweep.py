"""One pass over every impostor: the softmax loss, its slopes, and the impostors that matter."""

import zlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...support.arrays import Floats, Ints
from ...support.workers import Workers
from .kernels import Draws, TileWeights, sampled_loss, weigh_tile
from .layout import Layout
from .tiles import DistanceTiles, Points, Span, rows_of, spans

_LEAST_SHARE = 0.05  # Of the draws, for any anchor
_FEWEST_DRAWS = 4.0


class Request(NamedTuple):
    """What a sweep gathers beside the loss."""

    gradient: bool = False
    draws: int = 0  # About the most impostors to keep for an anchor
    rough: bool = False  # Whether float32 will do


class Sample(NamedTuple):
    """Each anchor's targets, and drawn impostors that stand for all."""

    layout: Layout
    impostors: Ints  # Columns
    draws: Draws

    def pairs(self) -> tuple[Ints, Ints]:
        """Return the rows of X in each pair, in the order that `loss` takes."""
        layout, counts = self.layout, np.diff(self.draws.impostor_starts)
        first = np.concatenate([layout.anchors[layout.owners], layout.anchors.repeat(counts)])
        return first, layout.candidates[np.concatenate([layout.targets, self.impostors])]

    def loss(self, distances: Floats) -> tuple[float, Floats]:
        slopes = np.empty(len(distances))
        return sampled_loss(self.draws, distances, slopes), slopes


class Sweep(NamedTuple):
    """The loss, and what its gradient is made of. An impostor's weight is minus its slope."""

    loss: float
    target_slopes: Floats  # (m,)
    impostor_sums: Floats  # (a, p): each anchor's weighted sum of its impostors, if requested
    impostor_weights: Floats  # (c,): each candidate's total weight, likewise
    sample: Sample | None


class _TileSums(NamedTuple):
    loss: float
    target_slopes: Floats
    counts: Ints
    drawn: Ints
    log_counts: Floats
    impostor_sums: Floats | None
    impostor_weights: Floats | None


class _Sweeper:
    """Sums up one tile at a time. `summed` are the candidates as the gradient needs them."""

    def __init__(self, tiles: DistanceTiles, summed: Floats | None, request: Request):
        self.tiles, self.summed, self.request = tiles, summed, request
        # An anchor with almost no loss still keeps impostors, as a step may bring them near. With
        # as many dimensions as points, a step can move any one distance alone.
        count, width = tiles.anchors.doubles.shape
        share = min(max(width / count, _LEAST_SHARE), 1.0)
        self.fewest = max(request.draws * share, _FEWEST_DRAWS)
        # Each metric seeds its own draws. Near the optimum, the same draws would misjudge the same
        # direction's curvature in every round, and the rounds would stall.
        self.offset = zlib.crc32(tiles.anchors.lengths) / 2**32

    @classmethod
    def of_metric(cls, X: Floats, layout: Layout, factor: Floats, request: Request) -> "_Sweeper":
        tiles = DistanceTiles(layout, *Points.both_sides(layout, X @ factor), rough=request.rough)
        if not request.gradient:
            return cls(tiles, None, request)
        return cls(tiles, rows_of(X, layout.candidates).astype(tiles.dtype, copy=False), request)

    def __call__(self, span: Span) -> _TileSums:
        tile = self.tiles.tile(span)
        cells = tile.cells
        height, room = len(cells), min(2 * self.request.draws, cells.shape[1]) + 1
        out = TileWeights(
            np.empty(height),
            np.empty(len(tile.near)),
            np.empty(height),
            np.zeros(height, np.int64),
            np.empty((height, room), np.int64),
            np.empty((height, room)),
        )
        weigh_tile(tile, self.request.draws, self.fewest, self.offset, out)
        sums = weights = None
        if self.summed is not None:
            sums = out.scales[:, None] * (cells @ self.summed)
            # Subnormal products are slow, and in float32 they are also of no account.
            largest = out.scales.max() or 1.0
            scales = out.scales / largest
            scales[scales < np.finfo(cells.dtype).tiny ** 0.5] = 0.0
            weights = largest * (scales.astype(cells.dtype) @ cells)
        kept = np.arange(room) < out.counts[:, None]
        sample = out.counts, out.drawn[kept], out.log_counts[kept]
        return _TileSums(float(out.losses.sum()), out.target_slopes, *sample, sums, weights)


def sweep(layout: Layout, X: Floats, factor: Floats, request: Request, workers: Workers) -> Sweep:
    """Scan the (n, p) points at a (p, r) factor, in memory that is linear in n."""
    tiles = spans(layout, factor.shape[1])
    if workers.cluster is None:
        outcomes = workers.map(_Sweeper.of_metric(X, layout, factor, request), tiles)
    else:
        arguments = layout, (factor, request), tiles, workers.check_time
        outcomes = workers.cluster.map(_sweep_batch, *arguments)
    return _collect(layout, X.shape[1], request, tiles, outcomes)


def _sweep_batch(
    X: Floats, layout: Layout, factor: Floats, request: Request, tiles: list[Span]
) -> list[_TileSums]:
    return list(map(_Sweeper.of_metric(X, layout, factor, request), tiles))


def sweep_mapped(
    layout: Layout, anchors: Points, candidates: Points, request: Request, workers: Workers
) -> Sweep:
    """Scan anchors and candidates that are mapped already, each in their own way."""
    distances = DistanceTiles(layout, anchors, candidates, rough=request.rough)
    summed = candidates.of_type(distances.dtype) if request.gradient else None
    width = candidates.doubles.shape[1]
    tiles = spans(layout, width)
    outcomes = workers.map(_Sweeper(distances, summed, request), tiles)
    return _collect(layout, width, request, tiles, outcomes)


def _collect(
    layout: Layout, width: int, request: Request, tiles: list[Span], outcomes: Iterable[_TileSums]
) -> Sweep:
    sums = np.empty((len(layout.anchors) * request.gradient, width))
    loss, weights, lists = 0.0, np.zeros(len(layout.candidates) * request.gradient), []
    for span, found in zip(tiles, outcomes, strict=True):
        loss += found.loss
        lists.append((found.target_slopes, found.counts, found.drawn, found.log_counts))
        if found.impostor_sums is not None and found.impostor_weights is not None:
            sums[slice(*span)] = found.impostor_sums
            weights += found.impostor_weights
    slopes, counts, drawn, log_counts = map(np.concatenate, zip(*lists, strict=True))
    if not request.draws:
        return Sweep(loss, slopes, sums, weights, None)
    starts = np.concatenate([[0], np.cumsum(counts)])
    draws = Draws(layout.starts, layout.weights, starts, log_counts, layout.margin)
    return Sweep(loss, slopes, sums, weights, Sample(layout, drawn, draws))
