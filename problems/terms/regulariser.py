"""The terms that depend on M alone, and their sum."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from ..support.arrays import Floats
from ..support.axes import column_products, diagonal_matrix
from ..support.psd import eigenpairs
from .term import Term


class Divergence(Protocol):
    """A smooth, strictly convex function of a (d, d) matrix, which may be infinite if singular.

    For a diagonal problem it is given diagonal matrices, and must return them.
    """

    @property
    def whitening(self) -> tuple[Floats, Floats]:
        """B and its inverse: at M = B N B' it depends on N's spectrum alone, and is least at I."""

    def value(self, metric: Floats) -> float: ...

    def gradient(self, metric: Floats) -> Floats: ...

    def hessian_factor(self, metric: Floats) -> Floats:
        """Return H such that the Hessian is about dM -> H dM H."""

    def of_triangle(self, triangle: Floats) -> tuple[float, Floats]:
        """Return its value at T T', less a constant, and the lower half of its gradient in T.

        T is lower triangular, with a positive diagonal, and may be float32.
        """

    def prox(self, matrix: Floats, step: float) -> Floats:
        """Return a factor of the M that minimises step * itself + |M - matrix|^2 / 2."""

    def minimiser(self, slope: Floats) -> Floats | None:
        """Return a factor of the M that minimises <slope, M> + itself, or None if none does."""

    def in_basis(self, basis: Floats, scale: float = 1.0) -> Self:
        """Return scale * itself as a function of N, with M = basis N basis' on the basis's span."""

    def __add__(self, other: Self) -> Self: ...


@dataclass(frozen=True)
class Regularisation:
    """<root' root, M> + weight |M - prior|^2 + divergence(M) + constant, for M of size d."""

    root: Floats  # (k, d)
    diagonal: bool
    weight: float = 0.0
    prior: Floats | float = 0.0
    divergence: Divergence | None = None
    constant: float = 0.0

    @cached_property
    def cost(self) -> Floats:
        return column_products(self.root, self.root, self.diagonal)

    @property
    def strict(self) -> bool:
        """Whether it is strictly convex, so that no direction is free and none may be dropped."""
        return bool(self.weight) or self.divergence is not None

    def __add__(self, other: "Regularisation") -> "Regularisation":
        weight, constant = self.weight + other.weight, self.constant + other.constant
        share = other.weight / (weight or 1.0)
        constant += self.weight * share * float(np.square(self.prior - other.prior).sum())
        first, second = self.divergence, other.divergence
        divergence = first + second if first and second else first or second
        root, prior = (
            np.vstack([self.root, other.root]),
            (1 - share) * self.prior + share * other.prior,
        )
        return Regularisation(root, self.diagonal, weight, prior, divergence, constant)

    def in_basis(self, basis: Floats, unit: float) -> "Regularisation":
        """Return its form at M = basis N basis'. With a weight, unit * basis is orthonormal."""
        prior = basis.T @ np.dot(self.prior, basis) * unit**4 if np.ndim(self.prior) else 0.0
        divergence, weight = (
            self.divergence and self.divergence.in_basis(basis),
            self.weight / unit**4,
        )
        return Regularisation(
            self.root @ basis, self.diagonal, weight, prior, divergence, self.constant
        )

    def value(self, factor: Floats) -> float:
        """Return its value at M = factor factor'."""
        linear = factor * (self.cost @ factor) if self.diagonal else np.square(self.root @ factor)
        value = self.constant + float(linear.sum())
        if self.divergence is None and np.isscalar(self.prior):  # Which is 0, so M is not needed
            value += self.weight and self.weight * float(np.square(factor.T @ factor).sum())
        else:
            metric = factor @ factor.T
            value += self.weight * float(np.square(metric - self.prior).sum())
            value += self.divergence.value(metric) if self.divergence else 0.0
        return value

    def least(self, slope: Floats) -> tuple[float, Floats | None]:
        """Return the least <slope, M> + itself, and that M's factor, if it is strict."""
        total = diagonal_matrix(np.diag(slope + self.cost)) if self.diagonal else slope + self.cost
        if self.divergence is None:
            value, root = least_quadratic(total, self.weight, self.prior, self.diagonal)
            return self.constant + value, root
        factor: Floats | None
        if self.weight:
            factor = self.divergence.prox(self.prior - total / (2 * self.weight), 0.5 / self.weight)
        elif (factor := self.divergence.minimiser(total)) is None:
            return -np.inf, None
        return float(np.vdot(slope @ factor, factor)) + self.value(factor), factor


class Regulariser(Term):
    """A term that depends on M alone."""

    @abstractmethod
    def regularisation(self, p: int, diagonal: bool) -> Regularisation:
        """Return the term on (p, p) matrices, or on the diagonal ones."""

    @property
    def isotropic_prior(self) -> float:
        """c, if the term is least at c I and no rotation changes it, and else 0."""
        return 0.0

    def on_axes(self, size: int) -> "Regulariser":
        """Return the term on this many orthonormal axes, if it has an `isotropic_prior`."""
        raise NotImplementedError


def least_quadratic(
    slope: Floats, weight: float, prior: Floats | float, diagonal: bool
) -> tuple[float, Floats]:
    """Return the least <slope, M> + weight |M - prior|^2 over PSD M, and that M's factor."""
    values, vectors = eigenpairs(2 * weight * prior - slope, diagonal)
    kept, size = values > 0, float(np.square(prior).sum())
    factor = vectors[:, kept] * np.sqrt(values[kept] / (2 * weight))
    # Two equal forms; the first cancels if the prior dominates, the second if the slope does.
    if np.square(values).sum() > 16 * weight**2 * size:
        return weight * size - float(values[kept] @ values[kept]) / (4 * weight), factor
    net = diagonal_matrix(np.diag(slope)) if diagonal else slope
    net = net + (vectors * np.minimum(values, 0)) @ vectors.T
    return float((net * prior).sum() - np.vdot(net, net) / (4 * weight)), factor
