"""The model of smooth losses: a sample of their pairs, corrected to have the true gradient."""

import math
from abc import ABC, abstractmethod
from contextlib import suppress
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...problems.support.arrays import Floats
from ...problems.support.clock import clock
from ...problems.support.diagonal import Matrix
from ...problems.support.workers import OutOfTime
from ..driver.interval import Interval
from ..driver.loop import Model, Scan, Step
from ..driver.monitor import Monitor
from ..linalg.lbfgs import DEPTH, FIRST_LENGTH, Memory, Point, descend
from .settings import SMOOTH


class Precision(IntEnum):
    """What a scan finds. Each level takes about twice as long as the last."""

    SAMPLE = 0  # The sample alone, in float32
    GRADIENT = 1  # And the gradient that corrects it
    EXACT = 2  # In float64, which gives a certificate


class Chart(Protocol):
    """One round's objective, in coordinates x that make its Hessian about the identity."""

    start: Point  # At x = 0
    fits_singles: bool  # Whether float32 resolves its gradient
    has_outliers: bool  # Whether a few pairs add curvature that the coordinates leave out

    def evaluate(self, x: Floats) -> Point: ...

    def gap(self, point: Point) -> float:
        """Estimate the certificate's gap at a point."""

    def variable(self, x: Floats) -> Any:
        """Return the variable at x."""


class Found(NamedTuple):
    """What a variable's scan finds."""

    value: float
    pairs: int  # In the sample
    for_chart: Any  # What its next chart is made from


class Variable(ABC):
    """What a smooth solve moves: how it places the points, and how its steps are scaled."""

    interval: Interval
    monitor: Monitor
    first: Any  # The start
    first_precision = Precision.SAMPLE
    least_precision = Precision.SAMPLE
    draws: int  # Of a point's pairs in a sample, at first
    most_draws: int
    strict = True  # Whether the objective is strictly convex

    @abstractmethod
    def scan(self, point: Any, precision: Precision, draws: int, expected: float) -> Found:
        """Pass over all pairs, and offer the interval any bound. `expected` is about the value."""

    @abstractmethod
    def value(self, point: Any) -> float:
        """Return the true objective."""

    @abstractmethod
    def chart(self, here: Scan, singles: bool, reward: float) -> Chart:
        """Return the objective near a scan, in float32 if `singles` allows it and it pays.

        `reward` is taken off in proportion to the distances, to make the gradient definite.
        """

    @abstractmethod
    def factor(self, point: Any) -> Matrix:
        """Return the point as the caller's (p, r) factor."""

    def between(self, first: Any, second: Any, share: float) -> Any:
        """Return the point this share of the way from one to the other."""
        return first + share * (second - first)

    def movable(self, point: Any, decrease: float, scale: float) -> Any:
        """Return a point beside a step's end from which later steps can go anywhere."""
        return point

    def offer(self, value: float, point: Any) -> None:
        self.interval.offer_factor(value, self.factor(point))


