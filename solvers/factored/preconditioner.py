"""A diagonal approximation of the augmented Lagrangian's Hessian, in a basis that suits it."""

import numpy as np
import scipy.linalg

from ...problems.support.arrays import Bools, Floats
from .lagrangian import Lagrangian


def precondition(
    lagrangian: Lagrangian, factor: Floats, slope: Floats, curved: Bools
) -> tuple[Floats, Floats]:
    """Return a (d, d) basis and (d, r) scales: steps basis @ (scales * x) have unit curvature.

    The Hessian is 2 * slope, plus a square for each row on the curved part of its hinge. The
    basis makes both diagonal on average over the factor's columns.
    """
    small, X, d = lagrangian.small, lagrangian.X, len(factor)
    factor = factor.astype(X.dtype)
    chosen = np.flatnonzero(curved)
    stride = max(1, len(chosen) // (1000 + 10 * d))
    anchor, near, far, _ = small.rows.select(chosen[::stride])
    rates = (4 * stride * lagrangian.rates[chosen[::stride], None]).astype(X.dtype)
    U, V = X[anchor] - X[far], X[anchor] - X[near]
    UF, VF = U @ factor, V @ factor

    spread = np.zeros((d, d))
    for vectors, images in ((U, UF), (V, VF)):
        weighted = vectors * np.sqrt(rates * np.square(images).sum(axis=1, keepdims=True))
        spread += weighted.T @ weighted / max(factor.shape[1], 1)
    spread += np.eye(d) * (0.02 * np.trace(spread) + 1) / d
    basis = scipy.linalg.eigh(slope, spread, check_finite=False)[1]
    basis = (basis / np.linalg.norm(basis, axis=0)).astype(X.dtype)

    UB, VB, stiffness = U @ basis, V @ basis, small.stiffness[:, None]
    hessian = np.square(UB).T @ (rates * np.square(UF)) + np.square(VB).T @ (rates * np.square(VF))
    hessian = np.maximum(hessian - 2 * (UB * VB).T @ (rates * UF * VF), 0)
    hessian += 2 * np.abs((basis * (slope @ basis)).sum(axis=0))[:, None] + 0.02 / d
    hessian += 2 * np.outer((stiffness * basis**2).sum(axis=0), (stiffness * factor**2).sum(axis=0))
    hessian += 2 * np.square(basis.T @ (stiffness * factor))
    return basis, 1 / np.sqrt(hessian)
