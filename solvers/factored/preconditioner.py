"""A diagonal approximation of the augmented Lagrangian's Hessian, in a basis that suits it."""

import numpy as np
import scipy.linalg

from ...problems.support.arrays import Bools, Floats
from .lagrangian import Lagrangian


def precondition(
    lagrangian: Lagrangian, factor: Floats, dual_slack: Floats, curved: Bools
) -> tuple[Floats, Floats]:
    """Return a (d, d) basis and (d, r) scales: steps basis @ (scales * x) have unit curvature.

    The Hessian is 2 * slope, plus a square for each constraint on the curved part of its hinge. The
    basis makes both diagonal on average over the factor's columns.
    """
    small, X, d = lagrangian.small, lagrangian.X, len(factor)
    factor = factor.astype(X.dtype)
    chosen = np.flatnonzero(curved)
    stride = max(1, len(chosen) // (1000 + 10 * d))
    anchor, near, far, _ = small.constraints.select(chosen[::stride])
    penalties = (4 * stride * lagrangian.penalties[chosen[::stride], None]).astype(X.dtype)
    U, V = X[anchor] - X[far], X[anchor] - X[near]
    UF, VF = U @ factor, V @ factor

    spread = np.zeros((d, d))
    for vectors, images in ((U, UF), (V, VF)):
        weighted = vectors * np.sqrt(penalties * np.square(images).sum(axis=1, keepdims=True))
        spread += weighted.T @ weighted / max(factor.shape[1], 1)
    spread += np.eye(d) * (0.02 * np.trace(spread) + 1) / d
    basis = scipy.linalg.eigh(dual_slack, spread, check_finite=False)[1]
    basis = (basis / np.linalg.norm(basis, axis=0)).astype(X.dtype)

    UB, VB, hessian_factor = U @ basis, V @ basis, small.hessian_factor[:, None]
    hessian = np.square(UB).T @ (penalties * np.square(UF)) + np.square(VB).T @ (
        penalties * np.square(VF)
    )
    hessian = np.maximum(hessian - 2 * (UB * VB).T @ (penalties * UF * VF), 0)
    hessian += 2 * np.abs((basis * (dual_slack @ basis)).sum(axis=0))[:, None] + 0.02 / d
    hessian += 2 * np.outer(
        (hessian_factor * basis**2).sum(axis=0), (hessian_factor * factor**2).sum(axis=0)
    )
    hessian += 2 * np.square(basis.T @ (hessian_factor * factor))
    return basis, 1 / np.sqrt(hessian)
