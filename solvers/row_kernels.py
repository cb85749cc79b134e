"""Compiled operations on a small problem's rows, shared by the inner solvers.

Row k is A_k = uu' - vv', with u = x_anchor - x_far and v = x_anchor - x_near.
"""

from typing import NamedTuple

import numpy as np

from ..problems.arrays import Floats, Ints
from ..problems.jit import kernel, summing_kernel


class Geometry(NamedTuple):
    """The rows as triples of points, which costs O(d) per row where a matrix costs O(d^2)."""

    X: Floats
    anchor: Ints
    near: Ints
    far: Ints
    diagonal: bool


@summing_kernel
def row_products(geometry: Geometry, left: Floats, right: Floats) -> Floats:
    """Return <A_k, M> for each row, given per-point arrays with left right' = X M X'."""
    _, anchor, near, far, _ = geometry
    values = np.empty(len(anchor))
    for k in range(len(anchor)):
        i, j, l = np.uint64(anchor[k]), np.uint64(near[k]), np.uint64(far[k])  # noqa: E741
        total = 0.0
        if l != i:
            for f in range(left.shape[1]):
                total += (left[i, f] - left[l, f]) * (right[i, f] - right[l, f])
        if j != i:
            for f in range(left.shape[1]):
                total -= (left[i, f] - left[j, f]) * (right[i, f] - right[j, f])
        values[k] = total
    return values


@summing_kernel
def row_forces(geometry: Geometry, weights: Floats, Z: Floats) -> Floats:
    """Return the per-point array G with X' G = (sum_k weights_k A_k) F, given Z = X F."""
    _, anchor, near, far, _ = geometry
    forces = np.zeros(Z.shape)
    for k in range(len(anchor)):
        if weights[k] == 0.0:
            continue
        i = np.uint64(anchor[k])
        for other, weight in ((far[k], weights[k]), (near[k], -weights[k])):
            j = np.uint64(other)
            if j != i:
                for f in range(Z.shape[1]):
                    force = weight * (Z[i, f] - Z[j, f])
                    forces[i, f] += force
                    forces[j, f] -= force
    return forces


@summing_kernel
def row_values(geometry: Geometry, metric: Floats) -> Floats:
    """Return <A_k, M> for each row."""
    X = geometry.X
    if not geometry.diagonal:
        return row_products(geometry, np.dot(X, metric), X)
    left = np.empty(X.shape)
    for i in range(len(X)):
        for f in range(X.shape[1]):
            left[i, f] = X[i, f] * metric[f, f]
    return row_products(geometry, left, X)


@summing_kernel
def add_rows(geometry: Geometry, weights: Floats) -> Floats:
    """Return sum_k weights_k A_k; only its diagonal, if M is diagonal."""
    X = geometry.X
    forces = row_forces(geometry, weights, X)
    if geometry.diagonal:
        total = np.zeros((X.shape[1], X.shape[1]))
        for i in range(len(X)):
            for f in range(X.shape[1]):
                total[f, f] += X[i, f] * forces[i, f]
        return total
    total = np.dot(X.T, forces)
    for f in range(len(total)):
        for g in range(f):
            total[f, g] = total[g, f] = (total[f, g] + total[g, f]) / 2
    return total


@summing_kernel
def _spent(wishes: Floats, rates: Floats, caps: Floats, level: float) -> tuple[float, float]:
    """Return the multipliers' total at a level, and the rate at which it falls there."""
    total = rate = 0.0
    for k in range(len(wishes)):
        value = wishes[k] - rates[k] * level
        total += min(max(value, 0.0), caps[k])
        rate += rates[k] if 0.0 < value < caps[k] else 0.0
    return total, rate


@kernel
def budget_level(wishes: Floats, rates: Floats, caps: Floats, budget: float, guess: float) -> float:
    """Return the least t >= 0 with sum clip(wishes - rates t, 0, caps) <= budget.

    This is a bisection. The total is piecewise linear, so a Newton step replaces the midpoint
    whenever it stays inside the bracket, and a good guess ends it in a step or two.
    """
    low, high, level = -1.0, np.inf, guess
    for _ in range(200):
        total, rate = _spent(wishes, rates, caps, level)
        if abs(total - budget) <= 1e-13 * budget or (level == 0.0 and total <= budget):
            return level
        if total > budget:
            low = level
        else:
            high = level
        level = max(level + (total - budget) / rate, 0.0) if rate > 0.0 else -1.0
        if not low < level < high:
            if high == np.inf:
                high = 0.0
                for k in range(len(wishes)):
                    high = max(high, wishes[k] / rates[k])
            level = 0.0 if low < 0.0 else (low + high) / 2
            if not low < level < high:
                break
    return high


@kernel
def project_multipliers(
    wishes: Floats, rates: Floats, caps: Floats, starts: Ints, budgets: Floats, levels: Floats
) -> Floats:
    """Return the nearest multipliers in their sets, in the norm weighted by 1 / rates.

    By Moreau's identity this is the prox of each loss: a clip for the hinge, and for a run
    with a budget the bisection prox. `levels` holds each run's threshold, and is updated.
    """
    multipliers = np.empty(len(wishes))
    for run in range(len(budgets)):
        first, last = starts[run], starts[run + 1]
        if budgets[run] < np.inf:
            levels[run] = budget_level(
                wishes[first:last], rates[first:last], caps[first:last], budgets[run], levels[run]
            )
        level = levels[run]
        for k in range(np.uint64(first), np.uint64(last)):
            multipliers[k] = min(max(wishes[k] - rates[k] * level, 0.0), caps[k])
    return multipliers
