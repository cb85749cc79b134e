"""The method of multipliers on a low-rank factor of M, minimised by preconditioned L-BFGS.

An iteration costs O(points * d * r + constraints * r) and needs no linear system, so this is the
route for many features. The factor makes the problem non-convex, but the certificate does not
rely on it, and any direction in which the gradient is negative is added as a new column.
"""

import numpy as np

from ...problems.support.arrays import EPSILON, Bools, Floats
from ...problems.support.clock import clock
from ...problems.support.diagonal import dense
from ...problems.support.psd import eigenpairs, factor_eigenpairs
from ..driver.monitor import Monitor
from ..linalg.lbfgs import Memory, Point, descend
from ..linalg.operator import fits_singles
from ..linalg.panels import product
from ..models.best_bounds import BestBounds
from ..models.settings import DESCENT
from ..models.subproblem import Iterate, Levels, Subproblem
from .lagrangian import Lagrangian, Penalties, precondition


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
        small, factor, multipliers = small.written_out(), dense(start.factor), start.multipliers
        best_bounds = BestBounds(small, Iterate(factor, multipliers), accuracy, DESCENT.patience)
        residuals = small.residuals_at(factor)
        levels = Levels(small.epigraph(residuals), small.point_slacks.covering(residuals))
        move = DESCENT.first_move + np.sqrt(accuracy)
        schedule = Penalties(small)
        precision = _precision(small, factor, accuracy)
        watched = np.arange(len(residuals)) < small.unsampled
        watched[len(watched) - len(small.point_slacks.ends) :] = True
        for _ in range(1 + int(DESCENT.cycles * accuracy**-0.25)):
            excess = small.excess(residuals, *levels)
            penalties = small.suited(schedule.at(excess, factor.shape[1], accuracy), residuals)
            now = small.next_multipliers(multipliers, penalties, residuals, levels)
            shifted = multipliers + penalties * small.excess(residuals, *levels)
            keep = watched | (abs(shifted - now) <= DESCENT.margin * move * penalties * small.sizes)
            curved = (now > 0) & (now < small.bounds)
            for rows, _ in small.losses:
                curved[rows] = True

            dual_slack = dense(small.gradient(factor @ factor.T) - small.operator.adjoint(now))
            part = small.restricted(keep, now)
            moved = _reshape(small, factor, dual_slack, accuracy)
            lagrangian = Lagrangian(
                part,
                multipliers[keep],
                penalties[keep],
                levels,
                precision,
                moved.shape[1],
                monitor.workers,
            )
            found = run_cycle(lagrangian, moved, dual_slack, curved[keep], accuracy, monitor)
            moved, now[keep] = dense(found.factor), found.multipliers

            reached = small.residuals_at(moved)
            excess = small.excess(reached, *levels)
            crossed = ~keep & np.where(now > 0, excess < 0, excess > 0)
            watched |= crossed
            harm = np.abs(excess[crossed]) @ small.bounds[crossed]
            bearable = DESCENT.margin * max(accuracy, min(best_bounds.gap, DESCENT.most_harm))
            if harm > bearable and monitor.allowance(1):
                move, levels.epigraph[:] = DESCENT.margin * move, small.epigraph(residuals)
                continue
            move = np.quantile(np.abs(reached - residuals) / small.sizes, DESCENT.moved_quantile)
            factor, multipliers, residuals = moved, now, reached
            best_bounds.offer(Iterate(factor, multipliers), residuals, levels.point_slacks)
            if best_bounds.closed or not monitor.allowance(1):
                break
            schedule.adapt(excess, multipliers, best_bounds.gradient_share)
        return best_bounds.best


