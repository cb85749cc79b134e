"""One loss term's part of a working set.

Each row is dropped, folded at its cap into a linear term, or listed. A listed row may stand
for several, if it was sampled; the linear term is corrected so that the small problem has the
true subgradient at the scanned metric. Its solution gives valid multipliers as far as only rows
that stand for themselves change state, which is all that do once the steps are short.
"""

from typing import NamedTuple

import numpy as np

from ..problems.arrays import Floats, Ints
from ..problems.listed import RowSum
from ..problems.point_slacks import optimal_slacks
from ..problems.rows import ImplicitRows
from ..problems.scan.embedding import Embedding
from ..problems.scan.hinge import measure
from ..problems.scan.sampling import inverse_chances
from ..problems.scan.workers import Workers
from ..problems.survey import Survey
from ..problems.terms import Hinge, Largest, Loss, PointSlack, caps
from .certificate import admissible, term_sum
from .dual import Multipliers
from .presolve import Frame


class Point(NamedTuple):
    """A metric in the frame's coordinates, with what the scans found there."""

    factor: Floats
    at: Embedding
    objective: float
    surveys: dict[int, Survey]
    stride: int  # Above 1, the objective and the folded sums are estimates


class Block:
    """A term's surveyed rows, together with those kept from earlier rounds."""

    def __init__(self, frame: Frame, point: Point, place: int, kept: Multipliers | None):
        self.frame, self.place, self.term = frame, place, frame.problem._losses[place]
        found = point.surveys[place]
        indices = found.indices if kept is None else merged(found.indices, kept.indices)
        rows = self.term.rows.take(indices)
        if frame.islands is not None:
            indices, rows = indices[frame.inside(rows)], rows.select(frame.inside(rows))
        self.indices, self.rows, self.level = indices, rows, found.level
        self.caps = caps(self.term, indices)
        residuals, nearness, self.sizes = measure(rows, point.at, found.level)
        self._at, self._afar = point.at, nearness > 1

        self.folds = found.violated is not None
        self.folded = RowSum.zero(frame.size)
        self.at_cap, self.counts = np.zeros(len(indices)), np.ones(len(indices))
        if found.violated is not None:
            self.folded, self.at_cap = frame.restrict(found.violated), self.caps * (residuals > 0)
            nearness -= found.sampling.favour * (residuals > 0)
            self.counts = inverse_chances(nearness, found.cutoff, found.sampling.half_life)
        elif isinstance(self.term, Largest):
            self.sizes = np.maximum(self.sizes, residuals)

        # The latest valid multipliers, which are also the next solve's start.
        self.multipliers = self.at_cap.copy()
        self._was_kept = np.zeros(len(indices), bool)
        if kept is not None:
            _, here, there = np.intersect1d(indices, kept.indices, True, return_indices=True)
            self.counts[here], self._was_kept[here] = 1.0, True
            self.multipliers[here] = np.minimum(kept.values[there], self.caps[here])
        if self.folds and isinstance(self.term.rows, ImplicitRows):
            self.counts *= point.stride
        self.unlisted = self.folded
        if self.folds:
            self.unlisted += rows.weighted_sum(frame.points, -self.at_cap * self.counts)

    @property
    def budget(self) -> float:
        """What the multipliers of each run of listed rows may add up to."""
        return self.term.weight - self.unlisted.mass if isinstance(self.term, Largest) else np.inf

    def runs(self) -> tuple[Ints, Ints]:
        """Return the rows to solve for, in order, and the lengths of their runs."""
        m = len(self.indices)
        if m == 0 or self.budget <= 1e-9 * self.caps[0]:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        if isinstance(self.term, Largest) and self.term.per_anchor:
            anchors = self.rows.anchor
            return np.argsort(anchors, kind="stable"), np.unique(anchors, return_counts=True)[1]
        return np.arange(m), np.array([m])

    def typical(self) -> Floats:
        """Return the size of each multiplier when it is neither 0 nor at its cap."""
        if isinstance(self.term, PointSlack):
            budgets = self.term._budgets
            return np.minimum(budgets[self.rows.anchor], budgets[self.rows.far]) / 2
        if isinstance(self.term, Largest) and not self.term.per_anchor:
            return np.minimum(self.caps * self.counts, self.budget / (1 + self.frame.size))
        return self.caps * self.counts

    def expected_sum(self) -> RowSum:
        """Return a guess at the term's sum under its optimal multipliers."""
        guess = self.multipliers
        if not self.folds and not guess.any() and len(guess):
            guess = self.typical() * min(1.0, (1 + self.frame.size) / len(guess))
        return self.folded + self.rows.weighted_sum(self.frame.points, guess - self.at_cap)

    def accept(self, values: Floats) -> tuple[RowSum, Multipliers]:
        """Make the small problem's multipliers valid; return the term's sum, and its dual."""
        own = values - (self.counts - 1) * self.at_cap
        self.multipliers = admissible(self.term, self.rows, own, self.caps)
        change = self.rows.weighted_sum(self.frame.points, self.multipliers - self.at_cap)
        dual = Multipliers(self.indices, self.multipliers, self.level if self.folds else None)
        return term_sum(self.term, self.folded, change), dual

    def missed(self, new: Point) -> float:
        """Return how much of a maximum's loss at a new point is due to rows that are not listed."""
        if self.folds or not isinstance(self.term, Largest):
            return 0.0
        slacks = np.zeros(len(new.at.Z))
        np.maximum.at(
            slacks, self.rows.anchor * self.term.per_anchor, self.rows.residuals(new.at.Z)
        )
        return new.surveys[self.place].loss - self.term.weight * float(slacks.sum())

    def worth_keeping(self, rejected: Point | None, *, everything: bool) -> Multipliers:
        """Return the rows that have shaped a solution, and those that spoiled a rejected step.

        A scan finds the rows near a hinge's kink again. It does not find a maximum's, or those
        that one step can bring from afar, and forgetting these would let the loop cycle.
        """
        values = self.multipliers
        if self.folds:
            least = 0.01 * np.minimum(self.caps, values.max(initial=0.0))
            keep = (values > least) & (values < self.caps - least) & (self.counts == 1)
            keep |= self._was_kept & self._afar
        else:
            keep = everything | self._was_kept | (values > 1e-3 * values.max(initial=0.0))
        if rejected is None:
            return Multipliers(self.indices[keep], values[keep])
        spoilers = rejected.surveys[self.place].indices
        rows = self.term.rows.take(spoilers)
        if self.folds:
            residuals, nearness, _ = measure(rows, self._at, self.level)
            crossed = rows.residuals(rejected.at.Z, self.level) > 0
            spoilers = spoilers[crossed & (residuals < 0) & (nearness > 1)]
        elif isinstance(self.term, Largest) and not self.term.per_anchor:
            listed = self.rows.residuals(rejected.at.Z).max(initial=0.0)
            spoilers = spoilers[rows.residuals(rejected.at.Z) > listed]
        indices = merged(self.indices[keep], spoilers)
        kept = np.zeros(len(indices))
        kept[np.searchsorted(indices, self.indices[keep])] = values[keep]
        return Multipliers(indices, kept)


