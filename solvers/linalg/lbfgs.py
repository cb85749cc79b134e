"""Limited-memory BFGS directions."""

import math

import numpy as np

from ...problems.support.arrays import Floats
from ...problems.support.jit import summing_kernel


class Memory:
    """The last few steps and gradient changes, in variables scaled by the preconditioner."""

    def __init__(self, like: Floats, depth: int = 6):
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
        _two_loops(direction.ravel(), self._steps, self._changes, self._products, self._count)
        return direction


@summing_kernel
def _two_loops(
    vector: Floats, steps: Floats, changes: Floats, products: Floats, count: int
) -> None:
    depth = min(count, len(products))
    # Held in the vectors' own precision, so that float32 runs at its full width.
    shares, zero = np.empty(depth, vector.dtype), vector.dtype.type(0)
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
