"""Where a solve starts: a warm start, or the best multiple of a few simple metrics."""

from typing import NamedTuple

import numpy as np

from ...problems.support.arrays import Floats
from ...problems.support.diagonal import Matrix, dense, identity
from ...problems.support.multiples import best_multiple
from ...problems.support.psd import blend, diagonal_factor, positive_factor, triangular_root
from ...problems.support.workers import Workers
from ..dual import Dual, Multipliers, distinct
from ..presolve.presolved import Presolved
from ..result import PredictedStart, Result, low_rank_of
from .choice import Kept
from .settings import SCALING, START

WarmStart = Result | Floats | None


class Start(NamedTuple):
    """A (size, r) factor, constraints known to matter, and about the relative distance to go."""

    factor: Matrix
    kept: dict[int, Kept]
    distance: float


def starting_point(
    presolved: Presolved, warm: WarmStart, known: Dual | None, workers: Workers
) -> Start:
    """Choose the start. `known` is the warm start's dual, if it is of the same constraints."""
    if presolved.size == 0:
        return Start(np.zeros((0, 0)), {}, 1.0)
    if not presolved.objective.constraint_count:
        return Start(presolved.unconstrained, {}, 1.0)
    kept = {} if known is None else _active_constraints(presolved, known)
    # At M = 0 no constraint is near its kink, which says nothing of the way to go.
    if warm is None or not (factor := warm_factor(presolved, warm)).any():
        return Start(_cold_start(presolved, workers), kept, 1.0)
    if not is_in_domain(presolved, factor, workers):
        return Start(
            blend(factor, _cold_start(presolved, workers), 0.5, presolved.diagonal), kept, 1.0
        )
    distance = warm.distance if isinstance(warm, PredictedStart) else START.warm_distance
    return Start(factor, kept, distance)


def warm_factor(presolved: Presolved, warm: Result | Floats) -> Matrix:
    """Return a caller's start as a (size, r) factor, with no more columns than rows."""
    if presolved.diagonal:
        factor = diagonal_factor(np.diag(warm.metric if isinstance(warm, Result) else warm))
    elif isinstance(warm, Result):
        factor = low_rank_of(warm).components(warm.rank).T
    else:
        factor = presolved.objective.factor(warm)
    factor = presolved.pull_back(factor)
    factor = factor[:, np.flatnonzero(factor.any(axis=0))]
    return triangular_root(dense(factor).T).T if factor.shape[1] > presolved.size else factor


def is_in_domain(presolved: Presolved, factor: Matrix, workers: Workers) -> bool:
    """Whether the objective is finite. Only smooth losses of listed pairs can be infinite."""
    listed = (loss for loss in presolved.losses.values() if loss.smooth and not loss.scanned)
    losses = sum(loss.evaluate(presolved.points, factor, workers) for loss in listed)
    return presolved.regularisation.value(factor) + losses < np.inf


def _active_constraints(presolved: Presolved, dual: Dual) -> dict[int, Kept]:
    """Return a dual's multipliers, and the constraints that a scan would not find again."""
    kept = {}
    for place, loss in presolved.losses.items():
        indices, values = distinct(dual.terms[place], loss.row_count)
        least = np.inf if loss.folds else SCALING.least_multiplier * values.max(initial=0.0)
        kept[place] = Kept(indices[values > least], Multipliers(indices, values))
    return kept


def _cold_start(presolved: Presolved, workers: Workers) -> Matrix:
    """Compare a few shapes, each at its best multiple."""
    regularisation, diagonal = presolved.regularisation, presolved.diagonal
    shapes = [identity(presolved.size, diagonal)]
    if not isinstance(regularisation.prior, float) and presolved.unconstrained.size:
        shapes.append(presolved.unconstrained)
    elif not regularisation.strict and regularisation.root.size and not diagonal:
        # Targets are usually near in the caller's own metric, which whitening may spoil.
        own = presolved.pull_back(identity(len(presolved.basis), True))
        shapes.append(positive_factor(dense(own @ own.T)))
    found = (_at_best_multiple(presolved, shape, workers) for shape in shapes)
    return min(found, key=lambda each: each[0])[1]


def _at_best_multiple(
    presolved: Presolved, shape: Matrix, workers: Workers
) -> tuple[float, Matrix]:
    """Walk downhill from where half of the constraints are violated."""
    rays = [loss.along(presolved, shape, workers) for loss in presolved.losses.values()]
    bends = [bend for ray in rays for bend in ray.bends] or [1.0]

    def value(multiple: float) -> float:
        regularisation = presolved.regularisation.value(np.sqrt(multiple) * shape)
        return regularisation + sum(ray.value(multiple) for ray in rays)

    # The last bend may be outside a smooth loss's domain.
    first = max(bends) if value(max(bends)) < np.inf else min(bends, key=value)
    limits = START.least_multiple * min(bends), np.inf
    least, multiple = best_multiple(value, first, START.walk, limits)
    return least, np.sqrt(multiple) * shape
