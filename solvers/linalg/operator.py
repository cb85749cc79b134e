"""Compiled operations on a small problem's rows, shared by the inner solvers.

Row k is A_k = uu' - vv', with u = x_anchor - x_far and v = x_anchor - x_near.
"""

from typing import NamedTuple

import numpy as np

from ...problems.rows.pair_ops import add_pair, cross_distance
from ...problems.support.arrays import Floats, Ints
from ...problems.support.jit import kernel
from .dense import multiply


class Geometry(NamedTuple):
    """The rows as triples of points, which costs O(d) per row where a matrix costs O(d^2)."""

    X: Floats
    anchor: Ints
    near: Ints
    far: Ints
    diagonal: bool


@kernel
def row_values(geometry: Geometry, metric: Floats) -> Floats:
    """Return <A_k, M> for each row."""
    X, anchor, near, far, diagonal = geometry
    if diagonal:
        XM = np.empty(X.shape)
        for i in range(len(X)):
            for f in range(X.shape[1]):
                XM[i, f] = X[i, f] * metric[f, f]
    else:
        XM = multiply(X, False, metric, False)
    values = np.empty(len(anchor))
    for k in range(len(anchor)):
        value = cross_distance(XM, X, anchor[k], far[k]) if far[k] != anchor[k] else 0.0
        if near[k] != anchor[k]:
            value -= cross_distance(XM, X, anchor[k], near[k])
        values[k] = value
    return values


@kernel
def add_rows(geometry: Geometry, weights: Floats) -> Floats:
    """Return sum_k weights_k A_k; only its diagonal, if M is diagonal."""
    X, anchor, near, far, diagonal = geometry
    forces = np.zeros(X.shape)
    for k in range(len(anchor)):
        if weights[k] == 0.0:
            continue
        if far[k] != anchor[k]:
            add_pair(forces, X, anchor[k], far[k], weights[k])
        if near[k] != anchor[k]:
            add_pair(forces, X, anchor[k], near[k], -weights[k])
    if diagonal:
        total = np.zeros((X.shape[1], X.shape[1]))
        for i in range(len(X)):
            for f in range(X.shape[1]):
                total[f, f] += X[i, f] * forces[i, f]
        return total
    total = multiply(X, True, forces, False)
    for f in range(len(total)):
        for g in range(f):
            total[f, g] = total[g, f] = (total[f, g] + total[g, f]) / 2
    return total


@kernel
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
