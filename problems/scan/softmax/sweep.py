"""One pass over every impostor: the softmax loss, its slopes, and the impostors that matter."""

import zlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ...support.arrays import Floats, Ints
from ...support.diagonal import Matrix
from ...support.workers import Workers
from .kernels import TileWeights, scratch_rows, weigh_tile
from .layout import Layout
from .sample import Draws, Sample
from .tiles import DistanceTiles, Indexed, Points, SkippingTiles, Span, may_skip, rows_of

_FEWEST_DRAWS = 4.0
# An exact scan and a rough one each have a depth and a share. An anchor first looks that much
# farther than its targets, and the impostors beyond may be worth that share of the loss.
_SKIPPING = {False: (36.0, 1e-11), True: (18.0, 1e-3)}
_DEEPEST = 600.0  # exp(-depth) underflows soon after.


class Request(NamedTuple):
    """What a sweep gathers beside the loss."""

    gradient: bool = False
    draws: int = 0  # About the most impostors to keep for an anchor
    rough: bool = False  # Whether float32 will do
    least_share: float = 0.05  # Of the draws, for an anchor with no loss


class Sweep(NamedTuple):
    """The loss, and what its gradient is made of. An impostor's weight is minus its slope."""

    layout: Layout  # In the order that the scan chose
    loss: float  # Over the impostors that it did not skip
    excess: float  # A bound on what those would add
    target_slopes: Floats  # (m,)
    impostor_sums: Floats  # (a, p): each anchor's weighted sum of its impostors, if requested
    impostor_weights: Floats  # (c,): each candidate's total weight, likewise
    sample: Sample | None


class _TileSums(NamedTuple):
    loss: float
    excess: float
    columns: Ints | None
    target_slopes: Floats
    counts: Ints
    drawn: Ints
    log_counts: Floats
    impostor_sums: Floats | None
    impostor_weights: Floats | None


class _Sweeper:
    """Sums up one tile at a time. `summed` are the candidates as the gradient needs them."""

    def __init__(self, tiles: DistanceTiles, summed: Points | None, request: Request):
        self.tiles, self.summed, self.request = tiles, summed, request
        # An anchor with almost no loss still keeps impostors, as a step may bring them near. With
        # as many dimensions as points, a step can move any one distance alone.
        count, width = tiles.anchors.doubles.shape
        share = min(max(width / count, request.least_share), 1.0)
        self.fewest = max(request.draws * share, _FEWEST_DRAWS)
        # Each metric seeds its own draws. Near the optimum, the same draws would misjudge the same
        # direction's curvature in every round, and the rounds would stall.
        self.offset = zlib.crc32(tiles.anchors.lengths) / 2**32

    @classmethod
    def of_points(cls, tiles: DistanceTiles, X: Floats, request: Request) -> "_Sweeper":
        summed = Points(rows_of(X, tiles.layout.candidates)) if request.gradient else None
        return cls(tiles, summed, request)

    def __call__(self, span: Span) -> _TileSums:
        tile, columns, excess = self.tiles.block(span)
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
        scratch = scratch_rows(cells, self.request.draws)
        weigh_tile(tile, self.request.draws, self.fewest, self.offset, out, *scratch)
        sums = weights = None
        if self.summed is not None:
            summed = self.summed.of_type(cells.dtype.type)
            summed = summed if columns is None else summed.take(columns, axis=0)
            sums = out.scales[:, None] * (cells @ summed)
            # Subnormal products are slow, and in float32 they are also of no account.
            largest = out.scales.max() or 1.0
            scales = out.scales / largest
            scales[scales < np.finfo(cells.dtype).tiny ** 0.5] = 0.0
            weights = largest * (scales.astype(cells.dtype) @ cells)
        kept = np.arange(room) < out.counts[:, None]
        drawn = out.drawn[kept] if columns is None else columns[out.drawn[kept]]
        lists = out.target_slopes, out.counts, drawn, out.log_counts[kept]
        return _TileSums(float(out.losses.sum()), excess, columns, *lists, sums, weights)


