"""A small problem's augmented Lagrangian, as a smooth function of a factor F of M = F F'."""

import numpy as np

from ...problems.support.arrays import Floats, Ints
from ...problems.support.diagonal import dense
from ...problems.support.jit import kernel
from ...problems.support.workers import Workers
from ..linalg.operator import pair_slopes
from ..linalg.panels import Panels, Pattern, product
from ..models.subproblem import Levels, Subproblem
from .settings import PENALTY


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


class Penalties:
    """Low penalties keep the descent well conditioned, and high ones settle the multipliers."""

    def __init__(self, small: Subproblem):
        self._small = small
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
        return self._least + self._base / widths


@kernel
def _residuals(rho: Floats, near: Ints, far: Ints, offset: Floats) -> Floats:
    residuals = np.empty(len(near))
    for k in range(len(near)):
        residuals[k] = offset[k] + rho[np.uint64(near[k])] - rho[np.uint64(far[k])]
    return residuals
