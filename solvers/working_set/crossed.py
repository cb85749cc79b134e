"""Constraints that a rejected step crossed, remembered with the numbers that they stand for.

One point can cross a great many kinks that lay too far off for the last scan to sample. The
scan at the rejected metric did sample them, and only with its weights do they hold a step back.
"""

from typing import NamedTuple

import numpy as np

from ...problems.rows import DistanceSet
from ...problems.scan.embedding import Embedding
from ...problems.scan.hinge import ScanResult
from ...problems.scan.nearness import Measures, measure
from ...problems.scan.sampling import inverse_chances
from ...problems.support.arrays import Floats, Ints

# Of a scan's capacity, and at least: a few points cause most of a step's loss, so few will do.
_SHARE, _FEWEST = 0.1, 300


class Crossed(NamedTuple):
    """Constraint numbers in order, and how many constraints each stands for."""

    indices: Ints
    counts: Floats

    def joined(self, other: "Crossed") -> "Crossed":
        indices, first = np.unique(np.append(other.indices, self.indices), return_index=True)
        return Crossed(indices, np.append(other.counts, self.counts)[first])


NONE_CROSSED = Crossed(np.empty(0, np.int64), np.empty(0))


def crossed_by(
    rows: DistanceSet, start: Embedding, before: ScanResult, end: Embedding, after: ScanResult
) -> Crossed:
    """Return a sample of what a step made violated, and the scan at its start covered less well."""
    old, old_counts = _as_scanned(rows, after.indices, start, before)
    new, counts = _as_scanned(rows, after.indices, end, after)
    crossed = np.flatnonzero((old.residuals < 0) & (new.residuals > 0) & (counts < old_counts))
    indices, counts, losses = after.indices[crossed], counts[crossed], new.residuals[crossed]
    most = max(int(_SHARE * after.sampling.capacity), _FEWEST)
    if len(crossed) > most:
        # Priority sampling, which keeps the sum of the losses right on average.
        losses *= counts
        priorities = losses / (1 - np.random.default_rng(0).random(len(losses)))
        threshold = np.partition(priorities, -most - 1)[-most - 1]
        kept = priorities > threshold
        indices, counts = indices[kept], counts[kept] * np.maximum(threshold / losses[kept], 1)
    return Crossed(indices, counts)


def uncovered(crossed: Crossed, rows: DistanceSet, at: Embedding, found: ScanResult) -> Crossed:
    """Drop those whose likes a scan has sampled at least as densely."""
    if not len(crossed.indices):
        return crossed
    needed = crossed.counts < _as_scanned(rows, crossed.indices, at, found)[1]
    return Crossed(crossed.indices[needed], crossed.counts[needed])


def _as_scanned(
    rows: DistanceSet, indices: Ints, at: Embedding, found: ScanResult
) -> tuple[Measures, Floats]:
    """Return constraints' measures, and their inverse chances of being in a scan's sample."""
    measures = measure(rows.take(indices), at, found.level, found.sampling)
    counts = inverse_chances(measures.standing, found.cutoff, found.sampling.half_life)
    return measures, counts * (found.sampling.stride if rows.implicit else 1)
