"""A diagonal approximation of the augmented Lagrangian's Hessian, in a basis that suits it."""

import numpy as np
from scipy.linalg import eigh

from ...problems.support.arrays import Bools, Floats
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
    U, V = X[anchor] - X[far], X[anchor] - X[near]
    UF, VF = U @ factor, V @ factor

    spread = H * np.vdot(factor, HF) / d if small.divergence else np.zeros((d, d))
    for vectors, images in ((U, UF), (V, VF)):
        weighted = vectors * np.sqrt(penalties * np.square(images).sum(axis=1, keepdims=True))
        spread += weighted.T @ weighted / max(factor.shape[1], 1)
    spread += np.eye(d) * (DESCENT.least_curvature * np.trace(spread) + 1) / d
    basis = np.eye(d) if small.diagonal else eigh(dual_slack, spread, check_finite=False)[1]
    basis = (basis / np.linalg.norm(basis, axis=0)).astype(X.dtype)

    UB, VB = U @ basis, V @ basis
    hessian = (UB**2).T @ (penalties * UF**2) + (VB**2).T @ (penalties * VF**2)
    hessian = np.maximum(hessian - 2 * (UB * VB).T @ (penalties * UF * VF), 0)
    hessian += 2 * np.abs((basis * (dual_slack @ basis)).sum(axis=0))[:, None]
    hessian += DESCENT.least_curvature / d
    hessian += 2 * np.outer((basis * (H @ basis)).sum(axis=0), (factor * HF).sum(axis=0))
    hessian += 2 * np.square(basis.T @ HF)
    # A diagonal factor stays so.
    return basis, (factor != 0 if small.diagonal else 1) / np.sqrt(hessian)
