"""A small problem's augmented Lagrangian, as a smooth function of a factor F of M = F F'."""

from typing import NamedTuple

import numpy as np

from ...problems.rows.distances import add_constraints, distances
from ...problems.support.arrays import Floats, Ints
from ...problems.support.jit import kernel
from ..linalg.operator import project_multipliers
from ..working_set.subproblem import Subproblem


class Evaluation(NamedTuple):
    gradient: Floats  # (d, r)
    multipliers: Floats


class Lagrangian:
    """Each hinge is smoothed around its current multiplier, as sharply as its penalty says.

    Products with the points are taken in `precision`, and the multipliers are always float64.
    """

    def __init__(
        self,
        small: Subproblem,
        multipliers: Floats,
        penalties: Floats,
        epigraph: Floats,
        precision: type[np.floating],
    ):
        self.small, self.multipliers = small, multipliers
        self.penalties, self.epigraph = penalties, epigraph
        self.X: Floats = small.X.astype(precision)
        self._curvature: Floats = small.curvature.astype(precision)
        self._cost: Floats = (small.cost - small.curvature * small.centre).astype(precision)
        # Triplets share most of their pairs, so each distinct pair is measured once.
        anchor, near, far, _ = small.constraints
        partners, anchors = np.concatenate([near, far]), np.tile(anchor, 2)
        keys = np.minimum(anchors, partners) * len(small.X) + np.maximum(anchors, partners)
        keys, pairs = np.unique(np.where(anchors == partners, 0, keys), return_inverse=True)
        self._first, self._second = np.divmod(keys, len(small.X))
        self._near, self._far = pairs.reshape(2, -1)

    def evaluate(self, factor: Floats) -> Evaluation:
        """Return the gradient, with the multipliers that this factor calls for."""
        small, exact, factor = self.small, factor, factor.astype(self.X.dtype)
        Z = self.X @ factor
        rho = distances(Z, self._first, self._second)
        shifted = _shifted_multipliers(
            rho, self._near, self._far, small.constraints.offset, self.multipliers, self.penalties
        )
        multipliers = project_multipliers(
            shifted, self.penalties, small.bounds, small.starts, small.budgets, self.epigraph
        )
        laplacian = np.zeros_like(Z)
        weights = _pair_weights(multipliers, self._near, self._far, len(rho))
        add_constraints(laplacian, Z, self._first, self._first, self._second, weights)
        dual_slack = self._cost + self._curvature * (factor @ factor.T)
        if small.divergence:
            dual_slack += small.divergence.gradient(exact @ exact.T)
        return Evaluation(2 * (dual_slack @ factor - self.X.T @ laplacian), multipliers)


@kernel
def _shifted_multipliers(
    rho: Floats, near: Ints, far: Ints, offset: Floats, multipliers: Floats, penalties: Floats
) -> Floats:
    shifted = np.empty(len(near))
    for k in range(len(near)):
        residual = offset[k] + rho[np.uint64(near[k])] - rho[np.uint64(far[k])]
        shifted[k] = multipliers[k] + penalties[k] * residual
    return shifted


@kernel
def _pair_weights(multipliers: Floats, near: Ints, far: Ints, pairs: int) -> Floats:
    weights = np.zeros(pairs)
    for k in range(len(multipliers)):
        if multipliers[k] != 0.0:
            weights[np.uint64(far[k])] += multipliers[k]
            weights[np.uint64(near[k])] -= multipliers[k]
    return weights