def run_cycle(
    lagrangian: Lagrangian,
    factor: Floats,
    dual_slack: Floats,
    curved: Bools,
    accuracy: float,
    monitor: Monitor,
) -> Iterate:
    """Return the last factor, and the mix of the steps' multipliers with the least gradient.

    The bound loses what is left of the gradient, and that swings widely from step to step.
    """
    workers, small = monitor.workers, lagrangian.small
    basis, scale = precondition(lagrangian, factor, dual_slack, curved)

    def evaluate(x: Floats) -> Point:
        """Leave out the value, whose changes rounding hides long before it hides the slopes."""
        moved = factor + product(basis, scale * x, workers)
        with np.errstate(over="ignore", invalid="ignore"):  # A trial step may be far too long.
            gradient, multipliers = lagrangian.evaluate(moved)
            gradient = scale * product(basis.T, gradient, workers)
        return Point(x, 0.0, gradient, Iterate(moved, multipliers))

    point, memory = evaluate(np.zeros_like(scale)), Memory(scale, DESCENT.memory)
    points = descend(evaluate, point, 0.0, memory, DESCENT.first_length)
    least, mixed = point.gradient, point.details.multipliers
    # Only against a Frobenius term does a small decrease mean that the bound loses as little.
    small_decrease = DESCENT.small_decrease * accuracy * (small.penalised and not small.divergence)
    count, steps = 0, DESCENT.steps[int(accuracy < DESCENT.tight)]
    while count < steps and monitor.allowance(1):
        began = clock()
        if count and count % DESCENT.update_every == 0:
            lagrangian.multipliers = point.details.multipliers
            point = evaluate(point.x)
            points = descend(evaluate, point, 0.0, memory, 1.0)
        last, point, count = point, next(points, point), count + 1
        if point is last:
            break
        decrease = float(np.vdot(last.x - point.x, last.gradient))
        if decrease < small_decrease and count % DESCENT.update_every > DESCENT.least_steps:
            count += -count % DESCENT.update_every  # It has settled, so on to the next update.
        multipliers, share = point.details.multipliers, _shortest_mix(least, point.gradient)
        least, mixed = (
            least + share * (point.gradient - least),
            mixed + share * (multipliers - mixed),
        )
        change = np.abs(multipliers - lagrangian.multipliers).sum() if monitor.options.trace else 0
        monitor.count(began, [change], [np.sqrt(np.vdot(point.gradient, point.gradient))], np.nan)
    # A smooth loss's tangent is taken at the factor, so the other multipliers must be its own.
    return point.details if small.smooth else Iterate(point.details.factor, mixed)


def _precision(small: Subproblem, factor: Floats, accuracy: float) -> type[np.floating]:
    """Distances from differences err by the points' lengths."""
    lengths = np.square(small.X @ factor).sum(axis=1)[small.constraints.anchor]
    growth = np.sqrt(1 + np.mean(lengths / small.sizes))
    return np.float32 if fits_singles(small.X, growth, accuracy) else np.float64


def _reshape(small: Subproblem, factor: Floats, dual_slack: Floats, accuracy: float) -> Floats:
    """Make the columns orthogonal, drop the vanishing, and add any that lower the objective."""
    d = len(factor)
    values, axes = factor_eigenpairs(factor, small.diagonal)
    kept = values > max(DESCENT.short_column * accuracy / d, 1e-15) * values.sum()
    kept |= small.divergence is not None
    axes = dense(axes)
    rest = axes[:, ~kept]
    slopes, directions = eigenpairs(rest.T @ dual_slack @ rest, small.diagonal)
    lengths = DESCENT.short_column * np.sqrt(np.minimum(-d * slopes[slopes < 0], 1))
    new = rest @ directions[:, slopes < 0] * lengths
    weights = np.maximum(values[kept], EPSILON * values.sum())  # Rounding can make one negative.
    return np.hstack([axes[:, kept] * np.sqrt(weights), new])


def _shortest_mix(first: Floats, second: Floats) -> float:
    """Return the share of `second` in the shortest convex combination of the two."""
    offset = second - first
    share = -float(np.vdot(first, offset)) / (float(np.vdot(offset, offset)) or 1.0)
    return min(max(0.0, share), 1.0)
