"""A primal-dual interior-point method on a small problem: Mehrotra's predictor and corrector."""

import math

import numpy as np
from scipy.linalg import lapack

from ...problems.support.arrays import Floats
from ...problems.support.clock import clock
from ...problems.support.diagonal import Diagonal, Matrix, dense, identity
from ..driver.monitor import Monitor
from ..linalg.normal_matrix import NormalMatrix
from ..models.settings import INTERIOR
from ..models.subproblem import Iterate, Subproblem
from .cone import NesterovTodd, blocking
from .slacks import Slacks


class InteriorPointMethod:
    """The inner solver behind "ipm"."""

    name, superlinear = "ipm", True

    def capacity(self, size: int, variables: int, scan_work: float) -> float:
        return 200 + 6 * variables + scan_work / (35 * variables**2 + 2500 * variables + 1.4e5)

    def memory(self, size: int, variables: int, constraints: int) -> float:
        return NormalMatrix.memory(size, variables, constraints)

    def minimise(
        self, small: Subproblem, start: Iterate, accuracy: float, monitor: Monitor
    ) -> Iterate:
        last = start.factor @ start.factor.T
        # A start that is close to the boundary and far from the optimum jams against it.
        spread = _depth(small.gap) if small.lists_all else _spread(small, last, accuracy)
        system = NormalMatrix(
            small.operator, small.starts, small.point_slacks.ends, monitor.workers
        )
        point = _Point(small, system, last, spread)
        best, least, milestone, stalled = None, np.inf, np.inf, 0
        for _ in range(INTERIOR.most_iterations):
            if least <= accuracy or stalled >= INTERIOR.patience or not monitor.allowance(1):
                break
            began, before = clock(), sum(point.errors)
            try:
                with np.errstate(all="raise", under="ignore"):
                    point.advance()
            except (np.linalg.LinAlgError, FloatingPointError) as failure:
                if best is None:
                    raise np.linalg.LinAlgError(str(failure)) from failure
                break  # Rounding has caught up with the iterates.
            gap, primal, dual = point.errors
            monitor.count(began, [primal], [dual], gap / point.degree)
            monitor.observe(point.metric, point.slacks.multipliers)
            error, stalled = gap + primal + dual, stalled + 1
            spent = INTERIOR.spent[int(abs(error - before) < INTERIOR.jam * before)]
            if error < INTERIOR.gain * milestone or gap > max(accuracy, spent * error):
                stalled, milestone = 0, error
            if error < least:
                best, least = (point.metric, point.slacks.multipliers.copy()), error
        return start if best is None else Iterate(small.factor_of(best[0]), best[1])


