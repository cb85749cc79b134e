"""From a scan to a small problem, and from its multipliers back to a bound for the whole.

Each row is dropped, folded at its cap into a linear term, or listed. A listed row may stand
for several, if it was sampled; the linear term is corrected so that the small problem has the
true subgradient at the scanned metric. Its solution gives valid multipliers to the extent that
only rows which stand for themselves change state, and so it does once the steps are short.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..problems.arrays import Floats, Ints
from ..problems.listed import Listed, RowSum
from ..problems.scan.distances import distances
from ..problems.scan.embedding import Embedding
from ..problems.scan.hinge import measure
from ..problems.scan.sampling import inverse_chances
from ..problems.survey import Survey
from ..problems.terms import Hinge, Largest, Loss, PointSlack, caps
from .bound import lower_bound
from .certificate import admissible, term_sum
from .dual import Dual, Multipliers
from .presolve import Frame
from .subproblem import Iterate, Subproblem


class Point(NamedTuple):
    """A metric in the frame's coordinates, with what the scans found there."""

    factor: Floats
    at: Embedding
    objective: float
    surveys: dict[int, Survey]
    half_life: float


@dataclass
class Block:
    """One loss term's listed rows."""

    term: Loss
    indices: Ints
    rows: Listed
    caps: Floats
    counts: Floats  # How many rows each stands for
    residuals: Floats  # At the scanned metric, less the level
    folded: RowSum | None  # All rows above the level there, listed or not
    level: float
    multipliers: Floats  # The latest valid ones

    @property
    def at_cap(self) -> Floats:
        """What the folded sum already holds of each listed row."""
        return self.caps * (self.residuals > 0) * (self.folded is not None)


def choose_rows(frame: Frame, point: Point, place: int, earlier: Multipliers | None) -> Block:
    """List a term's surveyed rows, and the earlier rows that it is told to keep."""
    term, found = frame.problem._losses[place], point.surveys[place]
    indices = found.indices if earlier is None else np.union1d(found.indices, earlier.indices)
    rows = term.rows.take(indices)
    if frame.islands is not None:
        indices, rows = indices[frame.inside(rows)], rows.select(frame.inside(rows))
    residuals, nearness = measure(rows, point.at, found.level)
    limits, counts = caps(term, indices), np.ones(len(indices))
    folded, multipliers = None, np.zeros(len(indices))
    if found.violated is not None:
        folded, multipliers = frame.restrict(found.violated), limits * (residuals > 0)
        counts = inverse_chances(nearness, found.cutoff, point.half_life)
    if earlier is not None:
        _, here, there = np.intersect1d(indices, earlier.indices, True, return_indices=True)
        counts[here], multipliers[here] = 1.0, np.minimum(earlier.values[there], limits[here])
    return Block(term, indices, rows, limits, counts, residuals, folded, found.level, multipliers)


