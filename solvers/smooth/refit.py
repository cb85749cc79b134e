"""Continue on a thin factor of the metric. That is not convex, so nothing here is certified."""

import math

import numpy as np

from ...problems.problem import Problem
from ...problems.rows.distances import add_pairs, distances
from ...problems.support.arrays import Floats
from ...problems.support.clock import clock
from ...problems.support.workers import Workers
from ...problems.terms.smooth_loss import PairModel
from ..components import LowRank, canonical_rows
from ..linalg.lbfgs import Point, descend
from ..presolve.presolve import presolve
from ..span import Span

_DRAWS = 64
_STEPS = 12  # On one sample. In few dimensions a point's impostors soon change.
_MOST_ROUNDS = 30
_SETTLED = 1e-4  # The relative decrease of a last round


def refit(
    problem: Problem, components: Floats, weight: float, workers: Workers, seconds: float = math.inf
) -> Floats:
    """Return an (r, p) map, from the given one, with a lower loss + weight * tr(prior^-1 M).

    The problem has smooth losses and a divergence from a prior. A thin factor has no volume,
    so that trace is all that is left of the divergence.
    """
    if (span := Span.of(problem)) is not None:
        count = min(len(components), span.axes.shape[1])
        rows = refit(span.problem, components[:count] @ span.axes, weight, workers, seconds)
        return LowRank(rows @ span.axes.T).components(len(components))
    deadline, presolved = clock() + seconds, presolve(problem)
    X, losses = presolved.points, presolved.objective.smooth_losses.values()
    # In these coordinates the loss and the penalty together are about equally curved all round.
    spread, axes = np.linalg.eigh(np.atleast_2d(np.cov(X, rowvar=False)) * len(X))
    stretch = np.sqrt(np.maximum(spread, 0) + weight + 0.01 * spread[-1])[:, None]
    Y = X @ axes / stretch.T
    models: list[PairModel] = []

    def evaluate(x: Floats) -> Point:
        Z, gradient = Y @ x, weight * x / stretch**2
        value, laplacian = float(np.vdot(gradient, x)), np.zeros_like(Z)
        for first, second, function, _ in models:
            part, slopes = function(distances(Z, first, second))
            add_pairs(laplacian, Z, first, second, slopes)
            value += part
        return Point(x, value, 2 * (gradient + Y.T @ laplacian))

    x = stretch * (axes.T @ presolved.pull_back(components.T))
    best, steps = Point(x, np.inf, x), _STEPS
    for _ in range(_MOST_ROUNDS):
        models[:] = (term.model(Y, x, workers, _DRAWS) for term in losses)
        point, last = evaluate(x), best.value
        if not point.value < last:  # The sample went stale, so go back and trust it less.
            x, steps = best.x, steps // 3
            if steps:
                best = best._replace(value=np.inf)
                continue
            break
        best = point
        if last - point.value < _SETTLED * point.value or clock() > deadline:
            break
        for _, found in zip(range(steps), descend(evaluate, point, 0.0), strict=False):
            x = found.x
    factor = presolved.basis @ axes @ (best.x / stretch)
    return LowRank(canonical_rows(factor, presolved.objective.X)).components(len(components))
