"""One loss's part of a small problem.

Each of its constraints is dropped, folded into a linear term, or listed. A listed one may stand
for several, if it was sampled. The linear term is corrected so that the small problem has the true
subgradient at the scanned metric. Its solution gives valid multipliers as far as only those that
stand for themselves change state, which is all that do once the steps are short.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...problems.maps.linear_map import MapInBasis, no_matrices
from ...problems.rows.distances import distances
from ...problems.rows.listed import ConstraintSum, refolded
from ...problems.support.arrays import Floats, Ints
from ...problems.support.diagonal import Matrix, dense
from ..dual import Multipliers
from ..linalg.projection import NO_POINT_SLACKS, PointSlacks
from ..presolve.presolved import Presolved
from .choice import Choice, Kept, Linearisation, shared
from .row_losses import ProjectedLoss, RowLoss, SmoothRowLoss
from .settings import SCALING


class Coordinates(NamedTuple):
    """The small problem's coordinates, its start in them, and the unit of its objective."""

    transform: Matrix
    factor: Matrix
    scale: float
    least_size: float  # Of a sampled constraint, as one between equal points has none


class Group(NamedTuple):
    """A block's rows, in the fields and the units of a `Subproblem`."""

    rows: MapInBasis  # A sampled loss's are on the presolved points, which all such losses share.
    by_row: Floats  # (5, m): the starting multipliers, sizes, reaches, typical ones and bounds
    lengths: Ints
    budgets: Floats
    point_slacks: PointSlacks
    loss: RowLoss | None


