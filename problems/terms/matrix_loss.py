"""A loss as an affine map of M and a set of multipliers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..maps.affine import Affine
from ..maps.linear_map import LinearMap, MapInBasis
from ..rows.distances import Embedding
from ..rows.listed import ConstraintSum, Listed
from ..scan.hinge import ScanResult
from ..scan.sampling import Sampling
from ..support.arrays import EPSILON, Floats, Ints
from ..support.diagonal import Diagonal, Matrix, dense
from ..support.workers import Workers
from .term import Frame, Given, Loss, Ray

# This is outside any set of multipliers, and its square is still finite.
_FAR = 1e100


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
        total = clipped.sum()
        return clipped * (self.budget / total) if total > self.budget else clipped


@dataclass(frozen=True)
class MatrixLoss(Loss):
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

    @property
    def row_count(self) -> int:
        return len(self.map.constants)

    @property
    def entries(self) -> tuple[Ints, Ints] | None:
        return self.map.entries

    @property
    def budget(self) -> float:
        return self.box.budget if self.box else np.inf

    def at_zero(self, n: int) -> float:
        return self.value(self.map.constants)

    def evaluate(self, X: Floats, factor: Matrix, workers: Workers) -> float:
        return self.value(self.map.apply(factor))

    def linearise(
        self, frame: Frame, at: Embedding, sampling: Sampling, workers: Workers
    ) -> ScanResult:
        factor = frame.solver_basis @ at.factor[: frame.solver_basis.shape[1], :]
        return ScanResult(self.value(self.map.apply(factor)), np.arange(self.row_count))

    def minorant(self, frame: Frame, given: Given, workers: Workers) -> ConstraintSum:
        values = np.zeros(self.row_count)
        values[given.indices] = given.values
        return self.total(frame, self.map.listed, values)

    def along(self, frame: Frame, shape: Matrix, workers: Workers) -> Ray:
        offset = self.map.constants
        slope = self.map.apply(frame.solver_basis @ shape) - offset
        crossing = offset * slope < 0
        bends = [float(np.median(-offset[crossing] / slope[crossing]))] if crossing.any() else []
        return Ray(lambda multiple: self.value(offset + multiple * slope), bends)

    def limits(self, indices: Ints) -> tuple[Floats, Floats]:
        return (self.box.lower, self.box.upper) if self.box else super().limits(indices)

    def reach(self, indices: Ints) -> Floats:
        return self.box.upper if self.box else np.abs(self.farthest(np.ones(self.row_count)))

    def feasible(self, constraints: Listed, values: Floats) -> Floats:
        return self.project(values)

    def listed(self, indices: Ints, model: Any = None) -> Listed:
        return self.map.listed

    def in_basis(self, frame: Frame, constraints: Listed, transform: Matrix) -> MapInBasis:
        return self.map.in_basis(dense(frame.solver_basis @ transform), frame.diagonal)

    def row_function(self, found: ScanResult) -> Callable[[Floats], tuple[float, Floats]] | None:
        return None if self.box else lambda at: (self.value(at), self.farthest(at))

    def subgradient(self, at: Embedding, found: ScanResult) -> tuple[Ints, Floats, None]:
        return found.indices, self.farthest(self.map.constants), None

    def named_root(self, spread: Floats) -> Floats:
        return self.map.root(spread)

    def even_pull(self, frame: Frame) -> ConstraintSum | None:
        if not self.map.pulls.any():
            return None
        return self.total(frame, self.map.listed, self.farthest(self.map.pulls.astype(float)))

    def rounding(self, factor: Matrix) -> float:
        if not isinstance(self.map, Affine):
            return 0.0
        residuals = self.map.apply(factor)
        errors = 2 * EPSILON * self.map.magnitudes(dense(factor @ factor.T))
        highest = max(self.value(residuals + sign * errors) for sign in (1, -1))
        return highest - self.value(residuals)

    def total(self, frame: Frame, constraints: Listed, values: Floats) -> ConstraintSum:
        """Return the affine function under the loss that the nearest multipliers give.

        Its pull is that of multipliers that are feasible by themselves. The set is convex, so the
        rest can be shrunk towards them.
        """
        basis, diagonal = dense(frame.solver_basis), frame.diagonal
        multipliers = self.project(values)
        pulls, size = self.map.pulls, basis.shape[1]
        pulling = self.project(np.maximum(multipliers, 0) * pulls)
        if pulling[~pulls].any() or (pulling < 0).any():
            pulling = np.zeros(len(pulls))
        pull, push = (
            self.map.adjoint(each, basis, diagonal) for each in (pulling, pulling - multipliers)
        )
        shaped = Diagonal if diagonal else lambda flat: flat.reshape(size, size)
        offsets = pulling @ self.map.constants, (multipliers - pulling) @ self.map.constants
        return ConstraintSum(shaped(pull), shaped(push), *map(float, offsets))
