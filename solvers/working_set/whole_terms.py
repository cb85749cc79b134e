"""The terms that a small problem holds whole: losses on M's maps, and smooth losses' models."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...problems.maps.linear_map import Rows, no_matrices
from ...problems.rows.distances import distances
from ...problems.rows.listed import ConstraintSum, Listed
from ...problems.support.arrays import Floats
from ...problems.support.diagonal import Matrix, dense
from ..dual import Multipliers, dense_multipliers
from ..linalg.operator import ConstraintOperator
from ..presolve.presolved import Presolved
from .block import Evaluation, Kept
from .row_losses import ProjectedLoss, RowLoss, SmoothRowLoss
from .settings import SCALING
from .subproblem import Iterate, Subproblem, used_points


class Frame(NamedTuple):
    """The small problem's coordinates, its start in them, and the unit of its objective."""

    transform: Matrix
    factor: Matrix
    scale: float


class Group(NamedTuple):
    """One term's rows, in the fields of a `Subproblem`. With a `loss`, their bounds are 0."""

    rows: Rows
    multipliers: Floats
    sizes: Floats
    typical: Floats
    bounds: Floats
    budget: float = np.inf
    loss: RowLoss | None = None


class MatrixBlock:
    """A loss on a map of M. The multipliers of a box are shifted to start at 0, as a hinge's do."""

    def __init__(self, presolved: Presolved, place: int, kept: Kept | None):
        self.presolved, self.place = presolved, place
        self.loss = presolved.objective.matrix_losses[place]
        count = len(self.loss.map.constants)
        self.multipliers = self.loss.project(dense_multipliers(kept and kept.known, count))
        self.expected = presolved.minorant(self.loss, self.multipliers)

    def group(self, frame: Frame) -> tuple[Group, Matrix]:
        """Return the rows whose multipliers can move, and the cost that stands for the rest."""
        loss, presolved, scale = self.loss, self.presolved, frame.scale
        basis = dense(presolved.solver_basis @ frame.transform)
        rows = loss.map.in_basis(basis, presolved.diagonal)
        sizes = _sizes(rows, dense(frame.factor), presolved.diagonal)
        self._units, self._lower = scale / rows.units, np.zeros(len(sizes))
        multipliers, typical = self.multipliers / self._units, _most_typical(sizes, presolved.size)
        if loss.box is None:
            self._moving = np.ones(len(sizes), bool)
            reach = np.abs(loss.farthest(np.ones(len(sizes)))) / self._units
            typical = np.where(reach > 0, np.minimum(typical, reach), typical)
            function = ProjectedLoss(loss, rows.units, scale)
            return Group(
                rows, multipliers, sizes, typical, 0 * sizes, loss=function
            ), 0 * self.expected.pull

        # As for a hard margin, a bound far above what the objective can pay only ruins the scaling.
        cap = np.maximum(SCALING.most_multiplier / sizes, SCALING.cap_growth * np.abs(multipliers))
        lower = np.maximum(loss.box.lower / self._units, -cap)
        bounds = np.minimum(loss.box.upper / self._units, cap) - lower
        self._lower, moving = lower, bounds > 0
        self._moving, budget = moving, loss.box.budget / scale
        budget = min(budget, float(bounds.sum())) if budget < np.inf else budget
        matrices = rows.matrices[moving] if len(rows.matrices) else rows.matrices
        rows = Rows(rows.points, rows.constraints.select(moving), matrices, rows.units[moving])
        start, typical = (multipliers - lower)[moving], np.minimum(typical, bounds)[moving]
        group = Group(rows, start, sizes[moving], typical, bounds[moving], budget)
        fixed = presolved.minorant(loss, lower * self._units)
        return group, fixed.pull - fixed.push

    def accept(self, values: Floats) -> tuple[ConstraintSum, Multipliers]:
        """Make the small problem's multipliers valid; return the term's sum, and its dual."""
        multipliers = self._lower.copy()
        multipliers[self._moving] += values
        self.multipliers = self.loss.project(multipliers * self._units)
        return self.presolved.minorant(self.loss, self.multipliers), self.kept.known

    @property
    def kept(self) -> Kept:
        indices = np.arange(len(self.multipliers))
        return Kept(indices, Multipliers(indices, self.multipliers))


