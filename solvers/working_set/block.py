"""One loss term's part of a working set.

Each constraint is dropped, folded at its bound into a linear term, or listed. A listed one may
stand for several, if it was sampled; the linear term is corrected so that the small problem has
the true subgradient at the scanned metric. Its solution gives valid multipliers as far as only
those that stand for themselves change state, which is all that do once the steps are short.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...problems.rows.listed import ConstraintSum
from ...problems.scan.embedding import Embedding
from ...problems.scan.hinge import ScanResult
from ...problems.scan.nearness import measure
from ...problems.scan.sampling import inverse_chances
from ...problems.support.arrays import Floats, Ints, sorted_set
from ...problems.support.diagonal import Matrix
from ...problems.terms.smooth_loss import PairModel, Tangent
from ..certificate.certify import refolded, within_budget
from ..dual import Multipliers
from ..presolve.presolved import Presolved
from .crossed import NONE_CROSSED, Crossed, crossed_by, uncovered
from .settings import SCALING


class Evaluation(NamedTuple):
    """A metric in the presolved coordinates, with what the scans found there."""

    factor: Matrix
    at: Embedding
    objective: float
    scans: dict[int, ScanResult]
    stride: int  # Above 1, the objective and the folded sums are estimates
    tangents: dict[int, tuple[Tangent, PairModel]]  # Of the smooth losses


class Kept(NamedTuple):
    """What one solve of a term's constraints hands to the next."""

    indices: Ints  # To be listed again, whatever the scan picks
    known: Multipliers  # The start of whichever of these constraints are listed
    crossed: Crossed = NONE_CROSSED  # To be listed until a scan's own sample covers them


