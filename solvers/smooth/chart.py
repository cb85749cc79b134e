"""One round's small problem, in variables that make its Hessian about the identity.

The metric is F T T' F', for the round's factor F and a lower-triangular T that starts at I. A
loss's Hessian is about dM -> C dM C, for a weighted scatter C of its pairs. F is rotated to make
C diagonal, so each entry of T has a curvature of its own to be divided by. Vanishing directions
come last, where T can still turn the others towards them.
"""

from collections.abc import Sequence

import numpy as np

from ...problems.support.arrays import Floats
from ...problems.support.workers import Workers
from ...problems.terms.regulariser import Regularisation
from ...problems.terms.smooth_loss import PairModel
from .descent import Point
from .panels import Panels

_PROBE = 1e-4  # The relative change of the distances that measures a loss's curvature
_EVEN_SHARE = 0.01  # A pair with no slope may get one, so every pair has a little weight.


class Chart:
    """The models and the regularisation, as a function of the scaled entries x of T - I.

    Parameters
    ----------
    Z : ndarray, shape (n, d)
        The points times `factor`, in the precision to work in.
    gradient : ndarray of shape (d, d), optional
        The true losses' gradient, which a linear term makes the models match.
    tilt : float
        Reward distance by this much in all, which leaves the true gradient positive definite.
    """

    def __init__(
        self,
        Z: Floats,
        factor: Floats,
        models: Sequence[PairModel],
        regularisation: Regularisation,
        workers: Workers,
        gradient: Floats | None = None,
        tilt: float = 0.0,
    ):
        self._regularisation, diagonal, size = regularisation, regularisation.diagonal, len(factor)
        self._entries = np.flatnonzero(np.eye(size) if diagonal else np.tri(size))
        self._identity = np.eye(size, dtype=Z.dtype)
        self._panels = Panels(Z, models, diagonal, workers)
        scatter, stiffness = _scatter(self._panels)
        curvature = stiffness * scatter
        if regularisation.weight:
            curvature += np.sqrt(2 * regularisation.weight) * (factor.T @ factor)
        if diagonal:
            self.origin, loss_roots = factor, np.diag(curvature)
        else:
            loss_roots, turn = (each[..., ::-1] for each in np.linalg.eigh(curvature))
            turn = np.ascontiguousarray(turn)
            self.origin, scatter = factor @ turn, turn.T @ scatter @ turn if tilt else scatter
            self._panels = Panels(Z @ turn.astype(Z.dtype), models, diagonal, workers)
        divergence = regularisation.divergence
        self._divergence = divergence and divergence.in_basis(self.origin)

        value, losses_gradient = self._panels.evaluate(None)
        slope = losses_gradient()
        linear = np.zeros((size, size))
        if regularisation.root.size:
            linear += self.origin.T @ regularisation.cost @ self.origin
        if gradient is not None:
            linear += self.origin.T @ gradient @ self.origin - _symmetric(slope) / 2
        if tilt and scatter.any():
            linear -= tilt / np.trace(scatter) * scatter
        self._linear = linear.astype(Z.dtype) if linear.any() else None
        value += self._add_regularisation(self._identity, slope)
        self._scale, self._gap_weights = self._preconditioner(loss_roots, slope.diagonal() / 2)
        start = np.zeros(len(self._entries), Z.dtype)
        self.start = Point(start, value, self._scale * slope.take(self._entries))

    def evaluate(self, x: Floats) -> Point:
        triangle = self._triangle(x)
        if self._divergence and not triangle.diagonal().min() > 0:
            return Point(x, np.inf, x)
        with np.errstate(over="ignore", invalid="ignore"):  # A trial step may be far too long.
            value, losses_gradient = self._panels.evaluate(triangle)
            if not value < np.inf:
                return Point(x, np.inf, x)
            slope = losses_gradient()
            value += self._add_regularisation(triangle, slope)
            return Point(x, value, self._scale * slope.take(self._entries))

    def factor(self, x: Floats) -> Floats:
        """Return the (d, d) factor of the metric at x."""
        return self.origin @ self._triangle(x.astype(np.float64))

    def gap(self, point: Point) -> float:
        """Estimate the certificate's gap, which is curved by the regularisation alone."""
        return float(np.square(point.gradient, dtype=np.float64) @ self._gap_weights) / 2

    def _triangle(self, x: Floats) -> Floats:
        triangle = np.zeros(self._identity.shape, x.dtype)
        triangle.put(self._entries, self._scale * x)
        return triangle + self._identity

    def _add_regularisation(self, triangle: Floats, slope: Floats) -> float:
        """Add the gradient in T to `slope`, and return the value up to a constant."""
        value, regularisation = 0.0, self._regularisation
        if self._linear is not None:
            half = self._linear @ triangle
            value += float((half * triangle).sum(dtype=np.float64))
            slope += 2 * half
        if regularisation.weight:
            factor = self.origin @ triangle
            excess = factor @ factor.T - regularisation.prior
            value += regularisation.weight * float(np.vdot(excess, excess))
            slope += 4 * regularisation.weight * self.origin.T @ (excess @ factor)
        if self._divergence:
            part, gradient = self._divergence.of_triangle(triangle)
            value += part
            slope += gradient
        return value

    def _preconditioner(self, loss_roots: Floats, slopes: Floats) -> tuple[Floats, Floats]:
        """Return each entry's scale, and the weight of its squared gradient in the gap."""
        row, column = np.divmod(self._entries, len(slopes))
        repeats = np.where(row == column, 4.0, 2.0)

        def products(roots: Floats) -> Floats:
            return repeats * np.abs(roots[row] * roots[column])

        # M is quadratic in T, which turns its gradient into curvature.
        turning = 2 * np.abs(slopes)[row]
        hessian, own = products(loss_roots) + turning, None
        if self._divergence:
            own = products(np.diag(self._divergence.hessian_factor(np.eye(len(slopes)))))
            hessian += own
        elif weight := self._regularisation.weight:
            own = 2 * weight * products(np.square(self.origin).sum(axis=0)) + turning
        hessian += 1e-24 * hessian.max() or 1.0
        weights = np.ones(len(row)) if own is None else hessian / np.maximum(own, 1e-12 * hessian)
        return (hessian**-0.5).astype(self._identity.dtype), weights


def _scatter(panels: Panels) -> tuple[Floats, float]:
    """Return the pairs' scatter C, and s such that dM -> s^2 C dM C has the Hessian's trace."""
    (Z, lengths), random = panels.measure(None), np.random.default_rng(0)
    weights, trace = [], 0.0
    for model, distances in zip(panels.models, lengths, strict=True):
        slopes = model.function(distances)[1]
        longer = random.integers(2, size=len(slopes), dtype=bool)
        nudge = distances * np.where(longer, _PROBE, -_PROBE)
        value, nudged = model.function(distances + nudge)
        if value < np.inf:
            trace += max(float(nudge @ (nudged - slopes)), 0.0) / _PROBE**2
        weights.append(np.abs(slopes) + _EVEN_SHARE * np.abs(slopes).mean())
    scatter = _symmetric(panels.gather(Z, weights))
    return scatter, np.sqrt(trace) / (np.trace(scatter) or 1.0)


def _symmetric(lower: Floats) -> Floats:
    return np.tril(lower).astype(np.float64) + np.tril(lower, -1).T
