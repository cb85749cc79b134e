"""The method of multipliers on a low-rank factor of M, minimised by preconditioned L-BFGS.

An iteration costs O(points * d * r + constraints * r) and needs no linear system, so this is the
route for many features. The factor makes the problem non-convex, but the certificate does not
rely on it, and any direction in which the gradient is negative is added as a new column.
"""

import numpy as np

from ...problems.support.arrays import EPSILON, Floats
from ...problems.support.psd import eigenpairs, factor_eigenpairs
from ..linalg.operator import adjoint, project_multipliers
from ..monitor.monitor import Monitor
from ..working_set.best_bounds import BestBounds
from ..working_set.subproblem import Iterate, Subproblem
from .descent import descend
from .lagrangian import Lagrangian
from .penalties import Penalties
from .settings import DESCENT


class FactoredMethod:
    """The inner solver behind "factored"."""

    name, superlinear = "factored", False

    def capacity(self, size: int, variables: int, scan_work: float) -> float:
        return 5000 + min(150 * size, 50_000) + scan_work / (2e5 + 3000 * size)

    def memory(self, size: int, variables: int, constraints: int) -> float:
        return 1000.0 * size**2

    def minimise(
        self, small: Subproblem, start: Iterate, accuracy: float, monitor: Monitor
    ) -> Iterate:
        """Run cycles of descent, each on only the constraints it might bring to their kinks."""
        small, start = small.written_out(), start._replace(factor=np.asarray(start.factor))
        factor, multipliers = start
        best_bounds = BestBounds(small, start, accuracy, DESCENT.patience)
        residuals = small.residuals_at(factor)
        epigraph, move = small.epigraph(residuals), DESCENT.first_move + np.sqrt(accuracy)
        schedule = Penalties(small)
        precision = _precision(small, factor, accuracy)
        watched = np.zeros(len(residuals), bool)
        for _ in range(1 + int(DESCENT.cycles * accuracy**-0.25)):
            penalties = schedule.at(residuals - epigraph[small.group_of], factor.shape[1], accuracy)
            shifted = multipliers + penalties * residuals
            now = project_multipliers(
                shifted, penalties, small.bounds, small.starts, small.budgets, epigraph
            )
            clipped = np.abs(shifted - penalties * epigraph[small.group_of] - now)
            keep = watched | (clipped <= DESCENT.margin * move * penalties * small.sizes)
            curved = (now > 0) & (now < small.bounds)

            dual_slack = small.gradient(factor @ factor.T) - adjoint(small.operator, now)
            part = small.restricted(keep, now)
            moved = _reshape(small, factor, dual_slack, accuracy)
            lagrangian = Lagrangian(
                part,
                multipliers[keep],
                penalties[keep],
                epigraph,
                precision,
                moved.shape[1],
                monitor.workers,
            )
            moved, now[keep] = descend(
                lagrangian, moved, dual_slack, curved[keep], accuracy, monitor
            )

            reached = small.residuals_at(moved)
            excess = reached - epigraph[small.group_of]
            crossed = ~keep & np.where(now > 0, excess < 0, excess > 0)
            watched |= crossed
            harm = np.abs(excess[crossed]) @ small.bounds[crossed]
            bearable = DESCENT.margin * max(accuracy, min(best_bounds.gap, DESCENT.most_harm))
            if harm > bearable and monitor.allowance(1):
                move, epigraph = DESCENT.margin * move, small.epigraph(residuals)
                continue
            move = np.quantile(np.abs(reached - residuals) / small.sizes, DESCENT.moved_quantile)
            factor, multipliers, residuals = moved, now, reached
            best_bounds.offer(Iterate(factor, multipliers), residuals, np.empty(0))
            if best_bounds.closed or not monitor.allowance(1):
                break
            schedule.adapt(
                excess, multipliers, min(best_bounds.shortfall, 1e9) / min(best_bounds.gap, 1e9)
            )
        return best_bounds.best


def _precision(small: Subproblem, factor: Floats, accuracy: float) -> type[np.floating]:
    """Return float32, which is twice as fast, if its rounding is far below the accuracy."""
    lengths = np.square(small.X @ factor).sum(axis=1)[small.constraints.anchor]
    rounding = np.finfo(np.float32).eps * np.sqrt(1 + np.mean(lengths / small.sizes))
    in_range = 1 / DESCENT.single_range < np.abs(small.X).max() < DESCENT.single_range
    return np.float32 if in_range and DESCENT.single_margin * rounding < accuracy else np.float64


def _reshape(small: Subproblem, factor: Floats, dual_slack: Floats, accuracy: float) -> Floats:
    """Make the columns orthogonal, drop the dying, and add ones along which the objective falls."""
    d = len(factor)
    values, axes = factor_eigenpairs(factor, small.diagonal)
    alive = values > max(DESCENT.dying * accuracy / d, 1e-15) * values.sum()
    alive |= small.divergence is not None
    rest = axes[:, ~alive]
    falls, directions = eigenpairs(rest.T @ dual_slack @ rest, small.diagonal)
    lengths = DESCENT.seed * np.sqrt(np.minimum(-d * falls[falls < 0], 1))
    seeds = rest @ directions[:, falls < 0] * lengths
    kept = np.maximum(values[alive], EPSILON * values.sum())  # Rounding can make one negative.
    return np.hstack([axes[:, alive] * np.sqrt(kept), seeds])
