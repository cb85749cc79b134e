"""The ADMM iteration, as a Douglas-Rachford map on one state vector, with Anderson acceleration.

The splitting copies the residuals, M and the point slacks, and gives each copy its own prox.
The state stacks each copy plus its scaled multiplier, in units that make every penalty 1.
"""

from typing import NamedTuple

import numpy as np

from ...problems.support.arrays import Floats, Ints
from ...problems.support.jit import kernel, summing_kernel
from ..linalg.dense import factor_lower, project_psd, substitute
from ..linalg.normal_matrix import Svec
from ..linalg.operator import ConstraintOperator, adjoint, constraint_values, project_multipliers

_RIDGE = 1e-8  # Anderson's least squares becomes singular as the steps line up.
_WILD_WEIGHT = 1e4  # An extrapolation this long follows rounding.


class Splitting(NamedTuple):
    """The small problem at one choice of penalties."""

    operator: ConstraintOperator
    svec: Svec
    offset: Floats
    bounds: Floats
    starts: Ints
    budgets: Floats
    ends: Ints
    penalties: Floats  # Each constraint's penalty
    roots: Floats  # Its square root
    point_roots: Floats
    cost: Floats  # Over the variables: M's entries, then the point slacks
    factor: Floats  # The linear system's lower Cholesky factor
    projects: bool  # If not, the caller writes the prox of M's copy before each iteration


class State(NamedTuple):
    """What lasts from one batch of iterations to the next."""

    point: Floats
    epigraph: Floats
    multipliers: Floats  # The proxes' outputs at the last point
    metric: Floats
    plain: Floats  # Where the unaccelerated step led, to fall back on
    fp_residual: Floats  # The map's displacement at the last accepted point
    plain_changes: Floats  # (memory, state)
    residual_changes: Floats
    gram: Floats  # Of the residual changes
    notes: Floats  # The number of steps remembered, or -1; the last residual's squared norm


@kernel
def project_cone(packed: Floats, svec: Svec, diagonal: bool, out: Floats) -> None:
    """Write the nearest PSD matrix to a packed one, built from the positive eigenpairs only."""
    row, column, scale, size = svec
    if diagonal:
        for f in range(size):
            out[f, f] = max(packed[f], 0.0)
        return
    for k in range(len(row)):
        out[row[k], column[k]] = out[column[k], row[k]] = packed[k] / scale[k]
    projection = project_psd(out)
    for f in range(size):
        for g in range(size):
            out[f, g] = projection[f, g]


@kernel
def _displace(splitting: Splitting, state: State, fp_residual: Floats) -> None:
    """Take the proxes, solve the linear system, and write how far the two disagree."""
    operator, svec, offset, bounds, starts, budgets, ends = splitting[:7]
    penalties, roots, point_roots = splitting[7:10]
    row, column, scale, _ = svec
    point, multipliers, metric = state.point, state.multipliers, state.metric
    m, entries = len(offset), len(row)

    work = np.empty(m)
    for k in range(m):
        work[k] = roots[k] * point[k]
    projected = project_multipliers(work, penalties, bounds, starts, budgets, state.epigraph)
    if splitting.projects:
        project_cone(point[m : m + entries], svec, operator.diagonal, metric)

    for k in range(m):
        multipliers[k] = projected[k]
        work[k] = penalties[k] * offset[k] - work[k] + 2.0 * projected[k]
    total = adjoint(operator, work)
    right = np.empty(len(splitting.cost))
    for k in range(entries):
        i, j = row[k], column[k]
        right[k] = scale[k] * (total[i, j] + 2.0 * metric[i, j]) - point[m + k] - splitting.cost[k]
    for k in range(entries, len(right)):
        right[k] = point_roots[k - entries] * abs(point[m + k]) - splitting.cost[k]
    for k in range(len(ends)):
        right[entries + ends[k, 0]] += work[m - len(ends) + k]
        right[entries + ends[k, 1]] += work[m - len(ends) + k]
    substitute(splitting.factor, right)
    solution = right

    for k in range(entries):
        i, j = row[k], column[k]
        total[i, j] = total[j, i] = solution[k] / scale[k]
        fp_residual[m + k] = solution[k] - scale[k] * metric[i, j]
    for k in range(entries, len(right)):
        fp_residual[m + k] = point_roots[k - entries] * solution[k] - max(point[m + k], 0.0)
    values = constraint_values(operator, total)
    for k in range(len(ends)):
        values[m - len(ends) + k] += solution[entries + ends[k, 0]] + solution[entries + ends[k, 1]]
    for k in range(m):
        fp_residual[k] = roots[k] * (offset[k] - values[k]) - point[k] + projected[k] / roots[k]


@summing_kernel
def iterate(splitting: Splitting, state: State, relaxation: float, residuals: Floats) -> None:
    """Run one iteration per line of `residuals`, and write the losses' and the cone's there."""
    point, plain, last = state.point, state.plain, state.fp_residual
    plain_changes, residual_changes, gram, notes = state[6:]
    m, memory = len(splitting.offset), len(gram)
    fp_residual, weights = np.empty(len(point)), np.empty(memory)
    for step in range(len(residuals)):
        _displace(splitting, state, fp_residual)
        on_constraints = on_cone = 0.0
        for k in range(m):
            on_constraints += fp_residual[k] ** 2
        for k in range(m, len(point)):
            on_cone += fp_residual[k] ** 2
        residuals[step, 0], residuals[step, 1] = np.sqrt(on_constraints), np.sqrt(on_cone)

        count = int(notes[0])
        if count > 0 and not on_constraints + on_cone <= notes[1]:
            # The safeguard: an extrapolation that raised the residual is undone and forgotten.
            for k in range(len(point)):
                point[k] = plain[k]
            notes[0] = 0.0
            continue
        slot, depth = max(count, 0) % max(memory, 1), min(count + 1, memory)
        if depth:
            for k in range(len(point)):
                plain_changes[slot, k] = point[k] + relaxation * fp_residual[k] - plain[k]
                residual_changes[slot, k] = fp_residual[k] - last[k]
        for k in range(len(point)):
            point[k] += relaxation * fp_residual[k]
            plain[k], last[k] = point[k], fp_residual[k]
        notes[0], notes[1] = count + 1 if memory else -1, on_constraints + on_cone

        for other in range(depth):
            product = fit = 0.0
            for k in range(len(point)):
                product += residual_changes[other, k] * residual_changes[slot, k]
                fit += residual_changes[other, k] * fp_residual[k]
            gram[other, slot] = gram[slot, other] = product
            weights[other] = fit
        system = gram[:depth, :depth].copy()
        for k in range(depth):
            system[k, k] = system[k, k] * (1.0 + _RIDGE) + 1e-300
        if not depth or not factor_lower(system):
            continue
        substitute(system, weights[:depth])
        for other in range(depth):
            if not abs(weights[other]) < _WILD_WEIGHT:
                depth = 0
        for other in range(depth):
            weight = weights[other]
            for k in range(len(point)):
                point[k] -= weight * plain_changes[other, k]
