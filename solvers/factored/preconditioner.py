"""A diagonal approximation of the augmented Lagrangian's Hessian, in a basis that suits it."""

import numpy as np
from scipy.linalg import eigh

from ...problems.rows.distances import distances
from ...problems.support.arrays import Bools, Floats, Ints
from ..linalg.panels import product
from .lagrangian import Lagrangian
from .settings import DESCENT


def precondition(
    lagrangian: Lagrangian, factor: Floats, dual_slack: Floats, curved: Bools
) -> tuple[Floats, Floats]:
    """Return a (d, d) basis and (d, r) scales: steps basis @ (scales * x) have unit curvature.

    The Hessian is twice the dual slack matrix, plus a square for each constraint on the curved
    part of its hinge. The basis makes both diagonal on average over the columns.
    """
    small, X, d = lagrangian.small, lagrangian.X, len(factor)
    H = np.diag(small.hessian_factor)
    if small.divergence:
        H += small.divergence.hessian_factor(factor @ factor.T)
    HF, factor = H @ factor, factor.astype(X.dtype)
    chosen = np.flatnonzero(curved)
    stride = max(1, len(chosen) // (DESCENT.sample[0] + DESCENT.sample[1] * d))
    anchor, near, far, _ = small.constraints.select(chosen[::stride])
    penalties = (4 * stride * lagrangian.penalties[chosen[::stride], None]).astype(X.dtype)
    Z, workers = X @ factor, lagrangian.workers
    # A pair has one side, and a triplet two.
    sides = [(np.flatnonzero(partner != anchor), partner) for partner in (far, near)]
    both = np.flatnonzero((far != anchor) & (near != anchor))

    def scatter(side: tuple[Ints, Ints]) -> Floats:
        used, ends = side[0], (anchor[side[0]], side[1][side[0]])
        weights = np.sqrt(penalties[used] * distances(Z, *ends)[:, None], dtype=X.dtype)
        vectors = (X[ends[0]] - X[ends[1]]) * weights
        return vectors.T @ vectors

    spread = sum(workers.map(scatter, sides), np.zeros((d, d))) / max(factor.shape[1], 1)
    if small.divergence:
        spread += H * np.vdot(factor, HF) / d
    spread += np.eye(d) * (DESCENT.least_curvature * np.trace(spread) + 1) / d
    basis = np.eye(d) if small.diagonal else eigh(dual_slack, spread, check_finite=False)[1]
    basis = (basis / np.linalg.norm(basis, axis=0)).astype(X.dtype)
    Y = product(X, basis, workers)

    def squares(part: tuple[Ints, Ints, Ints]) -> Floats:
        used, (i, j, k) = part[0], (ends[part[0]] for ends in (anchor, *part[1:]))
        left, right = (A[i] - A[j] for A in (Y, Z))
        left *= left if part[1] is part[2] else Y[i] - Y[k]
        right *= right if part[1] is part[2] else Z[i] - Z[k]
        return left.T @ (penalties[used] * right)

    parts = [*((used, partner, partner) for used, partner in sides), (both, far, near)]
    pushing, pulling, crossed = workers.map(squares, parts)
    hessian = np.maximum(pushing + pulling - 2 * crossed, 0)
    hessian += 2 * np.abs((basis * (dual_slack @ basis)).sum(axis=0))[:, None]
    hessian += DESCENT.least_curvature / d
    hessian += 2 * np.outer((basis * (H @ basis)).sum(axis=0), (factor * HF).sum(axis=0))
    hessian += 2 * np.square(basis.T @ HF)
    # A diagonal factor stays so.
    return basis, (factor != 0 if small.diagonal else 1) / np.sqrt(hessian)
