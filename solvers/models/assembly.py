"""From the terms' blocks to a well-scaled small problem, and from its solution back."""

from collections.abc import Iterator
from functools import reduce
from itertools import accumulate, pairwise
from operator import add

import numpy as np

from ...problems.maps.linear_map import MapInBasis
from ...problems.rows.listed import ConstraintSum, Listed
from ...problems.support.arrays import Floats
from ...problems.support.diagonal import Matrix, identity, inner, norm, outer_square
from ...problems.support.psd import eigenpairs, factor_eigenpairs
from ...problems.support.workers import Workers
from ..certificate.bound import lower_bound
from ..dual import Dual, DualAt, Multipliers
from ..linalg.projection import NO_POINT_SLACKS
from ..presolve.presolved import Presolved
from .block import Block, Coordinates, Group
from .choice import NOTHING_KEPT, Kept, Linearisation
from .settings import SCALING
from .subproblem import Iterate, Subproblem

_LEAST_SCALE = 1e-100  # Of the objective's usual size. The square of a lesser unit would overflow.


class Assembly:
    """The small problem around one scanned metric, held by a proximal term to where it is true.

    `first` is the factor at which the solve started.
    """

    def __init__(
        self, presolved: Presolved, point: Linearisation, kept: dict[int, Kept], first: Matrix
    ):
        self.presolved, self._first, self._factor = presolved, first, point.factor
        magnitude = presolved.objective.magnitude
        self.scale = point.objective if point.objective > _LEAST_SCALE * magnitude else magnitude
        self.blocks = [
            Block(presolved, point, k, kept.get(k, NOTHING_KEPT)) for k in presolved.losses
        ]

    def small_problem(
        self, proximal_weight: float, dual_margin: float, tol: float, gap: float, lists_all: bool
    ) -> tuple[Subproblem, Iterate]:
        """Return the small problem and its start. With `lists_all`, no constraint is left out.

        A weak penalty gives a bound only if the dual slack matrix is PSD almost to rounding. Taking
        `dual_margin` times the objective off the cost leaves that room, at as much of the gap.
        """
        presolved, regularisation = self.presolved, self.presolved.regularisation
        expected = [block.expected_sum() for block in self.blocks]
        self._transform, inverse = self._coordinates(reduce(add, expected))
        sizes = np.concatenate([[], *(k.choice.sizes for k in self.blocks if k.choice)])
        least = SCALING.least_size * sizes.sum() / max(len(sizes), 1)
        coordinates = Coordinates(self._transform, inverse @ self._factor, self.scale, least)
        cost = pull = regularisation.cost
        self._groups: list[tuple[Block, Group]] = []
        for block, guess in zip(self.blocks, expected, strict=True):
            group, unlisted = block.group(coordinates)
            cost = cost + unlisted.pull - unlisted.push
            pull = pull + (unlisted if block.choice else guess).pull
            self._groups.append((block, group))
        self._groups.sort(key=_layout)
        groups = [group for _, group in self._groups]
        self._starts = starts = [0, *accumulate(len(group.rows.units) for group in groups)]
        multipliers, sizes, reach, typical, bounds = np.concatenate([k.by_row for k in groups], 1)
        hessian_factor, centre = self._quadratic(coordinates.factor, inverse, proximal_weight)
        divergence = regularisation.divergence
        self.small = Subproblem(
            *self._rows([group.rows for group in groups]),
            losses=[(slice(*starts[k : k + 2]), g.loss) for k, g in enumerate(groups) if g.loss],
            unsampled=sum(len(g.rows.units) for block, g in self._groups if not block.choice),
            bounds=bounds,
            typical=typical,
            sizes=sizes,
            reach=reach,
            starts=np.concatenate([[0], *(group.lengths for group in groups)]).cumsum(),
            budgets=np.concatenate([group.budgets for group in groups]),
            point_slacks=sum((group.point_slacks for group in groups), NO_POINT_SLACKS),
            cost=self._scaled(cost - dual_margin * self._scatter() if dual_margin else cost),
            pull=self._scaled(pull),
            even_pull=self._scaled(sum(self._even_pulls(), 0 * cost)),
            hessian_factor=hessian_factor,
            centre=centre,
            penalised=regularisation.strict,
            divergence=divergence and divergence.in_basis(self._transform, 1 / self.scale),
            diagonal=presolved.diagonal,
            tol=tol,
            gap=gap,
            lists_all=lists_all or starts[-1] == presolved.objective.constraint_count,
        )
        return self.small, Iterate(coordinates.factor, multipliers)

    def accept(self, found: Iterate) -> Matrix:
        """Take a solution's multipliers, and return its factor in the presolved coordinates."""
        for (block, _), (first, last) in zip(self._groups, pairwise(self._starts), strict=True):
            block.update(found.multipliers[first:last])
        return self._transform @ found.factor

    def bound(self) -> tuple[float, Dual]:
        """Return the whole problem's bound from the blocks' multipliers, and their dual."""
        presolved, sums = self.presolved, {}
        entries: list[Multipliers | None] = [None] * len(presolved.problem.terms)
        for block in self.blocks:
            sums[block.place], entries[block.place] = block.minorant()
        reference = presolved.basis[:, : presolved.size] @ self._factor
        return lower_bound(presolved, sums), DualAt(tuple(entries), reference)

    def interval(self, metric: Matrix, multipliers: Floats) -> tuple[float, float]:
        """Return the whole problem's objective and bound at an iterate of the small problem."""
        factor = self.accept(Iterate(self.small.factor_of(metric), multipliers))
        whole = self.presolved.lift(self.presolved.embed(factor))
        return self.presolved.objective.value(whole, Workers()), self.bound()[0]

    def _rows(self, parts: list[MapInBasis]) -> tuple[Floats, Listed, Floats]:
        """Return the points, the constraints and the matrices of all groups together."""
        data = self.presolved.points
        on_data = Listed.join([rows.constraints for rows in parts if rows.points is data])
        X, on_data = on_data.on_own_points(data)
        points, constraints = [X @ self._transform], []
        for rows in (rows for rows in parts if rows.points is not data):
            first, (anchor, near, far, offset) = sum(map(len, points)), rows.constraints
            constraints.append(Listed(anchor + first, near + first, far + first, offset))
            points.append(rows.points)
        matrices = -np.concatenate([rows.matrices for rows in parts])
        return np.concatenate(points), Listed.join([*constraints, on_data]), matrices

    def _scaled(self, cost: Matrix) -> Matrix:
        return self._transform.T @ cost @ self._transform / self.scale

    def _scatter(self) -> Matrix:
        """Return the multiple of the points' scatter that costs the objective's size at M."""
        scatter, factor = self.presolved.scatter, self._factor
        cost = float(inner(scatter @ factor, factor))  # Rounding can make it negative.
        return scatter * (self.scale / cost if cost > 0 else 0.0)

    def _even_pulls(self) -> Iterator[Matrix]:
        """Yield each term's pull under even multipliers. A penalty's may far outweigh the rest."""
        factor = self._factor
        for place, even in self.presolved.even_pulls.items():
            if self.presolved.losses[place].sampled:
                yield even.pull
            else:
                yield even.pull / max(float(inner(even.pull @ factor, factor)) / self.scale, 1.0)

    def _coordinates(self, expected: ConstraintSum) -> tuple[Matrix, Matrix]:
        """Return the transform, and its inverse, that makes the terms' gradients about isotropic.

        It is a rotation and then a scaling, so that a Frobenius penalty stays elementwise. With
        no penalty, one more rotation makes M diagonal.
        """
        presolved, factor = self.presolved, self._factor
        d, regularisation = presolved.size, presolved.regularisation
        values, vectors = eigenpairs(expected.push, presolved.diagonal)
        gradients = regularisation.cost + expected.pull + (vectors * np.abs(values)) @ vectors.T
        for even in self._even_pulls():
            gradients += SCALING.even_share * even
        if weight := regularisation.weight:
            slope = 2 * weight * norm(factor.T @ factor) / np.sqrt(d)
            gradients += identity(d, presolved.diagonal) * slope
        if regularisation.strict or not all(block.choice for block in self.blocks):
            # At the optimum the push is as weak as the penalty, though the losses are not.
            gradients += SCALING.least_gradient * self._scatter()
        if presolved.objective.names_directions and not regularisation.strict:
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


def _layout(entry: tuple[Block, Group]) -> tuple[bool, ...]:
    """Order a small problem's rows: matrices, other whole losses, samples, and point slacks."""
    block, group = entry
    return not len(group.rows.matrices), bool(block.choice), bool(len(group.point_slacks.ends))
