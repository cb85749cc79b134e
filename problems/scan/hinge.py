"""The scan: the exact hinge loss, the violated constraints' sum, and a sample near the kink."""

from typing import Any, NamedTuple

import numpy as np

from ..rows import DistanceSet, ExplicitSet, ImplicitSet
from ..rows.distances import add_constraints
from ..rows.listed import ConstraintSum
from ..support.arrays import Floats, Ints
from ..support.diagonal import inner
from ..support.workers import Workers
from .embedding import Embedding
from .lanes import LANES
from .nearness import measure
from .sampling import NO_CUTOFF, Reservoir, Sampling, keys_of
from .tiles import Part, Scatter, TileScanner, add_part, batch_scanner, index_for


class ScanResult(NamedTuple):
    """A loss's exact value and its chosen constraints; if it folds, those above `level` as well."""

    loss: float
    indices: Ints
    violated: ConstraintSum | None = None
    level: float = 0.0
    cutoff: float = NO_CUTOFF  # Every constraint that is nearer its kink than this is chosen
    sampling: Sampling = Sampling()
    model: Any = None  # A smooth loss's `PairModel`, whose pairs the indices count


def scan(
    constraints: DistanceSet,
    weights: Floats | float,
    at: Embedding,
    level: float,
    sampling: Sampling,
    workers: Workers,
) -> ScanResult:
    """Pass once over a constraint set, in memory that does not grow with an implicit set's size."""
    reservoir = Reservoir(sampling)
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
        weight = float(weights) * sampling.stride
        loss, violated = weight * loss, violated * weight
    return ScanResult(loss, reservoir.indices(), violated, level, reservoir.cutoff, sampling)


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
        outcomes = workers.cluster.map_prepared(
            batch_scanner, constraints, request, tiles, workers.check_time
        )

    loss, violated, singles, bulk = 0.0, 0, Scatter(n, features), Scatter(n, features)
    target_counts, meetings = np.zeros(layout.kinks.shape), np.zeros(n // LANES)
    sign, boxed = scanner.screen.sign, False
    for sums in outcomes:
        loss, violated = loss + sums.loss, violated + sums.violated
        singles.add(sums.singles)
        bulk.add(sums.bulk)
        if sums.target_counts is not None:
            add_part(target_counts, sums.target_counts)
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
        in_bulk = bulk.total(layout.X, at.diagonal)
        loss -= sign * float(inner(in_bulk @ at.factor, at.factor))
        scatter = scatter + in_bulk
    none, offset = ConstraintSum.zero(features, at.diagonal).pull, violated * constraints.margin
    if sign < 0:
        return loss, ConstraintSum(scatter, none, pull_offset=-offset, mass=violated)
    return loss, ConstraintSum(none, scatter, push_offset=offset, mass=violated)
