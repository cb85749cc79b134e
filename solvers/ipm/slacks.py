"""The constraints' side of the Newton system, where every slack is eliminated in closed form.

Constraint k reads <A_k, M> + (its group's level) + (point slacks) + excess_k - room_k = offset_k.
The non-negative variables are stacked as primal = (room, excess, levels, point slacks) and
dual = (y, bounds - y, unspent group budgets, unspent point budgets).
"""

from typing import NamedTuple

import numpy as np

from ...problems.support.arrays import Floats, Ints
from ...problems.support.jit import kernel, subroutine
from ..models.subproblem import Subproblem
from .settings import INTERIOR

_CONSTRAINTS_PER_OVERRUN, _MOST_OVERRUNS = 200, 500  # More would undo the step's gain.
_SHORT_STEP = 1.4  # A reciprocal; a longer step gains too little by overrunning.


class Slacks(NamedTuple):
    """The stacked variables, and which each constraint uses. A slot is a place in the stack."""

    primal: Floats
    dual: Floats
    lack: Floats  # Of each equation: the m constraints' first, and then the budgets'
    budgets: Floats  # By slot; the bounds, at the slots of the excesses
    starts: Ints
    slots: Ints  # Of each group's level, or -1
    ends: Ints  # Of the last constraints' point slacks
    weights: Floats  # (m,): each constraint's weight in the linear system
    pivots: Floats  # (groups,)
    shifts: Floats  # (groups,): the share of its mean constraint that eliminating its level removes
    shares: Floats  # Each product's share of the barrier, beside 1 for each eigenvalue of M


def central_slacks(small: Subproblem, residuals: Floats, barrier: float) -> Slacks:
    """Return slacks that satisfy the constraints, with every product equal to `barrier`."""
    m, groups, grouped = len(residuals), len(small.budgets), small.grouped
    ends, point_budgets = small.point_slacks
    # Weight the barrier, so that a long group drowns neither the cone nor a short one.
    roots = np.sqrt(small.lengths)
    own = min(INTERIOR.cone_share * small.size, m) / roots.sum() / roots
    each = own[small.group_of]
    shares = np.concatenate([each, each, own[grouped], np.full(len(point_budgets), own[-1])])
    # Far enough above a maximum for all its constraints' multipliers to fit in its budget.
    lead = own * np.where(small.maximal[small.starts[:-1]], small.lengths / 2, 1.0)
    epigraph = small.epigraph(residuals) + lead * barrier / small.budgets
    points = small.point_slacks.covering(residuals) + INTERIOR.point_slack * small.sizes[-1]
    excess, pad = small.excess(residuals, epigraph, points), barrier * each / small.bounds
    # The smaller of room and excess, in a form that does not cancel.
    less = pad + 2 * pad**2 / (np.hypot(excess, 2 * pad) + np.abs(excess))
    primal = np.concatenate(
        [less + np.maximum(-excess, 0), less + np.maximum(excess, 0), epigraph[grouped], points]
    )
    return Slacks(
        primal,
        barrier * shares / primal,
        np.empty(len(primal)),
        np.concatenate([np.zeros(m), small.bounds, small.budgets[grouped], point_budgets]),
        small.starts,
        np.where(grouped, 2 * m + grouped.cumsum() - 1, -1),
        ends + (len(primal) - len(points)),
        np.empty(m),
        np.full(groups, np.inf),
        np.zeros(groups),
        shares,
    )


@subroutine
def update_lack(slacks: Slacks, offset: Floats, values: Floats) -> None:
    """Recompute what each equation lacks, given each <A_k, M>."""
    primal, dual, lack, budgets, starts, slots, ends = slacks[:7]
    m = len(offset)
    excesses = primal[m:]
    for k in range(m):
        lack[m + k] = budgets[m + k] - dual[k] - dual[m + k]
    for slot in range(2 * m, len(primal)):
        lack[slot] = budgets[slot] - dual[slot]
    for group in range(len(slots)):
        level, spent = (primal[slots[group]] if slots[group] >= 0 else 0.0), 0.0
        for k in range(np.uint64(starts[group]), np.uint64(starts[group + 1])):
            lack[k] = offset[k] - values[k] - level - excesses[k] + primal[k]
            spent += dual[k]
        if slots[group] >= 0:
            lack[slots[group]] -= spent
    for shared in range(len(ends)):
        k = m - len(ends) + shared
        for slot in (ends[shared, 0], ends[shared, 1]):
            lack[k] -= primal[slot]
            lack[slot] -= dual[k]


