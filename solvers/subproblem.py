"""The small explicit problem that an inner solver sees, and the interface of those solvers."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ..problems.arrays import Floats, Ints
from ..problems.listed import Listed
from .bound import least_penalised, push_ratio
from .ledger import Ledger
from .row_kernels import Geometry, add_rows, row_values


class Iterate(NamedTuple):
    """A factor of shape (d, r), and one multiplier per row."""

    factor: Floats
    multipliers: Floats


@dataclass(frozen=True)
class Subproblem:
    """Minimise, over PSD M of size d and slacks t >= 0,

        <cost, M> + sum(curvature * (M - centre)^2) / 2 + budgets . t
                  + sum_k caps_k * max(r_k(M) - the slacks of row k, 0).

    The rows come in runs. A run with a finite budget shares one slack: it is a maximum or a
    tail mean. The last `len(ends)` rows instead use the two point slacks that `ends` names.
    The objective is divided by its size, and the coordinates make the pull close to I / d.
    """

    X: Floats  # (points, d)
    rows: Listed
    caps: Floats  # (m,)
    typical: Floats  # (m,): the size of each multiplier when it is neither 0 nor at its cap
    sizes: Floats  # (m,): the size of the distances in each row
    starts: Ints  # (runs + 1,)
    budgets: Floats  # (runs,)
    ends: Ints  # (shared rows, 2)
    point_budgets: Floats
    cost: Floats  # (d, d)
    pull: Floats  # The PSD part of the cost, which a certificate may not shrink
    stiffness: Floats  # (d,), whose outer product is the curvature
    centre: Floats  # (d, d)
    penalised: bool  # Whether the curvature is the problem's own, and not only a damping
    diagonal: bool

    @property
    def size(self) -> int:
        return self.X.shape[1]

    @cached_property
    def curvature(self) -> Floats:
        return np.outer(self.stiffness, self.stiffness)

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(self.X, *self.rows[:3], self.diagonal)

    @cached_property
    def run_of(self) -> Ints:
        return np.repeat(np.arange(len(self.budgets)), np.diff(self.starts))

    def residuals(self, metric: Floats) -> Floats:
        """Return r_k(M) = offset_k - <A_k, M> for each row."""
        return self.rows.offset - row_values(self.geometry, metric)

    def gradient(self, metric: Floats) -> Floats:
        """Return the gradient of the linear and quadratic terms."""
        return self.cost + self.curvature * (metric - self.centre)

    def smooth_part(self, metric: Floats) -> float:
        offset = metric - self.centre
        return float(np.vdot(self.cost, metric) + np.vdot(self.curvature * offset, offset) / 2)

    def loss(self, residuals: Floats, levels: Floats, point_slacks: Floats) -> float:
        """Bound the loss from above, by the better of each run's given level and its maximum."""
        if len(residuals) == 0:
            return 0.0
        excess = residuals - levels[self.run_of]
        if len(self.ends):
            excess[-len(self.ends) :] -= point_slacks[self.ends].sum(axis=1)
        hinges = np.add.reduceat(self.caps * np.maximum(excess, 0), self.starts[:-1])
        grouped = np.isfinite(self.budgets)
        budgets = self.budgets[grouped]
        largest = np.maximum(np.maximum.reduceat(residuals, self.starts[:-1])[grouped], 0)
        hinges[grouped] = np.minimum(hinges[grouped] + budgets * levels[grouped], budgets * largest)
        return float(hinges.sum() + self.point_budgets @ point_slacks)

    def value(self, metric, residuals):
        return self.smooth_part(metric) + self.loss(residuals, np.zeros(len(self.budgets)), np.zeros(len(self.point_budgets)))

    def errors(
        self, metric: Floats, multipliers: Floats, levels: Floats, point_slacks: Floats
    ) -> tuple[float, float]:
        """Estimate the gap's two parts: what the rows add to it, and what the cone adds."""
        residuals = self.residuals(metric)
        rows = self.loss(residuals, levels, point_slacks) - float(multipliers @ residuals)
        slope = self.gradient(metric) - add_rows(self.geometry, multipliers)
        product = float(np.vdot(slope, metric))
        if self.penalised:
            scale = np.sqrt(self.curvature)
            least, _ = least_penalised(slope / scale, 0.5, metric * scale, self.diagonal)
            return abs(rows), abs(product - least)
        pull = self.pull - add_rows(self.geometry, multipliers * self.rows.pulls)
        pull += np.eye(self.size) * (1e-3 / self.size)
        return abs(rows), abs(product + max(push_ratio(-slope, pull, self.diagonal), 0.0))


class InnerSolver(Protocol):
    """What the working-set loop needs of a solver."""

    def capacity(self, size: int, variables: int) -> int:
        """Return how many rows of one term to start with, for a matrix of this size."""

    def memory(self, variables: int, rows: int) -> float:
        """Return the bytes needed for this many variables and rows."""

    def minimise(self, small: Subproblem, start: Iterate, accuracy: float, ledger: Ledger) -> Iterate:
        """Improve `start` until the gap is about `accuracy`, or the ledger allows no more."""