class Block:
    """A loss's listed rows at one scan, and their latest valid multipliers."""

    def __init__(self, presolved: Presolved, point: Linearisation, place: int, kept: Kept):
        self._presolved, self._point, self.place = presolved, point, place
        self.loss, found = presolved.losses[place], point.scans[place]
        self.choice = choice = Choice(presolved, point, place, kept) if self.loss.sampled else None
        self._indices = indices = choice.indices if choice else found.indices
        self._listed = choice.constraints if choice else self.loss.listed(indices, found.model)
        self._counts = choice.counts if choice else np.ones(len(indices))
        self._lower, self._upper = presolved.objective.limits(place, indices)
        self._function = self.loss.row_function(found)
        self._folded = presolved.restrict(found.violated)

        # These are the listed rows' multipliers in the scan's folded sum.
        self._at_scan = self._upper * choice.violated if choice else np.zeros(len(indices))
        if self.loss.smooth:
            self._at_scan = found.model.function(self._listed.residuals(point.at.Z))[1]
        here, there = shared(indices, kept.known.indices)
        known = kept.known.values[there].clip(self._lower[here], self._upper[here])
        # With hard margins alone, the multipliers times the margins add up to at most twice the
        # objective. A bound far above that only ruins the small problem's scaling.
        margin = self._listed.offset.min(initial=np.inf)
        most = SCALING.most_multiplier * point.objective
        self.cap = most / margin if choice and most and 0 < margin < np.inf else np.inf
        if not self.loss.folds:  # Hard constraints may nearly conflict.
            self.cap = max(self.cap, SCALING.cap_growth * kept.known.values.max(initial=0.0))
        if known.max(initial=0.0) > self.cap:  # They belong to a far larger objective.
            known *= self.cap / SCALING.most_multiplier / known.sum()
        self.multipliers = self._at_scan.copy()
        self.multipliers[here] = known
        if choice:
            self.multipliers = np.where(choice.alone, self.multipliers, self._at_scan)
        else:
            self.multipliers = self.loss.feasible(self._listed, self.multipliers)

    @property
    def is_capped(self) -> bool:
        """Whether its margins are all but hard."""
        return bool(self.cap < self._upper.min(initial=np.inf))

    @property
    def limits_distances(self) -> bool:
        return bool(self.choice and (self._listed.offset < 0).any())

    def expected_sum(self) -> ConstraintSum:
        """Return a guess at the loss's sum under its optimal multipliers."""
        guess = self.multipliers
        if self.choice and not self.loss.folds and not guess.any() and len(guess):
            guess = self._typical(self.choice.sizes, min(self.loss.budget, self.cap))
            guess *= min(1.0, (1 + self._presolved.size) / len(guess))
        return self._with(guess)

    def group(self, coordinates: Coordinates) -> tuple[Group, ConstraintSum]:
        """Return the rows whose multipliers can move, and the sum that stands for the rest.

        The small problem's multipliers start at 0, as a hinge's do, so they are shifted.
        """
        presolved, loss, choice, m = self._presolved, self.loss, self.choice, len(self._indices)
        cap: Floats | float
        if choice:
            none = no_matrices(presolved.size, presolved.diagonal)
            rows, cap = MapInBasis(presolved.points, self._listed, none, np.ones(m)), self.cap
            sizes = choice.sizes + coordinates.least_size
        else:
            rows = loss.in_basis(presolved, self._listed, coordinates.transform)
            sizes = _sizes(rows, dense(coordinates.factor), presolved.diagonal)
            cap = SCALING.most_multiplier * coordinates.scale / (sizes * rows.units)
            cap = np.maximum(cap, SCALING.cap_growth * np.abs(self.multipliers))
        self._units, in_box = rows.units / coordinates.scale, self._function is None
        self._shift = np.maximum(self._lower, -cap) if in_box else np.zeros(m)
        bounds = (np.minimum(self._upper, cap) - self._shift) * self._counts * in_box
        unlisted = self._with(self._at_scan * (1 - self._counts) + self._shift)
        budget = loss.budget if loss.budget == np.inf else loss.budget - unlisted.mass

        # A budget that the folded constraints have spent leaves the listed ones nothing.
        order = np.flatnonzero((bounds > 0) & (budget > 1e-9 * self._upper) if in_box else sizes)
        lengths = np.array([len(order)] * bool(len(order)), np.int64)
        if loss.per_anchor:
            order = order[np.argsort(self._listed.anchor[order], kind="stable")]
            lengths = np.unique(self._listed.anchor[order], return_counts=True)[1]
        self._order, budget = order, min(budget, np.max(cap)) if budget < np.inf else budget
        start = (self.multipliers * self._counts - self._shift) * self._units
        reach = np.maximum(sizes, choice.reach) if choice else sizes
        typical = self._typical(sizes * rows.units, budget) * self._units
        by_row = np.array([start, sizes, reach, typical, bounds * self._units]).take(order, 1)
        slacks = NO_POINT_SLACKS
        if loss.point_budgets is not None:
            prices = np.minimum(loss.point_budgets, self.cap) / coordinates.scale
            slacks = PointSlacks.of(self._listed.select(order), prices)
        budgets = np.full(len(lengths), budget / coordinates.scale)
        own = self._row_loss(rows.units, coordinates.scale)
        return Group(rows.select(order), by_row, lengths, budgets, slacks, own), unlisted

    def update(self, values: Floats) -> None:
        """Take the small problem's multipliers of the rows of `group`."""
        if not self.loss.smooth:  # A smooth loss's bound is its tangent at the scan.
            own = self._shift - (self._counts - 1) * self._at_scan
            own[self._order] += values / self._units[self._order]
            self.multipliers = own.clip(self._lower, self._upper)

    def minorant(self) -> tuple[ConstraintSum, Multipliers | None]:
        """Make the multipliers valid, and return the loss's sum and its part of the dual."""
        loss, self.multipliers = self.loss, self.loss.feasible(self._listed, self.multipliers)
        folded = loss.folds and self.place not in self._presolved.objective.repeats
        level = self._point.scans[self.place].level if folded else None
        total = self._with(self.multipliers).within(np.inf if loss.per_anchor else loss.budget)
        return total, None if loss.smooth else Multipliers(self._indices, self.multipliers, level)

    def worth_keeping(self, *, everything: bool) -> Kept:
        """Return what the next round should start from."""
        if self.choice:
            return self.choice.worth_keeping(self.multipliers, self._upper, everything=everything)
        known = slice(0 if self.loss.smooth else None)  # Each scan draws a smooth loss's rows anew.
        return Kept(self._indices[:0], Multipliers(self._indices[known], self.multipliers[known]))

    def _with(self, multipliers: Floats) -> ConstraintSum:
        """Return the loss's sum, with these multipliers on the listed rows."""
        if (multipliers == self._at_scan).all():
            return self._folded
        total = partial(self.loss.total, self._presolved, self._listed)
        return refolded(self._folded, total, self._at_scan, multipliers)

    def _typical(self, sizes: Floats, budget: float) -> Floats:
        """Return the size of each multiplier when it is neither at its limits nor 0."""
        loss, sharers = self.loss, 1 + self._presolved.size
        typical = self._upper * self._counts if self.choice else loss.reach(self._indices)
        if loss.point_budgets is not None:
            typical = np.minimum(*(loss.point_budgets[end] for end in self._listed[::2])) / 2
        elif not loss.per_anchor:
            typical = np.minimum(typical, budget / sharers)
        # Where a margin is all but hard, the objective limits a multiplier long before its bound.
        limit = SCALING.hard_multiplier * (self._point.objective or 1.0) / (sharers * sizes)
        return np.where(typical > 0, np.minimum(typical, limit), limit)

    def _row_loss(self, units: Floats, scale: float) -> RowLoss | None:
        if self._function is None:
            return None
        if self.loss.smooth:
            return SmoothRowLoss(self._function, scale)
        return ProjectedLoss(
            self._function, partial(self.loss.feasible, self._listed), units, scale
        )


def _sizes(rows: MapInBasis, factor: Floats, diagonal: bool) -> Floats:
    """Return the size of what each residual adds up, at M and a share of M's mean weight."""
    X, (anchor, near, far, offset) = np.ascontiguousarray(rows.points), rows.constraints
    weight = SCALING.axis_floor * max((factor**2).sum() / len(factor), SCALING.least_weight)
    Z = np.hstack([X @ factor, np.sqrt(weight) * X])
    sizes = np.abs(offset) + distances(Z, anchor, near) + distances(Z, anchor, far)
    if len(rows.matrices):
        metric = factor @ factor.T
        sizes += np.abs(rows.matrices @ (metric.diagonal() if diagonal else metric.ravel()))
        sizes += weight * np.linalg.norm(rows.matrices, axis=1)
    return np.where(sizes > 0, sizes, 1.0)
