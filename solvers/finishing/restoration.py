"""Move a nearly feasible metric onto its hard constraints, at a cost in proportion to the miss."""

import numpy as np

from ...problems.maps.entries import Entries
from ...problems.maps.linear_map import LinearMap
from ...problems.objective import Objective
from ...problems.support.arrays import Bools, Floats, Ints, sorted_set
from ...problems.support.diagonal import Matrix, dense
from ...problems.support.psd import diagonal_factor, feasible_factor, metric_of, triangular_root
from ...problems.support.workers import Workers
from ...problems.terms.hard import FEASIBILITY_TOLERANCE

_AIM = FEASIBILITY_TOLERANCE / 10  # So that it still holds when `certify` factors M again
_STEPS = 8  # Each is exact unless it leaves the cone or meets new constraints, so few are needed.
_MOST_ROWS = 2000  # A step costs their cube.
_RIDGE = 1e-12  # Makes dependent constraints act as one
_PADDING = 10.0  # Times the miss: the length of the columns that let M's range turn
_NEGLIGIBLE = 1e-16  # Of the heaviest feature's weight. M_ii <= 0 is met only by an exact 0.


def restored(
    objective: Objective, factor: Matrix, zeros: Bools | None, workers: Workers
) -> Matrix | None:
    """Return a feasible factor near this one that keeps the given zeros, or None."""
    watched = {place: np.empty(0, np.int64) for place in objective.hard}
    for step in range(_STEPS):
        worst = 0.0
        for place, term in objective.hard.items():
            violation, indices = term.violation(objective.X, factor, workers)
            worst, watched[place] = max(worst, violation), sorted_set(watched[place], indices)
        if worst <= _AIM and (zeros is None or not metric_of(factor)[zeros].any()):
            return factor
        maps = _maps(objective, watched)
        if not step and (multiple := _feasible_multiple(maps, factor)) is not None:
            factor = np.sqrt(multiple) * factor
            continue
        used = np.ones(len(factor), bool) if zeros is None else ~zeros.diagonal()
        if zeros is not None and not objective.diagonal:
            maps.append((Entries(*np.nonzero(np.triu(zeros & np.outer(used, used)))), True))
        if sum(len(each.constants) * (1 + equal) for each, equal in maps) > _MOST_ROWS:
            return None
        factor = _projected(objective, maps, dense(factor), used)
    return None


def _maps(objective: Objective, watched: dict[int, Ints]) -> list[tuple[LinearMap, bool]]:
    terms = objective.hard
    return [(terms[k].listed(objective.X, watched[k]), terms[k].equal) for k in terms]


def _stacked(maps: list[tuple[LinearMap, bool]], parts: list[Floats]) -> Floats:
    """Stack the maps' parts as inequalities, of which an equality gives two."""
    pairs = zip(parts, maps, strict=True)
    return np.concatenate(
        [sign * part for part, (_, equal) in pairs for sign in (1, -1)[: 1 + equal]]
    )


def _feasible_multiple(maps: list[tuple[LinearMap, bool]], factor: Matrix) -> float | None:
    """Return the multiple of M nearest 1 that meets the constraints, if one does."""
    constants = _stacked(maps, [each.constants for each, _ in maps])
    slopes = _stacked(maps, [each.apply(factor) for each, _ in maps]) - constants
    low = (-constants[slopes < 0] / slopes[slopes < 0]).max(initial=0.0)
    high = (-constants[slopes > 0] / slopes[slopes > 0]).min(initial=np.inf)
    multiple = min(max(1.0, low), high)
    # A miss that takes a large multiple is cheaper to mend in its own direction.
    miss = (constants + slopes).max() / (np.abs(constants).max() or 1.0)
    near = abs(multiple - 1) <= _PADDING * miss
    return multiple if near and 0 < high >= low and (constants[slopes == 0] <= 0).all() else None


def _projected(
    objective: Objective, maps: list[tuple[LinearMap, bool]], factor: Floats, used: Bools
) -> Matrix:
    """Return a factor of B (I + D) B', for the least D that meets the constraints.

    That is linear in D. B is the factor, with short columns added along the features in use.
    """
    from scipy.linalg import solve_triangular
    from scipy.optimize import nnls

    diagonal, spread = objective.diagonal, objective.spread
    weights = (factor**2).sum(axis=1)
    even = np.sqrt((weights * spread**2).max() or 1.0) / spread * used
    each_norm = [np.linalg.norm(k.matrices(np.diag(even), diagonal), axis=1) for k, _ in maps]
    residuals = _stacked(maps, [each.apply(factor) for each, _ in maps])
    lengths = np.abs(_stacked(maps, each_norm))
    padding = even * min(_PADDING * (residuals / np.where(lengths > 0, lengths, np.inf)).max(), 0.1)
    if diagonal:
        basis = np.diag(np.hypot(np.sqrt(weights), padding))
    else:
        basis = triangular_root(np.vstack([factor.T, np.diag(padding)])).T
    rows = _stacked(maps, [each.matrices(basis, diagonal) for each, _ in maps])
    norms = np.linalg.norm(rows, axis=1)
    norms[norms == 0] = np.inf
    rows, residuals = (
        rows / norms[:, None],
        _stacked(maps, [k.apply(basis) for k, _ in maps]) / norms,
    )
    if not (worst := residuals.max()) > 0:
        return basis
    # The dual of the projection is a least-squares problem in non-negative multipliers.
    lower = np.linalg.cholesky(rows @ rows.T + _RIDGE * np.eye(len(rows)))
    target = solve_triangular(lower, np.maximum(residuals / worst, -1 / _RIDGE**0.5), lower=True)
    try:
        change = -worst * nnls(lower.T, target)[0] @ rows
    except RuntimeError:  # It ran out of iterations.
        return basis
    change = np.diag(change) if diagonal else change.reshape(len(basis), -1)
    factor = basis @ feasible_factor(np.eye(len(basis)) + change, diagonal)
    weights = np.square(factor).sum(axis=1)
    kept = weights * spread**2 > _NEGLIGIBLE * (weights * spread**2).max()
    return diagonal_factor(weights * kept) if diagonal else factor * kept[:, None]