def sweep(layout: Layout, X: Floats, factor: Matrix, request: Request, workers: Workers) -> Sweep:
    """Scan the (n, p) points at a (p, r) factor, in memory that is linear in n."""
    if may_skip(layout, Z := X @ factor):
        indexed, (depth, allowed) = Indexed(layout, X, factor, workers), _SKIPPING[request.rough]
        while depth < _DEEPEST:
            tiles = SkippingTiles(indexed, depth, rough=request.rough)
            if tiles.cost() > len(layout.anchors) * len(layout.candidates):
                break
            found = _sweep(tiles, layout, X, (factor, request, tiles.axes, depth), workers)
            if found.excess <= allowed * found.loss:
                return found
            # The loss is so small that even what was skipped may count beside it.
            depth += 2 + np.log(found.excess / allowed) - np.log(max(found.loss, 1e-300))
    return _sweep(_dense(layout, Z, request), layout, X, (factor, request), workers)


def _dense(layout: Layout, Z: Floats, request: Request) -> DistanceTiles:
    return DistanceTiles(layout, *Points.both_sides(layout, Z), rough=request.rough)


def _sweep(
    tiles: DistanceTiles, layout: Layout, X: Floats, recipe: tuple[Any, ...], workers: Workers
) -> Sweep:
    """Scan the tiles here, or on a cluster whose workers build them again from the recipe."""
    request = recipe[1]
    if workers.cluster is None:
        outcomes = workers.map(_Sweeper.of_points(tiles, X, request), tiles.spans)
    else:
        outcomes = workers.cluster.map(_prepare, layout, recipe, tiles.spans, workers.check_time)
    return _collect(tiles, X.shape[1], request, outcomes)


def _prepare(
    X: Floats, layout: Layout, factor: Matrix, request: Request, *skipping: Any
) -> Callable[[list[Span]], list[_TileSums]]:
    """Build the tiles on a cluster's worker. `skipping` holds the index's axes and the depth."""
    if skipping:
        indexed = Indexed(layout, X, factor, Workers(), skipping[0])
        tiles: DistanceTiles = SkippingTiles(indexed, skipping[1], rough=request.rough)
    else:
        tiles = _dense(layout, X @ factor, request)
    sweeper = _Sweeper.of_points(tiles, X, request)
    return lambda spans: list(map(sweeper, spans))


def sweep_mapped(
    layout: Layout, anchors: Points, candidates: Points, request: Request, workers: Workers
) -> Sweep:
    """Scan anchors and candidates that are mapped already, each in their own way."""
    tiles = DistanceTiles(layout, anchors, candidates, rough=request.rough)
    sweeper = _Sweeper(tiles, candidates if request.gradient else None, request)
    return _collect(tiles, candidates.doubles.shape[1], request, workers.map(sweeper, tiles.spans))


def _collect(
    tiles: DistanceTiles, width: int, request: Request, outcomes: Iterable[_TileSums]
) -> Sweep:
    layout, loss, excess, lists = tiles.layout, 0.0, 0.0, []
    sums = np.empty((len(layout.anchors) * request.gradient, width))
    weights = np.zeros(len(layout.candidates) * request.gradient)
    for span, found in zip(tiles.spans, outcomes, strict=True):
        loss, excess = loss + found.loss, excess + found.excess
        lists.append((found.target_slopes, found.counts, found.drawn, found.log_counts))
        if found.impostor_sums is not None and found.impostor_weights is not None:
            sums[slice(*span)] = found.impostor_sums
            columns = slice(None) if found.columns is None else found.columns
            weights[columns] += found.impostor_weights
    slopes, counts, drawn, log_counts = map(np.concatenate, zip(*lists, strict=True))
    starts = np.concatenate([[0], np.cumsum(counts)])
    draws = Draws(
        layout.starts, layout.targets, layout.weights, starts, drawn, log_counts, layout.margin
    )
    sample = Sample(layout, draws) if request.draws else None
    return Sweep(layout, loss, excess, slopes, sums, weights, sample)
