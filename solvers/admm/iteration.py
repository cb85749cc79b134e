"""The ADMM iteration, as a Douglas-Rachford map on one state vector, with Anderson acceleration.

The splitting copies the residuals, M and the point slacks, and gives each copy its own prox.
The state stacks each copy plus its scaled multiplier, in units that make every penalty 1.
An iteration is `take_proxes`, a linear step, and `advance`.
"""

from typing import NamedTuple

import numpy as np

from ...problems.support.arrays import Floats, Ints
from ...problems.support.jit import inlined, kernel, subroutine, summing_kernel
from ..linalg.normal_matrix import Svec
from ..linalg.operator import ConstraintOperator, laplacian, mapped_values
from ..linalg.projection import project_multipliers
from .dense import factor_lower, multiply, project_psd, substitute

_RIDGE = 1e-8  # Anderson's least squares becomes singular as the steps line up.
_WILD_WEIGHT = 1e4  # An extrapolation this long follows rounding.


class Splitting(NamedTuple):
    """The small problem at one choice of penalties."""

    svec: Svec
    offset: Floats
    bounds: Floats
    starts: Ints
    budgets: Floats
    penalties: Floats  # Each constraint's penalty
    roots: Floats  # Its square root
    point_roots: Floats
    cost: Floats  # Over the variables: M's packed entries, then the point slacks
    projects: bool  # If not, the caller writes the prox of M's copy before each iteration


class State(NamedTuple):
    """What lasts from one batch of iterations to the next."""

    point: Floats  # The copies, and then whatever the linear step wants extrapolated with them
    epigraph: Floats
    multipliers: Floats  # The proxes' outputs at the last point
    metric: Floats  # Packed
    plain: Floats  # Where the unaccelerated step led, to fall back on
    fp_residual: Floats  # The map's displacement at the last accepted point
    plain_changes: Floats  # (memory, state)
    residual_changes: Floats  # (memory, copies)
    gram: Floats  # Of the residual changes
    notes: Floats  # The number of steps remembered, or -1; the last residual's squared norm

    @classmethod
    def fresh(
        cls, splitting: Splitting, copies: Floats, guess: Floats, epigraph: Floats, memory: int
    ) -> "State":
        """Return the state at a point, with nothing for Anderson's method to go by."""
        point = np.append(copies, guess)
        return cls(
            point,
            epigraph.copy(),
            np.zeros(len(splitting.offset)),
            np.zeros(len(splitting.svec.row)),
            np.zeros(len(point)),
            np.zeros(len(copies)),
            np.empty((memory, len(point))),
            np.empty((memory, len(copies))),
            np.zeros((memory, memory)),
            np.array([-1.0, 0.0]),
        )


class Factorised(NamedTuple):
    """The linear system as a Cholesky factor."""

    operator: ConstraintOperator
    ends: Ints
    lower: Floats


@kernel
def project_cone(packed: Floats, svec: Svec, out: Floats) -> None:
    """Write the nearest PSD matrix to a packed one, built from the positive eigenpairs only."""
    row, column, scale, size = svec
    if len(row) == size:
        for f in range(size):
            out[f] = max(packed[f], 0.0)
        return
    matrix = np.empty((size, size))
    for k in range(len(row)):
        matrix[row[k], column[k]] = matrix[column[k], row[k]] = packed[k] / scale[k]
    projection = project_psd(matrix)
    for k in range(len(row)):
        out[k] = scale[k] * projection[row[k], column[k]]


@kernel
def take_proxes(splitting: Splitting, state: State, weights: Floats, right: Floats) -> None:
    """Take each copy's prox, and write the linear step's right side: A' weights + right."""
    svec, offset, bounds, starts, budgets, penalties, roots, point_roots, cost, projects = splitting
    point, epigraph, multipliers, metric = state[:4]
    m, entries = len(offset), len(metric)
    for k in range(m):
        weights[k] = roots[k] * point[k]
    projected = project_multipliers(weights, penalties, bounds, starts, budgets, epigraph)
    if projects:
        project_cone(point[m : m + entries], svec, metric)
    for k in range(m):
        multipliers[k] = projected[k]
        weights[k] = penalties[k] * offset[k] - weights[k] + 2.0 * projected[k]
    for k in range(entries):
        right[k] = 2.0 * metric[k] - point[m + k] - cost[k]
    for k in range(entries, len(right)):
        right[k] = point_roots[k - entries] * abs(point[m + k]) - cost[k]


