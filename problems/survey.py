"""Evaluate a loss term at one metric, and pick the rows that describe it there."""

from typing import NamedTuple

import numpy as np

from .rows import AllPairs, ExplicitRows, Impostors
from .rows.listed import RowSum
from .scan.embedding import Embedding
from .scan.hinge import Scan, scan
from .scan.maxima import largest, largest_per_anchor
from .scan.quantile import tail_level
from .scan.sampling import NO_CUTOFF, Sampling
from .support.arrays import Ints
from .support.workers import Workers
from .terms import Hinge, Largest, Loss, PointSlack
from .terms.slack_programme import optimal_slacks


class Survey(NamedTuple):
    """A term's exact loss and its chosen rows; if it folds, the rows above `level` as well."""

    loss: float
    indices: Ints
    violated: RowSum | None = None
    level: float = 0.0
    cutoff: float = NO_CUTOFF
    sampling: Sampling = Sampling()


def survey(term: Loss, at: Embedding, sampling: Sampling, workers: Workers) -> Survey:
    """Survey a term that is not void."""
    if isinstance(term, PointSlack):
        slacks = optimal_slacks(term, at.Z, workers)
        indices = np.sort(term.rows._index_of(slacks.tightest[:, 0], slacks.tightest[:, 1]))
        return Survey(float(term._budgets @ slacks.values), indices)
    if isinstance(term, Hinge):
        found = fold(term, at, 0.0, sampling, workers)
        return Survey(found.loss, found.indices, found.violated, 0.0, found.cutoff, sampling)
    if term.per_anchor:
        values, indices = largest_per_anchor(term.rows, at, workers)
        return Survey(term.weight * float(values.sum()), indices)
    if term.k == 1:
        value, indices = largest(term.rows, at, sampling, workers)
        return Survey(term.weight * value, indices)
    level = tail_level(term.rows, term.k, at, workers, sampling.stride)
    found = fold(term, at, level, sampling, workers)
    loss = term.weight * level + found.loss
    return Survey(loss, found.indices, found.violated, level, found.cutoff, sampling)


def fold(
    term: Hinge | Largest, at: Embedding, level: float, sampling: Sampling, workers: Workers
) -> Scan:
    """Scan a term's rows, with each one above `level` at its cap."""
    cap = term.weights if isinstance(term, Hinge) else term.weight / term.k
    return scan(term.rows, cap, at, level, sampling, workers)


def loss_at_zero(term: Loss, n_rows: int) -> float:
    """Return a term's loss at M = 0, without a pass over an implicit row set."""
    rows = term.rows
    if isinstance(rows, ExplicitRows):
        origin = Embedding(np.zeros((n_rows, 1)), np.zeros((1, 1)))
        return survey(term, origin, Sampling(), Workers()).loss
    assert isinstance(rows, AllPairs | Impostors)
    residual = 0.0 if isinstance(rows, AllPairs) and rows.similar else rows.margin
    if isinstance(term, Largest):
        groups = np.count_nonzero(np.diff(rows._starts)) if term.per_anchor else 1
        return term.weight * residual * int(groups)
    return residual * len(rows) * (float(term.weights) if isinstance(term, Hinge) else 1.0)