class SmoothModel(Model):
    """L-BFGS on a variable's charts, with scans that grow more precise as the steps shorten."""

    def __init__(self, variable: Variable):
        super().__init__(variable.interval, variable.monitor)
        self._variable, self._latest = variable, variable.first
        self.has_freedom = bool(variable.first.size)
        self._precision = max(variable.first_precision, variable.least_precision)
        self._draws, self._steps = variable.draws, SMOOTH.first_steps
        self._aim_share = 1.0  # This falls when a chart's estimate of the gap proves too hopeful.
        self._needs_definite, self._reached, self._changed = False, False, True
        self._singles = self.interval.tol >= float(np.finfo(np.float32).eps)
        self._expected, self._valuing_seconds = math.inf, 0.0

    def start(self) -> Scan:
        self._variable.offer(math.inf, self._latest)
        return self.scan(self._latest)

    def minimise(self, here: Scan, stalled: int) -> Step:
        monitor, variable, tol = self.monitor, self._variable, self.interval.tol
        reward = SMOOTH.aim * tol * here.value * self._needs_definite
        with monitor.timing("solve"):
            chart = variable.chart(here, self._singles, reward)
        if self._singles and not chart.fits_singles:
            self._singles = False
            rough_gradient = self._precision == Precision.GRADIENT
            return self.minimise(self.scan(here.point) if rough_gradient else here, stalled)
        with monitor.timing("solve"):
            decrease, reached = self._descend(chart, here)
        if monitor.iterations != monitor.options.max_iter:
            monitor.check_limits()
        self._reached = reached
        if here.exact:
            # Without a regulariser to absorb it, the least error makes the gradient indefinite.
            self._needs_definite |= not variable.strict and decrease <= tol * here.value
        if self._precision == Precision.SAMPLE:
            if decrease < SMOOTH.near * here.value:
                self._precision = Precision.GRADIENT
        elif reached and SMOOTH.contraction * chart.gap(chart.start) <= tol * here.value:
            self._precision = Precision.EXACT
        if self._steps == SMOOTH.most_steps:
            self._precision = Precision.EXACT
        self._steps = min(SMOOTH.growth * self._steps, SMOOTH.most_steps)
        self._expected = here.value - decrease
        self._latest = variable.movable(self._latest, decrease, here.value)
        return Step(self._latest, decrease, here.details.pairs)

    def scan(self, point: Any) -> Scan:
        monitor, began = self.monitor, clock()
        spent = monitor.iterations == monitor.options.max_iter
        if spent or (self._precision == Precision.GRADIENT and not self._singles):
            self._precision = Precision.EXACT
        found = self._variable.scan(point, self._precision, self._draws, self._expected)
        # Finding a true value takes about as long as two scans for a sample alone.
        self._valuing_seconds = (clock() - began) * 2 / 2**self._precision
        # Where that would take most of the time left, a better point is worth more than its value.
        if self._valuing_seconds <= (monitor.deadline - clock()) / 2:
            monitor.reserve(self._valuing_seconds)
        return Scan(point, found.value, self._precision == Precision.EXACT, found)

    def review(self, here: Scan, step: Step, there: Scan) -> float:
        rounding = SMOOTH.value_errors[here.exact]
        noise, actual = (
            max(SMOOTH.aim * self.interval.tol, rounding) * here.value,
            here.value - there.value,
        )
        if actual < step.decrease / 2 - noise:
            self._steps = max(self._steps // SMOOTH.growth, SMOOTH.first_steps)
            self._draw_more()
        elif here.exact and self._reached:  # The sample was good, so only the aim can be at fault.
            self._aim_share *= SMOOTH.tightening
        self._changed = abs(actual) > max(self.interval.tol / 100, rounding) * here.value
        return noise

    def shortened(self, here: Scan, there: Scan, share: float) -> Any:
        self._latest, self._singles = here.point, self._singles and share > 0
        self._precision = max(self._precision, Precision.GRADIENT)
        return self._variable.between(here.point, there.point, share)

    def accept(self, here: Scan) -> None:
        options, self._latest = self.monitor.options, here.point
        if here.exact or not (options.callback or options.verbose):
            self._variable.offer(here.value if here.exact else math.inf, here.point)
        else:  # Whoever watches is shown true objectives.
            self._variable.offer(self._variable.value(here.point), here.point)

    def respond_to_stall(self) -> bool:
        self._singles &= self._changed
        return not self._changed

    def salvage(self, here: Scan) -> None:
        """Value the last step, and keep it if it helps. Otherwise value the point before it."""
        variable = self._variable
        if self.monitor.allow_overtime(self._valuing_seconds / 2):
            with suppress(OutOfTime):
                moved = self._latest is not here.point
                if moved and (value := variable.value(self._latest)) <= here.value:
                    variable.offer(value, self._latest)
                elif not here.exact:
                    variable.offer(variable.value(here.point), here.point)

    def _descend(self, chart: Chart, here: Scan) -> tuple[float, bool]:
        """Step on a chart, and leave the end in `_latest`, even if interrupted.

        Return the decrease, and whether the estimated gap reached its aim.
        """
        monitor, point, scale = self.monitor, chart.start, here.value
        first_gap = gap = chart.gap(point)
        aim = SMOOTH.aim * self.interval.tol * scale
        if not self._variable.strict:
            aim *= aim / scale  # Its bound is of first order in the gradient, and not of second.
        aim *= self._aim_share
        if self._precision == Precision.SAMPLE:
            aim = max(aim, SMOOTH.sample_accuracy * first_gap)
        elif here.exact:
            aim = min(aim, first_gap / 10)  # The gap is open, whatever the estimate says.
        noise = 32 * float(np.finfo(point.x.dtype).eps) * (abs(point.value) + scale)
        deep = min(self._steps, SMOOTH.most_remembered // point.x.size) * chart.has_outliers
        # As the objective is never negative, no parabola has its minimum beyond this length.
        length = min(FIRST_LENGTH, 2 * scale / (float(np.linalg.norm(point.gradient)) ** 2 or 1.0))
        points = descend(chart.evaluate, point, noise, Memory(point.x, max(deep, DEPTH)), length)
        try:
            for _ in range(self._steps):
                if gap <= aim or not monitor.allowance(1):
                    break
                began, last, point = clock(), point, next(points, point)
                # The aim is a share of the objective, which a round can cut a hundredfold.
                left = 1 + (point.value - chart.start.value) / scale
                gap = chart.gap(point) / left if left > 0 else math.inf
                monitor.count(began, [np.nan], [float(np.linalg.norm(point.gradient))], np.nan)
                if point is last:
                    break
        finally:
            self._latest = here.point if point is chart.start else chart.variable(point.x)
        return chart.start.value - point.value, gap <= aim

    def _draw_more(self) -> None:
        self._draws = max(min(2 * self._draws, self._variable.most_draws), self._draws)
