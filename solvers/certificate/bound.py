"""Turn multipliers that lie in their sets into a lower bound that is valid despite rounding."""

import numpy as np

from ...problems.rows.listed import RowSum
from ...problems.support.arrays import EPSILON, Floats
from ..presolve.presolved import Frame

_SHARES = (1e-10, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
_ROUNDING = 16 * EPSILON


def lower_bound(frame: Frame, sums: dict[int, RowSum]) -> float:
    """Return a bound on the optimum, given each loss term's rows summed under its multipliers."""
    zero = RowSum.zero(frame.size)
    total = sum(sums.values(), zero)
    weight, prior, constant = frame.penalty
    if not (np.isfinite(total.pull).all() and np.isfinite(total.push).all()):
        return constant
    best = 0.0
    if weight:
        best = _penalised(frame.cost, total, weight, prior, frame.problem.diagonal)
    if not weight or frame.cost.any():
        best = max(best, _repaired(frame.cost, total, frame.problem.diagonal))
    if not weight and frame.even_pulls:
        # Few rows may pull, and leave some direction without any. Even weights cover them all.
        even = sum(
            (frame.even_pulls.get(k, sums.get(k, zero)) for k in frame.problem._losses), zero
        )
        for share in _SHARES:
            lost = 1 - (best - total.pull_offset) / (total.push_offset or np.inf)
            if lost <= 3 * share:
                break  # A share costs about itself, which is now all that there is to gain.
            if share < 1e-4 * lost and lost < 0.9:
                continue
            mixed = total * (1 - share) + even * share
            best = max(best, _repaired(frame.cost, mixed, frame.problem.diagonal))
    return constant + max(best * (1 - min(frame.doubt, 1.0)), 0.0)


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


def _repaired(cost: Floats, total: RowSum, diagonal: bool) -> float:
    """Without a penalty the bound needs pull - push PSD: shrink the pushing rows until it is."""
    pull = cost + total.pull
    push = total.push.copy()
    push.flat[:: len(push) + 1] += _ROUNDING * len(pull) * (abs(pull) + abs(push)).diagonal()
    ratio = push_ratio(push, pull, diagonal)
    if ratio == np.inf and not diagonal and np.linalg.eigvalsh(pull - push)[0] >= 0:
        ratio = 1.0
    return total.pull_offset + total.push_offset / max(ratio, 1.0)


def _penalised(cost: Floats, total: RowSum, weight: float, prior: Floats, diagonal: bool) -> float:
    """Minimise the Lagrangian over the PSD matrices, which takes one projection."""
    slope = cost + total.pull - total.push
    error = _ROUNDING * float(np.linalg.norm(cost + total.pull) + np.linalg.norm(total.push))
    offset = total.pull_offset + total.push_offset
    best, share = 0.0, 1.0
    # Poor multipliers give a negative bound, where a fraction of them still gives something.
    while best <= 0 and share > 1e-3:
        value, size = least_penalised(share * slope, weight, prior, diagonal)
        doubt = share * error * (size + len(prior) * error / weight)
        best, share = share * offset + value - doubt, share / 4
    return best


def least_penalised(
    slope: Floats, weight: float, prior: Floats, diagonal: bool
) -> tuple[float, float]:
    """Return the least <slope, M> + weight |M - prior|^2 over PSD M, and the trace of that M."""
    target = 2 * weight * prior - slope
    if diagonal:
        values, vectors = np.diag(target), np.eye(len(target))
    else:
        values, vectors = np.linalg.eigh(target)
    kept, clipped = np.maximum(values, 0), np.minimum(values, 0)
    size = float(kept.sum()) / (2 * weight)
    # Two equal forms; the first cancels if the prior dominates, the second if the slope does.
    if np.square(values).sum() > 16 * weight**2 * np.square(prior).sum():
        return weight * float(np.square(prior).sum()) - float(kept @ kept) / (4 * weight), size
    net = (np.diag(np.diag(slope)) if diagonal else slope) + (vectors * clipped) @ vectors.T
    return float(np.vdot(net, prior) - np.vdot(net, net) / (4 * weight)), size
