"""The dual of a problem with no direction to learn, whose residuals are all constants."""

import numpy as np

from ...problems.scan.embedding import Embedding
from ...problems.support.workers import Workers
from ...problems.survey import ScanResult
from ...problems.terms import Hinge, Loss, PointSlack
from ...problems.terms.slack_programme import optimal_slacks
from ..dual import Dual, Multipliers
from ..presolve.presolved import Presolved
from .block import Visit


def dual_of_constants(presolved: Presolved, point: Visit) -> Dual:
    """Return multipliers that weight the constraints above 0."""
    entries: list[Multipliers | None] = [None] * len(presolved.problem.terms)
    for place, term in presolved.problem._losses.items():
        entries[place] = _subgradient(term, point.at, point.surveys[place])
    return Dual(tuple(entries), np.zeros((0, presolved.problem.X.shape[1])))


def _subgradient(term: Loss, at: Embedding, found: ScanResult) -> Multipliers:
    """Return multipliers under which a term's constraints add up to its loss at a surveyed point."""
    if isinstance(term, PointSlack):
        slacks = optimal_slacks(term, at.Z, Workers())
        return Multipliers(term.rows._index_of(*slacks.pairs.T), slacks.multipliers)
    constraints = term.rows.take(found.indices)
    residuals = constraints.residuals(at.Z)
    if isinstance(term, Hinge):
        return Multipliers(found.indices[:0], residuals[:0], 0.0)
    if found.violated is not None:
        # Constraints tied with the level are folded too, and then all are scaled into the budget.
        return Multipliers(found.indices[:0], residuals[:0], found.level * (1 - 1e-12))
    groups = constraints.anchor * term.per_anchor
    order = np.lexsort((-residuals, groups))
    leaders = order[np.diff(groups[order], prepend=-1) > 0]
    return Multipliers(found.indices[leaders], np.where(residuals[leaders] > 0, term.weight, 0.0))
