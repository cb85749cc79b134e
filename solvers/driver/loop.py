"""The one outer loop: scan, minimise a model of the objective, scan again, and never go uphill."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...problems.support.workers import OutOfTime
from .interval import Interval
from .monitor import Monitor


@dataclass(frozen=True)
class DriverSettings:
    """When the loop retreats, and when it gives up."""

    # An uphill step is cut by each factor in turn, down to 1/32. Each try costs a scan.
    retreats: tuple[float, ...] = (0.5, 0.25, 0.25)
    stall: float = 0.9  # A round has stalled if it leaves more than this share of the gap.
    struggle: int = 3  # Fewer stalled rounds than this can happen by chance.
    patience: int = 16  # The solve ends after this many stalled rounds.


DRIVER = DriverSettings()


class Scan(NamedTuple):
    """What a pass over all the constraints finds at one point."""

    point: Any  # A factor of M, or whatever else the model's variable is
    value: float
    exact: bool  # If not, the value is an estimate, and proves nothing.
    details: Any  # What the model builds its next small problem from


class Step(NamedTuple):
    """The solution of one small problem."""

    end: Any
    decrease: float  # As the small problem predicts it
    constraints: int  # That it listed


class Model(ABC):
    """What the loop asks of a kind of problem. It offers each bound that it finds to `interval`."""

    def __init__(self, interval: Interval, monitor: Monitor):
        self.interval, self.monitor = interval, monitor
        self.has_freedom = True  # If not, the start is the only point, and no round can help.

    @abstractmethod
    def start(self) -> Scan:
        """Scan the first point."""

    @abstractmethod
    def minimise(self, here: Scan, stalled: int) -> Step:
        """Build a small problem that is true near a scan, and solve it."""

    @abstractmethod
    def scan(self, point: Any) -> Scan:
        """Pass over the constraints, as precisely as the stage of the solve needs."""

    @abstractmethod
    def review(self, here: Scan, step: Step, there: Scan) -> float:
        """Learn from how well a step was predicted, and return the rise that counts as none."""

    @abstractmethod
    def shortened(self, here: Scan, there: Scan, share: float) -> Any:
        """Return the point this share of the way to one that was rejected."""

    @abstractmethod
    def accept(self, here: Scan) -> None:
        """Offer the point at which the next round starts to the interval."""

    @abstractmethod
    def respond_to_stall(self) -> bool:
        """Respond to a round that left the gap as it was, and return whether rounding is why."""

    def salvage(self, here: Scan) -> None:  # noqa: B027, as most models have nothing to add
        """Offer whatever a round that was cut short has gained."""


def rounds(model: Model) -> Iterator[int]:
    """Narrow the model's interval until it closes or stalls, and yield each round's constraints."""
    interval, monitor = model.interval, model.monitor
    here, stalled, milestone = model.start(), 0, math.inf
    if not here.value < math.inf:
        interval.obstacle = "the objective is infinite at every metric tried"
        return
    model.accept(here)
    if interval.closed or not model.has_freedom or not monitor.allowance(1):
        yield 0
    try:
        while model.has_freedom and not interval.closed and stalled < DRIVER.patience:
            monitor.check_limits()
            step = model.minimise(here, stalled)
            if not interval.closed:
                here = _downhill(model, here, step)
                model.accept(here)
            yield step.constraints
            if not here.exact or interval.width < DRIVER.stall * milestone:
                stalled, milestone = 0, interval.width
            else:
                at_rounding = model.respond_to_stall()
                stalled += 1 + (DRIVER.struggle if at_rounding else 0)
    except (OutOfTime, KeyboardInterrupt):
        model.salvage(here)
        raise


def _downhill(model: Model, here: Scan, step: Step) -> Scan:
    """Scan a step's end. If that is worse, retreat towards its start, and at last stay there."""
    there = model.scan(step.end)
    highest = here.value + model.review(here, step, there)
    # The last scan is of the start again, as it lists more of what the steps have missed.
    for share in (*DRIVER.retreats, 0.0):
        if there.value <= highest and there.value < math.inf:
            break
        there = model.scan(model.shortened(here, there, share))
    return there
