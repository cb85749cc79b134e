"""A small problem's augmented Lagrangian, as a smooth function of a factor F of M = F F'."""

from typing import NamedTuple

import numpy as np

from ...problems.arrays import Floats, Ints
from ...problems.jit import summing_kernel
from ...problems.scan.distances import add_pairs, distances
from ..row_kernels import project_multipliers
from ..subproblem import Subproblem


class Evaluation(NamedTuple):
    value: float
    gradient: Floats  # (d, r)
    multipliers: Floats


class Lagrangian:
    """Each hinge is smoothed around its row's current multiplier, at that row's rate."""

    def __init__(self, small: Subproblem, multipliers: Floats, rates: Floats, levels: Floats):
        self.small, self.multipliers, self.rates, self.levels = small, multipliers, rates, levels
        # Triplets share most of their pairs, so each distinct pair is measured once.
        anchor, near, far, _ = small.rows
        partners, anchors = np.concatenate([near, far]), np.tile(anchor, 2)
        keys = np.minimum(anchors, partners) * len(small.X) + np.maximum(anchors, partners)
        keys, pairs = np.unique(np.where(anchors == partners, 0, keys), return_inverse=True)
        self._first, self._second = np.divmod(keys, len(small.X))
        self._near, self._far = pairs.reshape(2, -1)

    def evaluate(self, factor: Floats) -> Evaluation:
        """Return the value and the gradient, with the multipliers that this factor calls for."""
        small = self.small
        Z = small.X @ factor
        rho = distances(Z, self._first, self._second)
        residuals, wishes = _residuals(
            rho, self._near, self._far, small.rows.offset, self.multipliers, self.rates
        )
        multipliers = project_multipliers(
            wishes, self.rates, small.caps, small.starts, small.budgets, self.levels
        )
        value, weights = _value(
            residuals, multipliers, self.multipliers, self.rates, self._near, self._far, len(rho)
        )
        forces = np.zeros(Z.shape)
        add_pairs(forces, Z, self._first, self._second, weights)
        offset = factor @ factor.T - small.centre
        bent = small.curvature * offset
        gradient = 2 * ((small.cost + bent) @ factor - small.X.T @ forces)
        value += np.vdot(small.cost + bent / 2, offset)
        return Evaluation(float(value), gradient, multipliers)


@summing_kernel
def _residuals(
    rho: Floats, near: Ints, far: Ints, offset: Floats, multipliers: Floats, rates: Floats
) -> tuple[Floats, Floats]:
    residuals, wishes = np.empty(len(near)), np.empty(len(near))
    for k in range(len(near)):
        residuals[k] = offset[k] + rho[np.uint64(near[k])] - rho[np.uint64(far[k])]
        wishes[k] = multipliers[k] + rates[k] * residuals[k]
    return residuals, wishes


@summing_kernel
def _value(
    residuals: Floats, new: Floats, old: Floats, rates: Floats, near: Ints, far: Ints, pairs: int
) -> tuple[float, Floats]:
    value, weights = 0.0, np.zeros(pairs)
    for k in range(len(new)):
        value += new[k] * residuals[k] - (new[k] - old[k]) ** 2 / (2 * rates[k])
    for k in range(len(new)):
        if new[k] != 0.0:
            weights[np.uint64(far[k])] += new[k]
            weights[np.uint64(near[k])] -= new[k]
    return value, weights
