"""The rows' side of the Newton system, where every slack is eliminated in closed form.

Row k reads <A_k, M> + (its run's level) + (its point slacks) + excess_k - room_k = offset_k.
The non-negative variables are stacked as primal = (room, excess, levels, point slacks) and
dual = (y, caps - y, unspent run budgets, unspent point budgets).
"""

from typing import NamedTuple

import numpy as np

from ...problems.arrays import Floats, Ints
from ...problems.jit import summing_kernel


class Structure(NamedTuple):
    """Which slacks each row uses. A slot is a position in the stacked arrays."""

    starts: Ints
    slots: Ints  # Of each run's level, or -1
    ends: Ints  # Of the last rows' point slacks
    budgets: Floats  # By slot; the caps, at the slots of the excesses


@summing_kernel
def infeasibility(
    structure: Structure, primal: Floats, dual: Floats, residuals: Floats
) -> Floats:
    """Return what each equation lacks: the rows' at the first m slots, the budgets' after."""
    starts, slots, ends, budgets = structure
    m = len(residuals)
    lack = np.empty(len(primal))
    for slot in range(2 * m, len(primal)):
        lack[slot] = budgets[slot] - dual[slot]
    for run in range(len(slots)):
        level, spent = (primal[slots[run]] if slots[run] >= 0 else 0.0), 0.0
        for k in range(starts[run], starts[run + 1]):
            lack[k] = residuals[k] - level - primal[m + k] + primal[k]
            lack[m + k] = budgets[m + k] - dual[k] - dual[m + k]
            spent += dual[k]
        if slots[run] >= 0:
            lack[slots[run]] -= spent
    for row in range(len(ends)):
        k = m - len(ends) + row
        for slot in (ends[row, 0], ends[row, 1]):
            lack[k] -= primal[slot]
            lack[slot] -= dual[k]
    return lack


@summing_kernel
def stiffness(structure: Structure, primal: Floats, dual: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each row's weight in the system, each run's pivot, and the share of its mean kept."""
    starts, slots, _, _ = structure
    m = starts[-1]
    weights, pivots, kept = np.empty(m), np.empty(len(slots)), np.empty(len(slots))
    for k in range(m):
        weights[k] = 1.0 / (primal[k] / dual[k] + primal[m + k] / dual[m + k])
    for run in range(len(slots)):
        pivots[run], kept[run] = np.inf, 1.0
        if slots[run] >= 0:
            own = total = dual[slots[run]] / primal[slots[run]]
            for k in range(starts[run], starts[run + 1]):
                total += weights[k]
            pivots[run], kept[run] = total, own / total
    return weights, pivots, kept


@summing_kernel
def eliminate(
    structure: Structure,
    primal: Floats,
    dual: Floats,
    lack: Floats,
    products: Floats,
    weights: Floats,
    pivots: Floats,
    moves: Floats,
    primal_step: Floats,
    dual_step: Floats,
) -> None:
    """Fill both steps, given the wanted change of each product and of each <A_k, M>.

    The point slacks' steps are read from `primal_step`.
    """
    starts, slots, ends, _ = structure
    m = len(weights)
    for k in range(m):
        excess = (products[m + k] - primal[m + k] * lack[m + k]) / dual[m + k]
        dual_step[k] = weights[k] * (lack[k] - excess + products[k] / dual[k] - moves[k])
    for row in range(len(ends)):
        k = m - len(ends) + row
        dual_step[k] -= weights[k] * (primal_step[ends[row, 0]] + primal_step[ends[row, 1]])
    for slot in range(2 * m, len(primal)):
        dual_step[slot] = lack[slot]
    for run in range(len(slots)):
        slot = slots[run]
        if slot >= 0:
            total = products[slot] / primal[slot] - lack[slot]
            for k in range(starts[run], starts[run + 1]):
                total += dual_step[k]
            primal_step[slot] = total / pivots[run]
            for k in range(starts[run], starts[run + 1]):
                dual_step[k] -= weights[k] * primal_step[slot]
            dual_step[slot] = (products[slot] - dual[slot] * primal_step[slot]) / primal[slot]
    for row in range(len(ends)):
        for slot in (ends[row, 0], ends[row, 1]):
            dual_step[slot] -= dual_step[m - len(ends) + row]
    for k in range(m):
        dual_step[m + k] = lack[m + k] - dual_step[k]
    for k in range(2 * m):
        primal_step[k] = (products[k] - primal[k] * dual_step[k]) / dual[k]


@summing_kernel
def blocking(values: Floats, steps: Floats) -> float:
    """Return the reciprocal of the longest step that keeps all values non-negative."""
    worst = 0.0
    for k in range(len(values)):
        if -steps[k] > worst * values[k]:
            worst = -steps[k] / values[k]
    return worst