class WorkingSet:
    """The small problem around one scanned point."""

    def __init__(self, frame: Frame, point: Point, blocks: dict[int, Block], damping: float):
        self.frame, self.point = frame, point
        # Rows that use point slacks come last.
        self.blocks = dict(sorted(blocks.items(), key=lambda b: isinstance(b[1].term, PointSlack)))
        self.scale = max(point.objective, 1e-9 * frame.problem._objective_at_zero)
        self._arrange(damping)

    @property
    def count(self) -> int:
        return len(self._order)

    def accept(self, found: Iterate) -> tuple[Floats, float, Dual]:
        """Return a solution's factor in the frame, with its bound and the multipliers of that."""
        frame, sums = self.frame, {}
        values = np.zeros(sum(len(block.indices) for block in self.blocks.values()))
        values[self._order] = found.multipliers * self.scale
        entries: list[Multipliers | None] = [None] * len(frame.problem.terms)
        for place, block in self.blocks.items():
            own, values = np.split(values, [len(block.indices)])
            at_cap = block.at_cap
            own = admissible(block.term, block.rows, own - (block.counts - 1) * at_cap, block.caps)
            change = block.rows.weighted_sum(frame.points, own - at_cap)
            sums[place] = term_sum(block.term, block.folded or RowSum.zero(frame.size), change)
            block.multipliers = own
            entries[place] = Multipliers(block.indices, own, block.level if block.folded else None)
        dual = Dual(tuple(entries), (frame.basis[:, : frame.size] @ self.point.factor).T)
        return self._transform @ found.factor, lower_bound(frame, sums), dual

    def _arrange(self, damping: float) -> None:
        frame, blocks = self.frame, list(self.blocks.values())
        fixed, runs, budgets, typical, offset = RowSum.zero(frame.size), [], [], [], 0
        ends, point_budgets = np.empty((0, 2), np.int64), np.empty(0)
        order = []
        for block in blocks:
            term, m = block.term, len(block.indices)
            rest = RowSum.zero(frame.size)
            if block.folded is not None:
                rest = block.folded + block.rows.weighted_sum(frame.points, -block.at_cap * block.counts)
                fixed += rest
            own, lengths, budget = np.arange(m), np.array([m]), np.inf
            usual = block.caps * block.counts
            if isinstance(term, Largest):
                budget = term.weight - rest.mass
                if term.per_anchor:
                    own = np.argsort(block.rows.anchor, kind="stable")
                    lengths = np.unique(block.rows.anchor, return_counts=True)[1]
                else:
                    usual = np.minimum(usual, budget / (1 + frame.size))
            elif isinstance(term, PointSlack):
                pairs = np.column_stack([block.rows.anchor, block.rows.far])
                ends = np.vstack([ends, pairs + len(point_budgets)])
                point_budgets = np.concatenate([point_budgets, term._budgets])
                usual = np.minimum(term._budgets[pairs[:, 0]], term._budgets[pairs[:, 1]]) / 2
            typical.append(usual)
            if m and budget > 1e-9 * block.caps[0]:
                order.append(own + offset)
                runs.append(lengths)
                budgets.append(np.full(len(lengths), budget))
            offset += m
        self._order = order = np.concatenate([np.empty(0, np.int64), *order])

        rows = Listed.join([block.rows for block in blocks]).select(order)
        limits = np.concatenate([b.caps * b.counts for b in blocks])[order]
        multipliers = np.concatenate([b.multipliers * b.counts for b in blocks])[order]
        Z = self.point.at.Z
        sizes = np.maximum(np.abs(rows.offset), distances(Z, rows.anchor, rows.near))
        sizes = sizes + np.where(rows.pulls, 0, np.minimum(np.abs(rows.offset), sizes - np.abs(rows.offset)))
        sizes += 1e-3 * sizes.mean() + self.point.at.floor if len(sizes) else 0

        listed = rows.weighted_sum(frame.points, multipliers)
        pull = listed.pull
        for place, block in self.blocks.items():
            if isinstance(block.term, Largest) and block.folded is None and not block.multipliers.any() and len(block.indices):
                pull = pull + block.rows.weighted_sum(frame.points, np.full(len(block.indices), block.term.weight / len(block.indices))).pull
        transform, inverse = self._coordinates(frame.cost + fixed.pull + pull, fixed.push + listed.push)
        self._transform = transform
        factor = inverse @ self.point.factor
        metric = factor @ factor.T
        weight, prior, _ = frame.penalty
        d = frame.size
        stiffness, centre = np.zeros(d), metric
        damp = np.sqrt(damping / max(np.vdot(metric, metric), d))
        if weight:
            own = np.sqrt(2 * weight / self.scale) * np.square(transform).sum(axis=0)
            stiffness = own + damp
            share = np.outer(own / stiffness, own / stiffness)
            centre = share * (inverse @ prior @ inverse.T) + (1 - share) * metric
        else:
            stiffness += damp

        def convert(matrix: Floats) -> Floats:
            matrix = transform.T @ matrix @ transform / self.scale
            return np.diag(np.diag(matrix)) if frame.problem.diagonal else matrix

        used = np.zeros(len(Z), bool)
        used[rows.anchor] = used[rows.near] = used[rows.far] = True
        local = np.cumsum(used) - 1
        slacks, ends = np.unique(ends, return_inverse=True)
        self.small = Subproblem(
            X=frame.points[used] @ transform,
            rows=Listed(local[rows.anchor], local[rows.near], local[rows.far], rows.offset),
            caps=limits / self.scale,
            typical=np.concatenate(typical)[order] / self.scale,
            sizes=sizes,
            starts=np.cumsum(np.concatenate([[0], *runs])),
            budgets=np.concatenate([np.empty(0), *budgets]) / self.scale,
            ends=ends.reshape(-1, 2),
            point_budgets=point_budgets[slacks] / self.scale,
            cost=convert(frame.cost + fixed.pull - fixed.push),
            pull=convert(frame.cost + fixed.pull),
            stiffness=stiffness,
            centre=centre,
            penalised=bool(weight),
            diagonal=frame.problem.diagonal,
        )
        self.start = Iterate(factor, multipliers / self.scale)

    def _coordinates(self, pull: Floats, push: Floats) -> tuple[Floats, Floats]:
        frame = self.frame
        weight, prior, _ = frame.penalty
        d = frame.size
        even = sum((total.pull for total in frame.even_pulls.values()), np.zeros((d, d)))
        size = pull + 1e-2 * even
        if True:
            values, vectors = np.linalg.eigh(push)
            size = size + (vectors * np.abs(values)) @ vectors.T
            size += np.eye(d) * 2 * weight * np.linalg.norm(self.point.factor.T @ self.point.factor) / np.sqrt(d)
        if frame.problem.diagonal:
            values, vectors = np.diag(size), np.eye(d)
        else:
            values, vectors = np.linalg.eigh(size)
        values = np.maximum(values, 1e-15 * values.max() or 1.0)
        scale = np.sqrt(2 * self.scale / (d * values))
        return vectors * scale, (vectors / scale).T
