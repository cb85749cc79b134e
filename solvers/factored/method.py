"""The method of multipliers on a low-rank factor of M, minimised by preconditioned L-BFGS.

An iteration costs O(points * d * r + rows * r) and needs no linear system, so this is the
route for many features. The factor makes the problem non-convex, but the certificate does not
rely on it, and any direction in which the gradient is negative is added as a new column.
"""

import numpy as np

from ...problems.arrays import Bools, Floats
from ...problems.clock import clock
from ..bracket import Bracket
from ..ledger import Ledger
from ..row_kernels import add_rows, project_multipliers
from ..subproblem import Iterate, Subproblem
from .lagrangian import Lagrangian
from .lbfgs import Memory
from .preconditioner import precondition

_PATIENCE = 4
_UPDATE_EVERY = 15  # L-BFGS steps between updates of the multipliers
_SETTLING_STEPS = 25  # Steps after the last update, so that the gradient is small again
_MAXIMUM_WIDTH = 0.2


class FactoredMethod:
    """The inner solver that "auto" uses for many features."""

    superlinear = False

    def capacity(self, size: int, variables: int, scan_work: float) -> float:
        return 5000 + min(300 * size, 50_000) + scan_work / (2e5 + 3000 * size)

    def memory(self, size: int, variables: int, rows: int) -> float:
        return 1000.0 * size**2

    def minimise(
        self, small: Subproblem, start: Iterate, accuracy: float, ledger: Ledger
    ) -> Iterate:
        """Run cycles of descent, each on only the rows that it might bring to their kinks."""
        factor, multipliers = start
        bracket = Bracket(small, start, accuracy, _PATIENCE)
        residuals = small.residuals(factor @ factor.T)
        levels, margin = small.levels(residuals), 0.02 + 3 * np.sqrt(accuracy)
        steps = 100 if accuracy < 2e-3 else 40
        watched = np.zeros(len(residuals), bool)
        for _ in range(1 + int(accuracy**-0.25)):
            rates = _rates(small, residuals - levels[small.run_of], factor.shape[1], accuracy)
            wishes = multipliers + rates * residuals
            now = project_multipliers(
                wishes, rates, small.caps, small.starts, small.budgets, levels
            )
            clipped = np.abs(wishes - rates * levels[small.run_of] - now) / (rates * small.sizes)
            keep = watched | (clipped <= margin)
            curved = ((now > 0) & (now < small.caps)) | (watched & small.maximal)

            slope = small.gradient(factor @ factor.T) - add_rows(small.geometry, now)
            part = Lagrangian(small.restricted(keep, now), multipliers[keep], rates[keep], levels)
            moved = _reshape(factor, slope, accuracy)
            moved, now[keep] = _descend(part, moved, slope, curved[keep], steps, ledger)

            reached = small.residuals(moved @ moved.T)
            excess = reached - levels[small.run_of]
            crossed = ~keep & np.where(now > 0, excess < 0, excess > 0)
            watched |= crossed | (small.maximal & (now > 0))
            harm = np.abs(excess[crossed]) @ small.caps[crossed]
            if harm > 3 * max(accuracy, min(bracket.gap, 0.1)) and ledger.allowance(1):
                margin, levels = 3 * margin, small.levels(residuals)
                continue
            margin = 3 * np.quantile(np.abs(reached - residuals) / small.sizes, 0.99)
            factor, multipliers, residuals = moved, now, reached
            bracket.offer(Iterate(factor, multipliers), residuals, np.empty(0))
            if bracket.closed or not ledger.allowance(1):
                break
        return bracket.best


def _rates(small: Subproblem, excess: Floats, rank: int, accuracy: float) -> Floats:
    """Smooth the hinges over about as many rows as the factor has degrees of freedom.

    Narrower, and the descent meets kinks; wider, and the multipliers are slow to settle.
    """
    nearness = (np.abs(excess) / small.sizes)[~small.maximal]
    width = 0.4
    if (place := int(0.7 * rank * (small.size - rank / 2))) < len(nearness):
        width = min(max(3 * np.partition(nearness, place)[place], 0.01, np.sqrt(accuracy)), width)
    return small.typical / (np.where(small.maximal, _MAXIMUM_WIDTH, width) * small.sizes)


def _reshape(factor: Floats, slope: Floats, accuracy: float) -> Floats:
    """Make the columns orthogonal, drop the dying, and add ones along which the objective falls."""
    d = len(factor)
    values, axes = np.linalg.eigh(factor @ factor.T)
    alive = values > max(1e-2 * accuracy / d, 1e-15) * values.sum()
    rest = axes[:, ~alive]
    falls, directions = np.linalg.eigh(rest.T @ slope @ rest)
    seeds = rest @ directions[:, falls < 0] * 1e-2 * np.sqrt(np.minimum(-d * falls[falls < 0], 1))
    return np.hstack([axes[:, alive] * np.sqrt(values[alive]), seeds])


def _descend(
    lagrangian: Lagrangian, factor: Floats, slope: Floats, curved: Bools, steps: int, ledger: Ledger
) -> tuple[Floats, Floats]:
    """Take L-BFGS steps, keeping their memory while the multipliers are updated."""
    basis, scale = precondition(lagrangian, factor, slope, curved)
    at, memory, length = lagrangian.evaluate(factor), Memory(factor.size), 0.3
    for count in range(steps):
        if not ledger.allowance(1):
            break
        began = clock()
        if count and count % _UPDATE_EVERY == 0 and count + _SETTLING_STEPS <= steps:
            lagrangian.multipliers = at.multipliers
            at = lagrangian.evaluate(factor)
        if count % _UPDATE_EVERY == 0:
            gradient = scale * (basis.T @ at.gradient)
        direction = memory.direction(gradient)
        fall, move = float(np.vdot(direction, gradient)), basis @ (scale * direction)
        for _ in range(20 if fall < 0 else 0):
            new = lagrangian.evaluate(factor + length * move)
            rise = new.value - at.value - fall * length
            if rise <= -0.9999 * fall * length:
                break
            length *= min(max(-fall * length / (2 * rise), 0.1), 0.5)
        else:
            break
        changed = scale * (basis.T @ new.gradient)
        memory.add(length * direction, changed - gradient)
        factor, at, gradient, length = factor + length * move, new, changed, 1.0
        drift = np.abs(at.multipliers - lagrangian.multipliers).sum() if ledger.options.trace else 0
        ledger.count(began, [drift], [np.sqrt(np.vdot(gradient, gradient))], np.nan)
    return factor, at.multipliers