class _Point:
    """M, its dual matrix S and the slacks. They start centred, `spread` inside the `last` M."""

    def __init__(self, small: Subproblem, system: NormalMatrix, last: Matrix, spread: float):
        self._small, self._system, d = small, system, small.size
        self._shape = (d, 1, 1) if small.diagonal else (1, d, d)
        self._curvature = self._blocks(small.curvature)
        self._cost = self._blocks(small.cost - small.curvature * small.centre)
        self._diagonal = system.svec.pack(small.curvature) / system.svec.scale
        metric = last + spread * identity(d, small.diagonal)
        barrier = INTERIOR.barrier * spread / d
        inverse = np.linalg.inv(self._blocks(metric))
        self._cone = np.array([self._blocks(metric), barrier / 2 * (inverse + inverse.mT)])
        self.slacks = Slacks(small, small.residuals(metric), barrier)
        self.degree = self.slacks.shares.sum() + d
        self._same_lengths, self._setbacks = small.penalised, 0
        self._measure()

    def advance(self) -> None:
        """Predict a step with no centring, correct it, and take it."""
        slacks, gap, scaling = self.slacks, self.errors[0], NesterovTodd(self._cone)
        weights, shifts, shared = slacks.weigh()
        inverse = dense(self._matrix(scaling.inverse))
        factor = self._system.factor(weights, shifts, inverse, np.append(self._diagonal, shared))

        products = -slacks.point[0] * slacks.point[1]
        dM, step = self._newton_step(factor, products, 0.0)
        cone_step = np.array([dM, -self._cone[1] - scaling.inverse @ dM @ scaling.inverse])
        whitened = scaling.whitened(cone_step)
        lengths = self._lengths(whitened, step, 1.0)
        reached = np.vdot(*np.abs(slacks.point + lengths[:, None] * step))
        reached += np.vdot(*(self._cone + lengths[:, None, None, None] * cone_step))
        target, shortest = gap / self.degree * min(reached / gap, 1.0) ** 2, lengths.min()

        weight = 1.0 if shortest > INTERIOR.short_prediction else lengths[0] * lengths[1]
        products += target * slacks.shares - weight * step[0] * step[1]
        centring = scaling.centring(target, math.sqrt(weight) * whitened)
        dM, step = self._newton_step(factor, products, centring)
        # Taking dS from the dual equation keeps the linear system's error out of that equation.
        dS = self._misfit + self._curvature * dM - self._adjoint(step[1])
        least, most = INTERIOR.fractions
        cone_step, fraction = np.array([dM, dS]), least + (most - least) * shortest
        lengths = self._lengths(scaling.whitened(cone_step), step, fraction)
        slacks.move(step, lengths, 1 - fraction)
        self._cone = self._cone + lengths[:, None, None, None] * cone_step

        dual_error = self.errors[2]
        self._measure()
        if self.errors[0] > gap:
            self._same_lengths = True
            # The gap has good reason to rise only while a larger dual error falls.
            self._setbacks += not self.errors[0] <= self.errors[2] <= dual_error

    def _measure(self) -> None:
        """Find the duality gap, and what the primal and the dual equations' errors may cost."""
        M, S = self._cone
        self.metric = self._matrix(M)
        gap, primal, dual = self.slacks.measure()
        self._slope = self._cost + self._curvature * M - self._adjoint(self.slacks.multipliers)
        misfit = self._misfit = self._slope - S
        dual += math.sqrt(self._small.size * np.vdot(misfit, misfit))
        self.errors = gap + np.vdot(M, S), primal, dual

    def _newton_step(
        self, factor: Floats, products: Floats, centring: Floats | float
    ) -> tuple[Floats, Floats]:
        """Return the steps of M and of the slacks, given the factor of the linear system."""
        svec, (pushed, shared) = self._system.svec, self.slacks.eliminate(products)
        right = svec.pack(self._matrix(self._adjoint(pushed) + centring - self._slope))
        solution = lapack.dpotrs(factor.T, np.concatenate([right, shared]))[0]
        dM = svec.unpack(solution[: len(right)])
        step = self.slacks.step(self._small.operator.apply(dM), solution[len(right) :])
        return self._blocks(dM), step

    def _lengths(self, whitened: Floats, step: Floats, fraction: float) -> Floats:
        """Return the primal and dual lengths, at most 1, that go this fraction of the way out."""
        (gap, _, dual), bold = self.errors, self._setbacks < INTERIOR.setbacks
        overrun = bold, bold and dual < INTERIOR.dual_lag * gap
        worst = [*map(max, blocking(whitened), self.slacks.blocking(step, overrun), [fraction] * 2)]
        return fraction / np.array([max(worst)] * 2 if self._same_lengths else worst)

    def _adjoint(self, dual: Floats) -> Floats:
        return self._blocks(self._small.operator.adjoint(dual[: len(self._small.bounds)]))

    def _blocks(self, matrix: Matrix) -> Floats:
        return (matrix.diagonal() if self._small.diagonal else dense(matrix)).reshape(self._shape)

    def _matrix(self, blocks: Floats) -> Matrix:
        return Diagonal(blocks.ravel()) if self._small.diagonal else blocks[0]


def _depth(gap: float) -> float:
    """Return about how far a metric with this gap is from the optimum."""
    return min(max(math.sqrt(INTERIOR.spread_per_gap * gap), INTERIOR.least_spread), 1)


def _spread(small: Subproblem, metric: Matrix, accuracy: float) -> float:
    """Return how far inside the cone to start.

    A hinge's constraints that were listed from a narrow band describe it only within the band.
    From a start outside, the way back takes a great many short steps.
    """
    spread = _depth(accuracy)
    if small.maximal.all():
        return spread
    residuals = small.residuals(metric)
    excess = np.abs(residuals - small.epigraph(residuals)[small.group_of])
    band = float(excess @ (small.bounds * ~small.maximal))
    return min(spread, max(INTERIOR.spread_per_band * band, INTERIOR.narrowest * spread))