@kernel
def update_weights(slacks: Slacks) -> None:
    """Recompute the constraints' weights, and the groups' pivots and shifts."""
    primal, dual, _, _, starts, slots, _, weights, pivots, shifts, _ = slacks
    m = len(weights)
    for k in range(m):
        weights[k] = 1.0 / (primal[k] / dual[k] + primal[m + k] / dual[m + k])
    for group in range(len(slots)):
        if slots[group] >= 0:
            own = total = dual[slots[group]] / primal[slots[group]]
            for k in range(np.uint64(starts[group]), np.uint64(starts[group + 1])):
                total += weights[k]
            pivots[group], shifts[group] = total, 1.0 - np.sqrt(own / total)


@subroutine
def eliminate(
    slacks: Slacks, products: Floats, moves: Floats, primal_step: Floats, dual_step: Floats
) -> None:
    """Fill both steps, given the wanted change of each product and of each <A_k, M>.

    The point slacks' steps are read from `primal_step`.
    """
    primal, dual, lack, _, starts, slots, ends, weights, pivots = slacks[:9]
    m = len(weights)
    for k in range(m):
        excess = (products[m + k] - primal[m + k] * lack[m + k]) / dual[m + k]
        dual_step[k] = weights[k] * (lack[k] - excess + products[k] / dual[k] - moves[k])
    for shared in range(len(ends)):
        k = m - len(ends) + shared
        dual_step[k] -= weights[k] * (primal_step[ends[shared, 0]] + primal_step[ends[shared, 1]])
    for slot in range(2 * m, len(primal)):
        dual_step[slot] = lack[slot]
    for group in range(len(slots)):
        slot = slots[group]
        if slot >= 0:
            total = products[slot] / primal[slot] - lack[slot]
            for k in range(np.uint64(starts[group]), np.uint64(starts[group + 1])):
                total += dual_step[k]
            primal_step[slot] = total / pivots[group]
            for k in range(np.uint64(starts[group]), np.uint64(starts[group + 1])):
                dual_step[k] -= weights[k] * primal_step[slot]
            dual_step[slot] = (products[slot] - dual[slot] * primal_step[slot]) / primal[slot]
    for shared in range(len(ends)):
        for slot in (ends[shared, 0], ends[shared, 1]):
            dual_step[slot] -= dual_step[m - len(ends) + shared]
    for k in range(m):
        dual_step[m + k] = lack[m + k] - dual_step[k]
    for k in range(2 * m):
        primal_step[k] = (products[k] - primal[k] * dual_step[k]) / dual[k]


@subroutine
def blocking(values: Floats, steps: Floats, m: int, overrun: bool) -> float:
    """Return the reciprocal of the longest step that keeps the values non-negative.

    A short step may overrun a few of the m constraints: among thousands some always cross their
    kink early, and to wait for each would take an iteration.
    """
    constraints, outliers = (
        2 * m,
        min(m // _CONSTRAINTS_PER_OVERRUN, _MOST_OVERRUNS) if overrun else 0,
    )
    worst = np.zeros(outliers + 1)  # Rising
    for k in range(constraints):
        if -steps[k] > worst[0] * values[k]:
            ratio, place = -steps[k] / values[k], 0
            while place < outliers and worst[place + 1] < ratio:
                worst[place] = worst[place + 1]
                place += 1
            worst[place] = ratio
    worst[0] = max(worst[0], min(worst[outliers], _SHORT_STEP))
    for k in range(constraints, len(values)):
        worst[0] = max(worst[0], -steps[k] / values[k])
    return worst[0]


@subroutine
def move(
    slacks: Slacks,
    forward: float,
    primal_step: Floats,
    backward: float,
    dual_step: Floats,
    least: float,
) -> None:
    """Take the step, and put the constraints that it overran back inside."""
    primal, dual, m = slacks.primal, slacks.dual, len(slacks.weights)
    for k in range(m):
        room = primal[k] + forward * primal_step[k]
        excess = primal[m + k] + forward * primal_step[m + k]
        y, rest = dual[k] + backward * dual_step[k], dual[m + k] + backward * dual_step[m + k]
        # Raising room and excess together keeps the constraint's equation.
        lift = max(0.0, least * primal[k] - room, least * primal[m + k] - excess)
        shift = max(0.0, least * dual[k] - y) - max(0.0, least * dual[m + k] - rest)
        primal[k] = max(room + lift, least * primal[k])
        primal[m + k] = max(excess + lift, least * primal[m + k])
        dual[k] = max(y + shift, least * dual[k])
        dual[m + k] = max(rest - shift, least * dual[m + k])
    for k in range(2 * m, len(primal)):
        primal[k] += forward * primal_step[k]
        dual[k] += backward * dual_step[k]