class SmoothBlock:
    """A smooth loss's model, and the linear term that gives it the true gradient."""

    def __init__(self, presolved: Presolved, point: Evaluation, place: int):
        self.presolved, self.place, self._point = presolved, place, point
        tangent, self._model = point.tangents[place]
        self.expected = ConstraintSum(0 * tangent.gradient, -tangent.gradient)

    def group(self, frame: Frame) -> tuple[Group, Matrix]:
        """Return a row for each of the model's pairs, and that linear term."""
        presolved, (first, second, function, _) = self.presolved, self._model
        pairs = Listed(first, second, first, np.zeros(len(first)))
        lengths = pairs.residuals(presolved.points @ self._point.factor)
        slopes, cost = function(lengths)[1], self.expected.pull
        if presolved.objective.smooth_losses[self.place].scanned is not None:
            sampled = pairs.weighted_sum(presolved.points, slopes, presolved.diagonal)
            cost = sampled.push - sampled.pull - self.expected.push
        X, pairs = used_points(presolved.points, pairs)
        matrices = no_matrices(presolved.size, presolved.diagonal)
        rows = Rows(X @ frame.transform, pairs, matrices, np.ones(len(first)))
        sizes = lengths + (SCALING.least_size * lengths.mean() or 1.0)
        loss, typical = SmoothRowLoss(function, frame.scale), _most_typical(sizes, len(sizes))
        return Group(rows, slopes / frame.scale, sizes, typical, 0 * sizes, loss=loss), cost


def prepended(small: Subproblem, start: Iterate, group: Group) -> tuple[Subproblem, Iterate]:
    """Return a small problem and its start with more rows in front. Matrices must come last."""
    rows, count = group.rows, len(group.sizes)
    if not count:
        return small, start
    anchor, near, far, offset = rows.constraints
    first = len(small.X)
    constraints = Listed(anchor + first, near + first, far + first, offset)
    losses = [(slice(k.start + count, k.stop + count), loss) for k, loss in small.losses]
    small = replace(
        small,
        X=np.vstack([small.X, rows.points]),
        constraints=Listed.join([constraints, small.constraints]),
        matrices=np.vstack([-rows.matrices, small.matrices]),
        losses=[(slice(0, count), group.loss), *losses] if group.loss else losses,
        whole=count + small.whole,
        bounds=np.append(group.bounds, small.bounds),
        typical=np.append(group.typical, small.typical),
        sizes=np.append(group.sizes, small.sizes),
        reach=np.append(group.sizes, small.reach),
        starts=np.append(0, count + small.starts),
        budgets=np.append(group.budget, small.budgets),
    )
    return small, Iterate(start.factor, np.append(group.multipliers, start.multipliers))


def _sizes(rows: Rows, factor: Floats, diagonal: bool) -> Floats:
    """Return the size of what each residual adds up, at M and a share of M's mean weight."""
    X, (anchor, near, far, offset) = np.ascontiguousarray(rows.points), rows.constraints
    weight = SCALING.axis_floor * max((factor**2).sum() / len(factor), SCALING.least_weight)
    Z = np.hstack([X @ factor, np.sqrt(weight) * X])
    sizes = np.abs(offset) + distances(Z, anchor, near) + distances(Z, anchor, far)
    if len(rows.matrices):
        operator = ConstraintOperator(X, anchor, near, far, rows.matrices, diagonal)
        sizes += np.abs(operator.apply(factor @ factor.T))
        sizes += weight * np.linalg.norm(rows.matrices, axis=1)
    return np.where(sizes > 0, sizes, 1.0)


def _most_typical(sizes: Floats, sharers: int) -> Floats:
    return SCALING.hard_multiplier / (sizes * (1 + sharers))
