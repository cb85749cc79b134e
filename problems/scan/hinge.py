"""The scan: a row set's exact hinge loss, its violated rows' sum, and a sample near the kink."""

from typing import NamedTuple

import numpy as np

from ..rows import AllPairs, ExplicitRows, ImplicitRows, Impostors, RowSet
from ..rows.distances import add_pairs, outer_sum
from ..rows.listed import RowSum
from ..support.arrays import Floats, Ints
from ..support.workers import Workers
from .embedding import Embedding
from .nearness import measure
from .sampling import Reservoir, Sampling, keys_of
from .tiles import TileScanner, spans


class Scan(NamedTuple):
    """The rows whose residuals exceed a level."""

    loss: float  # The weighted sum of the excesses
    violated: RowSum
    indices: Ints  # The sampled rows, on both sides of the kink
    cutoff: float  # Every row that is nearer its kink than this is in the sample


def scan(
    rows: RowSet,
    weights: Floats | float,
    at: Embedding,
    level: float,
    sampling: Sampling,
    workers: Workers,
) -> Scan:
    """Pass once over a row set, in memory that does not grow with an implicit set's size."""
    reservoir = Reservoir(sampling)
    if isinstance(rows, ExplicitRows):
        measures = measure(rows._listed, at, level, sampling)
        active = np.where(measures.residuals > 0, weights, 0.0)
        loss, violated = float(active @ measures.residuals), rows._listed.weighted_sum(at.X, active)
        indices = np.flatnonzero(np.broadcast_to(weights, len(rows)))
        reservoir.add(keys_of(measures.standing[indices], indices, sampling), indices)
    else:
        assert isinstance(rows, ImplicitRows)
        loss, violated = _scan_tiles(rows, at, level, sampling, reservoir, workers)
        weight = float(weights) * sampling.stride
        loss, violated = weight * loss, violated * weight
    return Scan(loss, violated, reservoir.indices(), reservoir.cutoff)


def _scan_tiles(
    rows: ImplicitRows,
    at: Embedding,
    level: float,
    sampling: Sampling,
    reservoir: Reservoir,
    workers: Workers,
) -> tuple[float, RowSum]:
    n, features = at.X.shape
    tiles = spans(rows, features)
    if workers.cluster is None:
        scanner = TileScanner(rows, at, level, sampling)
        outcomes = workers.map(lambda span: scanner.scan(span, reservoir.cutoff), tiles)
    else:
        outcomes = workers.cluster.scan(rows, at, level, sampling, tiles, workers.check_time)

    loss, violated, scatter = 0.0, 0, np.zeros((features, features))
    target_counts = np.zeros(rows.targets.shape if isinstance(rows, Impostors) else (n, 1))
    for sums in outcomes:
        top, bottom, left, right = sums.span
        loss, violated = loss + sums.loss, violated + sums.violated
        scatter += sums.scatter
        target_counts[top:bottom] += sums.target_counts[: bottom - top]
        target_counts[left:right] += sums.target_counts[bottom - top :]
        reservoir.add(sums.keys, sums.indices, sums.cutoff)

    none, offset = np.zeros_like(scatter), violated * rows.margin
    if isinstance(rows, AllPairs) and rows.similar:
        return loss, RowSum(scatter, none, pull_offset=-offset, mass=violated)
    if isinstance(rows, Impostors):
        anchor, slot, target = rows._target_pairs()
        forces = np.zeros(at.X.shape)
        add_pairs(forces, at.X, anchor, target, target_counts[rows._classes.position[anchor], slot])
        scatter -= outer_sum(at.X, forces)
    return loss, RowSum(none, scatter, push_offset=offset, mass=violated)
