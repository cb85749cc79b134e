"""From the terms' blocks to a well-scaled small problem, and from its solution back."""

from functools import reduce
from itertools import accumulate
from operator import add

import numpy as np

from ...problems.rows.listed import ConstraintSum, Listed
from ...problems.support.arrays import Floats
from ...problems.support.axes import identity, outer_square
from ...problems.support.psd import eigenpairs, factor_eigenpairs
from ...problems.support.workers import Workers
from ..certificate.bound import lower_bound
from ..dual import Dual, Multipliers
from ..presolve.presolved import Presolved
from .block import Block, Kept, Visit
from .point_slacks import PointSlacks
from .settings import SCALING
from .subproblem import Iterate, Subproblem, used_points


class WorkingSet:
    """The small problem around one scanned metric, held by a proximal term to where it is true.

    A weak penalty gives a bound only if the dual slack matrix is PSD almost to rounding. Lowering
    the cost by `tilt` times the objective leaves that much room, and loses as much of the gap.
    """

    def __init__(
        self,
        presolved: Presolved,
        point: Visit,
        kept: dict[int, Kept],
        proximal_weight: float,
        tilt: float,
    ):
        self.presolved, self.point = presolved, point
        self.scale = point.objective or presolved.objective.magnitude
        losses, regularisation = presolved.losses, presolved.regularisation
        point_slacks_last = sorted(losses, key=lambda k: losses[k].point_budgets is not None)
        self.blocks = {k: Block(presolved, point, k, kept.get(k)) for k in point_slacks_last}
        blocks = list(self.blocks.values())

        orders, lengths = zip(*(block.groups() for block in blocks), strict=True)
        self._offsets = [0, *accumulate(len(block.indices) for block in blocks)]
        self._order = np.concatenate([a + b for a, b in zip(orders, self._offsets, strict=False)])
        self._transform, inverse = self._coordinates(
            reduce(add, (b.expected_sum() for b in blocks))
        )
        multipliers = self._gather([block.multipliers * block.counts for block in blocks])
        self.start = Iterate(inverse @ point.factor, multipliers / self.scale)

        X, constraints = used_points(
            presolved.points, Listed.join([b.constraints for b in blocks]).select(self._order)
        )
        unlisted = reduce(add, (block.unlisted for block in blocks))
        sizes = self._gather([block.sizes for block in blocks])
        sizes += SCALING.least_size * sizes.sum() / max(len(sizes), 1)
        divergence = regularisation.divergence
        hessian_factor, centre = self._quadratic(inverse, proximal_weight)
        budgets = np.array([block.budget for block in blocks]).repeat(list(map(len, lengths)))
        cost = regularisation.cost + unlisted.pull - unlisted.push
        self.small = Subproblem(
            X=X @ self._transform,
            constraints=constraints,
            bounds=self._gather([np.minimum(b.bounds, b.cap) * b.counts for b in blocks])
            / self.scale,
            typical=self._gather([block.typical for block in blocks]) / self.scale,
            sizes=sizes,
            reach=np.maximum(sizes, self._gather([block.reach for block in blocks])),
            starts=np.concatenate([[0], *lengths]).cumsum(),
            budgets=budgets / self.scale,
            point_slacks=PointSlacks.of(blocks, self.scale),
            cost=self._scaled(cost - tilt * self._scatter() if tilt else cost),
            pull=self._scaled(regularisation.cost + unlisted.pull),
            even_pull=self._scaled(sum((s.pull for s in presolved.even_pulls.values()), 0 * cost)),
            hessian_factor=hessian_factor,
            centre=centre,
            penalised=regularisation.strict,
            divergence=divergence and divergence.in_basis(self._transform, 1 / self.scale),
            diagonal=presolved.diagonal,
        )

    def __len__(self) -> int:
        return len(self._order)

    def factor(self, found: Iterate) -> Floats:
        """Return a solution's factor in the presolved coordinates."""
        return self._transform @ found.factor

    def accept(self, found: Iterate) -> tuple[dict[int, ConstraintSum], Dual]:
        """Return valid multipliers for the whole problem, as each term's sum and as a dual."""
        presolved, sums = self.presolved, {}
        values = np.zeros(self._offsets[-1])
        values[self._order] = found.multipliers * self.scale
        entries: list[Multipliers | None] = [None] * len(presolved.problem.terms)
        for k, (place, block) in enumerate(self.blocks.items()):
            first, last = self._offsets[k : k + 2]
            sums[place], entries[place] = block.accept(values[first:last])
        dual = Dual(tuple(entries), (presolved.basis[:, : presolved.size] @ self.point.factor).T)
        return sums, dual

    def interval(self, metric: Floats, multipliers: Floats) -> tuple[float, float]:
        """Return the whole problem's objective and bound at an iterate of the small problem."""
        presolved, found = self.presolved, Iterate(self.small.factor_of(metric), multipliers)
        whole = presolved.lift(presolved.embed(self.factor(found)))
        objective = presolved.objective.value(whole, Workers())
        return objective, lower_bound(presolved, self.accept(found)[0])

    def _gather(self, parts: list[Floats]) -> Floats:
        return np.concatenate(parts)[self._order]

    def _scaled(self, cost: Floats) -> Floats:
        return self._transform.T @ cost @ self._transform / self.scale

    def _scatter(self) -> Floats:
        """Return the multiple of the points' scatter that costs the objective's size at M."""
        scatter, factor = self.presolved.scatter, self.point.factor
        return scatter * (self.scale / (float(np.vdot(scatter @ factor, factor)) or np.inf))

    def _coordinates(self, expected: ConstraintSum) -> tuple[Floats, Floats]:
        """Return the transform, and its inverse, that makes the forces on M even.

        It is a rotation and then a scaling, so that a Frobenius penalty stays elementwise. With
        no penalty, one more rotation makes M diagonal.
        """
        presolved, factor = self.presolved, self.point.factor
        d, regularisation = presolved.size, presolved.regularisation
        values, vectors = eigenpairs(expected.push, presolved.diagonal)
        forces = regularisation.cost + expected.pull + (vectors * np.abs(values)) @ vectors.T
        for even in presolved.even_pulls.values():
            forces += SCALING.even_share * even.pull
        if weight := regularisation.weight:
            pressure = 2 * weight * np.linalg.norm(factor.T @ factor) / np.sqrt(d)
            forces += identity(d, presolved.diagonal) * pressure
        if regularisation.strict:
            # At the optimum the push is as weak as the penalty, though the losses are not.
            forces += SCALING.least_force * self._scatter()
        if regularisation.divergence:
            root = regularisation.divergence.hessian_factor(factor @ factor.T) @ factor
            forces += root @ root.T
        values, vectors = eigenpairs(forces, presolved.diagonal)
        stretch = np.sqrt(2 * self.scale / (d * np.maximum(values, 1e-15 * values.max() or 1.0)))
        transform, inverse = vectors * stretch, (vectors / stretch).T
        if weight or presolved.diagonal:
            return transform, inverse
        axes = factor_eigenpairs(inverse @ factor, False)[1]
        return transform @ axes, axes.T @ inverse

    def _quadratic(self, inverse: Floats, proximal_weight: float) -> tuple[Floats, Floats]:
        """Return the Hessian factor and the centre of the penalty and the proximal term, as one."""
        weight, prior = self.presolved.regularisation.weight, self.presolved.regularisation.prior
        metric = self.start.factor @ self.start.factor.T
        # Damping each axis relative to its weight in M bounds the relative change of distances.
        weights = metric.diagonal()
        weights = weights + SCALING.axis_floor * max(
            weights.sum() / len(metric), SCALING.least_weight
        )
        damped = (1 + SCALING.axis_floor) * np.sqrt(proximal_weight / len(metric)) / weights
        if not weight:
            return damped, metric
        own = np.sqrt(2 * weight / self.scale) * np.square(self._transform).sum(axis=0)
        share = outer_square(own / (own + damped), self.presolved.diagonal)
        target = inverse @ prior @ inverse.T if np.ndim(prior) else 0.0
        return own + damped, share * target + (metric - share * metric)
