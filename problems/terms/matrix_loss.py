"""A loss as an affine map of M and a set of multipliers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..maps.linear_map import LinearMap
from ..rows.listed import ConstraintSum
from ..support.arrays import Floats
from ..support.diagonal import Diagonal

_FAR = 1e100  # Outside any set of multipliers, and its square is still finite


@dataclass(frozen=True)
class Box:
    """Multipliers between two (k,) bounds. A finite budget limits their sum, if lower is 0."""

    lower: Floats
    upper: Floats
    budget: float = np.inf

    def value(self, residuals: Floats) -> float:
        """Return the largest multipliers . residuals."""
        if self.budget == np.inf:
            return float(np.maximum(self.lower * residuals, self.upper * residuals).sum())
        falling = np.argsort(-residuals)
        spent = np.minimum(np.cumsum(self.upper[falling]), self.budget)
        return float(np.diff(spent, prepend=0.0) @ np.maximum(residuals[falling], 0))

    def feasible(self, multipliers: Floats) -> Floats:
        """Clip multipliers to their bounds, and scale them into the budget."""
        clipped = np.clip(multipliers, self.lower, self.upper)
        return (
            clipped * (self.budget / total) if (total := clipped.sum()) > self.budget else clipped
        )


@dataclass(frozen=True)
class MatrixLoss:
    """The largest y . map(M) over a closed convex set of multipliers y.

    Attributes
    ----------
    map : LinearMap
    value : callable
        Takes the (k,) residuals, and returns that largest value.
    project : callable
        Returns the nearest point of the set. The set must hold 0, unless it is a `box`.
    box : Box or None
        The set, if it is one. Solvers then use their compiled projection.
    """

    map: LinearMap
    value: Callable[[Floats], float]
    project: Callable[[Floats], Floats]
    box: Box | None = None

    @classmethod
    def of_box(cls, map: LinearMap, box: Box) -> "MatrixLoss":
        return cls(map, box.value, box.feasible, box)

    def farthest(self, direction: Floats) -> Floats:
        """Return multipliers at the edge of the set in this direction, which is a subgradient."""
        return self.project(direction * (_FAR / (np.abs(direction).max(initial=0.0) or 1.0)))

    def minorant(self, multipliers: Floats, basis: Floats, diagonal: bool) -> ConstraintSum:
        """Return the affine function under the loss, of N in M = basis N basis'.

        Its pull is that of multipliers that are feasible by themselves. The set is convex, so the
        rest can be shrunk towards them.
        """
        pulls, size = self.map.pulls, basis.shape[1]
        multipliers = self.project(multipliers)
        pulling = self.project(np.maximum(multipliers, 0) * pulls)
        if pulling[~pulls].any() or (pulling < 0).any():
            pulling = np.zeros(len(pulls))
        pull, push = (
            self.map.adjoint(each, basis, diagonal) for each in (pulling, pulling - multipliers)
        )
        shaped = Diagonal if diagonal else lambda flat: flat.reshape(size, size)
        offsets = pulling @ self.map.constants, (multipliers - pulling) @ self.map.constants
        return ConstraintSum(shaped(pull), shaped(push), *map(float, offsets))
