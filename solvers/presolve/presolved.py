"""A problem in the solvers' coordinates, and the maps to and from the caller's."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...problems.objective import Objective
from ...problems.problem import Problem, objective_of
from ...problems.rows.distances import Embedding
from ...problems.rows.listed import ConstraintSum, Listed
from ...problems.scan.partners import PartnerSearch
from ...problems.support.arrays import Bools, Floats, Ints
from ...problems.support.diagonal import Diagonal, Matrix, column_products, dense, norm
from ...problems.support.psd import diagonal_factor, spanning_axes
from ...problems.support.workers import Workers
from ...problems.terms.regulariser import Regularisation
from ...problems.terms.term import Loss

_FINEST = 1e-12  # No gap is reliably closed further.


@dataclass(frozen=True)
class Presolved:
    """The problem on the points X = (caller's X, centred) @ basis.

    Solvers see the first `size` coordinates. The others are free: they cost nothing, so the
    constraints that they separate are satisfied by adding enough of them. Points that they do not
    separate form an island.
    """

    problem: Problem
    X: Floats  # (n, size + free)
    basis: Matrix  # (p, size + free)
    size: int
    islands: Ints | None = None
    rounding_bound: float = 0.0  # The relative error that rounding in X may cause
    unit: float = 1.0  # With a quadratic penalty, the basis is orthonormal over this
    inverse: Matrix | None = None  # (size, p), of the basis, with a strict regulariser
    obstacle: str | None = None  # What in the data rules out any bound

    @cached_property
    def objective(self) -> Objective:
        return objective_of(self.problem)

    @property
    def losses(self) -> dict[int, Loss]:
        return self.objective.losses

    @property
    def diagonal(self) -> bool:
        return self.problem.diagonal

    @cached_property
    def points(self) -> Floats:
        return np.ascontiguousarray(self.X[:, : self.size])

    @cached_property
    def scatter(self) -> Matrix:
        return column_products(self.points, self.points, self.diagonal)

    @cached_property
    def named_scatter(self) -> Matrix:
        """The scatter of the directions that the terms on M depend on."""
        named = self.objective.named_directions @ self.basis[:, : self.size]
        return column_products(named, named, self.diagonal)

    @cached_property
    def regularisation(self) -> Regularisation:
        whole, basis = self.objective.regularisation, self.basis[:, : self.size]
        part = whole.in_basis(basis, self.unit)
        if self.objective.face is None or isinstance(part.prior, float):
            return part
        outside = norm(whole.prior - basis @ part.prior @ basis.T) ** 2  # Which no M can match
        return replace(part, constant=part.constant + whole.weight * outside)

    @cached_property
    def even_pulls(self) -> dict[int, ConstraintSum]:
        """For each term that has pulling constraints, their sum under even, valid multipliers."""
        sums = {place: loss.even_pull(self) for place, loss in self.losses.items()}
        return {place: total for place, total in sums.items() if total is not None}

    @cached_property
    def solver_basis(self) -> Floats:
        """The (p, size) basis of the coordinates that solvers see, as an array."""
        return dense(self.basis[:, : self.size])

    @cached_property
    def unconstrained(self) -> Matrix:
        """The factor of the regularisation's own minimiser."""
        regularisation, zero = self.regularisation, self.restrict(None).pull
        factor = regularisation.least(zero)[1] if regularisation.strict else None
        return zero[:, :0] if factor is None else factor

    def embed(self, factor: Matrix) -> Embedding:
        """Place the points at a (size, r) factor, with enough of the free directions."""
        free = self.X.shape[1] - self.size
        if not free:
            return Embedding(self.X, factor, self.diagonal)
        Z = self.points @ factor
        needed = max(loss.largest_kink(Z) for loss in self.losses.values())
        amount = np.sqrt(needed / self._closest_islands) * (1 + 1e-6)
        if self.diagonal:
            weights = np.append((factor**2).sum(axis=1), np.full(free, amount**2))
            return Embedding(self.X, diagonal_factor(weights), True)
        whole = np.zeros((self.X.shape[1], factor.shape[1] + free))
        whole[: self.size, : factor.shape[1]] = factor
        whole[self.size :, factor.shape[1] :] = amount * np.eye(free)
        return Embedding(self.X, whole)

    def lift(self, at: Embedding) -> Matrix:
        """Return an embedding's factor in the caller's coordinates."""
        return self.basis @ at.factor

    def inside(self, constraints: Listed) -> Bools:
        """Return which constraints no free direction separates."""
        if self.islands is None:
            return np.ones(len(constraints.anchor), bool)
        return self.islands[constraints.anchor] == self.islands[constraints.far]

    def restrict(self, total: ConstraintSum | None) -> ConstraintSum:
        """Drop the free coordinates, on which constraints within islands are 0."""
        if total is None:
            return ConstraintSum.zero(self.size, self.diagonal)
        part = np.s_[: self.size, : self.size]
        offsets = total.pull_offset, total.push_offset
        return ConstraintSum(total.pull[part], total.push[part], *offsets, total.mass)

    def pull_back(self, factor: Matrix) -> Matrix:
        """Return the (size, r) factor that best matches a (p, r) factor of the caller's."""
        if self.diagonal:
            axes, weights = self.basis[:, : self.size], (factor**2).sum(axis=1)
            roots = np.sqrt(weights) @ abs(axes) / (axes**2).sum(axis=0)
            return Diagonal(roots)[:, roots > 0]
        if self.inverse is not None:
            return self.inverse @ factor
        named = self.objective.named_directions
        X, Z = (
            np.vstack([self.X, named @ self.basis]),
            np.vstack([self.objective.X, named]) @ factor,
        )
        scale = np.abs(X).max(axis=0)
        if len(Z) < Z.shape[1]:  # The distances between n points need only n columns.
            Z = Z @ spanning_axes(Z, len(Z))
        fit = np.linalg.lstsq(X / scale, Z, rcond=0)[0]
        return (fit / scale[:, None])[: self.size]

    def why_stuck(self, tol: float) -> str:
        """Return the likely reason for which a gap has stopped short of the tolerance."""
        if self.rounding_bound >= max(tol / 10, _FINEST) and not self.obstacle:
            return "nearly dependent columns or extreme outliers put more beyond float64's reach"
        return self.obstacle or ("it has stopped falling" if tol > _FINEST else "rounding stops it")

    @cached_property
    def _closest_islands(self) -> float:
        assert self.islands is not None
        members = np.unique(self.islands, return_index=True)[1]
        each = np.arange(len(members))
        search = PartnerSearch(self.X[members, self.size :], each, "all")
        return float(search.find(each, 1, Workers())[1].min())
