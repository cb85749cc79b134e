"""The small explicit problem that an inner solver sees, and the interface of those solvers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ...problems.rows.listed import Listed
from ...problems.support.arrays import Bools, Floats, Ints
from ...problems.support.diagonal import Diagonal, Matrix, dense, identity, inner, outer_square
from ...problems.support.psd import feasible_factor
from ...problems.terms.regulariser import Divergence, least_quadratic
from ..certificate.bound import push_ratio
from ..driver.monitor import Monitor
from ..linalg.operator import ConstraintOperator
from ..linalg.projection import PointSlacks, project_multipliers
from .row_losses import RowLoss


class Iterate(NamedTuple):
    """A factor of shape (d, r), and one multiplier per constraint."""

    factor: Matrix
    multipliers: Floats


class Levels(NamedTuple):
    """The slacks that constraints share: one for each group, and one for each point."""

    epigraph: Floats
    point_slacks: Floats


@dataclass(frozen=True)
class Subproblem:
    """Minimise, over PSD M of size d and slacks t >= 0,

        <cost, M> + sum(curvature * (M - centre)^2) / 2 + divergence(M) + budgets . t
                  + sum_k bounds_k * max(r_k(M) - the slacks of constraint k, 0)
                  + each of `losses`, on the residuals of its rows.

    The constraints come in groups. A group with a finite budget shares one slack: it is a maximum
    or a tail mean. The last constraints may use point slacks instead.
    The objective is divided by its size, and the coordinates make the pull close to I / d.
    """

    X: Floats  # (points, d)
    constraints: Listed
    matrices: Floats  # Of the first constraints, as a `ConstraintOperator` holds them
    losses: list[tuple[slice, RowLoss]]
    unsampled: int  # So many of the first constraints come from losses that list all their rows.
    bounds: Floats  # (m,)
    typical: Floats  # (m,): the size of each multiplier when it is neither 0 nor at its bound
    sizes: Floats  # (m,): the size of the distances in each constraint
    reach: Floats  # (m,): how far a step of length 1 may move each residual
    starts: Ints  # (groups + 1,)
    budgets: Floats  # (groups,)
    point_slacks: PointSlacks
    cost: Matrix  # (d, d)
    pull: Matrix  # The PSD part of the cost, which a certificate may not shrink
    even_pull: Matrix  # The pull under even multipliers, which a certificate may mix in
    hessian_factor: Floats  # (d,), whose outer product is the curvature
    centre: Matrix  # (d, d)
    penalised: bool  # Whether the curvature is the problem's own, and not only proximal
    divergence: Divergence | None
    diagonal: bool
    tol: float  # Of the whole solve
    gap: float  # Its gap so far
    lists_all: bool  # Whether this problem has all of its constraints

    @property
    def size(self) -> int:
        return self.X.shape[1]

    @property
    def smooth(self) -> bool:
        """Whether it has a smooth loss, which ties the bound to the metric."""
        return any(loss.smooth for _, loss in self.losses)

    @cached_property
    def curvature(self) -> Matrix:
        return outer_square(self.hessian_factor, isinstance(self.centre, Diagonal))

    @cached_property
    def operator(self) -> ConstraintOperator:
        return ConstraintOperator.of(self.X, self.constraints, self.matrices, self.diagonal)

    @cached_property
    def lengths(self) -> Ints:
        return self.starts[1:] - self.starts[:-1]

    @cached_property
    def group_of(self) -> Ints:
        return np.arange(len(self.budgets)).repeat(self.lengths)

    @cached_property
    def maximal(self) -> Bools:
        """Whether each constraint belongs to a maximum, whose budget binds before any bound."""
        return self.bounds >= self.budgets[self.group_of]

    @cached_property
    def grouped(self) -> Bools:
        """Whether each group shares a slack."""
        return np.isfinite(self.budgets)

    @cached_property
    def _tails(self) -> Ints:
        """The groups that share a slack, and in which some bound binds first."""
        capped = np.bincount(self.group_of, ~self.maximal, len(self.budgets))
        return (self.grouped * capped).nonzero()[0]

    def residuals(self, metric: Matrix) -> Floats:
        """Return r_k(M) = offset_k - <A_k, M> for each constraint."""
        return self.constraints.offset - self.operator.apply(metric)

    def residuals_at(self, factor: Matrix) -> Floats:
        """Return them at M = factor factor', which costs its rank and not d for each."""
        residuals = self.constraints.residuals(self.X @ factor)
        if len(self.matrices):
            residuals[: len(self.matrices)] -= self.operator.apply_matrices(factor @ factor.T)
        return residuals

    def suited(self, penalties: Floats, residuals: Floats) -> Floats:
        """Let each of `losses` choose its rows' penalties, in place."""
        for rows, loss in self.losses:
            penalties[rows] = loss.penalties(residuals[rows], penalties[rows])
        return penalties

    def next_multipliers(
        self, multipliers: Floats, penalties: Floats, residuals: Floats, levels: Levels
    ) -> Floats:
        """Return the update of the method of multipliers, and bring `levels` up to date."""
        shifted = penalties * residuals
        shifted += multipliers
        groups = self.starts, self.budgets, levels.epigraph
        multipliers = project_multipliers(shifted, penalties, self.bounds, *groups)
        for rows, loss in self.losses:
            multipliers[rows] = loss.multipliers(residuals[rows], shifted[rows])
        if shared := len(self.point_slacks.ends):
            given = shifted, penalties, self.bounds, levels.point_slacks
            multipliers[-shared:] = self.point_slacks.project(*given)
        return multipliers

    def gradient(self, metric: Matrix) -> Matrix:
        """Return the gradient of the terms that depend on M alone."""
        gradient = self.cost + self.curvature * (metric - self.centre)
        return gradient + self.divergence.gradient(metric) if self.divergence else gradient

    def smooth_part(self, metric: Matrix) -> float:
        offset = metric - self.centre
        value = float(inner(self.cost, metric) + inner(self.curvature * offset, offset) / 2)
        return value + self.divergence.value(metric) if self.divergence else value

    def excess(self, residuals: Floats, epigraph: Floats, slacks: Floats) -> Floats:
        """Return each residual less its group's epigraph variable and its point slacks."""
        return self.point_slacks.subtract(slacks, residuals - epigraph[self.group_of])

    def loss(self, residuals: Floats, slacks: Floats) -> float:
        """Return the losses, with the point slacks raised from these until they are feasible."""
        epigraph, shared = self.epigraph(residuals), self.point_slacks
        excess = self.excess(residuals, epigraph, slacks)
        own = len(excess) - len(shared.ends)
        loss = self.bounds[:own] @ np.maximum(excess[:own], 0)
        loss += self.budgets[self.grouped] @ epigraph[self.grouped]
        if len(slacks):
            loss += shared.budgets @ (slacks + shared.covering(excess))
        return float(loss) + sum(each.value(residuals[rows]) for rows, each in self.losses)

    def assess(
        self, start: Iterate, found: Iterate, accuracy: float
    ) -> tuple[Iterate, float, float]:
        """Drop a solution's negligible directions; return it, the decrease, and the step's length.

        The length is the mean change of the residuals, relative to the constraints' reach.
        """
        value, residuals = self.value(found)
        factor = found.factor
        if not self.diagonal and factor.size:
            factor = factor @ np.linalg.eigh(dense(factor.T @ factor))[1]
        weights = (factor**2).sum(axis=0)
        dual_slack = self.gradient(factor @ factor.T) - self.operator.adjoint(found.multipliers)
        # At the optimum a direction has weight or resists it, never both.
        spare = weights**2 < self.size * (factor * (dual_slack @ factor)).sum(axis=0)
        # With point slacks, `value` cannot see what dropping a direction costs. With a smooth
        # loss, it costs the bound more than it costs the objective.
        blind = len(self.point_slacks.ends) or self.smooth
        spare &= weights < (accuracy / 10 if blind else np.sqrt(accuracy))
        # A divergence needs every direction, though rounding can give it a value without one.
        if (spare | (weights == 0)).any() and not self.divergence:
            trimmed = Iterate(factor[:, ~spare & (weights > 0)], found.multipliers)
            if (lean := self.value(trimmed))[0] <= value + accuracy / 2:
                found, (value, residuals) = trimmed, lean
        before, start_residuals = self.value(Iterate(start.factor, found.multipliers))
        moves = np.minimum(np.abs(residuals - start_residuals) / self.reach, 1)
        return found, before - value, float(moves.sum()) / len(moves) if len(moves) else 1.0

    def value(self, at: Iterate) -> tuple[float, Floats]:
        """Return the objective and the residuals; with point slacks, the Lagrangian's value."""
        residuals = self.residuals_at(at.factor)
        value, masked = self.smooth_part(at.factor @ at.factor.T), residuals
        if shared := len(self.point_slacks.ends):
            value += float(at.multipliers[-shared:] @ residuals[-shared:])
            masked = np.append(residuals[:-shared], np.zeros(shared))
        return value + self.loss(masked, np.zeros(len(self.point_slacks.budgets))), residuals

    def epigraph(self, residuals: Floats) -> Floats:
        """Return the best slack of each group: the residual at which its budget runs out."""
        epigraph = np.zeros(len(self.budgets))
        if len(epigraph):
            epigraph = np.where(self.grouped, np.maximum.reduceat(residuals, self.starts[:-1]), 0.0)
        for group in self._tails:
            part = slice(self.starts[group], self.starts[group + 1])
            falling = np.argsort(-residuals[part])
            last = np.searchsorted(np.cumsum(self.bounds[part][falling]), self.budgets[group])
            epigraph[group] = residuals[part][falling[last]] if last < len(falling) else 0.0
        return np.maximum(epigraph, 0)

    def restricted(self, keep: Bools, multipliers: Floats) -> "Subproblem":
        """Return the problem on the whole terms and some constraints, fixing other multipliers."""
        fixed = np.where(keep, 0.0, multipliers)
        lengths = np.bincount(self.group_of[keep], minlength=len(self.budgets))
        budgets = self.budgets - np.bincount(self.group_of, fixed, len(self.budgets))
        X, constraints = self.constraints.select(keep).on_own_points(self.X)
        return replace(
            self,
            X=X,
            constraints=constraints,
            bounds=self.bounds[keep],
            typical=self.typical[keep],
            sizes=self.sizes[keep],
            reach=self.reach[keep],
            starts=np.cumsum(np.append(0, lengths)),
            budgets=np.maximum(budgets, 0),
            cost=self.cost - self.operator.adjoint(fixed),
        )

    def written_out(self) -> "Subproblem":
        """Return the problem with its matrices as arrays, for a solver that needs them so."""
        if not self.diagonal:
            return self
        cost, pull, even, centre = map(dense, (self.cost, self.pull, self.even_pull, self.centre))
        return replace(self, cost=cost, pull=pull, even_pull=even, centre=centre)

    def unconstrained(self) -> Iterate:
        """Return the minimiser of the terms that depend on M alone."""
        if not self.hessian_factor.all():
            factor = self.divergence.minimiser(self.cost) if self.divergence else None
            return Iterate(np.zeros((self.size, 0)) if factor is None else factor, np.empty(0))
        scale, units = self.curvature**0.5, Diagonal(self.hessian_factor**-0.5)
        target = self.centre * scale - self.cost / scale
        if self.divergence:
            return Iterate(units @ self.divergence.in_basis(units).prox(target, 1.0), np.empty(0))
        return Iterate(units @ self.factor_of(target), np.empty(0))

    def factor_of(self, metric: Matrix) -> Matrix:
        """Factor the nearest feasible matrix."""
        return feasible_factor(metric, self.diagonal)

    def floor(
        self, metric: Matrix, residuals: Floats, multipliers: Floats, accuracy: float
    ) -> tuple[float, float]:
        """Estimate the bound that multipliers give, and what it loses to their gradient.

        The estimate is the Lagrangian at a nearly optimal metric, less what a certificate would
        lose in making the gradient PSD.
        """
        lagrangian = self.smooth_part(metric)
        for rows, loss in (each for each in self.losses if each[1].smooth):
            multipliers = multipliers.copy()
            multipliers[rows] = loss.multipliers(residuals[rows], multipliers[rows])
            lagrangian += loss.value(residuals[rows]) - float(multipliers[rows] @ residuals[rows])
        if not (lagrangian := lagrangian + float(multipliers @ residuals)) < np.inf:
            return -np.inf, np.inf
        dual_slack = self.gradient(metric) - self.operator.adjoint(multipliers)
        shortfall = float(inner(dual_slack, metric))
        if self.divergence:
            slope = dual_slack - self.divergence.gradient(metric)
            if (best := self.divergence.minimiser(slope)) is None:
                return -np.inf, np.inf
            shortfall = float(inner(slope, metric - best @ best.T))
            shortfall += self.divergence.value(metric) - self.divergence.value(best @ best.T)
        elif self.penalised:
            scale = self.curvature**0.5
            shortfall -= least_quadratic(dual_slack / scale, 0.5, metric * scale, self.diagonal)[0]
        else:
            mixed = self.even_pull * (accuracy / 3)
            pulling = multipliers * self.constraints.pulls
            pulling[: self.unsampled] = 0.0  # Those terms' pull is part of `self.pull`.
            pull = self.pull - self.operator.adjoint(pulling)
            pull += mixed + identity(self.size, self.diagonal) * (1e-3 * accuracy / self.size)
            shortfall += max(push_ratio(-dual_slack - mixed, pull, self.diagonal), 0.0)
        return lagrangian - abs(shortfall), abs(shortfall)


class InnerSolver(Protocol):
    """What the working-set loop needs of a solver."""

    @property
    def name(self) -> str:
        """What `Result.method` says."""

    @property
    def superlinear(self) -> bool:
        """Whether a few more digits cost only a few more iterations."""

    def capacity(self, size: int, variables: int, scan_work: float) -> float:
        """Return how many constraints of a term to list, given a scan's pairs * (16 + size)."""

    def memory(self, size: int, variables: int, constraints: int) -> float:
        """Return the bytes needed for this many variables and constraints."""

    def minimise(
        self, small: Subproblem, start: Iterate, accuracy: float, monitor: Monitor
    ) -> Iterate:
        """Improve `start` until the gap is about `accuracy`, or the monitor allows no more."""
