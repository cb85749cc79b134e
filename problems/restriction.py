"""A problem on only the constraints that matter at one metric."""

from collections.abc import Iterator

import numpy as np

from .problem import Problem, objective_of
from .rows import DistanceSet
from .rows.distances import Embedding
from .support.arrays import Floats, Ints
from .support.diagonal import Matrix
from .support.memory import require_memory
from .terms import Hinge
from .terms.hard import Hard
from .terms.piecewise_linear import PiecewiseLinear

_BATCH = 2**18
# This covers listing a constraint, and solving with it.
_BYTES_PER_CONSTRAINT = 800


def restricted(problem: Problem, factor: Matrix, band: float, extra: float) -> Problem:
    """Keep each loss's constraints that are violated or within `band` of it, and some more.

    `band` is relative to the distances in a constraint, so 1 keeps them all.
    """
    objective, terms = objective_of(problem), list(problem.terms)
    at = objective.embedding(factor)
    for place, term in enumerate(terms):
        if isinstance(term, Hard) and term.scanned is not None and len(term.rows):
            # Its constraints bind where a hinge's do.
            terms[place] = term.on(_chosen(Hinge(term.scanned), at, band, extra))
        elif (
            isinstance(term, PiecewiseLinear)
            and isinstance(term.rows, DistanceSet)
            and len(term.rows)
        ):
            idle = place not in objective.losses  # Its weight is 0, and no list may be empty.
            terms[place] = term.on(np.arange(1) if idle else _chosen(term, at, band, extra))
    return Problem(problem.X, terms, diagonal=problem.diagonal)._described(**problem.parameters)


def _chosen(term: PiecewiseLinear, at: Embedding, band: float, extra: float) -> Ints:
    """Count the constraints that are needed, and then pick that many and the extra ones."""
    levels, needed, count = term.levels(at), 0, 0
    for _, rooms in _rooms(term, at, levels):
        needed += int(np.count_nonzero(rooms <= band))
        count = round(min(max(needed, 1) * (1 + extra), len(term.rows)))
        require_memory(
            _BYTES_PER_CONSTRAINT * count,
            f"Listing {count:,} or more constraints of {type(term).__name__}",
            "Lower extra, or use a sample of the points.",
        )
    indices, rooms = np.empty(0, np.int64), np.empty(0)
    for batch, found in _rooms(term, at, levels):
        indices, rooms = np.concatenate([indices, batch]), np.concatenate([rooms, found])
        if len(indices) > 2 * count or batch[-1] == len(term.rows) - 1:
            nearest = np.argpartition(rooms, count - 1)[:count]
            indices, rooms = indices[nearest], rooms[nearest]
    return np.sort(indices)


def _rooms(
    term: PiecewiseLinear, at: Embedding, levels: tuple[Floats, Floats]
) -> Iterator[tuple[Ints, Floats]]:
    """Yield batches of constraint numbers, with how far each is under its level, from -1 to 1."""
    for start in range(0, len(term.rows), _BATCH):
        indices = np.arange(start, min(start + _BATCH, len(term.rows)))
        listed = term.rows.take(indices)
        level = levels[0][listed.anchor] + levels[1][listed.far]
        kinks, residuals = listed.kinks(at.Z), listed.residuals(at.Z)
        near, far = kinks - listed.offset, kinks - residuals
        yield indices, (level - residuals) / (level + np.abs(listed.offset) + near + far + at.floor)
