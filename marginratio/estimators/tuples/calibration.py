"""The distance that best divides similar pairs from dissimilar ones."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from marginratio.problems.support import checks
from marginratio.problems.support.arrays import Bools, Floats

Strategy = Literal["accuracy", "f_beta", "max_tpr", "max_tnr"]

_ROUNDING = 1e-12  # Of a rate, so that 7 pairs in 10 meet min_rate=0.7


@dataclass(frozen=True)
class Calibration:
    """What a threshold should maximise. It is checked when made, which is before any solve."""

    strategy: Strategy = "accuracy"
    min_rate: float | None = None
    beta: float = 1.0

    def __post_init__(self) -> None:
        checks.check_choice(self.strategy, "strategy", get_args(Strategy))
        if self.strategy == "f_beta":
            checks.as_number(self.beta, "beta")
        elif self.strategy != "accuracy":
            if self.min_rate is None:
                raise ValueError(f'strategy="{self.strategy}" needs a min_rate, from 0 to 1.')
            checks.as_number(self.min_rate, "min_rate", most=1.0)

    def threshold(self, lengths: Floats, similar: Bools, weights: Floats) -> float:
        """Return the best threshold, midway between two of the pairs' distances.

        Pairs at one distance stay on one side, and a tie in merit goes to the lowest threshold.
        """
        levels, place = np.unique(lengths, return_inverse=True)
        # Entry k is the weight that is accepted along with the k shortest distances.
        hits, false_alarms = (
            np.append(0.0, np.bincount(place, weights * kind).cumsum())
            for kind in (similar, ~similar)
        )
        accepted = int(self._merit(hits, false_alarms).argmax())
        if accepted == 0:
            return float(levels[0] / 2 or -1.0)
        below = levels[accepted - 1]
        above = levels[accepted] if accepted < len(levels) else below * (1 + 1e-9)
        return float(middle if (middle := (below + above) / 2) < above else below)

    def _merit(self, hits: Floats, false_alarms: Floats) -> Floats:
        if self.strategy == "accuracy":
            return hits - false_alarms
        if self.strategy == "f_beta":
            return hits / np.where(hits > 0, self.beta**2 * hits[-1] + hits + false_alarms, 1.0)
        tpr, tnr = hits / hits[-1], 1 - false_alarms / false_alarms[-1]
        raised, held = (tpr, tnr) if self.strategy == "max_tpr" else (tnr, tpr)
        allowed = held + _ROUNDING >= (self.min_rate or 0.0)
        return np.where(allowed & (raised == raised[allowed].max()), held, -1.0)