def merged(first: Ints, second: Ints) -> Ints:
    """Return the union of two sorted sets; `np.union1d` does not use their order."""
    both = np.sort(np.concatenate([first, second]), kind="stable")
    return both[np.diff(both, prepend=-1) > 0]


def subgradient(term: Loss, at: Embedding, found: Survey) -> Multipliers:
    """Return multipliers under which a term's rows add up to its loss at a surveyed point."""
    if isinstance(term, PointSlack):
        slacks = optimal_slacks(term, at.Z, Workers())
        return Multipliers(term.rows._index_of(*slacks.pairs.T), slacks.multipliers)
    rows = term.rows.take(found.indices)
    residuals = rows.residuals(at.Z)
    if isinstance(term, Hinge):
        return Multipliers(found.indices[:0], residuals[:0], 0.0)
    if found.violated is not None:
        # Rows tied with the level are folded too, and then all are scaled into the budget.
        return Multipliers(found.indices[:0], residuals[:0], found.level * (1 - 1e-12))
    groups = rows.anchor * term.per_anchor
    order = np.lexsort((-residuals, groups))
    leaders = order[np.diff(groups[order], prepend=-1) > 0]
    return Multipliers(found.indices[leaders], np.where(residuals[leaders] > 0, term.weight, 0.0))
