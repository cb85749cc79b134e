"""The dual of a problem with no direction to learn, whose residuals are all constants."""

import numpy as np

from ...problems.scan.embedding import Embedding
from ...problems.support.workers import Workers
from ...problems.survey import Survey
from ...problems.terms import Hinge, Loss, PointSlack
from ...problems.terms.slack_programme import optimal_slacks
from ..dual import Dual, Multipliers
from ..presolve.presolved import Frame
from .block import Point


def dual_of_constants(frame: Frame, point: Point) -> Dual:
    """Return multipliers that weight the rows above 0."""
    entries: list[Multipliers | None] = [None] * len(frame.problem.terms)
    for place, term in frame.problem._losses.items():
        entries[place] = _subgradient(term, point.at, point.surveys[place])
    return Dual(tuple(entries), np.zeros((0, frame.problem.X.shape[1])))


def _subgradient(term: Loss, at: Embedding, found: Survey) -> Multipliers:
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
