"""Where a solve starts: a warm start, or the best multiple of a few simple metrics."""

from typing import NamedTuple

import numpy as np

from ...problems.rows.distances import distances
from ...problems.support.arrays import Floats
from ...problems.support.psd import diagonal_factor, feasible_factor, positive_factor
from ...problems.terms import Hinge, Largest, Loss, caps, folds
from ..certificate.certify import distinct
from ..dual import Dual, Multipliers
from ..monitor.monitor import Ledger
from ..presolve.presolved import Frame
from ..result import Result
from .block import Kept
from .predictor import Forecast

_LEAST_PILOT, _MOST_PILOT = 600, 60_000
_WARM_DISTANCE = 0.03


class _Line(NamedTuple):
    """A term's pilot rows along the ray M = t * shape, where their residuals are linear in t."""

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
    """A (size, r) factor, rows known to matter, and a guess at the relative distance to go."""

    factor: Floats
    kept: dict[int, Kept]
    distance: float


def starting_point(frame: Frame, ledger: Ledger) -> Start:
    """Choose the start."""
    problem, warm = frame.problem, ledger.options.warm_start
    if frame.size == 0:
        return Start(np.zeros((0, 0)), {}, 1.0)
    if not problem._losses:
        return Start(_unconstrained(frame), {}, 1.0)
    if warm is None:
        return Start(_cold_start(frame), {}, 1.0)

    metric = warm.metric if isinstance(warm, Result) else warm
    if problem.diagonal:
        factor = diagonal_factor(np.diag(metric))
    else:
        factor = (
            warm.components[: warm.rank].T if isinstance(warm, Result) else problem._factor(metric)
        )
    factor = frame.pull_back(factor)
    factor = factor[:, factor.any(axis=0)]
    kept = {}
    if isinstance(warm, Result) and warm.fingerprint == ledger.fingerprint:
        kept = _active_rows(frame, warm.dual)
    if not factor.any():  # At M = 0 no row is near its kink, which says nothing of the way to go.
        return Start(_cold_start(frame), kept, 1.0)
    return Start(factor, kept, warm.distance if isinstance(warm, Forecast) else _WARM_DISTANCE)


def _active_rows(frame: Frame, dual: Dual) -> dict[int, Kept]:
    """Return a dual's multipliers, and the rows that a scan near its kinks would not find again."""
    kept = {}
    for place, term in frame.problem._losses.items():
        if (given := dual.terms[place]) is not None:
            indices, values = distinct(given, len(term.rows))
            active = (values > 1e-4 * values.max(initial=0.0)) & (not folds(term))
            kept[place] = Kept(indices[active], Multipliers(indices, np.maximum(values, 0)))
    return kept


def _unconstrained(frame: Frame) -> Floats:
    """Return the optimum of a problem that has no rows."""
    weight, prior, _ = frame.penalty
    if not weight:
        return np.zeros((frame.size, 0))
    return feasible_factor(prior - frame.cost / (2 * weight), frame.problem.diagonal)


def _cold_start(frame: Frame) -> Floats:
    """Compare the shapes, each at its best multiple, on a seeded pilot sample of the rows."""
    rng = np.random.default_rng(0)
    pilots = []
    for term in frame.problem._losses.values():
        total = len(term.rows)
        count = min(max(total // 400, _LEAST_PILOT), _MOST_PILOT)
        indices = np.sort(rng.integers(total, size=count)) if count < total else np.arange(total)
        rows = term.rows.take(indices)
        if isinstance(term, Hinge):
            weights = caps(term, indices) * total / len(indices)
        else:  # A point's slack stands for its worst row, which is worth a few of its rows.
            weights = np.full(len(indices), getattr(term, "weight", 8.0) * total / len(indices) / 2)
        pilots.append((term, rows, weights * frame.inside(rows)))

    best = []
    for shape in _shapes(frame):
        Z = np.ascontiguousarray(frame.points @ shape)
        lines, turning = [], []
        for term, rows, weights in pilots:
            near, far = distances(Z, rows.anchor, rows.near), distances(Z, rows.anchor, rows.far)
            lines.append(_Line(term, rows.offset, near - far, weights))
            spans = (near + far)[(rows.offset != 0) & (near + far > 0)]
            if len(spans):
                turning.append(np.abs(rows.offset).max() / np.sort(spans)[len(spans) // 2])
        best.append(_best_multiple(frame, shape, lines, turning or [1.0]))
    return min(best, key=lambda found: found[0])[1]


def _shapes(frame: Frame) -> list[Floats]:
    problem, shapes = frame.problem, [np.eye(frame.size)]
    weight, prior, _ = frame.penalty
    if weight and prior.any():
        shapes.append(feasible_factor(prior, problem.diagonal))
    elif not weight and problem._cost_root.size and not problem.diagonal:
        # Targets are usually near in the caller's own metric, which whitening may spoil.
        shapes.append(positive_factor(_gram(frame.pull_back(np.eye(problem.X.shape[1])))))
    return shapes


def _gram(factor: Floats) -> Floats:
    return factor @ factor.T


def _best_multiple(
    frame: Frame, shape: Floats, lines: list[_Line], turning: list[float]
) -> tuple[float, Floats]:
    """Walk downhill by factors that shrink, from where half the rows are violated."""
    metric = _gram(shape)
    weight, prior, _ = frame.penalty
    linear, quadratic = float(np.vdot(frame.cost, metric)), 0.0
    if weight:
        linear -= 2 * weight * float(np.vdot(prior, metric))
        quadratic = weight * float(np.vdot(metric, metric))

    def value(multiple: float) -> float:
        return multiple * (linear + multiple * quadratic) + sum(k.loss(multiple) for k in lines)

    multiple, least = max(turning), value(max(turning))
    for step in (3.0, 1.4):
        for factor in (step, 1 / step):
            # Too small a start would put no row near its kink.
            while (
                multiple * factor > min(turning) / 10 and (new := value(multiple * factor)) < least
            ):
                multiple, least = multiple * factor, new
    return least, np.sqrt(multiple) * shape
