"""Where a solve starts: a warm start, or the best multiple of a few simple metrics."""

from typing import NamedTuple

import numpy as np

from ...problems.rows.distances import distances
from ...problems.support.arrays import Floats
from ...problems.support.psd import diagonal_factor, feasible_factor, positive_factor
from ...problems.terms import Hinge, Largest, Loss, bounds, folds
from ..certificate.certify import distinct
from ..dual import Dual, Multipliers
from ..monitor.monitor import Monitor
from ..presolve.presolved import Presolved
from ..result import Result
from .block import Kept
from .predictor import PredictedStart

_LEAST_PILOT, _MOST_PILOT = 600, 60_000
_WARM_DISTANCE = 0.03


class _Line(NamedTuple):
    """A term's pilot constraints along the ray M = t * shape, where their residuals are linear in t."""

    term: Loss
    offset: Floats
    slope: Floats
    weights: Floats

    def loss(self, multiple: float) -> float:
        excess = np.maximum(self.offset + multiple * self.slope, 0)
        if isinstance(self.term, Largest) and not self.term.per_anchor:
            count = max(1, round(self.term.tail * len(excess)))
            excess.partition(-count)
            return self.term.weight * float(excess[-count:].sum()) / count
        return float(self.weights @ excess)


class Start(NamedTuple):
    """A (size, r) factor, constraints known to matter, and a guess at the relative distance to go."""

    factor: Floats
    kept: dict[int, Kept]
    distance: float


def starting_point(presolved: Presolved, monitor: Monitor) -> Start:
    """Choose the start."""
    problem, warm = presolved.problem, monitor.options.warm_start
    if presolved.size == 0:
        return Start(np.zeros((0, 0)), {}, 1.0)
    if not problem._losses:
        return Start(_unconstrained(presolved), {}, 1.0)
    if warm is None:
        return Start(_cold_start(presolved), {}, 1.0)

    metric = warm.metric if isinstance(warm, Result) else warm
    if problem.diagonal:
        factor = diagonal_factor(np.diag(metric))
    else:
        factor = (
            warm.components[: warm.rank].T if isinstance(warm, Result) else problem._factor(metric)
        )
    factor = presolved.pull_back(factor)
    factor = factor[:, factor.any(axis=0)]
    kept = {}
    if isinstance(warm, Result) and warm.fingerprint == monitor.fingerprint:
        kept = _active_constraints(presolved, warm.dual)
    if (
        not factor.any()
    ):  # At M = 0 no constraint is near its kink, which says nothing of the way to go.
        return Start(_cold_start(presolved), kept, 1.0)
    return Start(
        factor, kept, warm.distance if isinstance(warm, PredictedStart) else _WARM_DISTANCE
    )


def _active_constraints(presolved: Presolved, dual: Dual) -> dict[int, Kept]:
    """Return a dual's multipliers, and the constraints that a scan near its kinks would not find again."""
    kept = {}
    for place, term in presolved.problem._losses.items():
        if (given := dual.terms[place]) is not None:
            indices, values = distinct(given, len(term.rows))
            active = (values > 1e-4 * values.max(initial=0.0)) & (not folds(term))
            kept[place] = Kept(indices[active], Multipliers(indices, np.maximum(values, 0)))
    return kept


def _unconstrained(presolved: Presolved) -> Floats:
    """Return the optimum of a problem that has no constraints."""
    weight, prior, _ = presolved.penalty
    if not weight:
        return np.zeros((presolved.size, 0))
    return feasible_factor(prior - presolved.cost / (2 * weight), presolved.problem.diagonal)


def _cold_start(presolved: Presolved) -> Floats:
    """Compare the shapes, each at its best multiple, on a seeded pilot sample of the constraints."""
    rng = np.random.default_rng(0)
    pilots = []
    for term in presolved.problem._losses.values():
        total = len(term.rows)
        count = min(max(total // 400, _LEAST_PILOT), _MOST_PILOT)
        indices = np.sort(rng.integers(total, size=count)) if count < total else np.arange(total)
        constraints = term.rows.take(indices)
        if isinstance(term, Hinge):
            weights = bounds(term, indices) * total / len(indices)
        else:  # A point's slack stands for its worst constraint, which is worth a few of its constraints.
            weights = np.full(len(indices), getattr(term, "weight", 8.0) * total / len(indices) / 2)
        pilots.append((term, constraints, weights * presolved.inside(constraints)))

    best = []
    for shape in _shapes(presolved):
        Z = np.ascontiguousarray(presolved.points @ shape)
        lines, turning = [], []
        for term, constraints, weights in pilots:
            near, far = (
                distances(Z, constraints.anchor, constraints.near),
                distances(Z, constraints.anchor, constraints.far),
            )
            lines.append(_Line(term, constraints.offset, near - far, weights))
            spans = (near + far)[(constraints.offset != 0) & (near + far > 0)]
            if len(spans):
                turning.append(np.abs(constraints.offset).max() / np.sort(spans)[len(spans) // 2])
        best.append(_best_multiple(presolved, shape, lines, turning or [1.0]))
    return min(best, key=lambda found: found[0])[1]


def _shapes(presolved: Presolved) -> list[Floats]:
    problem, shapes = presolved.problem, [np.eye(presolved.size)]
    weight, prior, _ = presolved.penalty
    if weight and prior.any():
        shapes.append(feasible_factor(prior, problem.diagonal))
    elif not weight and problem._cost_root.size and not problem.diagonal:
        # Targets are usually near in the caller's own metric, which whitening may spoil.
        shapes.append(positive_factor(_gram(presolved.pull_back(np.eye(problem.X.shape[1])))))
    return shapes


def _gram(factor: Floats) -> Floats:
    return factor @ factor.T


def _best_multiple(
    presolved: Presolved, shape: Floats, lines: list[_Line], turning: list[float]
) -> tuple[float, Floats]:
    """Walk downhill by factors that shrink, from where half the constraints are violated."""
    metric = _gram(shape)
    weight, prior, _ = presolved.penalty
    linear, quadratic = float(np.vdot(presolved.cost, metric)), 0.0
    if weight:
        linear -= 2 * weight * float(np.vdot(prior, metric))
        quadratic = weight * float(np.vdot(metric, metric))

    def value(multiple: float) -> float:
        return multiple * (linear + multiple * quadratic) + sum(k.loss(multiple) for k in lines)

    multiple, least = max(turning), value(max(turning))
    for step in (3.0, 1.4):
        for factor in (step, 1 / step):
            # Too small a start would put no constraint near its kink.
            while (
                multiple * factor > min(turning) / 10 and (new := value(multiple * factor)) < least
            ):
                multiple, least = multiple * factor, new
    return least, np.sqrt(multiple) * shape
