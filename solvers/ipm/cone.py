"""The cone of M in the Newton system, with Nesterov-Todd scaling.

The scaling R has R^-1 M R^-T = R' S R = diag(values), where S is the dual matrix. For a
diagonal M every operation is elementwise.
"""

from typing import NamedTuple

import numpy as np

from ...problems.support.arrays import Floats
from ...problems.support.jit import kernel, subroutine
from ..linalg.dense import eigen, factor_lower, multiply


class Cone(NamedTuple):
    """The primal and dual (d, d) matrices, and their scaling."""

    primal: Floats
    dual: Floats
    values: Floats  # (d,)
    to_primal: Floats  # P with P M P' = I
    to_dual: Floats  # Q with Q S Q' = I
    metric: Floats  # The inverse of R R', which measures steps of M
    diagonal: bool


@subroutine
def _congruence(P: Floats, A: Floats) -> Floats:
    return multiply(multiply(P, False, A, False), False, P, True)


@kernel
def rescale(cone: Cone) -> bool:
    """Update the scaling, and return whether both matrices are still positive definite."""
    primal, dual, values, to_primal, to_dual, metric, diagonal = cone
    d = len(values)
    if diagonal:
        for f in range(d):
            metric[f, f] = np.sqrt(dual[f, f] / primal[f, f])
        return True
    root = np.zeros((d, d))
    for f in range(d):
        for g in range(f + 1):
            root[f, g] = primal[f, g]
    if not factor_lower(root):
        return False
    vectors = multiply(root, True, multiply(dual, False, root, False), False)
    squares = eigen(vectors, True)
    if not squares[0] > 0.0:
        return False
    left = multiply(vectors, False, root, True)
    right = multiply(left, False, dual, False)
    for f in range(d):
        values[f] = np.sqrt(squares[f])
        for g in range(d):
            to_dual[f, g], to_primal[f, g] = left[f, g] / values[f], right[f, g] / squares[f]
            left[f, g] = to_primal[f, g] * values[f]
    product = multiply(to_primal, True, left, False)
    for f in range(d):
        for g in range(d):
            metric[f, g] = product[f, g]
    return True


@subroutine
def predicted_dual_step(cone: Cone, dM: Floats) -> Floats:
    """Return the dS that goes with dM in a step with no centring."""
    d = len(dM)
    dS = np.zeros((d, d)) if cone.diagonal else _congruence(cone.metric, dM)
    for f in range(d):
        if cone.diagonal:
            dS[f, f] = cone.metric[f, f] ** 2 * dM[f, f]
        for g in range(d):
            dS[f, g] = -cone.dual[f, g] - dS[f, g]
    return dS


@subroutine
def corrected_pull(cone: Cone, target: float, weight: float, dM: Floats, dS: Floats) -> Floats:
    """Return what dS + W^-1 dM W^-1 should be, less S: the centring and second-order terms."""
    values, d = cone.values, len(cone.values)
    middle = np.zeros((d, d))
    if cone.diagonal:
        for f in range(d):
            middle[f, f] = (target - weight * dM[f, f] * dS[f, f]) / cone.primal[f, f]
        return middle
    primal, dual = _congruence(cone.to_primal, dM), _congruence(cone.to_dual, dS)
    for f in range(d):
        for g in range(d):
            primal[f, g] *= values[g]
    product = multiply(primal, False, dual, False)
    for f in range(d):
        for g in range(d):
            share = values[f] * values[g] / (values[f] + values[g])
            middle[f, g] = -weight * share * (product[f, g] + product[g, f])
        middle[f, f] += target
    return multiply(cone.to_primal, True, multiply(middle, False, cone.to_primal, False), False)


@subroutine
def cone_blocking(point: Floats, scaling: Floats, step: Floats, diagonal: bool) -> float:
    """Return the reciprocal of the longest step that stays in the cone."""
    if not diagonal:
        return -eigen(_congruence(scaling, step), False)[0]
    worst = 0.0
    for f in range(len(point)):
        worst = max(worst, -step[f, f] / point[f, f])
    return worst
