"""Move a nearly feasible metric onto its hard constraints, at a cost in proportion to the miss.

The steps are Gauss-Newton's on the factor, which keep M semidefinite and on its face.
"""

from typing import NamedTuple

import numpy as np

from ...problems.feasible_set import Face
from ...problems.maps.affine import Affine
from ...problems.maps.entries import Entries
from ...problems.maps.linear_map import Distances, LinearMap
from ...problems.objective import Objective
from ...problems.support.arrays import EPSILON, Bools, Floats, Ints, sorted_set
from ...problems.support.diagonal import Diagonal, Matrix, dense, norm
from ...problems.support.multiples import feasible_multiples
from ...problems.support.psd import metric_of, triangular_root
from ...problems.support.workers import Workers
from ...problems.terms.hard import FEASIBILITY_TOLERANCE
from ..dual import Dual, hard_multipliers

_CLEARANCE = 4 * EPSILON  # Of its size: how far inside an inequality to aim, so that it truly holds
_ACCEPTED = FEASIBILITY_TOLERANCE / 10  # So that it still holds when `certify` factors M again
_STEPS = 40  # Near a singular matrix, a step removes only three quarters of the miss.
_PATIENCE, _GAIN = 4, 0.7  # So many steps in a row may be longer than this share of the shortest.
_LONGEST = 1e3  # Of the factor. Such a step comes of constraints that contradict each other.
_MOST_ROWS = 3000  # A step costs their cube.
_RIDGE = 1e-14  # Times the number of constraints. It makes dependent ones act as one.
_NEAR = 10.0  # Times the miss: how far from 1 a multiple of M may be
_NEGLIGIBLE = 1e-8  # Of the heaviest feature's row of the factor


class _Rows(NamedTuple):
    map: LinearMap
    equal: bool
    residuals: Floats  # With the clearance

    @classmethod
    def of(cls, rows: Affine | Distances, equal: bool, factor: Matrix) -> "_Rows":
        clearance = 0.0 if equal else _CLEARANCE * rows.magnitudes(metric_of(factor))
        return cls(rows, equal, rows.apply(factor) + np.minimum(clearance, abs(rows.constants) / 2))


def gain_of_misses(objective: Objective, factor: Matrix, dual: Dual) -> float:
    """Return what a metric may gain by missing its hard constraints, which its objective must add.

    That is the multipliers times the misses. It is counted twice, as near a face the optimum
    moves with the square root of an offset.
    """
    priced = hard_multipliers(objective, dual).values()
    return 2 * sum(float(np.maximum(k.values * k.map.apply(factor), 0).sum()) for k in priced)


def restored(
    objective: Objective, factor: Matrix, zeros: Bools | None, workers: Workers
) -> Matrix | None:
    """Return a feasible factor near this one that keeps the given zeros, or None.

    A miss can gain as much as its square root, so the steps go on until only rounding is left.
    """
    basis, moved, held = _on_face(objective, factor, zeros)
    factor = factor if basis.shape[1] == len(factor) else basis @ moved
    feasible, watched = objective.feasible_set, dict[int, Ints]()
    assert feasible is not None
    best, least, shortest, stalled, padded = None, np.inf, np.inf, 0, False
    for step in range(_STEPS):
        miss, nearest = feasible.violation(factor, workers)
        watched = {k: sorted_set(each, watched.get(k, each)) for k, each in nearest.items()}
        settled = least <= _ACCEPTED and miss >= _GAIN * least
        if miss < least and (zeros is None or not metric_of(factor)[zeros].any()):
            best, least = factor, miss
        count = sum(map(len, watched.values())) + sum(len(each.row) for each in held)
        if not (least and basis.size and 0 < count <= _MOST_ROWS) or settled or stalled > _PATIENCE:
            break
        if stalled > 1 and not padded:  # No step can raise the rank.
            moved, padded, shortest = _padded(moved, min(miss, 0.1)), True, np.inf
            factor = basis @ moved
        rows = [_Rows(each, True, each.apply(factor)) for each in held]
        rows += [
            _Rows.of(*feasible.chosen(*each), factor) for each in watched.items() if each[1].size
        ]
        if not step and (multiple := _feasible_multiple(rows)) is not None:
            moved = np.sqrt(multiple) * moved
        else:
            length = norm(change := _step(rows, basis, moved, workers))
            stalled = 0 if 0 < length < _GAIN * shortest else stalled + 1
            if 0 < length < _LONGEST * (norm(moved) + 1):
                moved, shortest = moved + change, min(length, shortest)
        factor = basis @ moved
    return best if least <= _ACCEPTED else None


