"""The losses of a small problem that the compiled projection onto a box cannot describe."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar, Protocol

import numpy as np

from ...problems.support.arrays import Floats
from ..linalg.lbfgs import Point, descend
from .settings import SCALING, SMOOTH_ROWS

# Takes penalties * residuals + multipliers, and returns the next multipliers.
Prox = Callable[[Floats], Floats]


class RowLoss(Protocol):
    """A convex function h of some rows' residuals."""

    smooth: ClassVar[bool]  # If so, its multipliers are its slopes, and need no iteration.

    def value(self, residuals: Floats) -> float: ...

    def penalties(self, residuals: Floats, proposed: Floats) -> Floats:
        """Return penalties that suit it, given those that the rows would get as hinges."""

    def multipliers(self, residuals: Floats, shifted: Floats) -> Floats:
        """Return its slopes if it is smooth, and else the projection of the shifted multipliers."""

    def prox(self, residuals: Floats, penalties: Floats) -> Prox:
        """Return the prox of its conjugate, for use near these residuals."""


@dataclass(frozen=True)
class ProjectedLoss:
    """function(units * residuals) / scale, for a loss whose multipliers have this projection."""

    function: Callable[[Floats], tuple[float, Floats]]
    project: Callable[[Floats], Floats]
    units: Floats
    scale: float

    smooth: ClassVar[bool] = False

    def value(self, residuals: Floats) -> float:
        return self.function(self.units * residuals)[0] / self.scale

    def penalties(self, residuals: Floats, proposed: Floats) -> Floats:
        """The projection is Euclidean, so all rows need one penalty in the term's own units."""
        return self.units**2 * np.exp(np.log(proposed / self.units**2).mean())

    def multipliers(self, residuals: Floats, shifted: Floats) -> Floats:
        return self.project(shifted * self.scale / self.units) * self.units / self.scale

    def prox(self, residuals: Floats, penalties: Floats) -> Prox:
        return lambda shifted: self.multipliers(residuals, shifted)


@dataclass(frozen=True)
class SmoothRowLoss:
    """function(residuals) / scale, where the residuals are squared distances."""

    function: Callable[[Floats], tuple[float, Floats]]
    scale: float

    smooth: ClassVar[bool] = True

    def evaluate(self, distances: Floats) -> tuple[float, Floats]:
        value, slopes = self.function(np.maximum(distances, 0.0))
        return value / self.scale, slopes / self.scale

    def value(self, residuals: Floats) -> float:
        return self.evaluate(residuals)[0]

    def penalties(self, residuals: Floats, proposed: Floats) -> Floats:
        """Return about the loss's curvature in each distance, from a probe of its slopes."""
        distances = np.maximum(residuals, SCALING.least_size * residuals.mean() or 1.0)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], len(distances))
        slopes = self.evaluate(distances)[1]
        probed = self.evaluate(distances * (1 + SMOOTH_ROWS.probe * signs))[1]
        # What doubling a distance would cost in the second order, and part of the first order
        costs = np.abs(probed - slopes) / SMOOTH_ROWS.probe + SMOOTH_ROWS.slope_share * abs(slopes)
        costs *= distances
        flat = costs.sum() < SMOOTH_ROWS.flat
        even = 1 / len(costs) if flat else SMOOTH_ROWS.even_share * costs.mean()
        return (costs + even) / distances**2

    def multipliers(self, residuals: Floats, shifted: Floats) -> Floats:
        value, slopes = self.evaluate(residuals)
        return slopes if value < np.inf else np.full(len(slopes), np.nan)

    def prox(self, residuals: Floats, penalties: Floats) -> Prox:
        return _SmoothProx(self, residuals, penalties)


class _SmoothProx:
    """Minimises h(z) + penalties (z - target)^2 / 2 by a few L-BFGS steps from the last z.

    A target can be negative, where h need not be defined, so under a floor h follows its tangent.
    """

    def __init__(self, loss: SmoothRowLoss, residuals: Floats, penalties: Floats):
        self._loss, self._penalties = loss, penalties
        self._floor = SMOOTH_ROWS.floor * np.maximum(residuals, 0.0)
        self._units = 1 / np.sqrt(SMOOTH_ROWS.curvature_per_penalty * penalties)
        self._x = residuals / self._units
        self._last = self._extended(residuals)

    def _extended(self, z: Floats) -> tuple[float, Floats]:
        inside = np.maximum(z, self._floor)
        value, slopes = self._loss.evaluate(inside)
        return value + float(slopes @ (z - inside)), slopes

    def __call__(self, shifted: Floats) -> Floats:
        def at(x: Floats, known: tuple[float, Floats] | None = None) -> Point:
            z = self._units * x
            value, slopes = known = known or self._extended(z)
            pull = self._penalties * z - shifted
            value += float(pull @ (pull / self._penalties)) / 2
            return Point(x, value, self._units * (slopes + pull), known)

        point = start = at(self._x, self._last)
        enough = SMOOTH_ROWS.forcing**2 * float(start.gradient @ start.gradient)
        steps = descend(at, start, 1e-14 * abs(start.value), length=1.0)
        for point in islice(steps, SMOOTH_ROWS.steps):
            if point.gradient @ point.gradient <= enough:
                break
        self._x, self._last = point.x, point.details
        return shifted - self._penalties * self._units * point.x
