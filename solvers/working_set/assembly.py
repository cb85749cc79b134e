"""From the terms' blocks to a well-scaled small problem, and from its solution back."""

import numpy as np

from ...problems.rows.listed import Listed, RowSum
from ...problems.support.arrays import Floats, Ints
from ...problems.terms import PointSlack
from ..dual import Dual, Multipliers
from ..presolve.presolved import Frame
from .block import Block, Kept, Point
from .subproblem import Iterate, Subproblem, used_points


class WorkingSet:
    """The small problem around one scanned point, damped to stay where its rows describe it."""

    def __init__(self, frame: Frame, point: Point, kept: dict[int, Kept], damping: float):
        self.frame, self.point = frame, point
        self.scale = max(point.objective, 1e-9 * frame.problem._objective_at_zero)
        losses = frame.problem._losses
        point_slacks_last = sorted(losses, key=lambda k: isinstance(losses[k], PointSlack))
        self.blocks = {k: Block(frame, point, k, kept.get(k)) for k in point_slacks_last}
        blocks, zero = list(self.blocks.values()), RowSum.zero(frame.size)

        orders, lengths = zip(*(block.runs() for block in blocks), strict=True)
        self._offsets = np.cumsum([0, *(len(block.indices) for block in blocks)])
        self._order = np.concatenate([a + b for a, b in zip(orders, self._offsets, strict=False)])
        self._transform, inverse = self._coordinates(sum((b.expected_sum() for b in blocks), zero))
        multipliers = self._gather([block.multipliers * block.counts for block in blocks])
        self.start = Iterate(inverse @ point.factor, multipliers / self.scale)

        X, rows = used_points(
            frame.points, Listed.join([b.rows for b in blocks]).select(self._order)
        )
        unlisted = sum((block.unlisted for block in blocks), zero)
        sizes = self._gather([block.sizes for block in blocks])
        sizes += 1e-3 * sizes.sum() / max(len(sizes), 1)
        # Where a margin is all but hard, the objective limits the multipliers long before caps.
        typical = self._gather([block.typical() for block in blocks]) / self.scale
        typical = np.minimum(typical, 4 / (sizes * (1 + frame.size)))
        self.start = Iterate(self.start.factor, np.minimum(self.start.multipliers, 2 / sizes))
        ends, point_budgets = _point_slacks(blocks)
        stiffness, centre = self._quadratic(inverse, damping)
        budgets = np.repeat([block.budget for block in blocks], list(map(len, lengths)))
        self.small = Subproblem(
            X=X @ self._transform,
            rows=rows,
            caps=self._gather([block.caps * block.counts for block in blocks]) / self.scale,
            typical=typical,
            sizes=sizes,
            reach=np.maximum(sizes, self._gather([block.reach for block in blocks])),
            starts=np.cumsum(np.concatenate([[0], *lengths])),
            budgets=budgets / self.scale,
            ends=ends,
            point_budgets=point_budgets / self.scale,
            cost=self._scaled(frame.cost + unlisted.pull - unlisted.push),
            pull=self._scaled(frame.cost + unlisted.pull),
            even_pull=self._scaled(sum(frame.even_pulls.values(), zero).pull),
            stiffness=stiffness,
            centre=centre,
            penalised=bool(frame.penalty[0]),
            diagonal=frame.problem.diagonal,
        )

    def __len__(self) -> int:
        return len(self._order)

    def factor(self, found: Iterate) -> Floats:
        """Return a solution's factor in the frame's coordinates."""
        return self._transform @ found.factor

    def accept(self, found: Iterate) -> tuple[dict[int, RowSum], Dual]:
        """Return valid multipliers for the whole problem, as each term's sum and as a dual."""
        frame, sums = self.frame, {}
        values = np.zeros(self._offsets[-1])
        values[self._order] = found.multipliers * self.scale
        entries: list[Multipliers | None] = [None] * len(frame.problem.terms)
        for k, (place, block) in enumerate(self.blocks.items()):
            sums[place], entries[place] = block.accept(
                values[self._offsets[k] : self._offsets[k + 1]]
            )
        dual = Dual(tuple(entries), (frame.basis[:, : frame.size] @ self.point.factor).T)
        return sums, dual

    def _gather(self, parts: list[Floats]) -> Floats:
        return np.concatenate(parts)[self._order]

    def _scaled(self, cost: Floats) -> Floats:
        cost = self._transform.T @ cost @ self._transform / self.scale
        return np.diag(np.diag(cost)) if self.frame.problem.diagonal else cost

    def _coordinates(self, expected: RowSum) -> tuple[Floats, Floats]:
        """Return the transform, and its inverse, that makes the forces on M even.

        It is a rotation and then a scaling, so that a Frobenius penalty stays elementwise. With
        no penalty, one more rotation makes M diagonal.
        """
        frame, factor = self.frame, self.point.factor
        d, weight = frame.size, frame.penalty[0]
        values, vectors = np.linalg.eigh(expected.push)
        forces = frame.cost + expected.pull + (vectors * np.abs(values)) @ vectors.T
        for even in frame.even_pulls.values():
            forces += 0.3 * even.pull
        if weight:
            forces += np.eye(d) * 2 * weight * np.linalg.norm(factor.T @ factor) / np.sqrt(d)
        diagonal = frame.problem.diagonal
        values, vectors = (np.diag(forces), np.eye(d)) if diagonal else np.linalg.eigh(forces)
        stretch = np.sqrt(2 * self.scale / (d * np.maximum(values, 1e-15 * values.max() or 1.0)))
        transform, inverse = vectors * stretch, (vectors / stretch).T
        if weight or diagonal:
            return transform, inverse
        scaled = inverse @ factor
        axes = np.linalg.eigh(scaled @ scaled.T)[1]
        return transform @ axes, axes.T @ inverse

    def _quadratic(self, inverse: Floats, damping: float) -> tuple[Floats, Floats]:
        """Return the stiffness and the centre of the penalty and the damping, as one term."""
        weight, prior, _ = self.frame.penalty
        metric = self.start.factor @ self.start.factor.T
        # Damping each axis relative to its weight in M bounds the relative change of distances.
        weights = np.diag(metric) + 0.3 * max(np.trace(metric) / len(metric), 0.1)
        damped = 1.3 * np.sqrt(damping / len(metric)) / weights
        if not weight:
            return damped, metric
        own = np.sqrt(2 * weight / self.scale) * np.square(self._transform).sum(axis=0)
        share = np.outer(own / (own + damped), own / (own + damped))
        return own + damped, share * (inverse @ prior @ inverse.T) + (1 - share) * metric


def _point_slacks(blocks: list[Block]) -> tuple[Ints, Floats]:
    """Return the two slacks of each row that has them, and the budget of each slack in use."""
    ends, budgets = np.empty((0, 2), np.int64), np.empty(0)
    for block in blocks:
        if isinstance(block.term, PointSlack):
            pairs = np.column_stack([block.rows.anchor, block.rows.far])
            points, local = np.unique(pairs, return_inverse=True)
            ends = np.vstack([ends, local.reshape(-1, 2) + len(budgets)])
            budgets = np.concatenate([budgets, block.term._budgets[points]])
    return ends, budgets
