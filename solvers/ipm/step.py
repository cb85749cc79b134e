"""One step of Mehrotra's predictor-corrector method, once the linear system is factored."""

from typing import NamedTuple

import numpy as np

from ...problems.support.arrays import Floats
from ...problems.support.jit import summing_kernel
from ..linalg.dense import substitute
from ..linalg.normal_matrix import Svec
from ..linalg.operator import ConstraintOperator, adjoint, constraint_values
from .cone import Cone, cone_blocking, corrected_pull, predicted_dual_step
from .slacks import Slacks, blocking, eliminate, move, update_lack

_SHORT_PREDICTION = 0.3  # A prediction that is cut shorter says little about the second-order term.
_LEAST_FRACTION, _MOST_FRACTION = 0.9, 0.99  # Of the way to the boundary, by the predicted length


class Newton(NamedTuple):
    """The constraints, and the gradient cost + curvature * M of the linear and quadratic terms."""

    operator: ConstraintOperator
    svec: Svec
    offset: Floats
    cost: Floats
    curvature: Floats
    misfit: Floats  # What the dual equation lacks at the current point
    same_lengths: bool


@summing_kernel
def measure(objective: Newton, cone: Cone, slacks: Slacks) -> tuple[float, float, float]:
    """Update the residuals; return the duality gap, and what they may cost primal and dual."""
    operator, _, offset, cost, curvature, misfit, _ = objective
    primal, dual, lack, m = slacks.primal, slacks.dual, slacks.lack, len(offset)
    update_lack(slacks, offset, constraint_values(operator, cone.primal))
    pushed = adjoint(operator, dual[:m])
    gap = primal_error = dual_error = squares = 0.0
    for f in range(len(cost)):
        for g in range(len(cost)):
            dual_slack = cost[f, g] + curvature[f, g] * cone.primal[f, g] - pushed[f, g]
            misfit[f, g] = dual_slack - cone.dual[f, g]
            squares += misfit[f, g] ** 2
            gap += cone.primal[f, g] * cone.dual[f, g]
    for k in range(len(primal)):
        gap += primal[k] * dual[k]
        primal_error += abs(lack[k]) * dual[k] if k < m else 0.0
        dual_error += abs(lack[k]) * primal[k] if k >= m else 0.0
    return gap, primal_error, dual_error + np.sqrt(squares * len(cost))


@summing_kernel
def advance(
    objective: Newton,
    cone: Cone,
    slacks: Slacks,
    factor: Floats,
    gap: float,
    barrier: float,
    overrun: tuple[bool, bool],
) -> None:
    """Move the point: predict with no centring, then correct.

    `overrun` says whether the primal and the dual step may pass a few constraints' bounds.
    """
    operator, svec, offset, _, curvature, misfit, same_lengths = objective
    row, column, scale, d = svec
    primal, dual, m, entries = slacks.primal, slacks.dual, len(offset), len(row)
    shared = len(primal) - len(factor)  # Added to a point slack's place in the system
    products, primal_step = np.empty(len(primal)), np.empty(len(primal))
    dual_step = np.empty(len(primal))
    for k in range(len(primal)):
        products[k] = -primal[k] * dual[k]
    pull, dM, right = np.zeros((d, d)), np.zeros((d, d)), np.empty(len(factor))
    fraction = 1.0

    for correcting in range(2):
        for k in range(entries, len(right)):
            primal_step[shared + k] = 0.0
        eliminate(slacks, products, np.zeros(m), primal_step, dual_step)
        pushed = adjoint(operator, dual_step[:m])
        for k in range(entries):
            f, g = row[k], column[k]
            right[k] = scale[k] * (pushed[f, g] + pull[f, g] - cone.dual[f, g] - misfit[f, g])
        for k in range(entries, len(right)):
            right[k] = products[shared + k] / primal[shared + k] - dual_step[shared + k]
        substitute(factor, right)
        for k in range(entries):
            dM[row[k], column[k]] = dM[column[k], row[k]] = right[k] / scale[k]
        for k in range(entries, len(right)):
            primal_step[shared + k] = right[k]
        eliminate(slacks, products, constraint_values(operator, dM), primal_step, dual_step)
        if correcting:  # From the dual equation, so that the solve's error cannot enter it
            dS = adjoint(operator, dual_step[:m])
            for f in range(d):
                for g in range(d):
                    dS[f, g] = misfit[f, g] + curvature[f, g] * dM[f, g] - dS[f, g]
        else:
            dS = predicted_dual_step(cone, dM)

        forward = cone_blocking(cone.primal, cone.to_primal, dM, cone.diagonal)
        backward = cone_blocking(cone.dual, cone.to_dual, dS, cone.diagonal)
        forward = fraction / max(forward, blocking(primal, primal_step, m, overrun[0]), fraction)
        backward = fraction / max(backward, blocking(dual, dual_step, m, overrun[1]), fraction)
        if same_lengths:
            forward = backward = min(forward, backward)
        if correcting:
            break

        reached = 0.0
        for k in range(len(primal)):
            reached += abs(
                (primal[k] + forward * primal_step[k]) * (dual[k] + backward * dual_step[k])
            )
        for f in range(d):
            for g in range(d):
                moved = cone.primal[f, g] + forward * dM[f, g]
                reached += moved * (cone.dual[f, g] + backward * dS[f, g])
        target = barrier * min(reached / gap, 1.0) ** 2
        weight = 1.0 if min(forward, backward) > _SHORT_PREDICTION else forward * backward
        for k in range(len(primal)):
            products[k] += slacks.shares[k] * target - weight * primal_step[k] * dual_step[k]
        pull = corrected_pull(cone, target, weight, dM, dS)
        fraction = _LEAST_FRACTION + (_MOST_FRACTION - _LEAST_FRACTION) * min(forward, backward)

    move(slacks, forward, primal_step, backward, dual_step, 1.0 - fraction)
    for f in range(d):
        for g in range(d):
            cone.primal[f, g] += forward * dM[f, g]
            cone.dual[f, g] += backward * dS[f, g]