@subroutine
def _apply(operator: ConstraintOperator, metric: Floats) -> Floats:
    """Do as `operator.apply` does, inside a kernel."""
    X, first, second, near, far, matrices, diagonal = operator
    if diagonal:
        XM = np.empty(X.shape)
        for i in range(len(X)):
            for f in range(X.shape[1]):
                XM[i, f] = X[i, f] * metric[f, f]
    else:
        XM = multiply(X, False, metric, False)
    values, size = mapped_values(X, XM, first, second, near, far), X.shape[1]
    for k in range(len(matrices)):
        for entry in range(matrices.shape[1]):
            values[k] += (
                matrices[k, entry] * metric[entry if diagonal else entry // size, entry % size]
            )
    return values


@subroutine
def _adjoint(operator: ConstraintOperator, weights: Floats) -> Floats:
    """Do as `operator.adjoint` does, inside a kernel."""
    X, first, second, near, far, matrices, diagonal = operator
    H, size = laplacian(X, weights, first, second, near, far), X.shape[1]
    total = np.zeros((size, size)) if diagonal else multiply(X, True, H, False)
    for i in range(len(X) if diagonal else 0):
        for f in range(size):
            total[f, f] += X[i, f] * H[i, f]
    for k in range(len(matrices)):
        for entry in range(matrices.shape[1]):
            total[entry if diagonal else entry // size, entry % size] += (
                weights[k] * matrices[k, entry]
            )
    for f in range(size):
        for g in range(f):
            total[f, g] = total[g, f] = (total[f, g] + total[g, f]) / 2
    return total


@kernel
def solve_factorised(system: Factorised, svec: Svec, weights: Floats, right: Floats) -> Floats:
    """Overwrite `right` by the linear step's variables, and return the constraints' values."""
    (operator, ends, lower), (row, column, scale, _) = system, svec
    entries, shared = len(row), len(weights) - len(ends)
    total = _adjoint(operator, weights)
    for k in range(entries):
        right[k] += scale[k] * total[row[k], column[k]]
    for k in range(len(ends)):
        right[entries + ends[k, 0]] += weights[shared + k]
        right[entries + ends[k, 1]] += weights[shared + k]
    substitute(lower, right)
    for k in range(entries):
        total[row[k], column[k]] = total[column[k], row[k]] = right[k] / scale[k]
    values = _apply(operator, total)
    for k in range(len(ends)):
        values[shared + k] += right[entries + ends[k, 0]] + right[entries + ends[k, 1]]
    return values


@summing_kernel
def iterate(
    splitting: Splitting, state: State, system: Factorised, relaxation: float, residuals: Floats
) -> None:
    """Run one iteration per line of `residuals`, with no return to Python in between."""
    weights, right = np.empty(len(splitting.offset)), np.empty(len(splitting.cost))
    for step in range(len(residuals)):
        take_proxes(splitting, state, weights, right)
        values = solve_factorised(system, splitting.svec, weights, right)
        _advance(splitting, state, right, values, relaxation, residuals[step])


@summing_kernel
def advance(
    splitting: Splitting,
    state: State,
    variables: Floats,
    values: Floats,
    relaxation: float,
    sizes: Floats,
) -> None:
    """Move by how far a linear step and the proxes disagree; write that for the losses and for M.

    If the state has room for them, the step's variables and values are extrapolated too.
    """
    _advance(splitting, state, variables, values, relaxation, sizes)


@inlined
def _advance(
    splitting: Splitting,
    state: State,
    variables: Floats,
    values: Floats,
    relaxation: float,
    sizes: Floats,
) -> None:
    point, _, multipliers, metric, plain, last, plain_changes, residual_changes, gram, notes = state
    offset, roots, point_roots = splitting.offset, splitting.roots, splitting.point_roots
    m, entries, copies, memory = len(offset), len(metric), len(last), len(gram)
    fp_residual, on_constraints, on_cone = np.empty(len(point)), 0.0, 0.0
    for k in range(m):
        fp_residual[k] = roots[k] * (offset[k] - values[k]) - point[k] + multipliers[k] / roots[k]
        on_constraints += fp_residual[k] ** 2
    for k in range(entries):
        fp_residual[m + k] = variables[k] - metric[k]
    for k in range(entries, len(variables)):
        fp_residual[m + k] = point_roots[k - entries] * variables[k] - max(point[m + k], 0.0)
    for k in range(m, copies):
        on_cone += fp_residual[k] ** 2
    for k in range(len(point) - copies):
        reached = values[k] if k < m else variables[k - m]
        fp_residual[copies + k] = (reached - point[copies + k]) / relaxation
    sizes[0], sizes[1] = np.sqrt(on_constraints), np.sqrt(on_cone)

    count = int(notes[0])
    if count > 0 and not on_constraints + on_cone <= notes[1]:
        # The safeguard: an extrapolation that raised the residual is undone and forgotten.
        for k in range(len(point)):
            point[k] = plain[k]
        notes[0] = 0.0
    else:
        slot, depth = max(count, 0) % max(memory, 1), min(count + 1, memory)
        if depth:
            for k in range(len(point)):
                plain_changes[slot, k] = point[k] + relaxation * fp_residual[k] - plain[k]
            for k in range(copies):
                residual_changes[slot, k] = fp_residual[k] - last[k]
        for k in range(len(point)):
            point[k] = plain[k] = point[k] + relaxation * fp_residual[k]
        for k in range(copies):
            last[k] = fp_residual[k]
        notes[0], notes[1] = count + 1 if memory else -1, on_constraints + on_cone
        if depth:
            _extrapolate(state, slot, depth)


@inlined
def _extrapolate(state: State, slot: int, depth: int) -> None:
    """Anderson's step: move to the mix of the remembered steps that has the least residual."""
    point, (residual, plain_changes, residual_changes, gram, _) = state.point, state[5:]
    weights = np.empty(depth)
    for other in range(depth):
        product = fit = 0.0
        for k in range(len(residual)):
            product += residual_changes[other, k] * residual_changes[slot, k]
            fit += residual_changes[other, k] * residual[k]
        gram[other, slot] = gram[slot, other] = product
        weights[other] = fit
    system = gram[:depth, :depth].copy()
    for k in range(depth):
        system[k, k] = system[k, k] * (1.0 + _RIDGE) + 1e-300
    sound = factor_lower(system)
    substitute(system, weights)
    for other in range(depth):
        sound &= abs(weights[other]) < _WILD_WEIGHT
    for other in range(depth if sound else 0):
        weight = weights[other]
        for k in range(len(point)):
            point[k] -= weight * plain_changes[other, k]