def _on_face(
    objective: Objective, factor: Matrix, zeros: Bools | None
) -> tuple[Matrix, Matrix, list[Entries]]:
    """Return a basis of what M may use, the factor in it, and any entries that must stay 0."""
    face = objective.face or Face(objective.spread, np.eye(len(factor)), objective.diagonal)
    held = []
    if zeros is not None:
        face = face.without(face.axes[zeros.diagonal()])
        used = face.axes.any(axis=1)
        if (entries := np.triu(zeros & np.outer(used, used))).any() and not objective.diagonal:
            held.append(Entries(*np.nonzero(entries)))
    # Each feature moves in proportion to its weight, so the features' units do not matter.
    lengths = np.sqrt((factor**2).sum(axis=1)) * objective.spread
    units = np.maximum(lengths, _NEGLIGIBLE * lengths.max() or 1.0) / objective.spread
    basis = face.orthonormal(units)
    moved = (basis / units[:, None] ** 2).T @ factor
    return basis, Diagonal(np.sqrt((moved**2).sum(axis=1))) if objective.diagonal else moved, held


def _feasible_multiple(rows: list[_Rows]) -> float | None:
    """Return the multiple of M nearest 1 that meets the constraints, if one does."""
    if any(each.equal for each in rows):
        return None
    constants = np.concatenate([each.map.constants for each in rows])
    residuals = np.concatenate([each.residuals for each in rows])
    least, greatest = feasible_multiples(constants, residuals)
    multiple = min(max(1.0, least), greatest)
    # A miss that takes a large multiple is cheaper to mend in its own direction.
    near = abs(multiple - 1) <= _NEAR * residuals.max() / (np.abs(constants).max() or 1.0)
    return multiple if near and 0 < greatest >= least else None


def _padded(factor: Matrix, weight: float) -> Matrix:
    """Return a factor of M + weight I."""
    if isinstance(factor, Diagonal):
        return Diagonal(np.sqrt(factor.values**2 + weight))
    return triangular_root(np.vstack([factor.T, np.sqrt(weight) * np.eye(len(factor))])).T


def _step(rows: list[_Rows], basis: Matrix, factor: Matrix, workers: Workers) -> Matrix:
    """Return the least change of F, in M = basis F F' basis', that meets the linearised rows."""
    from scipy.linalg import solve_triangular
    from scipy.optimize import nnls

    diagonal, basis = isinstance(factor, Diagonal), dense(basis)
    rows = sorted(rows, key=lambda each: not each.equal)
    free = sum(len(each.map.constants) for each in rows if each.equal)
    gram = _gram([each.map for each in rows], basis, factor, workers)
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
    residuals = np.concatenate([each.residuals for each in rows]) / norms
    if not (worst := max(residuals.max(), -residuals[:free].min(initial=0.0))) > 0:
        return 0 * factor
    # The dual is a least-squares problem, in which the inequalities' multipliers are not negative.
    ridge = _RIDGE * len(gram)
    lower = np.linalg.cholesky(gram / np.outer(norms, norms) + ridge * np.eye(len(gram)))
    target = solve_triangular(lower, np.maximum(residuals / worst, -(ridge**-0.5)), lower=True)
    workers.check_time()
    multipliers = np.zeros(len(gram))
    if free < len(gram):
        try:
            multipliers[free:] = nnls(lower.T[free:, free:], target[free:])[0]
        except RuntimeError:  # It ran out of iterations.
            return 0 * factor
    if free:
        rest = target[:free] - lower.T[:free] @ multipliers
        multipliers[:free] = solve_triangular(lower.T[:free, :free], rest)
    parts = np.split(worst * multipliers / norms, np.cumsum([len(k.map.constants) for k in rows]))
    sums = [k.map.adjoint(part, basis, diagonal) for k, part in zip(rows, parts, strict=False)]
    total = np.sum(sums, axis=0)
    turn = Diagonal(total) if diagonal else total.reshape(len(factor), -1)
    return turn @ factor / -2


def _gram(maps: list[LinearMap], basis: Floats, factor: Matrix, workers: Workers) -> Floats:
    """Return the inner products of the matrices A_k F, without writing out those of distances."""
    if isinstance(factor, Diagonal):
        jacobian = np.vstack([each.matrices(basis, True) for each in maps]) * factor.values
        return jacobian @ jacobian.T
    forms, size = [each.in_basis(basis, False) for each in maps], len(factor)
    # A row is near near' - far far', unless it is given as a matrix.
    near, far = np.concatenate([each.differences() for each in forms], axis=1)
    sides = [(sign, each, each @ factor) for sign, each in ((1, near), (-1, far)) if each.any()]
    gram = np.zeros((len(near),) * 2)
    for sign, vectors, mapped in sides:
        for other_sign, other_vectors, other_mapped in sides:
            workers.check_time()
            gram += sign * other_sign * (vectors @ other_vectors.T) * (mapped @ other_mapped.T)
    given = np.flatnonzero(np.concatenate([[len(k.matrices)] * len(k.units) for k in forms]))
    if len(given):
        products = np.vstack([k.matrices for k in forms]).reshape(-1, size, size) @ factor
        for row, product in zip(given, products, strict=True) if sides else ():
            workers.check_time()
            gram[row] = gram[:, row] = sum(s * (v @ product * z).sum(axis=1) for s, v, z in sides)
        products = products.reshape(len(given), -1)
        gram[np.ix_(given, given)] = products @ products.T
    return gram
