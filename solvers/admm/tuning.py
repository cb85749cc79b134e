"""ADMM's penalties: one for each constraint, and a congruence in place of one for the cone."""

from typing import NamedTuple

import numpy as np

from ...problems.support.arrays import Floats
from ...problems.support.diagonal import Matrix
from ...problems.support.psd import eigenpairs
from ..models.subproblem import Subproblem

# A gap is of second order in the distance to go, which past this says no more of the residuals.
_LARGEST_ERROR = 0.1
_FALL_OFF = 3.0  # The power of its distance from the kink by which a constraint's penalty falls
_LOOSEST = 3e-3  # Under this, a constraint that M drifts into pushes back too late.
_SHARED_SLACK = 0.25  # A group's slack moves with its constraints, which therefore need less.


class Unscaled(NamedTuple):
    """An iterate in the small problem's own coordinates, which outlives a change of penalties."""

    metric: Matrix
    multipliers: Floats
    epigraph: Floats
    point_slacks: Floats


class Tuning(NamedTuple):
    """How firmly the copies are held, in units that make M, the multipliers and the sizes 1."""

    firmness: float  # The penalty at a kink, times the root of the gap
    band: float  # The distance from a kink that counts as near, over the root of the gap
    cone: float  # The penalty on M's copy
    floor: float  # Eigenvalues of M and of the dual slack matrix under this count as alike


# An exact linear step takes any spread of penalties, and firm ones need the fewest iterations.
EXACT = Tuning(firmness=3.0, band=1 / 3, cone=4.0, floor=0.3)
# The system's condition number follows firmness / cone, and what a few steps leave of its error
# soon outweighs that gain. With the constraints so soft, the cone's own scaling matters more.
ITERATIVE = Tuning(firmness=0.1, band=0.5, cone=16.0, floor=0.05)
# On the diagonal alone a constraint is far shorter, so the same condition allows far more.
ITERATIVE_DIAGONAL = Tuning(firmness=3.0, band=0.5, cone=0.1, floor=0.05)


def constraint_penalties(
    small: Subproblem, point: Unscaled, residuals: Floats, error: float, tuning: Tuning
) -> Floats:
    """Hold the constraints at their kinks firmly, and the rest loosely: those are only inertia."""
    root = np.sqrt(min(error, _LARGEST_ERROR))
    excess = small.excess(residuals, point.epigraph, point.point_slacks)
    # A violated constraint is inertia only once its multiplier has reached its bound.
    idle = (excess < 0) | (point.multipliers >= small.bounds)
    distance = np.abs(excess) / (tuning.band * root * small.sizes) * idle
    unit = small.typical / small.sizes * np.where(small.grouped[small.group_of], _SHARED_SLACK, 1.0)
    return unit * np.maximum(tuning.firmness / root * (1 + distance) ** -_FALL_OFF, _LOOSEST)


def cone_scaling(
    small: Subproblem, point: Unscaled, penalty: float, tuning: Tuning
) -> tuple[Matrix, Matrix, Matrix]:
    """Return R, its inverse, and the multiplier of M's copy, where M = R (the iteration's M) R'.

    One penalty cannot suit both the range of M and its null space; a congruence can.
    """
    d, metric, divergence = small.size, point.metric, small.divergence
    dual_slack = small.gradient(metric) - small.operator.adjoint(point.multipliers)
    values, axes = eigenpairs(metric if divergence else metric - d * dual_slack, small.diagonal)
    primal, dual = np.maximum(values, 0), np.maximum(-values, 0)
    stretch = np.sqrt(d * (primal + tuning.floor) / (tuning.cone * penalty * (dual + tuning.floor)))
    if divergence:
        stretch /= 1 + stretch * (axes * (divergence.hessian_factor(metric) @ axes)).sum(axis=0)
    multiplier = divergence.gradient(metric) if divergence else -(axes * dual / d) @ axes.T
    return axes * np.sqrt(stretch), (axes / np.sqrt(stretch)).T, multiplier
