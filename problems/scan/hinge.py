"""The scan: the exact hinge loss, the violated constraints' sum, and a sample near the kink."""

from typing import NamedTuple

import numpy as np

from ..rows import AllPairs, ConstraintSet, ExplicitSet, ImplicitSet, Impostors
from ..rows.distances import add_constraints
from ..rows.listed import ConstraintSum
from ..support.arrays import Floats, Ints
from ..support.workers import Workers
from .embedding import Embedding
from .nearness import measure
from .sampling import NO_CUTOFF, Reservoir, Sampling, keys_of
from .tiles import Scatter, TileScanner, scan_batch, spans


class ScanResult(NamedTuple):
    """A loss's exact value and its chosen constraints; if it folds, those above `level` as well."""

    loss: float
    indices: Ints
    violated: ConstraintSum | None = None
    level: float = 0.0
    cutoff: float = NO_CUTOFF  # Every constraint that is nearer its kink than this is chosen
    sampling: Sampling = Sampling()


def scan(
    constraints: ConstraintSet,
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
    tiles = spans(constraints, features)
    if workers.cluster is None:
        scanner = TileScanner(constraints, at, level, sampling)
        outcomes = workers.map(lambda span: scanner.scan(span, reservoir.cutoff), tiles)
    else:
        request = at.factor, level, sampling
        outcomes = workers.cluster.map(scan_batch, constraints, request, tiles, workers.check_time)

    loss, violated, singles, crowd = 0.0, 0, Scatter(n, features), Scatter(n, features)
    target_counts = np.zeros(
        constraints.targets.shape if isinstance(constraints, Impostors) else (n, 1)
    )
    for sums in outcomes:
        top, bottom, left, right = sums.span
        loss, violated = loss + sums.loss, violated + sums.violated
        singles.add(sums.span, sums.singles)
        crowd.add(sums.span, sums.crowd)
        target_counts[top:bottom] += sums.target_counts[: bottom - top]
        target_counts[left:right] += sums.target_counts[bottom - top :]
        reservoir.add(sums.keys, sums.indices, sums.cutoff)

    position, laplacian = constraints._classes.position, None
    if isinstance(constraints, Impostors):
        anchor, slot, target = constraints._target_pairs()
        laplacian = np.zeros(at.X.shape)
        counts = target_counts[position[anchor], slot]
        add_constraints(laplacian, at.X, anchor, target, anchor, counts)
    scatter = singles.total(at, position, laplacian)
    similar = isinstance(constraints, AllPairs) and constraints.similar
    if not crowd.empty:
        crowded = crowd.total(at, position)
        distance = float(np.vdot(crowded @ at.factor, at.factor))
        loss, scatter = loss + (distance if similar else -distance), scatter + crowded
    none, offset = ConstraintSum.zero(features, at.diagonal).pull, violated * constraints.margin
    if similar:
        return loss, ConstraintSum(scatter, none, pull_offset=-offset, mass=violated)
    return loss, ConstraintSum(none, scatter, push_offset=offset, mass=violated)
