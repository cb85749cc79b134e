"""L-BFGS, one step at a time, so that the caller decides when to stop."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...problems.support.arrays import Floats
from ...problems.support.jit import flat, summing_kernel

DEPTH = 12
_TRIALS = 25
FIRST_LENGTH = 0.5  # The preconditioner averages the curvature, so it misses the stiffest part.
_DECREASE, _FLATTENING = 1e-4, 0.9  # Wolfe's conditions


class Point(NamedTuple):
    x: Floats
    value: float
    gradient: Floats
    details: Any = None  # Whatever else the evaluation found


def descend(
    evaluate: Callable[[Floats], Point],
    point: Point,
    noise: float,
    memory: "Memory | None" = None,
    length: float = FIRST_LENGTH,
) -> Iterator[Point]:
    """Yield each new point, until no step helps. Values within `noise` cannot be told apart."""
    memory = memory or Memory(point.x, DEPTH)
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


class Memory:
    """The last few steps and gradient changes, in variables scaled by the preconditioner."""

    def __init__(self, like: Floats, depth: int):
        self._steps, self._changes = np.empty((2, depth, like.size), like.dtype)
        self._products = np.empty(depth)
        self._count = 0

    def add(self, step: Floats, change: Floats) -> None:
        """Remember a step, unless the function curves the wrong way along it."""
        product = float(np.vdot(step, change))
        if product > 1e-8 * math.sqrt(np.vdot(step, step)) * math.sqrt(np.vdot(change, change)):
            slot = self._count % len(self._products)
            self._steps[slot], self._changes[slot] = step.ravel(), change.ravel()
            self._products[slot] = product
            self._count += 1

    def direction(self, gradient: Floats) -> Floats:
        """Return the quasi-Newton step."""
        direction = -gradient
        remembered = self._steps, self._changes, self._products, self._count
        # The shares are in the vectors' own precision, so that float32 runs at its full width.
        _two_loops(direction.ravel(), *remembered, np.empty(len(self._steps), direction.dtype))
        return direction


@flat
@summing_kernel
def _two_loops(
    vector: Floats, steps: Floats, changes: Floats, products: Floats, count: int, shares: Floats
) -> None:
    depth, zero = min(count, len(products)), vector.dtype.type(0)
    for age in range(depth):
        slot, total = (count - 1 - age) % len(products), zero
        for k in range(len(vector)):
            total += steps[slot, k] * vector[k]
        shares[age] = total / products[slot]
        share = shares[age]
        for k in range(len(vector)):
            vector[k] -= share * changes[slot, k]
    if depth:
        slot, total = (count - 1) % len(products), zero
        for k in range(len(vector)):
            total += changes[slot, k] * changes[slot, k]
        scale = vector.dtype.type(products[slot] / total)
        for k in range(len(vector)):
            vector[k] *= scale
    for age in range(depth - 1, -1, -1):
        slot, total = (count - 1 - age) % len(products), zero
        for k in range(len(vector)):
            total += changes[slot, k] * vector[k]
        share = vector.dtype.type(shares[age] - total / products[slot])
        for k in range(len(vector)):
            vector[k] += share * steps[slot, k]