class Block:
    """A term's scanned constraints, together with those kept from earlier rounds."""

    def __init__(self, presolved: Presolved, point: Evaluation, place: int, kept: Kept | None):
        self.presolved, self.place, self.term = presolved, place, presolved.losses[place]
        self._pooled = self.term.budget < np.inf and not self.term.per_anchor
        found = point.scans[place]
        indices, self._found, self._crossed = found.indices, found, NONE_CROSSED
        if kept is not None:
            self._crossed = uncovered(kept.crossed, self.term.rows, point.at, found)
            indices = sorted_set(indices, kept.indices, self._crossed.indices)
        constraints = self.term.rows.take(indices)
        if presolved.islands is not None:
            inside = presolved.inside(constraints)
            indices, constraints = indices[inside], constraints.select(inside)
        self.indices, self.constraints, self.level = indices, constraints, found.level
        self.bounds = presolved.objective.bounds(place, indices)
        measures = measure(constraints, point.at, found.level, found.sampling)
        residuals, self.sizes, self.reach, nearness, standing = measures
        self._at, self._objective = point.at, point.objective
        # With hard margins alone, the multipliers times the margins add up to at most twice the
        # objective. A bound far above that only ruins the small problem's scaling.
        margin = constraints.offset.min(initial=np.inf)
        most = SCALING.most_multiplier * point.objective
        self.cap = most / margin if most and 0 < margin < np.inf else np.inf
        if kept is not None and not self.term.folds:  # Hard constraints may nearly conflict.
            self.cap = max(self.cap, SCALING.cap_growth * kept.known.values.max(initial=0.0))
        self._cutoff = max(found.cutoff, 0.0)
        self._afar = nearness > self._cutoff

        self.folds, self.folded = self.term.folds, presolved.restrict(found.violated)
        self.at_bound, self.counts = np.zeros(len(indices)), np.ones(len(indices))
        if self.folds:
            self.at_bound = self.bounds * (residuals > 0)
            self.counts = inverse_chances(standing, found.cutoff, found.sampling.half_life)
        elif self.term.budget < np.inf:
            self.reach = self.sizes = np.maximum(self.sizes, residuals)

        # The latest valid multipliers, which are also the next solve's start.
        self.multipliers = self.at_bound.copy()
        self._was_kept = np.zeros(len(indices), bool)
        if kept is not None:
            self._was_kept[_shared(indices, kept.indices)[0]] = True
            here, there = _shared(indices, self._crossed.indices)
            self.counts[here] = self._crossed.counts[there] / point.stride
            self.counts[self._was_kept] = 1.0
            here, there = _shared(indices, kept.known.indices)
            known = np.minimum(kept.known.values[there], self.bounds[here])
            if known.max(initial=0.0) > self.cap:  # They belong to a far larger objective.
                known *= self.cap / SCALING.most_multiplier / known.sum()
            self.multipliers[here] = np.where(self.counts[here] == 1, known, self.at_bound[here])
        self.unlisted = self.folded
        if self.folds:
            self.counts *= point.stride if self.term.rows.implicit else 1
            self.unlisted = self._with(self.at_bound * (1 - self.counts))

    def _with(self, multipliers: Floats) -> ConstraintSum:
        """Return the term's sum, with these multipliers on the listed constraints."""
        return refolded(self.presolved, self.folded, self.constraints, self.at_bound, multipliers)

    @property
    def budget(self) -> float:
        """What the multipliers of each group of listed constraints may add up to."""
        budget = self.term.budget - self.unlisted.mass
        return min(budget, self.cap) if budget < np.inf else budget

    def groups(self) -> tuple[Ints, Ints]:
        """Return the constraints to solve for, in order, and the lengths of their groups."""
        m = len(self.indices)
        if m == 0 or self.term.budget - self.unlisted.mass <= 1e-9 * self.bounds[0]:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        if self.term.per_anchor:
            anchors = self.constraints.anchor
            return np.argsort(anchors, kind="stable"), np.unique(anchors, return_counts=True)[1]
        return np.arange(m), np.array([m])

    @cached_property
    def typical(self) -> Floats:
        """The size of each multiplier when it is neither 0 nor at its bound."""
        typical = self.bounds * self.counts
        if (budgets := self.term.point_budgets) is not None:
            typical = np.minimum(*(budgets[end] for end in self.constraints[::2])) / 2
        elif self._pooled:
            typical = np.minimum(typical, self.budget / (1 + self.presolved.size))
        # Where a margin is all but hard, the objective limits a multiplier long before its bound.
        share = SCALING.hard_multiplier * self._objective / (1 + self.presolved.size)
        return np.minimum(typical, share / (self.sizes + self._at.floor))

    def expected_sum(self) -> ConstraintSum:
        """Return a guess at the term's sum under its optimal multipliers."""
        guess = self.multipliers
        if not self.folds and not guess.any() and len(guess):
            guess = self.typical * min(1.0, (1 + self.presolved.size) / len(guess))
        return self.folded if np.array_equal(guess, self.at_bound) else self._with(guess)

    def accept(self, values: Floats) -> tuple[ConstraintSum, Multipliers]:
        """Make the small problem's multipliers valid; return the term's sum, and its dual."""
        own = values - (self.counts - 1) * self.at_bound
        self.multipliers = self.term.feasible(self.constraints, np.clip(own, 0, self.bounds))
        all_listed = not self.folds or self.place in self.presolved.objective.repeats
        dual = Multipliers(self.indices, self.multipliers, None if all_listed else self.level)
        return within_budget(self.term, self._with(self.multipliers)), dual

    def missed(self, new: Evaluation) -> float:
        """Return how much of a maximum's loss at a new metric is due to unlisted constraints."""
        if self.folds or self.term.budget == np.inf:
            return 0.0
        slacks, groups = np.zeros(len(new.at.Z)), self.constraints.anchor * self.term.per_anchor
        np.maximum.at(slacks, groups, self.constraints.residuals(new.at.Z))
        return new.scans[self.place].loss - self.term.budget * float(slacks.sum())

    def worth_keeping(self, *, everything: bool) -> Kept:
        """Return the constraints that have shaped a solution.

        A scan finds those near a hinge's kink again. It does not find a maximum's, or those
        that one step can bring from afar, and forgetting these would let the loop cycle.
        """
        values = self.multipliers
        least = SCALING.least_multiplier * np.minimum(self.bounds, values.max(initial=0.0))
        if self.folds:
            keep = (values > least) & (values < self.bounds - least) & (self.counts == 1)
            keep |= self._was_kept & self._afar
        else:
            keep = everything | self._was_kept | (values > least)
        return Kept(self.indices[keep], Multipliers(self.indices, values), self._crossed)

    def with_crossed(self, kept: Kept, rejected: Evaluation) -> Kept:
        """Add the constraints that made a step worse than predicted, which a scan may not list."""
        found = rejected.scans[self.place]
        if not self.folds:
            return kept._replace(indices=sorted_set(kept.indices, found.indices))
        crossed = crossed_by(self.term.rows, self._at, self._found, rejected.at, found)
        return kept._replace(crossed=kept.crossed.joined(crossed))


def _shared(first: Ints, second: Ints) -> tuple[Ints, Ints]:
    """Return the places in two sorted sets of the members that they share."""
    places = first.searchsorted(second)
    there = (np.concatenate([first, [-1]])[places] == second).nonzero()[0]
    return places[there], there
