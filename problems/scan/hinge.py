"""The scan: the exact hinge loss, the violated constraints' sum, and a sample near the kink."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..rows import AllPairs, DistanceSet, ExplicitSet, ImplicitSet, Impostors
from ..rows.distances import Embedding, add_constraints, distances, outer_sum, scatter_of
from ..rows.listed import ConstraintSum
from ..support.arrays import Floats, Ints
from ..support.diagonal import Diagonal, Matrix, inner
from ..support.jit import flat, kernel
from ..support.workers import Workers
from .boxes import LEAST_PAIRS_PER_POINT, BoxIndex, indexable
from .lanes import LANES
from .sampling import NO_CUTOFF, Reservoir, Sampling, keys_of, measure, point_reaches
from .screen import make_screen
from .skipping import BoxFilter, Folded, Span
from .tile_kernel import LaplacianProduct, Scratch, SetByPosition, Tile, scan_tile

# Adding panels whole subtracts products of coordinates, which must not dwarf the distances.
_WHOLESALE_RANGE = 1e3
# Up to here a tile's scatter is cheap, and far smaller than its Laplacian products to pass on.
_MOST_SCATTERED_FEATURES = 64
# Thinned scans are of larger sets, where boxes seldom fail, so they risk an index sooner.
_THINNED_GAIN = 3
# A tile with boxes is this many times as wide, as most of its pairs are skipped.
_BOXED_WIDTH = 16
# A scan with boxes stops drawing this many half-lives from the kink, so it can skip the rest.
_HORIZON = 4.0


class Part(NamedTuple):
    """A tile's (p, p) scatter, or with `positions` its Laplacian product on these points."""

    values: Floats
    positions: Ints | None = None


class TileSums(NamedTuple):
    """What one tile adds to a scan."""

    loss: float
    violated: int
    singles: Part | None  # Of the violated constraints added one by one
    bulk: Part | None  # Of those added in whole panels, whose distances `loss` leaves out
    folded: Folded | None  # Of those added in whole boxes, which `loss` and `violated` leave out
    target_counts: list[Part]  # The violated triplets of each target
    keys: Floats
    indices: Ints
    cutoff: float


class Scatter:
    """The sum of (x_i - x_j)(x_i - x_j)' over pairs that arrive tile by tile.

    With many features the tiles pass on Laplacian products, and one (p, p) product ends the scan.
    """

    def __init__(self, n: int, features: int):
        self._by_point = features > _MOST_SCATTERED_FEATURES
        self._total = np.zeros((n if self._by_point else features, features))
        self.empty = True

    @staticmethod
    def part(product: LaplacianProduct, count: int) -> Part:
        """Return what a tile passes on, from the first `count` points of its product."""
        X, laplacian = product.X[:count], product.laplacian[:count]
        if X.shape[1] > _MOST_SCATTERED_FEATURES:
            return Part(laplacian.copy(), product.positions[:count].copy())
        return Part(outer_sum(X, laplacian))

    def add(self, part: Part | None) -> None:
        if part is not None:
            self.empty = False
            add_part(self._total, part)

    def total(self, X: Floats, diagonal: bool, laplacian: Floats | None = None) -> Matrix:
        """Return the sum, with that of one more Laplacian product on the scan's points X."""
        if self._by_point:
            own = self._total if laplacian is None else self._total + laplacian
            return scatter_of(X, own, diagonal)
        total = self._total if laplacian is None else self._total + outer_sum(X, laplacian)
        return Diagonal(total.diagonal()) if diagonal else total


def add_part(total: Floats, part: Part) -> None:
    """Add a tile's part to a scan's total."""
    if part.positions is None:
        total += part.values
    else:
        _add_rows(total, part.positions, part.values)


@flat
@kernel
def _add_rows(total: Floats, positions: Ints, values: Floats) -> None:
    for k in range(len(positions)):
        for f in range(values.shape[1]):
            total[positions[k], f] += values[k, f]


