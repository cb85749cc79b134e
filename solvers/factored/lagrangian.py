"""A small problem's augmented Lagrangian, as a smooth function of a factor F of M = F F'."""

from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from ...problems.rows.distances import add_pairs, distances
from ...problems.support.arrays import Floats, Ints
from ...problems.support.jit import kernel
from ...problems.support.workers import Workers
from ..linalg.operator import project_multipliers
from ..linalg.panels import aligned_zeros, column_panels, whole_lines
from ..working_set.subproblem import Subproblem
from .settings import DESCENT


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
        rank: int,
        workers: Workers,
    ):
        self.small, self.multipliers, self.workers = small, multipliers, workers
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
        self._panels = [_Panel(self.X, k) for k in column_panels(rank, DESCENT.panel_width)]

    def evaluate(self, factor: Floats) -> Evaluation:
        """Return the gradient, with the multipliers that this factor calls for."""
        small, exact, factor = self.small, factor, factor.astype(self.X.dtype)
        pairs, gradient = (self._first, self._second), np.empty_like(factor)
        parts = self.workers.map(lambda panel: panel.measure(factor, *pairs), self._panels)
        rho = reduce(iadd, parts)
        shifted = _shifted_multipliers(
            rho, self._near, self._far, small.constraints.offset, self.multipliers, self.penalties
        )
        multipliers = project_multipliers(
            shifted, self.penalties, small.bounds, small.starts, small.budgets, self.epigraph
        )
        weights = _pair_weights(multipliers, self._near, self._far, len(rho))
        dual_slack = self._cost + self._curvature * (factor @ factor.T)
        if small.divergence:
            dual_slack += small.divergence.gradient(exact @ exact.T)

        def differentiate(panel: _Panel) -> None:
            forces = dual_slack @ factor[:, panel.columns] - panel.push(*pairs, weights)
            gradient[:, panel.columns] = 2 * forces

        self.workers.run(differentiate, self._panels)
        return Evaluation(gradient, multipliers)


class _Panel:
    """The points under some of the factor's columns, padded with zeros to whole vectors."""

    def __init__(self, X: Floats, columns: slice):
        self._X, self.columns, self._width = X, columns, columns.stop - columns.start
        shape = len(X), whole_lines(self._width, X.dtype)
        self._Z, self._laplacian = aligned_zeros(shape, X.dtype), aligned_zeros(shape, X.dtype)

    def measure(self, factor: Floats, first: Ints, second: Ints) -> Floats:
        """Move the points, and return this panel's part of the pairs' squared distances."""
        np.matmul(self._X, factor[:, self.columns], out=self._Z[:, : self._width])
        return distances(self._Z, first, second)

    def push(self, first: Ints, second: Ints, weights: Floats) -> Floats:
        """Return the weighted sum of (x_i - x_j)(z_i - z_j)' over the pairs."""
        self._laplacian.fill(0)
        add_pairs(self._laplacian, self._Z, first, second, weights)
        return self._X.T @ self._laplacian[:, : self._width]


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
