"""Turn multipliers that lie in their sets into a lower bound that is valid despite rounding."""

import numpy as np

from ...problems.rows.listed import ConstraintSum
from ...problems.support.arrays import EPSILON
from ...problems.support.diagonal import Diagonal, Matrix, dense, norm, stored
from ...problems.terms.regulariser import Regularisation
from ..presolve.presolved import Presolved

_SHARES = (1e-10, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
# Poor multipliers give a negative bound, where a fraction of them still gives something.
_FRACTIONS = (1.0, 0.9, 0.5, 0.25, 1 / 16, 1 / 64, 1 / 256)
_ROUNDING = 16 * EPSILON


def lower_bound(presolved: Presolved, sums: dict[int, ConstraintSum]) -> float:
    """Return a bound on the optimum, given an affine minorant of each loss."""
    zero = ConstraintSum.zero(presolved.size, presolved.diagonal)
    regularisation = presolved.regularisation
    total, cost, constant = sum(sums.values(), zero), regularisation.cost, regularisation.constant
    if not (np.isfinite(stored(total.pull)).all() and np.isfinite(stored(total.push)).all()):
        return constant
    best = _penalised(regularisation, total) - constant if regularisation.strict else 0.0
    if 0 < best < EPSILON * presolved.objective.magnitude:
        # So near the prior, the rounding of the minimiser itself is what has been measured.
        best -= _ROUNDING**2 * regularisation.value(2 * presolved.unconstrained)
    if not regularisation.strict or cost.any() or presolved.objective.names_directions:
        best = max(best, _repaired(cost, total, presolved.diagonal))
    if not regularisation.strict and presolved.even_pulls:
        # Few may pull, and leave some direction without any. Even weights cover them all.
        even = sum((sums | presolved.even_pulls).values(), zero)
        unmixed = _lost_share(total, best)
        for share in _SHARES:
            if _lost_share(total, best) <= 3 * share:
                break  # A share costs about itself, which is now all that there is to gain.
            if share < 1e-4 * unmixed and unmixed < 0.9:
                continue
            mixed = total * (1 - share) + even * share
            best = max(best, _repaired(cost, mixed, presolved.diagonal))
    return constant + max(best * (1 - min(presolved.rounding_bound, 1.0)), 0.0)


def _lost_share(total: ConstraintSum, bound: float) -> float:
    """Return the share of the push that was given up for this bound."""
    return 1 - (bound - total.pull_offset) / (total.push_offset or np.inf)


def push_ratio(push: Matrix, pull: Matrix, diagonal: bool) -> float:
    """Return the least t >= 0 with t * pull - push PSD, or inf if singularity hides it."""
    if len(pull) == 0:
        return 0.0
    if diagonal:
        pushes, pulls = push.diagonal(), pull.diagonal()
        if (pushes[pulls <= 0] > 0).any():
            return np.inf
        return float((pushes[pulls > 0] / pulls[pulls > 0]).max(initial=0.0))
    from scipy.linalg import lapack

    # The pull may be singular where the push is negative. Half way there, both help the condition.
    for shift in (0.5, 0.0):
        values, _, failed = lapack.dsygv(push, pull - shift * push, jobz="N")
        if not failed:
            return float(top / (1 + shift * top)) if (top := values[-1]) > 0 else 0.0
    return np.inf


def _repaired(cost: Matrix, total: ConstraintSum, diagonal: bool) -> float:
    """Without a penalty the bound needs pull - push PSD: shrink the push until it is."""
    pull = cost + total.pull
    sizes = np.abs(pull.diagonal()) + np.abs(total.push.diagonal())
    push = total.push + Diagonal(_ROUNDING * len(pull) * sizes)
    ratio = push_ratio(push, pull, diagonal)
    if ratio == np.inf and not diagonal and np.linalg.eigvalsh(dense(pull - push))[0] >= 0:
        ratio = 1.0
    return total.pull_offset + total.push_offset / max(ratio, 1.0)


def _penalised(regularisation: Regularisation, total: ConstraintSum) -> float:
    """Minimise the Lagrangian over the PSD matrices, which the regulariser can do."""
    pull, diagonal = regularisation.cost + total.pull, regularisation.diagonal
    if diagonal:
        sizes = np.abs(pull.diagonal()) + np.abs(total.push.diagonal())
    else:
        sizes = np.full(len(pull), norm(pull) + norm(total.push))
    # The true slope is at least this one, so rounding cannot raise the bound.
    slope = total.pull - total.push - Diagonal(_ROUNDING * sizes)
    offset, floor = total.pull_offset + total.push_offset, regularisation.constant
    for share in _FRACTIONS:
        if (bound := regularisation.least(share * slope)[0] + share * offset) > floor:
            return bound
    return floor
