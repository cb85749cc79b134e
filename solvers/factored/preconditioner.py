"""A diagonal approximation of the augmented Lagrangian's Hessian, in a basis that suits it."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from ...problems.rows.distances import distances
from ...problems.support.arrays import Bools, Floats, Ints
from ...problems.support.diagonal import dense
from ..linalg.panels import product
from .lagrangian import Lagrangian
from .settings import DESCENT


class _Sides(NamedTuple):
    """Constraints' products of two differences: anchor - first, and anchor - second."""

    penalties: Floats
    anchor: Ints
    first: Ints
    second: Ints


def _sampled_sides(lagrangian: Lagrangian, curved: Bools) -> list[_Sides]:
    """Return a sample's far sides, near sides, and the cross terms of those that have both."""
    X, chosen = lagrangian.X, np.flatnonzero(curved)
    stride = max(1, len(chosen) // (DESCENT.sample[0] + DESCENT.sample[1] * X.shape[1]))
    anchor, near, far, _ = lagrangian.small.constraints.select(chosen[::stride])
    penalties = (4 * stride * lagrangian.penalties[chosen[::stride], None]).astype(X.dtype)
    sides = []
    for first, second in ((far, far), (near, near), (far, near)):
        used = (first != anchor) & (second != anchor)
        sides.append(_Sides(penalties[used], anchor[used], first[used], second[used]))
    return sides


def _scatter(X: Floats, Z: Floats, sides: _Sides) -> Floats:
    """Return the (d, d) scatter of the differences in X, weighted by their lengths in Z."""
    penalties, anchor, partner, _ = sides
    weights = np.sqrt(penalties * distances(Z, anchor, partner)[:, None], dtype=X.dtype)
    vectors = (X[anchor] - X[partner]) * weights
    return vectors.T @ vectors


def _diagonal(Y: Floats, Z: Floats, sides: _Sides) -> Floats:
    """Return the sides' (d, r) part of the Hessian's diagonal, for points Y in the basis."""
    penalties, anchor, first, second = sides
    left, right = (A[anchor] - A[first] for A in (Y, Z))
    squared = np.array_equal(first, second)
    left *= left if squared else Y[anchor] - Y[second]
    right *= right if squared else Z[anchor] - Z[second]
    return left.T @ (penalties * right)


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
        H += dense(small.divergence.hessian_factor(factor @ factor.T))
    HF, factor = H @ factor, factor.astype(X.dtype)
    Z, workers, sides = X @ factor, lagrangian.workers, _sampled_sides(lagrangian, curved)
    scatters = workers.map(partial(_scatter, X, Z), sides[:2])
    spread = sum(scatters, np.zeros((d, d))) / max(factor.shape[1], 1)
    if small.divergence:
        spread += H * np.vdot(factor, HF) / d
    spread += np.eye(d) * (DESCENT.least_curvature * np.trace(spread) + 1) / d
    basis = np.eye(d) if small.diagonal else eigh(dual_slack, spread, check_finite=False)[1]
    basis = (basis / np.linalg.norm(basis, axis=0)).astype(X.dtype)
    Y = product(X, basis, workers)
    pushing, pulling, crossed = workers.map(partial(_diagonal, Y, Z), sides)
    hessian = np.maximum(pushing + pulling - 2 * crossed, 0)
    hessian += 2 * np.abs((basis * (dual_slack @ basis)).sum(axis=0))[:, None]
    hessian += DESCENT.least_curvature / d
    hessian += 2 * np.outer((basis * (H @ basis)).sum(axis=0), (factor * HF).sum(axis=0))
    hessian += 2 * np.square(basis.T @ HF)
    for penalty, row in zip(lagrangian.penalties, small.matrices, strict=False):
        matrix = np.diag(row) if small.diagonal else row.reshape(d, d)
        hessian += 4 * penalty * np.square(basis.T @ matrix @ factor)
    # A diagonal factor stays so.
    return basis, (factor != 0 if small.diagonal else 1) / np.sqrt(hessian)
