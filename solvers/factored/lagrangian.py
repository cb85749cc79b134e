"""A small problem's augmented Lagrangian in a factor F of M = F F', and a preconditioner for it."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from ...problems.rows.distances import distances
from ...problems.support.arrays import Bools, Floats, Ints
from ...problems.support.diagonal import dense
from ...problems.support.jit import kernel
from ...problems.support.workers import Workers
from ..linalg.operator import pair_slopes
from ..linalg.panels import Panels, Pattern, product
from ..models.settings import DESCENT, PENALTY
from ..models.subproblem import Levels, Subproblem


class Lagrangian:
    """Each loss that is not smooth is replaced by its Moreau envelope around its multipliers.

    The envelope's slopes are the next multipliers: the projection of multipliers + penalties * r.
    Products with the points are taken in `precision`, and the multipliers are always float64.
    """

    def __init__(
        self,
        small: Subproblem,
        multipliers: Floats,
        penalties: Floats,
        levels: Levels,
        precision: type[np.floating],
        rank: int,
        workers: Workers,
    ):
        self.small, self.multipliers, self.workers = small, multipliers, workers
        self.penalties, self.levels = penalties, levels
        self.X: Floats = small.X.astype(precision)
        self._curvature: Floats = dense(small.curvature).astype(precision)
        self._cost: Floats = dense(small.cost - small.curvature * small.centre).astype(precision)
        _, first, second, self._near, self._far, _, _ = small.operator
        self._panels = Panels(self.X, [(first, second)], rank, Pattern.FULL, workers)

    def evaluate(self, factor: Floats) -> tuple[Floats, Floats]:
        """Return the (d, r) gradient, and the next multipliers."""
        small, exact, factor = self.small, factor, factor.astype(self.X.dtype)
        (rho,), given = self._panels.measure(factor), len(small.matrices)
        residuals = _residuals(rho, self._near, self._far, small.constraints.offset)
        if given:
            residuals[:given] -= small.operator.apply_matrices(exact @ exact.T)
        multipliers = small.next_multipliers(
            self.multipliers, self.penalties, residuals, self.levels
        )
        gradient_in_m = self._cost + self._curvature * (factor @ factor.T)
        if small.divergence:
            gradient_in_m += dense(small.divergence.gradient(exact @ exact.T))
        if given:
            gradient_in_m -= dense(small.operator.adjoint_matrices(multipliers))
        slopes = pair_slopes(multipliers, self._far, self._near, len(rho))
        half = product(gradient_in_m, factor, self.workers) + self._panels.gather([slopes])
        return 2 * half, multipliers


class _Sides(NamedTuple):
    """Constraints' products of two differences: anchor - first, and anchor - second."""

    penalties: Floats
    anchor: Ints
    first: Ints
    second: Ints


class Penalties:
    """Low penalties keep the descent well conditioned, so only the slowest few get high ones."""

    def __init__(self, small: Subproblem):
        self._small, self._level, self._boosts = small, 1.0, np.ones(len(small.bounds))
        lengths = small.operator.lengths().sum(axis=0)
        scanned = np.arange(len(lengths)) >= small.unsampled
        self._hinges, lengths[~scanned] = scanned & ~small.maximal, 1.0
        for kind in (scanned & small.maximal, self._hinges):
            if kind.any():
                lengths[kind] /= np.median(lengths[kind]) or 1.0
        lengths = np.clip(lengths, *PENALTY.lengths)
        self._base = small.typical / small.sizes / lengths**PENALTY.length_power
        self._least = np.zeros(len(lengths))
        if small.penalised and not small.divergence and small.hessian_factor.all():
            # A Frobenius term resists each constraint. A multiplier converges slowly unless its
            # penalty matches that resistance, which is 1 / |A_k|^2 in the term's own norm.
            operator = small.operator.in_basis(np.diag(small.hessian_factor**-0.5))
            norms = operator.squared_norms()
            least = PENALTY.lengths[0] * np.median(norms) or 1.0
            self._least = PENALTY.per_curvature / norms.clip(least)

    def at(self, excess: Floats, rank: int, accuracy: float) -> Floats:
        """Smooth the hinges over about as many constraints as the factor has degrees of freedom."""
        small, (least, width) = self._small, PENALTY.widths
        nearness = (np.abs(excess) / small.sizes)[self._hinges]
        if (place := int(PENALTY.free_share * rank * (small.size - rank / 2))) < len(nearness):
            spread = np.partition(nearness, place)[place]
            width = min(max(PENALTY.width_per_spread * spread, least, 2 * np.sqrt(accuracy)), width)
        widths = np.where(self._hinges, width, PENALTY.maximum_width)
        widths[: small.unsampled] = PENALTY.whole_width
        return self._level * self._boosts * (self._least + self._base / widths)

    def adapt(self, excess: Floats, multipliers: Floats, gradient_share: float) -> None:
        """Learn from a cycle, given the share of its gap that the gradient causes.

        Higher penalties settle the residuals sooner, and lower ones the gradient. The constraints
        that add most to the gap get a boost of their own, which then decays.
        """
        small, (low, high), (most, per) = self._small, PENALTY.gradient_shares, PENALTY.boosted
        self._level *= 2.0 if gradient_share < low else 0.5 if gradient_share > high else 1.0
        room = np.minimum(small.bounds - multipliers, small.typical)
        costs = np.abs(excess) * np.where(excess > 0, room, multipliers) * (small.bounds > 0)
        slowest = np.argsort(costs)[-min(most, 1 + len(costs) // per) :]
        self._boosts = np.clip(self._boosts / PENALTY.decay, 1.0, PENALTY.most_boost)
        self._boosts[slowest] *= PENALTY.boost


@kernel
def _residuals(rho: Floats, near: Ints, far: Ints, offset: Floats) -> Floats:
    residuals = np.empty(len(near))
    for k in range(len(near)):
        residuals[k] = offset[k] + rho[np.uint64(near[k])] - rho[np.uint64(far[k])]
    return residuals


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
