"""Where a solve starts: a warm start, or the best multiple of a few simple metrics."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ...problems.rows.distances import distances
from ...problems.support.arrays import Floats
from ...problems.support.diagonal import Matrix, dense, identity
from ...problems.support.psd import blend, diagonal_factor, positive_factor, triangular_root
from ...problems.support.workers import Workers
from ...problems.terms.loss import PiecewiseLinear
from ..dual import Dual, Multipliers, distinct
from ..monitor.monitor import Monitor
from ..presolve.presolved import Presolved
from ..result import Result, low_rank_of
from .block import Kept
from .predictor import PredictedStart
from .settings import SCALING, START


class _Line(NamedTuple):
    """A term's pilot sample along the ray M = t * shape, where its residuals are linear in t."""

    term: PiecewiseLinear
    offset: Floats
    slope: Floats
    weights: Floats

    def loss(self, multiple: float) -> float:
        excess = np.maximum(self.offset + multiple * self.slope, 0)
        if self.term.budget < np.inf and not self.term.per_anchor:
            tail = (
                self.term.folds * self.term.budget / (float(self.term.bound) * len(self.term.rows))
            )
            count = max(1, round(tail * len(excess)))
            excess.partition(-count)
            return self.term.budget * float(excess[-count:].sum()) / count
        return float(self.weights @ excess)


class Start(NamedTuple):
    """A (size, r) factor, constraints known to matter, and about the relative distance to go."""

    factor: Matrix
    kept: dict[int, Kept]
    distance: float


def starting_point(presolved: Presolved, monitor: Monitor) -> Start:
    """Choose the start."""
    problem, warm = presolved.problem, monitor.options.warm_start
    if presolved.size == 0:
        return Start(np.zeros((0, 0)), {}, 1.0)
    if not presolved.objective.constraint_count:
        return Start(presolved.unconstrained, {}, 1.0)
    if warm is None:
        return Start(_cold_start(presolved, monitor.workers), {}, 1.0)

    if problem.diagonal:
        factor = diagonal_factor(np.diag(warm.metric if isinstance(warm, Result) else warm))
    elif isinstance(warm, Result):
        factor = low_rank_of(warm).components(warm.rank).T
    else:
        factor = presolved.objective.factor(warm)
    factor = presolved.pull_back(factor)
    factor = factor[:, np.flatnonzero(factor.any(axis=0))]
    if factor.shape[1] > presolved.size:  # With the free directions it would pass p columns.
        factor = triangular_root(dense(factor).T).T
    kept = {}
    if isinstance(warm, Result) and warm.fingerprint == monitor.fingerprint:
        kept = _active_constraints(presolved, warm.dual)
    if not factor.any():  # No constraint is near its kink, which says nothing of the way to go.
        return Start(_cold_start(presolved, monitor.workers), kept, 1.0)
    smooth = presolved.objective.smooth_losses.values()
    losses = sum(term.value(presolved.points, factor, monitor.workers) for term in smooth)
    if presolved.regularisation.value(factor) + losses == np.inf:
        return Start(
            blend(factor, _cold_start(presolved, monitor.workers), 0.5, problem.diagonal), kept, 1.0
        )
    distance = warm.distance if isinstance(warm, PredictedStart) else START.warm_distance
    return Start(factor, kept, distance)


def _active_constraints(presolved: Presolved, dual: Dual) -> dict[int, Kept]:
    """Return a dual's multipliers, and the constraints that a scan would not find again."""
    kept = {}
    for place, term in presolved.losses.items():
        if (given := dual.terms[place]) is not None:
            indices, values = distinct(given, len(term.rows))
            least = np.inf if term.folds else SCALING.least_multiplier * values.max(initial=0.0)
            kept[place] = Kept(indices[values > least], Multipliers(indices, np.maximum(values, 0)))
    for place in presolved.objective.matrix_losses:
        if (given := dual.terms[place]) is not None:
            kept[place] = Kept(given.indices, given)
    return kept


def _cold_start(presolved: Presolved, workers: Workers) -> Matrix:
    """Compare the shapes, each at its best multiple, on a seeded sample of the constraints."""
    rng = np.random.default_rng(0)
    pilots = []
    for term in presolved.losses.values():
        total = len(term.rows)
        count = min(max(total // START.constraints_per_pilot, START.pilots[0]), START.pilots[1])
        indices = np.sort(rng.integers(total, size=count)) if count < total else np.arange(total)
        constraints = term.rows.take(indices)
        weights = term.bounds(indices) * total / len(indices)
        if not term.folds:
            weights[:] = START.slack_worth if term.budget == np.inf else term.budget / 2
            weights *= total / len(indices)
        pilots.append((term, constraints, weights * presolved.inside(constraints)))

    best = []
    for shape in _shapes(presolved):
        Z = np.ascontiguousarray(presolved.points @ shape)
        lines, turning = [], []
        for term, (anchor, *partners, offset), weights in pilots:
            near, far = (distances(Z, anchor, partner) for partner in partners)
            lines.append(_Line(term, offset, near - far, weights))
            if len(spans := (near + far)[(offset != 0) & (near + far > 0)]):
                turning.append(np.abs(offset).max() / np.sort(spans)[len(spans) // 2])
        losses: list[Callable[[float], float]] = [line.loss for line in lines]
        for loss in presolved.objective.matrix_losses.values():
            offset = loss.map.constants
            slope = loss.map.apply(presolved.solver_basis @ shape) - offset
            losses.append(partial(_along, loss.value, offset, slope))
            if (crossing := offset * slope < 0).any():
                turning.append(float(np.median(-offset[crossing] / slope[crossing])))
        for smooth in presolved.objective.smooth_losses.values():
            model = smooth.model(presolved.points, shape, workers, START.draws)
            lengths = distances(Z, model.first, model.second)
            losses.append(partial(_along, model.value, 0.0, lengths))
            turning += [1.0, 1 / (lengths.mean() or 1.0)]
        best.append(_best_multiple(presolved, shape, losses, turning or [1.0]))
    return min(best, key=lambda found: found[0])[1]


def _along(
    value: Callable[[Floats], float], offset: Floats | float, slope: Floats, multiple: float
) -> float:
    return value(offset + multiple * slope)


def _shapes(presolved: Presolved) -> list[Matrix]:
    regularisation, shapes = (
        presolved.regularisation,
        [identity(presolved.size, presolved.diagonal)],
    )
    if not isinstance(regularisation.prior, float) and (prior := presolved.unconstrained).size:
        shapes.append(prior)
    elif not regularisation.strict and regularisation.root.size and not presolved.diagonal:
        # Targets are usually near in the caller's own metric, which whitening may spoil.
        own = presolved.pull_back(identity(len(presolved.basis), True))
        shapes.append(positive_factor(dense(own @ own.T)))
    return shapes


def _best_multiple(
    presolved: Presolved,
    shape: Matrix,
    losses: list[Callable[[float], float]],
    turning: list[float],
) -> tuple[float, Matrix]:
    """Walk downhill by factors that shrink, from where half the constraints are violated."""

    def value(multiple: float) -> float:
        regularisation = presolved.regularisation.value(np.sqrt(multiple) * shape)
        return regularisation + sum(loss(multiple) for loss in losses)

    multiple, least, floor = max(turning), value(max(turning)), START.least_multiple * min(turning)
    if least == np.inf:  # It is outside a smooth loss's domain.
        least, multiple = min((value(each), each) for each in turning)
    for step in START.walk:
        for factor in (step, 1 / step):
            while multiple * factor > floor and (new := value(multiple * factor)) < least:
                multiple, least = multiple * factor, new
    return least, np.sqrt(multiple) * shape
