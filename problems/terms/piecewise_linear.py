"""The losses that are the largest weighted sum of their residuals, over a set of multipliers."""

from abc import abstractmethod
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..maps.affine import Affine
from ..maps.linear_map import Distances
from ..rows import DistanceSet
from ..rows.distance_set import Repeats
from ..rows.distances import Embedding, distances
from ..rows.listed import ConstraintSum, Listed, refolded
from ..scan.hinge import ScanResult, scan
from ..scan.sampling import Sampling
from ..support import checks
from ..support.arrays import Floats, Ints
from ..support.diagonal import Matrix
from ..support.workers import Workers
from .matrix_loss import Box, MatrixLoss
from .term import Frame, Given, Inequalities, Loss, Ray, Term

if TYPE_CHECKING:
    from ..maps.symbol import Modelled, Symbol

ConstraintSet = DistanceSet | Affine

# A pilot sample costs less than a scan, and is large enough to hold violated constraints.
_CONSTRAINTS_PER_PILOT, _PILOTS = 400, (600, 60_000)
_SLACK_WORTH = 4.0  # A point's slack covers its worst constraint, which counts for a few others.


class PiecewiseLinear(Term, Loss):
    """The largest sum_k y_k r_k(M), with each y_k from 0 to its bound and within any budget."""

    rows: DistanceSet  # Or `Affine`, and then `as_loss` gives a `MatrixLoss`
    sampled = True

    @property
    @abstractmethod
    def bound(self) -> Floats:
        """The most that a multiplier may be: one number, or one for each constraint."""

    @property
    def row_count(self) -> int:
        return len(self.rows)

    @property
    def scanned(self) -> DistanceSet | None:
        return self.rows if self.rows.implicit else None

    @property
    def scan_size(self) -> float:
        return self.rows.pair_count()

    @property
    def margin(self) -> float:
        return abs(float(self.rows.take(np.zeros(1, np.int64)).offset[0]))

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

    def limits(self, indices: Ints) -> tuple[Floats, Floats]:
        return np.zeros(len(indices)), self.bounds(indices)

    def listed(self, indices: Ints, model: Any = None) -> Listed:
        return self.rows.take(indices)

    def evaluate(self, X: Floats, factor: Matrix, workers: Workers) -> float:
        return self.scan(Embedding.of(X @ factor), Sampling(), workers).loss

    def linearise(
        self, frame: Frame, at: Embedding, sampling: Sampling, workers: Workers
    ) -> ScanResult:
        return self.scan(at, sampling, workers)

    def minorant(self, frame: Frame, given: Given, workers: Workers) -> ConstraintSum:
        constraints, (indices, values, level, at, limits) = self.rows.take(given.indices), given
        folded, at_bound = frame.restrict(None), np.zeros(len(indices))
        if level is not None and at is not None and self.folds:
            level, limits = checks.as_number(level, "level"), self.bounds(indices)
            folded = frame.restrict(self.fold(at, level, Sampling(), workers).violated)
            at_bound = limits * (constraints.residuals(at.Z, level) > 0)
        values = self.feasible(constraints, np.clip(values * frame.inside(constraints), 0, limits))
        total = refolded(folded, partial(self.total, frame, constraints), at_bound, values)
        return total if self.per_anchor else total.within(self.budget)

    def along(self, frame: Frame, shape: Matrix, workers: Workers) -> Ray:
        wanted = max(self.row_count // _CONSTRAINTS_PER_PILOT, _PILOTS[0])
        count = min(wanted, _PILOTS[1], self.row_count)
        indices = np.arange(count)
        if count < self.row_count:
            indices = np.sort(np.random.default_rng(0).integers(self.row_count, size=count))
        anchor, *partners, offset = constraints = self.rows.take(indices)
        Z = np.ascontiguousarray(frame.points @ shape)
        near, far = (distances(Z, anchor, partner) for partner in partners)
        worth = _SLACK_WORTH if self.budget == np.inf else self.budget / 2
        weights = (self.bounds(indices) if self.folds else worth) * frame.inside(constraints)
        share = min(self.budget / self.bound.max() / self.row_count, 1)
        tail = max(1, round(self.folds * share * count))

        def value(multiple: float) -> float:
            excess = np.maximum(offset + multiple * (near - far), 0)
            if self.budget == np.inf or self.per_anchor:
                return float(weights @ excess) * self.row_count / count
            return self.budget * float(np.partition(excess, -tail)[-tail:].mean())

        spans = np.sort((near + far)[(offset != 0) & (near + far > 0)])
        return Ray(value, [np.abs(offset).max() / spans[len(spans) // 2]] if len(spans) else [])

    def costed_root(self, X: Floats) -> tuple[Floats, float]:
        return self.rows.near_root(X, self.even_multipliers())

    def even_pull(self, frame: Frame) -> ConstraintSum | None:
        return self.rows.pull_sum(frame.points, self.even_multipliers(), frame.diagonal)

    def largest_kink(self, Z: Floats) -> float:
        return self.rows.largest_kink(Z)

    def repeats(self, X: Floats, most: int) -> Repeats | None:
        return self.rows.repeats(X, most) if self.folds else None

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

    def as_loss(self, p: int, diagonal: bool) -> Loss | None:
        if not (len(self.rows) and self.bound.any()):
            return None
        if not isinstance(self.rows, Affine):
            return self
        box = Box(*self.limits(np.arange(self.row_count)), self.budget)
        return MatrixLoss.of_box(self.rows, box)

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


def as_map(rows: ConstraintSet, X: Floats, indices: Ints | None = None) -> Affine | Distances:
    """Write out a set on the centred points X: all of it, or these distinct and rising numbers."""
    indices = np.arange(len(rows)) if indices is None else indices
    return rows.select(indices) if isinstance(rows, Affine) else Distances(X, rows.take(indices))


def check_rows(rows: object) -> None:
    if not isinstance(rows, ConstraintSet):
        raise TypeError(
            f"rows must be Pairs, Triplets, AllPairs, Impostors or Affine, not {rows!r}."
        )


def check_fit(rows: ConstraintSet, n: int, p: int) -> None:
    """Raise unless the constraints fit n points of p features."""
    rows.check(p if isinstance(rows, Affine) else n)
