"""The terms that depend on M alone, such as a linear cost or a squared norm, and their sum."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from ..support import checks
from ..support.arrays import Floats
from ..support.diagonal import Diagonal, Matrix, column_products, dense, inner
from ..support.psd import (
    eigenpairs,
    identity_multiple,
    is_diagonal,
    scaled_factor,
    scaled_identity,
    triangular_root,
)
from .term import Term

if TYPE_CHECKING:
    from ..maps.symbol import Modelled, Symbol


class Divergence(Protocol):
    """A smooth, strictly convex function of a (d, d) matrix, which may be infinite if singular.

    For a diagonal problem it is given diagonal matrices, and must return them.
    """

    @property
    def whitening(self) -> tuple[Matrix, Matrix]:
        """B and its inverse: at M = B N B' it depends on N's spectrum alone, and is least at I."""

    def value(self, metric: Matrix) -> float: ...

    def of_factor(self, factor: Matrix) -> float:
        """Return its value at factor factor', whose small eigenvalues that product would lose."""

    def gradient(self, metric: Matrix) -> Matrix: ...

    def hessian_factor(self, metric: Matrix) -> Matrix:
        """Return H such that the Hessian is about dM -> H dM H."""

    def of_triangle(self, triangle: Matrix) -> tuple[float, Matrix]:
        """Return its value at T T', less a constant, and the lower half of its gradient in T.

        T is lower triangular, with a positive diagonal, and may be float32.
        """

    def prox(self, matrix: Matrix, step: float) -> Matrix:
        """Return a factor of the M that minimises step * itself + |M - matrix|^2 / 2."""

    def minimiser(self, slope: Matrix) -> Matrix | None:
        """Return a factor of the M that minimises <slope, M> + itself, or None if none does."""

    def in_basis(self, basis: Matrix, scale: float = 1.0) -> Self:
        """Return scale * itself as a function of N, with M = basis N basis' on the basis's span."""

    def __add__(self, other: Self) -> Self: ...


@dataclass(frozen=True)
class Regularisation:
    """<root' root, M> + weight |M - prior|^2 + divergence(M) + constant, for M of size d."""

    root: Floats  # (k, d)
    diagonal: bool
    weight: float = 0.0
    prior: Matrix | float = 0.0
    divergence: Divergence | None = None
    constant: float = 0.0

    @cached_property
    def cost(self) -> Matrix:
        return column_products(self.root, self.root, self.diagonal)

    @property
    def strict(self) -> bool:
        """Whether it is strictly convex, so that no direction is free and none may be dropped."""
        return bool(self.weight) or self.divergence is not None

    def __add__(self, other: "Regularisation") -> "Regularisation":
        weight, constant = self.weight + other.weight, self.constant + other.constant
        share = other.weight / (weight or 1.0)
        constant += self.weight * share * _squared_norm(self.prior - other.prior)
        first, second = self.divergence, other.divergence
        divergence = first + second if first and second else first or second
        root = np.vstack([self.root, other.root])
        prior = (1 - share) * self.prior + share * other.prior
        return Regularisation(root, self.diagonal, weight, prior, divergence, constant)

    def in_basis(self, basis: Matrix, unit: float) -> "Regularisation":
        """Return its form at M = basis N basis'. With a weight, unit * basis is orthonormal."""
        prior = 0.0 if isinstance(self.prior, float) else basis.T @ (self.prior @ basis) * unit**4
        divergence = self.divergence and self.divergence.in_basis(basis)
        root, weight = self.root @ basis, self.weight / unit**4
        return Regularisation(root, self.diagonal, weight, prior, divergence, self.constant)

    def value(self, factor: Matrix) -> float:
        """Return its value at M = factor factor'."""
        linear = factor * (self.cost @ factor) if self.diagonal else np.square(self.root @ factor)
        value = self.constant + float(linear.sum())
        if isinstance(self.prior, float):  # It is then 0, so M is not needed.
            value += self.weight and self.weight * float(((factor.T @ factor) ** 2).sum())
        else:
            value += self.weight * float(((factor @ factor.T - self.prior) ** 2).sum())
        return value + self.divergence.of_factor(factor) if self.divergence else value

    def least(self, slope: Matrix) -> tuple[float, Matrix | None]:
        """Return the least <slope, M> + itself, and that M's factor, if it is strict."""
        total = Diagonal((slope + self.cost).diagonal()) if self.diagonal else slope + self.cost
        if self.divergence is None:
            value, root = least_quadratic(total, self.weight, self.prior, self.diagonal)
            return self.constant + value, root
        factor: Matrix | None
        if self.weight:
            factor = self.divergence.prox(self.prior - total / (2 * self.weight), 0.5 / self.weight)
        elif (factor := self.divergence.minimiser(total)) is None:
            return -np.inf, None
        return float(inner(slope @ factor, factor)) + self.value(factor), factor


