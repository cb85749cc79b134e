"""Turn multipliers that lie in their sets into a lower bound that is valid despite rounding."""

import numpy as np

from ...problems.rows.listed import ConstraintSum
from ...problems.support.arrays import EPSILON, Floats
from ..presolve.presolved import Presolved

_SHARES = (1e-10, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
_ROUNDING = 16 * EPSILON


def lower_bound(presolved: Presolved, sums: dict[int, ConstraintSum]) -> float:
    """Return a bound on the optimum, given each loss term's constraints summed under its multipliers."""
    zero = ConstraintSum.zero(presolved.size)
    total = sum(sums.values(), zero)
    weight, prior, constant = presolved.penalty
    if not (np.isfinite(total.pull).all() and np.isfinite(total.push).all()):
        return constant
    best = 0.0
    if weight:
        best = _penalised(presolved.cost, total, weight, prior, presolved.problem.diagonal)
    if not weight or presolved.cost.any():
        best = max(best, _repaired(presolved.cost, total, presolved.problem.diagonal))
    if not weight and presolved.even_pulls:
        # Few constraints may pull, and leave some direction without any. Even weights cover them all.
        even = sum(
            (presolved.even_pulls.get(k, sums.get(k, zero)) for k in presolved.problem._losses),
            zero,
        )
        for share in _SHARES:
            lost = 1 - (best - total.pull_offset) / (total.push_offset or np.inf)
            if lost <= 3 * share:
                break  # A share costs about itself, which is now all that there is to gain.
            if share < 1e-4 * lost and lost < 0.9:
                continue
            mixed = total * (1 - share) + even * share
            best = max(best, _repaired(presolved.cost, mixed, presolved.problem.diagonal))
    return constant + max(best * (1 - min(presolved.rounding_bound, 1.0)), 0.0)


def push_ratio(push: Floats, pull: Floats, diagonal: bool) -> float:
    """Return the least t with t * pull - push PSD, or inf if pull is not positive definite."""
    if len(pull) == 0:
        return 0.0
    if diagonal:
        pushes, pulls = np.diag(push), np.diag(pull)
        if (pushes[pulls <= 0] > 0).any():
            return np.inf
        return float((pushes[pulls > 0] / pulls[pulls > 0]).max(initial=0.0))
    from scipy.linalg import lapack

    values, _, failed = lapack.dsygv(push, pull, jobz="N")
    return np.inf if failed else float(values[-1])


def _repaired(cost: Floats, total: ConstraintSum, diagonal: bool) -> float:
    """Without a penalty the bound needs pull - push PSD: shrink the pushing constraints until it is."""
    pull = cost + total.pull
    push = total.push.copy()
    push.flat[:: len(push) + 1] += _ROUNDING * len(pull) * (abs(pull) + abs(push)).diagonal()
    ratio = push_ratio(push, pull, diagonal)
    if ratio == np.inf and not diagonal and np.linalg.eigvalsh(pull - push)[0] >= 0:
        ratio = 1.0
    return total.pull_offset + total.push_offset / max(ratio, 1.0)


def _penalised(
    cost: Floats, total: ConstraintSum, weight: float, prior: Floats, diagonal: bool
) -> float:
    """Minimise the Lagrangian over the PSD matrices, which takes one projection."""
    dual_slack = cost + total.pull - total.push
    error = _ROUNDING * float(np.linalg.norm(cost + total.pull) + np.linalg.norm(total.push))
    offset = total.pull_offset + total.push_offset
    best, share = 0.0, 1.0
    # Poor multipliers give a negative bound, where a fraction of them still gives something.
    while best <= 0 and share > 1e-3:
        value, size = least_penalised(share * dual_slack, weight, prior, diagonal)
        rounding_bound = share * error * (size + len(prior) * error / weight)
        best, share = share * offset + value - rounding_bound, share / 4
    return best


def least_penalised(
    dual_slack: Floats, weight: float, prior: Floats, diagonal: bool
) -> tuple[float, float]:
    """Return the least <slope, M> + weight |M - prior|^2 over PSD M, and the trace of that M."""
    target = 2 * weight * prior - dual_slack
    if diagonal:
        values, vectors = np.diag(target), np.eye(len(target))
    else:
        values, vectors = np.linalg.eigh(target)
    kept, clipped = np.maximum(values, 0), np.minimum(values, 0)
    size = float(kept.sum()) / (2 * weight)
    # Two equal forms; the first cancels if the prior dominates, the second if the slope does.
    if np.square(values).sum() > 16 * weight**2 * np.square(prior).sum():
        return weight * float(np.square(prior).sum()) - float(kept @ kept) / (4 * weight), size
    net = (np.diag(np.diag(dual_slack)) if diagonal else dual_slack) + (
        vectors * clipped
    ) @ vectors.T
    return float(np.vdot(net, prior) - np.vdot(net, net) / (4 * weight)), size
