"""The LogDet divergence from a prior, of Davis and others (2007)."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..support import checks
from ..support.arrays import EPSILON, Floats
from ..support.diagonal import Diagonal, Matrix, dense, identity, inverse
from ..support.psd import (
    eigenpairs,
    is_diagonal,
    triangular_root,
)
from .regulariser import Regularisation, Regulariser

if TYPE_CHECKING:
    from ..maps.symbol import Modelled, Symbol


class LogDet(Regulariser):
    """The penalty weight * (tr(prior^-1 M) - log det(prior^-1 M) - p).

    It is 0 at the prior and infinite on singular M, so the optimum has full rank. One invertible
    map of X, M and the prior leaves it unchanged, so it does not depend on the features' units.

    Parameters
    ----------
    weight : float
        Positive.
    prior : array_like of shape (p, p), optional
        Symmetric and positive definite. The default is the identity.
    """

    weight: float
    prior: Floats | None

    def __init__(self, weight: float, prior: ArrayLike | None = None):
        self._set(
            weight=checks.as_number(weight, "weight", positive=True),
            prior=None if prior is None else as_definite(prior),
        )

    def check(self, n: int, p: int) -> None:
        if self.prior is not None:
            checks.check_square(self.prior, "prior", p)

    def is_conic(self, p: int, diagonal: bool) -> bool:
        return False

    def regularisation(self, p: int, diagonal: bool) -> Regularisation:
        if self.prior is None or is_diagonal(self.prior):
            root = identity(p, True)  # A vector, so that a wide problem has no (p, p) products
            root = root if self.prior is None else root / np.sqrt(np.diag(self.prior))
            divergence = _Divergence(self.weight, root, diagonal)
        else:
            root = _inverse(np.linalg.cholesky(self.prior).T.astype(np.float64)).T
            divergence = _Divergence(self.weight, root, False)
            if diagonal:
                divergence = _merged([divergence], _column_lengths(root), diagonal)
        return Regularisation(np.empty((0, p)), diagonal, divergence=divergence)

    def on_axes(self, size: int) -> "LogDet":
        return LogDet(self.weight)

    def expression(self, M: "Symbol") -> "Modelled":
        import cvxpy as cp

        p = len(M.basis)
        relative = M.basis.T @ np.linalg.solve(
            np.eye(p) if self.prior is None else self.prior, M.basis
        )
        volume = cp.sum(cp.log(M.entries)) if M.diagonal else cp.log_det(M.variable)
        return self.weight * (M.inner(relative) - volume - np.linalg.slogdet(relative)[1] - p), []


def as_definite(prior: ArrayLike, size: int | None = None) -> Floats:
    """Return a prior that is positive definite beyond rounding, whatever its rows' units."""
    prior = checks.as_psd(prior, "prior", size)
    scale = np.sqrt(np.maximum(np.diag(prior), 0))
    definite = bool(scale.all())
    if definite and not is_diagonal(prior):
        unit = prior / np.outer(scale, scale)
        definite = _cholesky(unit - 4 * len(prior) * EPSILON * np.eye(len(prior))) is not None
    if not definite:
        raise ValueError("prior must be positive definite for LogDet, but is singular.")
    return prior