class Regulariser(Term):
    """A term that depends on M alone."""

    @abstractmethod
    def regularisation(self, p: int, diagonal: bool) -> Regularisation:
        """Return the term on (p, p) matrices, or on the diagonal ones."""

    def on_axes(self, size: int) -> "Regulariser":
        """Return a strictly convex term on this many axes, in which its prior is a multiple of I.

        They are orthonormal, after any divergence's whitening.
        """
        raise NotImplementedError


def least_quadratic(
    slope: Matrix, weight: float, prior: Matrix | float, diagonal: bool
) -> tuple[float, Matrix]:
    """Return the least <slope, M> + weight |M - prior|^2 over PSD M, and that M's factor."""
    values, vectors = eigenpairs(2 * weight * prior - slope, diagonal)
    kept, size = values > 0, _squared_norm(prior)
    factor = vectors[:, kept] * np.sqrt(values[kept] / (2 * weight))
    # Two equal forms; the first cancels if the prior dominates, the second if the slope does.
    if np.square(values).sum() > 16 * weight**2 * size:
        return weight * size - float(values[kept] @ values[kept]) / (4 * weight), factor
    net = Diagonal(slope.diagonal()) if diagonal else slope
    net = net + (vectors * np.minimum(values, 0)) @ vectors.T
    return float((net * prior).sum() - inner(net, net) / (4 * weight)), factor


def _squared_norm(prior: Matrix | float) -> float:
    return prior**2 if isinstance(prior, float) else inner(prior, prior)


class Linear(Regulariser):
    """The cost <C, M>.

    Parameters
    ----------
    C : array_like, shape (p, p)
        Symmetric and positive semidefinite.
    """

    _root: Floats  # C = root' root. A builder's root keeps digits that C has lost.

    def __init__(self, C: ArrayLike):
        C = checks.as_psd(C, "C")
        self._set(C=C, _root=dense(scaled_factor(C).T))

    @classmethod
    def _of_differences(cls, differences: Floats) -> "Linear":
        """Return the sum of the squared lengths of (m, p) vectors."""
        term = cls.__new__(cls)
        tall = len(differences) > differences.shape[1]
        term._set(_root=triangular_root(differences) if tall else differences)
        return term

    @cached_property
    def C(self) -> Floats:
        """The (p, p) matrix, which a builder's term forms only if it is asked for."""
        C = self._root.T @ self._root
        C.flags.writeable = False
        return C

    def check(self, n: int, p: int) -> None:
        if self._root.shape[1] != p:
            checks.check_square(self.C, "C", p)

    def regularisation(self, p: int, diagonal: bool) -> Regularisation:
        return Regularisation(self._root, diagonal)

    def expression(self, M: "Symbol") -> "Modelled":
        root = self._root @ M.basis
        return M.inner(root.T @ root), []


class Frobenius(Regulariser):
    """The penalty weight * |M - prior|_F^2.

    Parameters
    ----------
    weight : float
    prior : array_like of shape (p, p), optional
        Symmetric and positive semidefinite. The default is 0.
    """

    weight: float
    prior: Floats | None

    def __init__(self, weight: float, prior: ArrayLike | None = None):
        self._set(
            weight=checks.as_number(weight, "weight"),
            prior=None if prior is None else checks.as_psd(prior, "prior"),
        )

    def check(self, n: int, p: int) -> None:
        if self.prior is not None:
            checks.check_square(self.prior, "prior", p)

    def regularisation(self, p: int, diagonal: bool) -> Regularisation:
        if self.prior is None or not self.weight:
            return Regularisation(np.empty((0, p)), diagonal, self.weight)
        plain, rest = is_diagonal(self.prior), 0.0
        prior = Diagonal(np.diag(self.prior)) if plain or diagonal else self.prior
        if diagonal and not plain:  # No diagonal M changes the cost of the prior's other entries.
            rest = 2 * sum(float(row[:f] @ row[:f]) for f, row in enumerate(self.prior))
        return Regularisation(
            np.empty((0, p)), diagonal, self.weight, prior, None, self.weight * rest
        )

    def on_axes(self, size: int) -> "Frobenius":
        prior = None if self.prior is None else scaled_identity(size, identity_multiple(self.prior))
        return Frobenius(self.weight, prior)

    def expression(self, M: "Symbol") -> "Modelled":
        import cvxpy as cp

        if not self.weight:
            return cp.Constant(0.0), []
        prior = np.zeros((len(M.basis),) * 2) if self.prior is None else self.prior
        units = np.linalg.norm(M.basis, axis=0)  # With a strict regulariser it is orthogonal.
        axes = M.basis / units
        inside = axes.T @ prior @ axes
        inside = np.diag(inside.diagonal()) if M.diagonal else inside
        offsets = cp.multiply(units[M.row] * units[M.column], M.entries) - inside[M.row, M.column]
        cost = cp.sum_squares(cp.multiply(np.sqrt(self.weight * M.repeats), offsets))
        return cost + self.weight * np.square(prior - axes @ inside @ axes.T).sum(), []
