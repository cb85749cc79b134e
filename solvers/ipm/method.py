"""A primal-dual interior-point method on a small problem."""

import numpy as np

from ...problems.arrays import Floats
from ...problems.clock import clock
from ..ledger import Ledger
from ..normal_matrix import NormalMatrix
from ..subproblem import Iterate, Subproblem
from .cone import Cone, rescale
from .slacks import Slacks, central_slacks, update_weights
from .step import Objective, advance, measure

_MOST_ITERATIONS = 150
_PATIENCE = 5


class InteriorPointMethod:
    """The inner solver behind "ipm"."""

    superlinear = True

    def capacity(self, size: int, variables: int, scan_work: float) -> float:
        return 200 + 6 * variables + scan_work / (25 * variables**2 + 1750 * variables + 1e5)

    def memory(self, size: int, variables: int, rows: int) -> float:
        return NormalMatrix.memory(size, variables, rows)

    def minimise(
        self, small: Subproblem, start: Iterate, accuracy: float, ledger: Ledger
    ) -> Iterate:
        system = NormalMatrix(small, ledger.workers)
        objective, cone, slacks = _central_start(small, system, start.factor, accuracy)
        rows, degree = len(small.caps), slacks.shares.sum() + small.size
        shared = slice(len(slacks.primal) - len(small.point_budgets), None)
        curvature = small.curvature[system.packing.row, system.packing.column]
        gap = measure(objective, cone, slacks)[0]
        best, least, stalled = None, np.inf, 0
        for _ in range(_MOST_ITERATIONS):
            if least <= accuracy or stalled >= _PATIENCE or not ledger.allowance(1):
                break
            began = clock()
            update_weights(slacks)
            bends = np.concatenate([curvature, slacks.dual[shared] / slacks.primal[shared]])
            factor = (
                system.factor(slacks.weights, slacks.shifts, cone.metric, bends)
                if rescale(cone)
                else None
            )
            if factor is None:
                break  # Rounding has caught up with the iterates.
            advance(objective, cone, slacks, factor, gap, gap / degree)
            gap, primal, dual = measure(objective, cone, slacks)
            ledger.count(began, [primal], [dual], gap / degree)
            error = gap + primal + dual
            stalled = 0 if error < 0.9 * least or gap > max(accuracy, 1e-3 * error) else stalled + 1
            if error < least:
                best, least = (cone.primal.copy(), slacks.dual[:rows].copy()), error
        return start if best is None else Iterate(small.factor_of(best[0]), best[1])


def _central_start(
    small: Subproblem, system: NormalMatrix, factor: Floats, accuracy: float
) -> tuple[Objective, Cone, Slacks]:
    """Move the last metric well inside the cone, and centre everything else around it."""
    d = small.size
    spread = np.sqrt(np.clip(30 * accuracy, 1e-4, 1))
    metric = factor @ factor.T + spread * np.eye(d)
    barrier = 1.2 * spread / d
    dual = barrier * np.linalg.inv(metric)
    to_primal, to_dual, norm = np.zeros((3, d, d))
    cone = Cone(metric, (dual + dual.T) / 2, np.empty(d), to_primal, to_dual, norm, small.diagonal)
    objective = Objective(
        small.geometry,
        system.packing,
        small.rows.offset,
        small.cost - small.curvature * small.centre,
        small.curvature,
        np.empty((d, d)),
        small.penalised,
    )
    return objective, cone, central_slacks(small, small.residuals(metric), barrier)
