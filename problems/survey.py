"""Evaluate a loss term at one metric, and pick the constraints that describe it there."""

from typing import NamedTuple

import numpy as np

from .rows import AllPairs, ExplicitSet, Impostors
from .rows.listed import ConstraintSum
from .scan.embedding import Embedding
from .scan.hinge import HingeScan, scan
from .scan.maxima import largest, largest_per_anchor
from .scan.quantile import tail_level
from .scan.sampling import NO_CUTOFF, Sampling
from .support.arrays import Ints
from .support.workers import Workers
from .terms import Hinge, Largest, Loss, PointSlack
from .terms.slack_programme import optimal_slacks


class ScanResult(NamedTuple):
    """A term's exact loss and its chosen constraints; if it folds, the constraints above `level` as well."""

    loss: float
    indices: Ints
    violated: ConstraintSum | None = None
    level: float = 0.0
    cutoff: float = NO_CUTOFF
    sampling: Sampling = Sampling()


def survey(term: Loss, at: Embedding, sampling: Sampling, workers: Workers) -> ScanResult:
    """Survey a term that is not void."""
    if isinstance(term, PointSlack):
        slacks = optimal_slacks(term, at.Z, workers)
        indices = np.sort(term.rows._index_of(slacks.tightest[:, 0], slacks.tightest[:, 1]))
        return ScanResult(float(term._budgets @ slacks.values), indices)
    if isinstance(term, Hinge):
        found = fold(term, at, 0.0, sampling, workers)
        return ScanResult(found.loss, found.indices, found.violated, 0.0, found.cutoff, sampling)
    if term.per_anchor:
        values, indices = largest_per_anchor(term.rows, at, workers)
        return ScanResult(term.weight * float(values.sum()), indices)
    if term.k == 1:
        value, indices = largest(term.rows, at, sampling, workers)
        return ScanResult(term.weight * value, indices)
    level = tail_level(term.rows, term.k, at, workers, sampling.stride)
    found = fold(term, at, level, sampling, workers)
    loss = term.weight * level + found.loss
    return ScanResult(loss, found.indices, found.violated, level, found.cutoff, sampling)


def fold(
    term: Hinge | Largest, at: Embedding, level: float, sampling: Sampling, workers: Workers
) -> HingeScan:
    """Scan a term's constraints, with each one above `level` at its cap."""
    cap = term.weights if isinstance(term, Hinge) else term.weight / term.k
    return scan(term.rows, cap, at, level, sampling, workers)


def loss_at_zero(term: Loss, n_points: int) -> float:
    """Return a term's loss at M = 0, without a pass over an implicit constraint set."""
    rows = term.rows
    if isinstance(rows, ExplicitSet):
        origin = Embedding(np.zeros((n_points, 1)), np.zeros((1, 1)))
        return survey(term, origin, Sampling(), Workers()).loss
    assert isinstance(rows, AllPairs | Impostors)
    residual = 0.0 if isinstance(rows, AllPairs) and rows.similar else rows.margin
    if isinstance(term, Largest):
        groups = np.count_nonzero(np.diff(rows._starts)) if term.per_anchor else 1
        return term.weight * residual * int(groups)
    return residual * len(rows) * (float(term.weights) if isinstance(term, Hinge) else 1.0)
