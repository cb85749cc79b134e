"""Mehrotra's predictor-corrector method on a small problem."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ...problems.arrays import Floats
from ...problems.clock import clock
from ...problems.psd import diagonal_factor, positive_factor
from ..ledger import Ledger
from ..normal_matrix import RowMatrix, cholesky
from ..row_kernels import add_rows, row_values
from ..subproblem import Iterate, Subproblem
from . import slacks
from .cones import DiagonalCone, PsdCone

_MOST_ITERATIONS = 100
_PATIENCE = 6
K = dict(mu=10., cone=.5, sep=1, frac=0.98, om=30, pw=0.0, s=2., so=1, th=0.1, ex=2)


class Step(NamedTuple):
    metric: Floats
    slope: Floats
    primal: Floats
    dual: Floats


class InteriorPointMethod:
    """The inner solver behind "ipm"."""

    def capacity(self, size: int, variables: int) -> int:
        return 300 + 8 * variables

    def memory(self, variables: int, rows: int) -> float:
        return 24.0 * variables**2

    def minimise(self, small: Subproblem, start: Iterate, accuracy: float, ledger: Ledger) -> Iterate:
        path = CentralPath(small, start, min(K['mu'] * accuracy, 1.0), ledger)
        best, least, stalled = None, np.inf, 0
        for _ in range(_MOST_ITERATIONS):
            if least <= accuracy or stalled >= _PATIENCE or not ledger.allowance(1):
                break
            began = clock()
            try:
                path.advance()
            except np.linalg.LinAlgError:
                if best is None:
                    raise
                break
            primal, dual = path.measure()
            ledger.count(began, np.array([primal]), np.array([dual]), path.barrier)
            error = path.barrier * path.degree + primal + dual
            stalled = 0 if error < 0.97 * least or path.barrier * path.degree > accuracy else stalled + 1
            if error < least:
                best, least = (path.cone.primal, path.dual[: len(small.caps)]), error
        if best is None:
            return start
        return Iterate(diagonal_factor(np.diag(best[0])) if small.diagonal else positive_factor(best[0]), best[1])


class CentralPath:
    """The primal-dual point, and the step that moves it along the central path."""

    def __init__(self, small: Subproblem, start: Iterate, gap: float, ledger: Ledger):
        self.small, self.workers = small, ledger.workers
        self.matrix = RowMatrix(small, ledger.workers)
        self.packing = self.matrix.packing
        m, d = len(small.caps), small.size
        grouped = np.isfinite(small.budgets)
        slots = np.where(grouped, 2 * m + np.cumsum(grouped) - 1, -1)
        self.shared = slice(2 * m + int(grouped.sum()), None)
        budgets = np.concatenate([np.zeros(m), small.caps, small.budgets[grouped], small.point_budgets])
        self.structure = slacks.Structure(small.starts, slots, small.ends + self.shared.start, budgets)
        self.degree = len(budgets) + d
        self.curvature = small.curvature[self.packing.row, self.packing.column]

        self.omega = min(1.0, K['om'] * d / m)
        self.degree = len(budgets) * self.omega + d
        spread = K['cone'] * max(gap, 1e-3) ** K['pw']
        metric = start.factor @ start.factor.T + np.eye(d) * spread
        mu = K['s'] * spread / d
        self.cone = (DiagonalCone if small.diagonal else PsdCone)(metric, np.linalg.inv(metric) * mu, self.packing)
        mu *= self.omega
        residuals = small.residuals(self.cone.primal)
        levels = np.zeros(len(small.budgets))
        levels[grouped] = _levels(small, residuals, mu)
        excess = residuals - levels[small.run_of]
        points = np.zeros(len(small.point_budgets))
        if len(points):
            for end in small.ends.T:
                np.maximum.at(points, end, excess[-len(end):] / 2)
            points += 0.1
            excess[-len(small.ends):] -= points[small.ends].sum(axis=1)
        # The central path's own values for these residuals.
        pad = mu / small.caps
        root = np.hypot(excess, 2 * pad)
        room, over = pad + (root - excess) / 2, pad + (root + excess) / 2
        self.primal = np.concatenate([room, over, levels[grouped], points])
        self.dual = mu / self.primal
        self.measure()

    def measure(self) -> tuple[float, float]:
        """Update the residuals, and return what they may cost the objective and the bound."""
        small, cone, m = self.small, self.cone, len(self.small.caps)
        self.lack = slacks.infeasibility(self.structure, self.primal, self.dual, small.residuals(cone.primal))
        self.misfit = small.gradient(cone.primal) - add_rows(small.geometry, self.dual[:m]) - cone.dual
        self.barrier = float(self.primal @ self.dual + np.vdot(cone.primal, cone.dual)) / self.degree
        lack = np.abs(self.lack)
        return float(lack[:m] @ self.dual[:m]), float(lack[m:] @ self.primal[m:]) + np.sqrt(np.vdot(self.misfit, self.misfit)) * small.size

    def advance(self) -> None:
        cone = self.cone
        cone.rescale()
        self._factor()
        products = -self.primal * self.dual
        step = self._direction(products, -cone.dual)
        forward, backward = self._lengths(step, 1.0)
        reached = (self.primal + forward * step.primal) @ (self.dual + backward * step.dual)
        reached += np.vdot(cone.primal + forward * step.metric, cone.dual + backward * step.slope)
        target = self.barrier * min(reached / (self.degree * self.barrier), 1.0) ** K['ex']
        products += target * self.omega - (K['so'] if min(forward, backward) > K['th'] else forward * backward) * step.primal * step.dual
        step = self._direction(products, cone.pull(target, step.metric * (K['so'] if min(forward, backward) > K['th'] else forward * backward), step.slope))
        forward, backward = self._lengths(step, 0.9 + (K['frac'] - 0.9) * min(forward, backward))
        self.primal, cone.primal = self.primal + forward * step.primal, cone.primal + forward * step.metric
        self.dual, cone.dual = self.dual + backward * step.dual, cone.dual + backward * step.slope

    def _factor(self) -> None:
        self.weights, self.pivots, kept = slacks.stiffness(self.structure, self.primal, self.dual)
        system = self.matrix.gram(self.weights, kept)
        self.cone.add_hessian(system)
        diagonal = np.einsum("ii->i", system)
        diagonal[: len(self.curvature)] += self.curvature
        diagonal[len(self.curvature) :] += self.dual[self.shared] / self.primal[self.shared]
        self.factor = cholesky(system, self.workers)

    def _direction(self, products: Floats, pull: Floats) -> Step:
        small, m, shared = self.small, len(self.small.caps), self.shared
        primal, dual = np.zeros((2, len(self.primal)))
        known = self.structure, self.primal, self.dual, self.lack, products, self.weights, self.pivots
        slacks.eliminate(*known, np.zeros(m), primal, dual)
        right = self.packing.pack(add_rows(small.geometry, dual[:m]) + pull - self.misfit)
        if len(small.ends):
            right = np.concatenate([right, products[shared] / self.primal[shared] - dual[shared]])
        solution = lapack.dpotrs(self.factor, right)[0]
        metric = self.packing.unpack(solution[: len(self.curvature)])
        primal[shared] = solution[len(self.curvature) :]
        slacks.eliminate(*known, row_values(small.geometry, metric), primal, dual)
        slope = self.misfit + small.curvature * metric - add_rows(small.geometry, dual[:m])
        return Step(metric, slope, primal, dual)

    def _lengths(self, step: Step, fraction: float) -> tuple[float, float]:
        forward, backward = self.cone.blocking(step.metric, step.slope)
        forward = max(forward, slacks.blocking(self.primal, step.primal), fraction)
        backward = max(backward, slacks.blocking(self.dual, step.dual), fraction)
        if self.small.penalised or not K['sep']:
            forward = backward = max(forward, backward)
        return fraction / forward, fraction / backward


def _levels(small, residuals, mu):
    grouped = np.isfinite(small.budgets)
    first = small.starts[:-1]
    counts = np.diff(small.starts)
    top = np.maximum.reduceat(residuals, first)
    tail = np.add.reduceat(small.caps, first) < small.budgets * counts * 0.999
    mean = np.add.reduceat(residuals, first) / counts
    return (np.maximum(np.where(tail, mean, top), 0) + mu * np.where(tail, 1, 0.5 * counts) / small.budgets)[grouped]
