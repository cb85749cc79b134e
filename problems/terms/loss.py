"""The losses that are the largest weighted sum of their residuals, over a set of multipliers."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from ..maps.affine import Affine
from ..maps.distances import Distances
from ..rows import DistanceSet
from ..rows.listed import Listed
from ..scan.embedding import Embedding
from ..scan.hinge import ScanResult, scan
from ..scan.sampling import Sampling
from ..support.arrays import Floats, Ints
from ..support.workers import Workers
from .matrix_loss import Box, MatrixLoss
from .term import Inequalities, Structure, Term

if TYPE_CHECKING:
    from ..maps.symbol import Modelled, Symbol

ConstraintSet = DistanceSet | Affine


class PiecewiseLinear(Term):
    """The largest sum_k y_k r_k(M), with each y_k from 0 to its bound and within any budget."""

    structure = Structure.PIECEWISE_LINEAR
    rows: DistanceSet  # Or `Affine`, and then solvers see only its `matrix_loss`
    per_anchor = False  # Whether each anchor's constraints have the budget to themselves

    @property
    @abstractmethod
    def bound(self) -> Floats:
        """The most that a multiplier may be: one number, or one for each constraint."""

    @property
    def budget(self) -> float:
        """The most that the multipliers may add up to."""
        return np.inf

    @property
    def point_budgets(self) -> Floats | None:
        """The most that the multipliers of each point's pairs may add up to, if there is one."""
        return None

    @property
    def folds(self) -> bool:
        """Whether many constraints can sit at their bounds, to be summed into one."""
        return False

    @abstractmethod
    def scan(self, at: Embedding, sampling: Sampling, workers: Workers) -> ScanResult:
        """Return the loss at one metric, and the constraints that describe it there."""

    @abstractmethod
    def subgradient(self, at: Embedding, found: ScanResult) -> tuple[Ints, Floats, float | None]:
        """Return the indices, values and level of multipliers that attain a scan's loss."""

    @abstractmethod
    def slack_model(self, constraints: Listed, n: int) -> tuple[Any, Any]:
        """Return, for cvxpy, what each residual may reach, and what that costs."""

    @abstractmethod
    def slack_matrix(self, constraints: Listed, n: int) -> tuple[Any, Floats]:
        """Return a sparse (m, s) S and (s,) prices: it is the least prices . t with r <= S t."""

    @abstractmethod
    def levels(self, at: Embedding) -> tuple[Floats, Floats]:
        """Return (n,) a and b: a constraint binds where its residual is a[anchor] + b[far]."""

    @abstractmethod
    def on(self, indices: Ints) -> "PiecewiseLinear":
        """Return the loss with the multipliers of all other constraints held at 0."""

    def bounds(self, indices: Ints) -> Floats:
        return self.bound[indices] if self.bound.ndim else np.full(len(indices), self.bound)

    def even_multipliers(self) -> Floats:
        """Return the largest multiple of the bounds that is within the budget."""
        return self.bound * min(1.0, self.budget / (self.bound.mean() * len(self.rows)))

    def feasible(self, constraints: Listed, values: Floats) -> Floats:
        """Scale multipliers that are within their bounds into each point's budget."""
        return values

    def fold(self, at: Embedding, level: float, sampling: Sampling, workers: Workers) -> ScanResult:
        """Scan the constraints, with each one above `level` at its bound."""
        return scan(self.rows, self.bound, at, level, sampling, workers)

    def at_zero(self, n: int) -> float:
        """Return the loss at M = 0, without a pass over implicit constraints."""
        if not self.rows.implicit:
            origin = Embedding(np.zeros((n, 1)), np.zeros((1, 1)))
            return self.scan(origin, Sampling(), Workers()).loss
        residual = max(float(self.rows.take(np.zeros(1, np.int64)).offset[0]), 0.0)
        return residual * self._implicit_mass()

    def _implicit_mass(self) -> float:
        """Return the largest total of an implicit set's multipliers."""
        return float(self.bound) * len(self.rows)

    def slacks(self, at: Embedding) -> Floats | None:
        """Return each point's optimal slack, if the loss has one slack per point."""
        return None

    def check(self, n: int, p: int) -> None:
        check_fit(self.rows, n, p)

    def matrix_loss(self, p: int, diagonal: bool) -> MatrixLoss | None:
        if not isinstance(self.rows, Affine):
            return None
        upper = self.bounds(np.arange(len(self.rows)))
        return MatrixLoss.of_box(self.rows, Box(0 * upper, upper, self.budget))

    def identity(self) -> tuple[str | np.ndarray, ...]:
        return self.rows.identity()

    def expression(self, M: "Symbol") -> "Modelled":
        if not len(self.rows):
            return 0 * M.entries[0], []
        residuals = as_map(self.rows, M.X)
        slack, price = self.slack_model(residuals.listed, len(M.X))
        return price, [residuals.expression(M) <= slack]

    def inequalities(self, X: Floats, diagonal: bool) -> Inequalities:
        residuals = as_map(self.rows, X)
        return Inequalities(residuals, (1,), *self.slack_matrix(residuals.listed, len(X)))


def as_map(rows: ConstraintSet, X: Floats) -> Affine | Distances:
    """Write out all of a set's constraints on the centred points X."""
    return rows if isinstance(rows, Affine) else Distances(X, rows.written_out())


def check_rows(rows: object) -> None:
    if not isinstance(rows, ConstraintSet):
        raise TypeError(
            f"rows must be Pairs, Triplets, AllPairs, Impostors or Affine, not {rows!r}."
        )


def check_fit(rows: ConstraintSet, n: int, p: int) -> None:
    """Raise unless the constraints fit n points of p features."""
    rows.check(p if isinstance(rows, Affine) else n)