@dataclass(frozen=True)
class _Divergence:
    """weight * (tr N - log det N - d) + constant at N = root M root', for a square root."""

    weight: float
    root: Matrix
    diagonal: bool
    constant: float = 0.0

    @cached_property
    def whitening(self) -> tuple[Matrix, Matrix]:
        return inverse(self.root), self.root

    @cached_property
    def _cost(self) -> Matrix:
        return self.weight * self.root.T @ self.root

    def value(self, metric: Matrix) -> float:
        return self._of_root(_cholesky(self.root @ metric @ self.root.T))

    def of_factor(self, factor: Matrix) -> float:
        if self.diagonal or isinstance(factor, Diagonal):
            return self.value(factor @ factor.T)
        upper = triangular_root((self.root @ factor).T)
        return self._of_root(upper if len(upper) == len(factor) else None)

    def _of_root(self, upper: Matrix | None) -> float:
        if upper is None or not (pivots := upper.diagonal() ** 2).all():
            return np.inf
        # Added up so, every part is at least 0, and nothing cancels near the prior.
        parts = np.maximum(pivots - 1 - np.log(pivots), 0).sum()
        parts += np.square(np.triu(upper, 1)).sum() if isinstance(upper, np.ndarray) else 0.0
        return self.weight * float(parts) + self.constant

    def gradient(self, metric: Matrix) -> Matrix:
        return self._cost - math.sqrt(self.weight) * self.hessian_factor(metric)

    def hessian_factor(self, metric: Matrix) -> Matrix:
        return math.sqrt(self.weight) * inverse(metric)

    def of_triangle(self, triangle: Matrix) -> tuple[float, Matrix]:
        pivots = triangle.diagonal()
        volume = np.log(pivots, dtype=float).sum()
        if isinstance(triangle, Diagonal):
            lengths = self._cost.diagonal() * pivots
            gradient = Diagonal(2 * (lengths - self.weight / pivots))
            return float(lengths @ pivots - 2 * self.weight * volume), gradient
        half = dense(self._cost).astype(triangle.dtype, copy=False) @ triangle
        value = (half * triangle).sum(dtype=float) - 2 * self.weight * volume
        half.flat[:: len(half) + 1] -= self.weight / pivots
        return float(value), 2 * half

    def prox(self, matrix: Matrix, step: float) -> Matrix:
        values, vectors = eigenpairs(matrix - step * self._cost, self.diagonal)
        # The positive root of x^2 - value x = step weight, in a form that does not cancel.
        larger = (np.abs(values) + np.hypot(values, 2 * np.sqrt(step * self.weight))) / 2
        return vectors * np.sqrt(np.where(values > 0, larger, step * self.weight / larger))

    def minimiser(self, slope: Matrix) -> Matrix | None:
        basis = self.whitening[0]
        upper = _cholesky(
            identity(len(basis), self.diagonal) + basis.T @ slope @ basis / self.weight
        )
        return None if upper is None else basis @ _inverse(upper)

    def in_basis(self, basis: Matrix, scale: float = 1.0) -> "_Divergence":
        root = self.root @ basis
        root = root if len(root) == root.shape[1] else triangular_root(dense(root))
        return _Divergence(scale * self.weight, root, self.diagonal, scale * self.constant)

    def __add__(self, other: "_Divergence") -> "_Divergence":
        shares = [
            np.sqrt(each.weight / (self.weight + other.weight)) * each.root
            for each in (self, other)
        ]
        if self.diagonal:
            return _merged([self, other], _column_lengths(*shares), True)
        return _merged([self, other], triangular_root(np.vstack(list(map(dense, shares)))), False)


def _column_lengths(*roots: Matrix) -> Matrix:
    """Return the diagonal root that agrees, on diagonal matrices, with these stacked."""
    return Diagonal(np.sqrt(sum((root**2).sum(axis=0) for root in roots)))


def _merged(parts: list[_Divergence], root: Matrix, diagonal: bool) -> _Divergence:
    """Return the divergence that differs from the parts' sum by a constant, given its root."""
    least = inverse(root)
    constant = sum(part.value(least @ least.T) for part in parts)
    return _Divergence(sum(part.weight for part in parts), root, diagonal, constant)


def _cholesky(matrix: Matrix) -> Matrix | None:
    """Return U with U'U = matrix, if that is positive definite."""
    from scipy.linalg import lapack

    if isinstance(matrix, Diagonal):
        return matrix**0.5 if (matrix.diagonal() > 0).all() else None
    upper, failed = lapack.dpotrf(matrix)
    return None if failed else upper


def _inverse(upper: Matrix) -> Matrix:
    from scipy.linalg import lapack

    return lapack.dtrtri(upper)[0] if isinstance(upper, np.ndarray) else inverse(upper)
