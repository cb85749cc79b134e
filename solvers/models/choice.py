"""Which constraints of a sampled loss a round lists, and how many each of them stands for.

A scan lists those near their kinks. Others stay from earlier rounds: those that shaped a solution,
and those that a rejected step crossed. One point can cross a great many kinks that lay too far off
to be sampled, and only the weights of the scan beyond them make those hold the next step back.
"""

from typing import NamedTuple

import numpy as np

from ...problems.rows.distances import Embedding
from ...problems.scan.hinge import ScanResult
from ...problems.scan.sampling import Measures, inverse_chances, measure
from ...problems.support.arrays import Floats, Ints, sorted_set
from ...problems.support.diagonal import Matrix
from ..dual import Multipliers
from ..presolve.presolved import Presolved
from .settings import BUDGET, SCALING


class Linearisation(NamedTuple):
    """What the losses' scans found at one metric, by their places."""

    factor: Matrix  # In the presolved coordinates
    at: Embedding
    objective: float
    scans: dict[int, ScanResult]
    stride: int  # Above 1, the objective and the folded sums are estimates.


class Kept(NamedTuple):
    """What one solve of a loss's constraints hands to the next."""

    indices: Ints  # These are listed again, whatever the scan picks.
    known: Multipliers  # Whichever of these constraints are listed start from them.
    # These are listed until a scan's own sample covers them. Their values are their counts.
    crossed: Multipliers = Multipliers(np.empty(0, np.int64), np.empty(0))


NOTHING_KEPT = Kept(np.empty(0, np.int64), Kept._field_defaults["crossed"])


class Choice:
    """The listed constraints of a sampled loss, measured at a scan."""

    def __init__(self, presolved: Presolved, point: Linearisation, place: int, kept: Kept):
        self._place, self._point, self._crossed = place, point, kept.crossed
        loss = self._loss = presolved.losses[place]
        found = point.scans[place]
        if len(crossed := kept.crossed.indices):
            needed = kept.crossed.values < self._as_scanned(crossed, point)[1]
            self._crossed = Multipliers(crossed[needed], kept.crossed.values[needed])
        indices = found.indices
        if len(kept.indices) or len(crossed):
            indices = sorted_set(indices, kept.indices, self._crossed.indices)
        constraints = loss.listed(indices)
        if presolved.islands is not None:
            inside = presolved.inside(constraints)
            indices, constraints = indices[inside], constraints.select(inside)
        self.indices, self.constraints = indices, constraints
        measures = measure(constraints, point.at, found.level, found.sampling)
        self.violated = loss.folds & (measures.residuals > 0)
        self.sizes, self.reach, self.counts = *measures[1:3], np.ones(len(indices))
        self._afar, self._was_kept = measures.nearness > max(found.cutoff, 0), self.counts < 0
        self._was_kept[shared(indices, kept.indices)[0]] = True
        if loss.folds:
            self.counts = inverse_chances(measures.standing, found.cutoff, found.sampling.half_life)
            here, there = shared(indices, self._crossed.indices)
            self.counts[here] = self._crossed.values[there] / point.stride
            self.counts[self._was_kept] = 1.0
        elif loss.budget < np.inf:
            self.reach = self.sizes = np.maximum(self.sizes, measures.residuals)
        self.alone = self.counts == 1  # Whether each stands for itself, but for any thinning
        self.counts *= point.stride if loss.folds and loss.scanned else 1

    def missed(self, new: Linearisation) -> float:
        """Return how much of a maximum's loss at a new metric is due to unlisted constraints."""
        if self._loss.folds or self._loss.budget == np.inf:
            return 0.0
        slacks, groups = np.zeros(len(new.at.Z)), self.constraints.anchor * self._loss.per_anchor
        np.maximum.at(slacks, groups, self.constraints.residuals(new.at.Z))
        return new.scans[self._place].loss - self._loss.budget * float(slacks.sum())

    def worth_keeping(self, values: Floats, bounds: Floats, *, everything: bool) -> Kept:
        """Return the constraints that have shaped a solution with these multipliers.

        A scan finds those near a hinge's kink again. It does not find a maximum's, or those
        that one step can bring from afar, and forgetting these would let the loop cycle.
        """
        least = SCALING.least_multiplier * np.minimum(bounds, values.max(initial=0.0))
        if self._loss.folds:
            keep = (values > least) & (values < bounds - least) & (self.counts == 1)
            keep |= self._was_kept & self._afar
        else:
            keep = everything | self._was_kept | (values > least)
        return Kept(self.indices[keep], Multipliers(self.indices, values), self._crossed)

    def with_crossed(self, kept: Kept, rejected: Linearisation) -> Kept:
        """Add a sample of what a rejected step violated, and the last scan covered less well."""
        after = rejected.scans[self._place]
        if not self._loss.folds:
            return kept._replace(indices=sorted_set(kept.indices, after.indices))
        old, old_counts = self._as_scanned(after.indices, self._point)
        new, counts = self._as_scanned(after.indices, rejected)
        crossed = (old.residuals < 0) & (new.residuals > 0) & (counts < old_counts)
        indices, counts = after.indices[crossed], counts[crossed]
        most = max(int(BUDGET.crossed[0] * after.sampling.capacity), BUDGET.crossed[1])
        if len(indices) > most:
            # This is priority sampling, which keeps the sum of the losses right on average.
            losses = new.residuals[crossed] * counts
            priorities = losses / (1 - np.random.default_rng(0).random(len(losses)))
            threshold = np.partition(priorities, -most - 1)[-most - 1]
            drawn = priorities > threshold
            indices, counts = indices[drawn], (counts * np.maximum(threshold / losses, 1))[drawn]
        indices, first = np.unique(np.append(indices, kept.crossed.indices), return_index=True)
        counts = np.append(counts, kept.crossed.values)[first]
        return kept._replace(crossed=Multipliers(indices, counts))

    def _as_scanned(self, indices: Ints, point: Linearisation) -> tuple[Measures, Floats]:
        """Return constraints' measures, and their inverse chances of being in a scan's sample."""
        found = point.scans[self._place]
        measures = measure(self._loss.listed(indices), point.at, found.level, found.sampling)
        counts = inverse_chances(measures.standing, found.cutoff, found.sampling.half_life)
        return measures, counts * (found.sampling.stride if self._loss.scanned else 1)


def shared(first: Ints, second: Ints) -> tuple[Ints, Ints]:
    """Return the places in two sorted sets of the members that they share."""
    places = first.searchsorted(second)
    there = (np.concatenate([first, [-1]])[places] == second).nonzero()[0]
    return places[there], there
