"""Cut an implicit constraint set into tiles, and scan one."""

from typing import NamedTuple

import numpy as np

from ..rows import AllPairs, ImplicitSet, Impostors
from ..rows.distances import distances, outer_sum
from ..support.arrays import Floats, Ints
from ..support.axes import diagonal_matrix
from .embedding import Embedding
from .lanes import LANES
from .nearness import point_reaches
from .sampling import Reservoir, Sampling
from .screen import make_screen
from .tile_kernel import Layout, Tile, scan_tile

Span = tuple[int, int, int, int]

# Adding panels whole subtracts products of coordinates, which must not dwarf the distances.
_WHOLESALE_RANGE = 1e3
# Up to here a tile's scatter is cheap, and far smaller than its Laplacian products to pass on.
_MOST_SCATTERED_FEATURES = 64


class TileSums(NamedTuple):
    """What one tile adds to a scan."""

    span: Span
    loss: float
    violated: int
    singles: Floats | None  # For a `Scatter`, of the violated constraints added one by one
    crowd: Floats | None  # Of those added in whole panels, whose distances `loss` leaves out
    target_counts: Floats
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
    def part(X: Floats, laplacian: Floats) -> Floats:
        """Return what a tile passes on."""
        return laplacian if X.shape[1] > _MOST_SCATTERED_FEATURES else outer_sum(X, laplacian)

    def add(self, span: Span, part: Floats | None) -> None:
        if part is None:
            return
        self.empty, (top, bottom, left, right) = False, span
        if self._by_point:
            self._total[top:bottom] += part[: bottom - top]
            self._total[left:right] += part[bottom - top :]
        else:
            self._total += part

    def total(self, at: Embedding, position: Ints, laplacian: Floats | None = None) -> Floats:
        """Return the sum, with that of one more Laplacian product, in the points' own order."""
        if self._by_point:
            own = self._total.take(position, axis=0)
            return outer_sum(at.X, own if laplacian is None else own + laplacian, at.diagonal)
        total = self._total if laplacian is None else self._total + outer_sum(at.X, laplacian)
        return diagonal_matrix(np.diag(total)) if at.diagonal else total


def spans(constraints: ImplicitSet, features: int) -> list[Span]:
    """Return the tiles, each a small fraction of a second's work. Threads do not change them."""
    first, stop = constraints._first, constraints._stop
    height = 1024 if features <= 32 else 512
    width = LANES * min(max(2**13 // max(features, 1), 8), 128)
    tiles = []
    for top in range(0, len(first), height):
        bottom = min(top + height, len(first))
        left, right = int(first[top]) // LANES * LANES, int(stop[bottom - 1])
        tiles += [(top, bottom, j, min(j + width, right)) for j in range(left, right, width)]
    return tiles


class TileScanner:
    """Scans tiles of the constraints whose residuals exceed `level` at one metric."""

    def __init__(self, constraints: ImplicitSet, at: Embedding, level: float, sampling: Sampling):
        order, floor = constraints._classes.order, at.floor
        similar = isinstance(constraints, AllPairs) and constraints.similar
        if isinstance(constraints, Impostors):
            anchor, slot, target = constraints._target_pairs()
            kinks = np.full(constraints.targets.shape, -np.inf)
            kinks[anchor, slot] = (constraints.margin - level) + distances(at.Z, anchor, target)
            kinks = kinks[order]
        else:
            kinks = np.full((len(order), 1), constraints.margin + (level if similar else -level))
        self.X, self.sampling = at.X.take(order, axis=0), sampling
        Z = at.Z.take(order, axis=0)
        self.screen = make_screen(Z, -1.0 if similar else 1.0)
        triplets = isinstance(constraints, Impostors)
        margin = (-constraints.margin if similar else constraints.margin) - level
        reaches, boosts, radii = point_reaches(
            kinks, at.remoteness[order], floor, margin, sampling, self.screen.unit
        )
        extents = (
            np.abs(self.X).max(initial=0.0),
            np.abs(Z).max(initial=0.0) / (np.sqrt(abs(margin)) or np.inf),
        )
        wholesale = not triplets and bool(max(extents) <= _WHOLESALE_RANGE)
        self.layout = Layout(
            Z,
            constraints._first,
            constraints._stop,
            constraints._classes.class_start,
            constraints._starts,
            kinks,
            reaches,
            boosts,
            radii,
            triplets,
            wholesale,
        )

    def scan(self, span: Span, cutoff: float) -> TileSums:
        """Scan one tile, keeping only constraints whose keys are under `cutoff`."""
        top, bottom, left, right = span
        X = np.concatenate([self.X[top:bottom], self.X[left:right]])
        room = self.sampling.capacity + max(self.sampling.capacity, 16)
        tile = Tile(
            *span,
            X,
            np.zeros(X.shape),
            np.zeros(X.shape),
            np.zeros((len(X), self.layout.kinks.shape[1])),
            np.empty(room),
            np.empty(room, np.int64),
        )
        loss, singly, crowded, kept, cutoff = scan_tile(
            self.layout, self.screen, tile, self.sampling, cutoff
        )
        singles = Scatter.part(X, tile.laplacian) if singly else None
        crowd = Scatter.part(X, tile.crowd_laplacian) if crowded else None
        if crowded:
            loss += self.screen.sign * float(crowded * self.layout.kinks[0, 0])
        keys, indices = tile.keys[:kept].copy(), tile.indices[:kept].copy()
        return TileSums(
            span, loss, singly + crowded, singles, crowd, tile.target_counts, keys, indices, cutoff
        )


def scan_batch(
    X: Floats,
    pairs: ImplicitSet,
    factor: Floats,
    level: float,
    sampling: Sampling,
    tiles: list[Span],
) -> list[TileSums]:
    """Scan some tiles on a cluster's worker, and send back no more than one sample in all."""
    scanner = TileScanner(pairs, Embedding(X, factor), level, sampling)
    reservoir = Reservoir(sampling)
    batch = []
    for span in tiles:
        batch.append(scanner.scan(span, reservoir.cutoff))
        reservoir.add(batch[-1].keys, batch[-1].indices, batch[-1].cutoff)
    return [
        sums._replace(keys=sums.keys[under], indices=sums.indices[under], cutoff=reservoir.cutoff)
        for sums in batch
        for under in [sums.keys < reservoir.cutoff]
    ]
