"""The best multiple t M of one metric: by a search, or in closed form for affine constraints."""

from collections.abc import Callable, Sequence

import numpy as np

from .arrays import Floats


def best_multiple(
    value: Callable[[float], float],
    start: float,
    ratios: Sequence[float],
    limits: tuple[float, float],
    gain: float = 1.0,
) -> tuple[float, float]:
    """Walk downhill by each ratio in turn, while a step leaves under `gain` times the value.

    Return the least value and its multiple, which lies strictly within the limits or at the start.
    """
    least, multiple = value(start), start
    for ratio in (way for each in ratios for way in (each, 1 / each)):
        while limits[0] < multiple * ratio < limits[1]:
            if not (new := value(multiple * ratio)) < gain * least:
                break
            least, multiple = new, multiple * ratio
    return least, multiple


def feasible_multiples(offsets: Floats, residuals: Floats) -> tuple[float, float]:
    """Return the least and the greatest t at which no residual is positive, given them at t = 1.

    They are `offsets` at t = 0. If there is no such t, the least exceeds the greatest.
    """
    slopes = residuals - offsets
    least = (-offsets[slopes < 0] / slopes[slopes < 0]).max(initial=0.0)
    greatest = (-offsets[slopes > 0] / slopes[slopes > 0]).min(initial=np.inf)
    return np.inf if (offsets[slopes == 0] > 0).any() else float(least), float(greatest)
