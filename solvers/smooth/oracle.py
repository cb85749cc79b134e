"""Evaluate the true losses at one metric, as precisely as the stage of the solve needs."""

from contextlib import suppress
from enum import IntEnum
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from ...problems.rows.distances import distances
from ...problems.support.clock import clock
from ...problems.support.diagonal import Matrix, dense
from ...problems.support.workers import OutOfTime
from ...problems.terms.smooth_loss import PairModel
from ..certificate.bound import lower_bound
from ..dual import DualAt
from ..monitor.monitor import Monitor
from ..presolve.presolved import Presolved

_CHEAP_SCAN = 5e7  # Pairs times features. Under this, float32 saves less than a round costs.
_OVERHEAD_FEATURES = 16  # A pair's exponential costs about as much as this many features.
_EXACT_OVER_ROUGH = 2.0  # How much longer a scan takes in float64
_OVERTIME = 1.0  # Seconds past a limit or a Ctrl-C in which to value the last metric


class Precision(IntEnum):
    """What an evaluation finds. Each level's scan takes about twice as long as the last."""

    SAMPLE = 0  # The models alone, in float32
    GRADIENT = 1  # And the gradient that corrects them
    EXACT = 2  # In float64, which gives a certificate


class Evaluation(NamedTuple):
    factor: Matrix
    precision: Precision
    value: float
    models: list[PairModel]
    gradient: Matrix | None  # Of the losses, if the models are only stand-ins


class Oracle:
    """Evaluates the losses, and offers the monitor each true objective and bound."""

    def __init__(self, presolved: Presolved, monitor: Monitor):
        self.presolved, self.monitor = presolved, monitor
        self.losses = presolved.objective.smooth_losses
        scanned = sum(term.pair_count for term in self.losses.values() if term.scanned)
        self.sampled = scanned > 0
        cheap = scanned * (presolved.size + _OVERHEAD_FEATURES) <= _CHEAP_SCAN
        self.least_precision = Precision.EXACT if cheap else Precision.SAMPLE
        self._valuing_seconds = 0.0  # An estimate for `value`
        self._valued: Matrix | None = None
        self.ceiling = np.inf  # The start's objective. The monitor may not know it, if it is rough.

    def evaluate(self, factor: Matrix, precision: Precision, draws: int) -> Evaluation:
        X, workers, began = self.presolved.points, self.monitor.workers, clock()
        value, tangents, models = self.presolved.regularisation.value(factor), {}, []
        with self.monitor.timing("scan"):
            for place, term in self.losses.items():
                model: PairModel | None
                if precision == Precision.SAMPLE:
                    model = term.model(X, factor, workers, draws)
                    value += model.function(distances(X @ factor, model.first, model.second))[0]
                else:
                    rough = precision < Precision.EXACT
                    tangents[place], model = term.tangent(
                        X, factor, workers, self.presolved.diagonal, draws, rough=rough
                    )
                    value += tangents[place].value
                assert model is not None
                models.append(model)
        self._valuing_seconds = (clock() - began) * _EXACT_OVER_ROUGH / 2**precision
        # Where that would take most of the time left, a better metric is worth more than its value.
        if self._valuing_seconds <= (self.monitor.deadline - clock()) / 2:
            self.monitor.reserve(self._valuing_seconds)
        if precision == Precision.EXACT and value < np.inf:
            self._offer(value, factor)
            with self.monitor.timing("certify"):
                sums = {place: tangent.minorant(factor) for place, tangent in tangents.items()}
                dual = DualAt(
                    (None,) * len(self.presolved.problem.terms), self.presolved.basis @ factor
                )
                self.monitor.offer_bound(lower_bound(self.presolved, sums), dual)
        gradient = None
        if self.sampled and tangents:
            gradient = reduce(add, (tangent.gradient for tangent in tangents.values()))
        return Evaluation(factor, precision, value, models, gradient)

    def value(self, factor: Matrix) -> None:
        """Offer the metric with its true objective, unless that was just done."""
        if factor is not self._valued:
            X, workers = self.presolved.points, self.monitor.workers
            with self.monitor.timing("scan"):
                losses = sum(term.value(X, factor, workers) for term in self.losses.values())
            self._offer(self.presolved.regularisation.value(factor) + losses, factor)

    def conclude(self, accepted: Matrix, latest: Matrix, *, hurried: bool) -> None:
        """End early, on the last step if there is time to judge it, or else on the one before."""
        self.monitor.propose(self._lift(accepted))
        workers = self.monitor.workers
        workers.deadline = (clock() if hurried else max(self.monitor.deadline, clock())) + _OVERTIME
        if clock() + self._valuing_seconds / 2 < workers.deadline:
            with suppress(OutOfTime):
                self.value(latest)
                if self._valued is not latest:
                    self.ceiling = np.inf
                    self.value(accepted)

    def _offer(self, value: float, factor: Matrix) -> None:
        if value <= self.ceiling:
            self.monitor.offer_metric(value, self._lift(factor))
            self._valued = factor

    def _lift(self, factor: Matrix) -> Matrix:
        whole, rest = self.presolved.basis @ factor, self.presolved.rest
        return whole if rest is None else np.hstack([dense(whole), rest])
