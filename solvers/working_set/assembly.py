"""From the terms' blocks to a well-scaled small problem, and from its solution back."""

from collections.abc import Iterator
from functools import reduce
from itertools import accumulate
from operator import add

import numpy as np

from ...problems.maps.linear_map import no_matrices
from ...problems.rows.listed import ConstraintSum, Listed
from ...problems.support.arrays import Floats
from ...problems.support.diagonal import Matrix, identity, inner, norm, outer_square
from ...problems.support.psd import eigenpairs, factor_eigenpairs
from ...problems.support.workers import Workers
from ..certificate.bound import lower_bound
from ..dual import Dual, DualAt, Multipliers
from ..presolve.presolved import Presolved
from .block import Block, Evaluation, Kept
from .point_slacks import PointSlacks
from .settings import SCALING
from .subproblem import Iterate, Subproblem, used_points
from .whole_terms import Frame, MatrixBlock, SmoothBlock, prepended

_LEAST_SCALE = 1e-100  # Of the objective's usual size. The square of a lesser unit would overflow.


class WorkingSet:
    """The small problem around one scanned metric, held by a proximal term to where it is true.

    A weak penalty gives a bound only if the dual slack matrix is PSD almost to rounding. Lowering
    the cost by `dual_margin` times the objective leaves that much room, at as much of the gap.
    `first` is the factor at which the solve started.
    """

    def __init__(
        self,
        presolved: Presolved,
        point: Evaluation,
        kept: dict[int, Kept],
        proximal_weight: float,
        dual_margin: float,
        first: Matrix,
    ):
        self.presolved, self.point, self._first = presolved, point, first
        magnitude = presolved.objective.magnitude
        self.scale = point.objective if point.objective > _LEAST_SCALE * magnitude else magnitude
        losses, objective = presolved.losses, presolved.objective
        point_slacks_last = sorted(losses, key=lambda k: losses[k].point_budgets is not None)
        self.blocks = {k: Block(presolved, point, k, kept.get(k)) for k in point_slacks_last}
        self.matrix_blocks = [
            MatrixBlock(presolved, k, kept.get(k)) for k in objective.matrix_losses
        ]
        whole: list[MatrixBlock | SmoothBlock] = [*self.matrix_blocks]
        whole += [SmoothBlock(presolved, point, place) for place in objective.smooth_losses]
        zero = presolved.restrict(None)
        expected = [block.expected_sum() for block in self.blocks.values()]
        expected += [block.expected for block in whole]
        self._transform, inverse = self._coordinates(reduce(add, expected))

        frame = Frame(self._transform, inverse @ point.factor, self.scale)
        groups = [(block.place, *block.group(frame)) for block in whole]
        unlisted = sum((block.unlisted for block in self.blocks.values()), zero)
        pull = presolved.regularisation.cost + unlisted.pull
        cost = sum((extra for _, _, extra in groups), pull - unlisted.push)
        pull = sum((block.expected.pull for block in self.matrix_blocks), pull)
        cost = cost - dual_margin * self._scatter() if dual_margin else cost
        self.small, self.start = self._listed(frame.factor, inverse, cost, pull, proximal_weight)
        self._last_rows: dict[int, slice] = {}  # Counted from the end, as more come in front
        for place, group, _ in sorted(groups, key=lambda each: len(each[1].rows.matrices)):
            self._last_rows[place] = slice(len(self), len(self) + len(group.sizes))
            self.small, self.start = prepended(self.small, self.start, group)

    def _listed(
        self, factor: Matrix, inverse: Matrix, cost: Matrix, pull: Matrix, proximal_weight: float
    ) -> tuple[Subproblem, Iterate]:
        """Return the small problem on the scanned terms' constraints, and its start."""
        presolved, blocks, none = self.presolved, list(self.blocks.values()), np.empty(0, np.int64)
        groups = [block.groups() for block in blocks]
        self._offsets = [0, *accumulate(len(block.indices) for block in blocks)]
        orders = (order + first for (order, _), first in zip(groups, self._offsets, strict=False))
        self._order = np.concatenate([none, *orders])
        listed = Listed.join([block.constraints for block in blocks]).select(self._order)
        X, constraints = used_points(presolved.points, listed)
        sizes = self._gather([block.sizes for block in blocks])
        sizes += SCALING.least_size * sizes.sum() / max(len(sizes), 1)
        bounds = self._gather([np.minimum(b.bounds, b.cap) * b.counts for b in blocks])
        budgets = np.array([block.budget for block in blocks])
        regularisation = presolved.regularisation
        divergence = regularisation.divergence
        hessian_factor, centre = self._quadratic(factor, inverse, proximal_weight)
        small = Subproblem(
            X=X @ self._transform,
            constraints=constraints,
            matrices=no_matrices(presolved.size, presolved.diagonal),
            losses=[],
            whole=0,
            bounds=bounds / self.scale,
            typical=self._gather([block.typical for block in blocks]) / self.scale,
            sizes=sizes,
            reach=np.maximum(sizes, self._gather([block.reach for block in blocks])),
            starts=np.concatenate([[0], *(lengths for _, lengths in groups)]).cumsum(),
            budgets=budgets.repeat([len(lengths) for _, lengths in groups]) / self.scale,
            point_slacks=PointSlacks.of(blocks, self.scale),
            cost=self._scaled(cost),
            pull=self._scaled(pull),
            even_pull=self._scaled(sum(self._even_pulls(), 0 * cost)),
            hessian_factor=hessian_factor,
            centre=centre,
            penalised=regularisation.strict,
            divergence=divergence and divergence.in_basis(self._transform, 1 / self.scale),
            diagonal=presolved.diagonal,
        )
        multipliers = self._gather([block.multipliers * block.counts for block in blocks])
        return small, Iterate(factor, multipliers / self.scale)

    def __len__(self) -> int:
        return len(self.start.multipliers)

    def factor(self, found: Iterate) -> Matrix:
        """Return a solution's factor in the presolved coordinates."""
        return self._transform @ found.factor

    def accept(self, found: Iterate) -> tuple[dict[int, ConstraintSum], Dual]:
        """Return valid multipliers for the whole problem, as each term's sum and as a dual."""
        presolved, sums = self.presolved, {}
        values = np.zeros(self._offsets[-1])
        values[self._order] = found.multipliers[self.small.whole :] * self.scale
        entries: list[Multipliers | None] = [None] * len(presolved.problem.terms)
        for k, (place, block) in enumerate(self.blocks.items()):
            first, last = self._offsets[k : k + 2]
            sums[place], entries[place] = block.accept(values[first:last])
        for each in self.matrix_blocks:
            values = found.multipliers[::-1][self._last_rows[each.place]][::-1]
            sums[each.place], entries[each.place] = each.accept(values)
        return sums, _dual(presolved, self.point, entries)

    def interval(self, metric: Matrix, multipliers: Floats) -> tuple[float, float]:
        """Return the whole problem's objective and bound at an iterate of the small problem."""
        presolved, found = self.presolved, Iterate(self.small.factor_of(metric), multipliers)
        whole = presolved.lift(presolved.embed(self.factor(found)))
        objective = presolved.objective.value(whole, Workers())
        return objective, lower_bound(presolved, self.accept(found)[0])

    def _gather(self, parts: list[Floats]) -> Floats:
        return np.concatenate([np.empty(0), *parts])[self._order]

    def _scaled(self, cost: Matrix) -> Matrix:
        return self._transform.T @ cost @ self._transform / self.scale

    def _scatter(self) -> Matrix:
        """Return the multiple of the points' scatter that costs the objective's size at M."""
        scatter, factor = self.presolved.scatter, self.point.factor
        cost = float(inner(scatter @ factor, factor))  # Rounding can make it negative.
        return scatter * (self.scale / cost if cost > 0 else 0.0)

    def _even_pulls(self) -> Iterator[Matrix]:
        """Yield each term's pull under even multipliers. A penalty's may far outweigh the rest."""
        factor = self.point.factor
        for place, even in self.presolved.even_pulls.items():
            if place in self.blocks:
                yield even.pull
            else:
                yield even.pull / max(float(inner(even.pull @ factor, factor)) / self.scale, 1.0)

    def _coordinates(self, expected: ConstraintSum) -> tuple[Matrix, Matrix]:
        """Return the transform, and its inverse, that makes the terms' gradients about isotropic.

        It is a rotation and then a scaling, so that a Frobenius penalty stays elementwise. With
        no penalty, one more rotation makes M diagonal.
        """
        presolved, factor = self.presolved, self.point.factor
        d, regularisation = presolved.size, presolved.regularisation
        values, vectors = eigenpairs(expected.push, presolved.diagonal)
        gradients = regularisation.cost + expected.pull + (vectors * np.abs(values)) @ vectors.T
        for even in self._even_pulls():
            gradients += SCALING.even_share * even
        if weight := regularisation.weight:
            slope = 2 * weight * norm(factor.T @ factor) / np.sqrt(d)
            gradients += identity(d, presolved.diagonal) * slope
        if regularisation.strict or presolved.objective.smooth_losses or self.matrix_blocks:
            # At the optimum the push is as weak as the penalty, though the losses are not.
            gradients += SCALING.least_gradient * self._scatter()
        if self.matrix_blocks and not regularisation.strict:
            # A term on M may name a direction that has no gradient, along which M drifts by a unit
            # each round. If that unit followed M without limit, M would outgrow float64.
            named = presolved.named_scatter
            now, first = (float(inner(named @ each, each)) for each in (factor, self._first))
            if (size := min(now, first / SCALING.least_gradient)) > 0:
                gradients += named * (SCALING.least_gradient * self.scale / size)
        if regularisation.divergence:
            root = regularisation.divergence.hessian_factor(factor @ factor.T) @ factor
            gradients += root @ root.T
        values, vectors = eigenpairs(gradients, presolved.diagonal)
        stretch = np.sqrt(2 * self.scale / (d * np.maximum(values, 1e-15 * values.max() or 1.0)))
        transform, inverse = vectors * stretch, (vectors / stretch).T
        if weight or presolved.diagonal:
            return transform, inverse
        axes = factor_eigenpairs(inverse @ factor, False)[1]
        return transform @ axes, axes.T @ inverse

    def _quadratic(
        self, factor: Matrix, inverse: Matrix, proximal_weight: float
    ) -> tuple[Floats, Matrix]:
        """Return the Hessian factor and the centre of the penalty and the proximal term, as one."""
        weight, prior = self.presolved.regularisation.weight, self.presolved.regularisation.prior
        metric = factor @ factor.T
        # Damping each axis relative to its weight in M bounds the relative change of distances.
        weights = metric.diagonal()
        weights = weights + SCALING.axis_floor * max(
            weights.sum() / len(metric), SCALING.least_weight
        )
        damped = (1 + SCALING.axis_floor) * np.sqrt(proximal_weight / len(metric)) / weights
        if not weight:
            return damped, metric
        own = np.sqrt(2 * weight / self.scale) * (self._transform**2).sum(axis=0)
        share = outer_square(own / (own + damped), self.presolved.diagonal)
        target = inverse @ prior @ inverse.T if not isinstance(prior, float) else 0.0
        return own + damped, share * target + (metric - share * metric)


def tangent_bound(
    presolved: Presolved, point: Evaluation, kept: dict[int, Kept]
) -> tuple[float, Dual]:
    """Return the bound of the smooth losses' tangents at a point, beside the kept multipliers."""
    sums = {k: tangent.minorant(point.factor) for k, (tangent, _) in point.tangents.items()}
    entries: list[Multipliers | None] = [None] * len(presolved.problem.terms)
    for place in presolved.losses:
        block = Block(presolved, point, place, kept.get(place))
        sums[place], entries[place] = block.accept(block.multipliers * block.counts)
    for place in presolved.objective.matrix_losses:
        whole = MatrixBlock(presolved, place, kept.get(place))
        sums[place], entries[place] = whole.expected, whole.kept.known
    return lower_bound(presolved, sums), _dual(presolved, point, entries)


def _dual(presolved: Presolved, point: Evaluation, entries: list[Multipliers | None]) -> Dual:
    return DualAt(tuple(entries), presolved.basis[:, : presolved.size] @ point.factor)
