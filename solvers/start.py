"""Where a cold solve starts: the best multiple of a few simple metrics, judged on a pilot."""

from typing import NamedTuple

import numpy as np

from ..problems.arrays import Floats
from ..problems.psd import diagonal_factor, positive_factor
from ..problems.scan.distances import distances
from ..problems.terms import Hinge, Largest, Loss, caps
from .presolve import Frame

_LEAST_PILOT, _MOST_PILOT = 600, 200_000


class _Line(NamedTuple):
    """A term's pilot rows along the ray M = t * shape, where their residuals are linear in t."""

    term: Loss
    offset: Floats
    slope: Floats
    weights: Floats
    anchor: np.ndarray

    def loss(self, multiple: float) -> float:
        excess = np.maximum(self.offset + multiple * self.slope, 0)
        if isinstance(self.term, Largest) and not self.term.per_anchor:
            count = max(1, round(self.term.tail * len(excess)))
            return self.term.weight * float(np.partition(excess, -count)[-count:].mean())
        return float(self.weights @ excess)


def cold_start(frame: Frame) -> Floats:
    """Return a (size, r) factor."""
    rng = np.random.default_rng(0)
    pilots = []
    for term in frame.problem._losses.values():
        total = len(term.rows)
        count = int(np.clip(total // 400, _LEAST_PILOT, _MOST_PILOT))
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
            lines.append(_Line(term, rows.offset, near - far, weights, rows.anchor))
            spans = (near + far)[(rows.offset != 0) & (near + far > 0)]
            if len(spans):
                turning.append(np.abs(rows.offset).max() / np.sort(spans)[len(spans) // 2])
        best.append(_best_multiple(frame, shape, lines, turning or [1.0]))
    return min(best, key=lambda found: found[0])[1]


def _shapes(frame: Frame) -> list[Floats]:
    problem, shapes = frame.problem, [np.eye(frame.size)]
    weight, prior, _ = frame.penalty
    if weight and prior.any():
        shapes.append(diagonal_factor(np.diag(prior)) if problem.diagonal else positive_factor(prior))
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
            while multiple * factor > min(turning) / 10 and (new := value(multiple * factor)) < least:
                multiple, least = multiple * factor, new
    return least, np.sqrt(multiple) * shape