def index_for(
    constraints: ImplicitSet, at: Embedding, stride: int, workers: Workers
) -> BoxIndex | None:
    """Return the index of the points, unless the scan is too short or too wide to repay it."""
    pairs = constraints.pair_count() * min(_THINNED_GAIN / stride, 1.0)
    if pairs >= LEAST_PAIRS_PER_POINT * len(at.Z) and indexable(at.Z):
        return BoxIndex(at.Z, constraints._classes, workers)
    return None


class TileScanner:
    """Scans tiles of the constraints whose residuals exceed `level` at one metric.

    With an index it takes the points in that order, and skips by their boxes if that pays.
    """

    def __init__(
        self,
        constraints: ImplicitSet,
        at: Embedding,
        level: float,
        sampling: Sampling,
        index: BoxIndex | None,
    ):
        classes, (n, features) = constraints._classes, at.X.shape
        order = classes.order if index is None else index.order
        X, Z = at.X.take(order, axis=0), at.Z.take(order, axis=0)
        self.sampling, self._all_rows = sampling, np.arange(n)
        similar = isinstance(constraints, AllPairs) and constraints.similar
        starts = constraints._starts[:-1]
        if triplets := isinstance(constraints, Impostors):
            position = np.empty_like(order)
            position[order] = self._all_rows
            targets = constraints.targets.take(order, axis=0)
            anchor, slot = np.nonzero(targets >= 0)
            # The anchor, slot and target of each target that is present
            self.target_pairs = anchor.copy(), slot, position[targets[anchor, slot]]
            kinks = np.full(targets.shape, -np.inf)
            near = distances(Z, self.target_pairs[0], self.target_pairs[2])
            kinks[anchor, slot] = (constraints.margin - level) + near
        else:
            kinks = np.full((n, 1), constraints.margin + (level if similar else -level))
            starts = starts - constraints._first
        self.per_pair = 2 * len(kinks[0]) if triplets else 1  # So many constraints use each pair.
        self.screen = make_screen(Z, -1.0 if similar else 1.0)
        margin = (-constraints.margin if similar else constraints.margin) - level
        reaches, boosts, radii = point_reaches(
            kinks, at.remoteness[order], at.floor, margin, sampling, self.screen.unit
        )
        wholesale = kinks.min() > -np.inf and _extent(X) <= _WHOLESALE_RANGE
        wholesale = wholesale and _extent(Z) <= _WHOLESALE_RANGE * (np.sqrt(abs(margin)) or np.inf)
        self.layout = SetByPosition(
            X,
            Z,
            constraints._first,
            constraints._stop,
            classes.class_start,
            classes.position[order],
            starts,
            kinks,
            reaches,
            boosts,
            radii,
            radii.reshape(-1, LANES).max(axis=1),
            np.inf,
            triplets,
            bool(wholesale),
            float(kinks.min()),
        )
        self.filter: BoxFilter | None = None
        if index is not None:
            layout = self.layout._replace(horizon=_HORIZON * sampling.half_life)
            # A leaf's mean is rounded too, by a share of its coordinates.
            folds = bool(wholesale) and features <= _MOST_SCATTERED_FEATURES
            boxes = BoxFilter(index, layout, self.screen, sampling, folds=folds)
            if boxes.pays():
                self.layout, self.filter = layout, boxes

    def spans(self) -> list[Span]:
        """Return the tiles, each a small fraction of a second's work. Threads change none."""
        first, stop, features = self.layout.first, self.layout.stop, self.layout.X.shape[1]
        height = 1024 if features <= 32 else 512
        width = LANES * min(max(2**13 // max(features, 1), 8), 128)
        width *= min(self.sampling.stride, _BOXED_WIDTH) if self.filter is None else _BOXED_WIDTH
        tiles = []
        for top in range(0, len(first), height):
            bottom = min(top + height, len(first))
            left, right = int(first[top]) // LANES * LANES, int(stop[bottom - 1])
            tiles += [(top, bottom, j, min(j + width, right)) for j in range(left, right, width)]
        return tiles

    def scan(self, span: Span, cutoff: float) -> TileSums:
        """Scan one tile, keeping only constraints whose keys are under `cutoff`."""
        layout, (top, bottom, *_) = self.layout, span
        tile, folded = self.filter.tile(span, cutoff) if self.filter else (self._whole(span), None)
        if not len(tile.panels):
            return TileSums(0.0, 0, None, None, folded, [], np.empty(0), tile.panels, cutoff)
        height, features = bottom - top, layout.X.shape[1]
        most = height + LANES * len(tile.panels)
        singles, bulk = (
            LaplacianProduct(np.empty(count, np.int64), *np.empty((2, count, features)))
            for count in (most, most * layout.wholesale)
        )
        counts = np.empty((most, layout.kinks.shape[1]))
        singles.positions[:height] = self._all_rows[top:bottom]
        singles.X[:height] = layout.X[top:bottom]
        singles.laplacian[:height] = counts[:height] = 0.0
        room = self.sampling.capacity + max(self.sampling.capacity, 16)
        keys, indices = np.empty(room), np.empty(room, np.int64)
        sums, scratch = (singles, bulk, counts), Scratch.of(height, len(bulk.X), features)
        loss, singly, in_bulk, used, bulk_used, kept, cutoff = scan_tile(
            layout, self.screen, tile, *sums, keys, indices, self.sampling, cutoff, scratch
        )
        parts = [Part(counts[:used].copy(), singles.positions[:used].copy())] * bool(singly)
        if in_bulk:
            degrees, positions = scratch.degrees[:bulk_used, None], bulk.positions[:bulk_used]
            parts.append(Part(degrees.repeat(counts.shape[1], axis=1), positions))
            # A triplet's kink is its anchor's, and a pair's is counted from both ends.
            total = float((degrees * layout.kinks[positions]).sum()) / (2 - layout.triplets)
            loss += self.screen.sign * total
        return TileSums(
            loss,
            singly + in_bulk * self.per_pair,
            Scatter.part(singles, used) if singly else None,
            Scatter.part(bulk, bulk_used) if in_bulk else None,
            folded,
            parts if layout.triplets else [],
            keys[:kept].copy(),
            indices[:kept].copy(),
            cutoff,
        )

    def _whole(self, span: Span) -> Tile:
        """Return all of a span's pairs, or for each panel every so many rows."""
        (top, bottom, left, right), stride = span, self.sampling.stride
        bases = np.arange(left, right, LANES)
        begins = top + self.layout.stop[top:bottom].searchsorted(bases, "right")
        ends = top + self.layout.first[top:bottom].searchsorted(bases + LANES)
        panels = bases // LANES
        if stride > 1:
            begins += (panels - begins) % stride
        return Tile(top, bottom, panels, begins, ends, stride, self._all_rows)


def _extent(points: Floats) -> float:
    return max(points.max(initial=0.0), -points.min(initial=0.0))


def batch_scanner(
    X: Floats,
    pairs: ImplicitSet,
    factor: Floats,
    level: float,
    sampling: Sampling,
    axes: Floats | None,
) -> Callable[[list[Span]], list[TileSums]]:
    """Prepare a scan on a cluster's worker, with the index's axes if it has one."""
    at = Embedding(X, factor)
    index = None if axes is None else BoxIndex(at.Z, pairs._classes, Workers(), axes)
    scanner, cutoffs = TileScanner(pairs, at, level, sampling, index), [Reservoir(sampling).cutoff]

    def scan_batch(tiles: list[Span]) -> list[TileSums]:
        """Send back no more than one sample in all."""
        reservoir, batch = Reservoir(sampling), []
        reservoir.cutoff = min(cutoffs)
        for span in tiles:
            batch.append(scanner.scan(span, reservoir.cutoff))
            reservoir.add(batch[-1].keys, batch[-1].indices, batch[-1].cutoff)
        cutoffs.append(cutoff := reservoir.cutoff)
        return [
            sums._replace(keys=sums.keys[under], indices=sums.indices[under], cutoff=cutoff)
            for sums in batch
            for under in [sums.keys < cutoff]
        ]

    return scan_batch


class ScanResult(NamedTuple):
    """A loss's exact value and its chosen constraints; if it folds, those above `level` as well."""

    loss: float
    indices: Ints
    violated: ConstraintSum | None = None
    level: float = 0.0
    cutoff: float = NO_CUTOFF  # Every constraint that is nearer its kink than this is chosen
    sampling: Sampling = Sampling()
    model: Any = None  # A smooth loss's `PairModel`, whose pairs the indices count
    triplets: float = 0.0  # The violated ones of an implicit set, which slow its scan down


def scan(
    constraints: DistanceSet,
    weights: Floats | float,
    at: Embedding,
    level: float,
    sampling: Sampling,
    workers: Workers,
) -> ScanResult:
    """Pass once over a constraint set, in memory that does not grow with an implicit set's size."""
    reservoir, triplets = Reservoir(sampling), 0.0
    if isinstance(constraints, ExplicitSet):
        measures = measure(constraints._listed, at, level, sampling)
        active = np.where(measures.residuals > 0, weights, 0.0)
        loss = float(active @ measures.residuals)
        violated = constraints._listed.weighted_sum(at.X, active, at.diagonal)
        indices = np.flatnonzero(np.broadcast_to(weights, len(constraints)))
        reservoir.add(keys_of(measures.standing[indices], indices, sampling), indices)
    else:
        assert isinstance(constraints, ImplicitSet)
        loss, violated = _scan_tiles(constraints, at, level, sampling, reservoir, workers)
        triplets = violated.mass * sampling.stride * isinstance(constraints, Impostors)
        weight = float(weights) * sampling.stride
        loss, violated = weight * loss, violated * weight
    chosen = reservoir.indices()
    return ScanResult(loss, chosen, violated, level, reservoir.cutoff, sampling, None, triplets)


def _scan_tiles(
    constraints: ImplicitSet,
    at: Embedding,
    level: float,
    sampling: Sampling,
    reservoir: Reservoir,
    workers: Workers,
) -> tuple[float, ConstraintSum]:
    n, features = at.X.shape
    index = index_for(constraints, at, sampling.stride, workers)
    scanner = TileScanner(constraints, at, level, sampling, index)
    layout, tiles = scanner.layout, scanner.spans()
    if workers.cluster is None:
        outcomes = workers.map(lambda span: scanner.scan(span, reservoir.cutoff), tiles)
    else:
        request = at.factor, level, sampling, None if index is None else index.axes
        outcomes = workers.cluster.map(
            batch_scanner, constraints, request, tiles, workers.check_time
        )

    loss, violated, singles, bulk = 0.0, 0, Scatter(n, features), Scatter(n, features)
    target_counts, meetings = np.zeros(layout.kinks.shape), np.zeros(n // LANES)
    sign, boxed = scanner.screen.sign, False
    for sums in outcomes:
        loss, violated = loss + sums.loss, violated + sums.violated
        singles.add(sums.singles)
        bulk.add(sums.bulk)
        for part in sums.target_counts:
            add_part(target_counts, part)
        if (folded := sums.folded) is not None:
            loss += sign * (folded.pairs * float(layout.kinks[0, 0]) - folded.distance)
            violated, boxed = violated + folded.pairs, True
            singles.add(Part(folded.scatter))
            np.add.at(meetings, folded.leaves, folded.meetings)
        reservoir.add(sums.keys, sums.indices, sums.cutoff)

    laplacian = None
    if layout.triplets:
        anchor, slot, target = scanner.target_pairs
        laplacian = np.zeros(at.X.shape)
        add_constraints(laplacian, layout.X, anchor, target, anchor, target_counts[anchor, slot])
    if boxed and scanner.filter:
        distance, spread = scanner.filter.spread(meetings)
        loss -= sign * distance
        singles.add(Part(spread))
    scatter = singles.total(layout.X, at.diagonal, laplacian)
    if not bulk.empty:
        in_bulk = bulk.total(layout.X, at.diagonal) * scanner.per_pair
        loss -= sign * float(inner(in_bulk @ at.factor, at.factor))
        scatter = scatter + in_bulk
    none, offset = ConstraintSum.zero(features, at.diagonal).pull, violated * constraints.margin
    if sign < 0:
        return loss, ConstraintSum(scatter, none, pull_offset=-offset, mass=violated)
    return loss, ConstraintSum(none, scatter, push_offset=offset, mass=violated)
