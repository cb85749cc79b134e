"""A thin factor of the metric as the variable. That is not convex, so nothing is certified."""

from collections import deque
from contextlib import closing, suppress
from dataclasses import replace
from typing import cast

import numpy as np

from ...problems.problem import Problem
from ...problems.rows.distances import add_pairs, distances
from ...problems.support.arrays import Floats
from ...problems.support.diagonal import dense
from ...problems.support.workers import OutOfTime
from ...problems.terms.smooth_loss import PairModel, SmoothLoss
from ..components import LowRank, canonical_rows
from ..driver.interval import Interval
from ..driver.loop import Scan, rounds
from ..driver.monitor import Monitor
from ..linalg.lbfgs import Point
from ..options import Options
from ..presolve.presolve import presolve
from ..span import Span
from .smooth import Found, Precision, SmoothModel, Variable

_DRAWS = 64  # In few dimensions, so many impostors stand well for all of a point's.
_TOLERANCE = 1e-2  # The rounds then end once each gains under a hundredth of this.


def refit(problem: Problem, components: Floats, weight: float, options: Options) -> Floats:
    """Return an (r, p) map, from the given one, with a lower loss + weight * tr(prior^-1 M).

    The problem has smooth losses and a divergence from a prior. A thin factor has no volume,
    so that trace is all that is left of the divergence.
    """
    if (span := Span.of(problem)) is not None:
        count = min(len(components), span.axes.shape[1])
        rows = refit(span.problem, span.inside(components[:count]), weight, options)
        return LowRank(span.lifted_rows(rows)).components(len(components))
    interval = Interval(_TOLERANCE, components.T)
    monitor = Monitor("refit", replace(options, verbose=False))
    variable = ThinFactor(problem, components, weight, interval, monitor)
    with closing(monitor.workers), suppress(OutOfTime):
        deque(rounds(SmoothModel(variable)), maxlen=0)
    return LowRank(canonical_rows(dense(interval.factor), variable.X)).components(len(components))


class ThinFactor(Variable):
    """The (d, r) factor, scaled so that the objective is about equally curved all round."""

    least_precision = Precision.EXACT  # Each scan's value is taken as it is.
    draws = most_draws = _DRAWS

    def __init__(
        self,
        problem: Problem,
        components: Floats,
        weight: float,
        interval: Interval,
        monitor: Monitor,
    ):
        self.interval, self.monitor, presolved = interval, monitor, presolve(problem)
        self.X, X = presolved.objective.X, presolved.points
        self._losses = cast(dict[int, SmoothLoss], presolved.losses).values()
        spread, axes = np.linalg.eigh(np.atleast_2d(np.cov(X, rowvar=False)) * len(X))
        stretch = np.sqrt(np.maximum(spread, 0) + weight + 0.01 * spread[-1])
        self._Y, self._basis = X @ axes / stretch, presolved.basis @ axes / stretch
        self._penalty = weight / stretch[:, None] ** 2
        self.first = stretch[:, None] * (axes.T @ presolved.pull_back(components.T))

    def scan(self, point: Floats, precision: Precision, draws: int, expected: float) -> Found:
        models = [loss.model(self._Y, point, self.monitor.workers, draws) for loss in self._losses]
        chart = _Chart(self._Y, self._penalty, models, point)
        return Found(chart.start.value, 0, chart)

    def value(self, point: Floats) -> float:
        return self.scan(point, Precision.EXACT, self.draws, 0.0).value

    def chart(self, here: Scan, singles: bool, reward: float) -> "_Chart":
        return here.details.for_chart

    def factor(self, point: Floats) -> Floats:
        return self._basis @ point


class _Chart:
    """A sample's loss and the penalty, as a function of the scaled factor itself."""

    fits_singles, has_outliers = True, False

    def __init__(self, Y: Floats, penalty: Floats, models: list[PairModel], start: Floats):
        self._Y, self._penalty, self._models = Y, penalty, models
        self.start = self.evaluate(start)

    def evaluate(self, x: Floats) -> Point:
        Z, gradient = self._Y @ x, self._penalty * x
        value, laplacian = float(np.vdot(gradient, x)), np.zeros_like(Z)
        for first, second, function, _ in self._models:
            part, slopes = function(distances(Z, first, second))
            add_pairs(laplacian, Z, first, second, slopes)
            value += part
        return Point(x, value, 2 * (gradient + self._Y.T @ laplacian))

    def gap(self, point: Point) -> float:
        return float(np.vdot(point.gradient, point.gradient)) / 2

    def variable(self, x: Floats) -> Floats:
        return x
