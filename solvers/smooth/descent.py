"""L-BFGS, one step at a time, so that the caller decides when to stop."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ...problems.support.arrays import Floats
from ..linalg.lbfgs import Memory

_DEPTH = 12
_TRIALS = 25
_FIRST_LENGTH = 0.5  # The preconditioner averages the curvature, so it misses the stiffest part.
_DECREASE, _FLATTENING = 1e-4, 0.9  # Wolfe's conditions


class Point(NamedTuple):
    x: Floats
    value: float
    gradient: Floats


def descend(evaluate: Callable[[Floats], Point], point: Point, noise: float) -> Iterator[Point]:
    """Yield each new point, until no step helps. Values within `noise` cannot be told apart."""
    memory, length = Memory(point.x, _DEPTH), _FIRST_LENGTH
    while found := _search(evaluate, point, memory.direction(point.gradient), length, noise):
        memory.add(found.x - point.x, found.gradient - point.gradient)
        point, length = found, 1.0
        yield point


def _search(
    evaluate: Callable[[Floats], Point], start: Point, way: Floats, length: float, noise: float
) -> Point | None:
    """Find a step that is neither too long nor too short, or else the longest that helps."""
    first_slope = float(np.vdot(start.gradient, way))
    if not first_slope < 0:
        return None
    best, short, long = None, 0.0, np.inf
    for _ in range(_TRIALS):
        trial = evaluate(start.x + length * way)
        slope = float(np.vdot(trial.gradient, way)) if trial.value < np.inf else np.nan
        change = trial.value - start.value
        # Near the optimum the values drown in rounding long before the slopes do.
        if np.isfinite(slope) and (
            change <= _DECREASE * length * first_slope
            or (change <= noise and slope <= -_FLATTENING * first_slope)
        ):
            if slope >= _FLATTENING * first_slope:
                return trial
            best, short = trial, length
        elif best is not None:
            break
        else:
            long = length
        if long == np.inf:
            length *= 4
        elif short:
            break
        else:
            secant = first_slope / (first_slope - slope) if slope > 0 else 0.3
            length *= min(max(secant, 0.1), 0.6)
    return best
