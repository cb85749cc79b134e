"""Constraints that must hold."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..maps.affine import Affine
from ..maps.linear_map import Distances
from ..rows import AllPairs, DistanceSet
from ..rows.distances import Embedding
from ..rows.explicit import subset
from ..scan.levels import largest
from ..scan.sampling import Sampling
from ..support import checks
from ..support.arrays import Floats, Ints
from ..support.diagonal import Matrix
from ..support.memory import require_memory
from ..support.psd import metric_of
from ..support.workers import Workers
from .largest import Largest
from .matrix_loss import Box, MatrixLoss
from .matrix_term import MatrixTerm
from .piecewise_linear import ConstraintSet, as_map, check_fit, check_rows
from .term import Inequalities, Term

if TYPE_CHECKING:
    from ..maps.symbol import Modelled, Symbol

FEASIBILITY_TOLERANCE = 1e-9
# This many of the worst constraints span the ways in which M can fail.
_WORST = Sampling(capacity=200, half_life=0.01)
_BATCH = 2**16
_BYTES_PER_EQUALITY = 600


class Hard(Term):
    """The constraint that every residual is at most 0, or is 0.

    A residual <A, M> - b counts as met if it is within 1e-9 of |b| + sum(abs(A * M)). At any other
    M the objective is infinite. If no M is feasible, a solve ends `infeasible`, with a proof.

    Parameters
    ----------
    rows : Affine, Pairs, Triplets, AllPairs or Impostors
    equal : bool, default False
        Make them equalities. These are written out, so `AllPairs` and `Impostors` must be small.
    """

    rows: ConstraintSet
    equal: bool

    def __init__(self, rows: ConstraintSet, *, equal: bool = False):
        check_rows(rows)
        self._set(rows=rows, equal=checks.as_flag(equal, "equal"))
        if equal:
            what = f"Writing out {len(rows):,} equalities"
            require_memory(_BYTES_PER_EQUALITY * len(rows), what, "List fewer, as Pairs.")

    @property
    def scanned(self) -> DistanceSet | None:
        """Its constraints, if they are inequalities on distances. Solvers hold the others whole."""
        return None if self.equal or isinstance(self.rows, Affine) else self.rows

    def check(self, n: int, p: int) -> None:
        check_fit(self.rows, n, p)

    def identity(self) -> tuple[str | np.ndarray, ...]:
        return self.rows.identity()

    def listed(self, X: Floats, indices: Ints) -> Affine | Distances:
        """Return the map of the constraints with these distinct numbers, in rising order."""
        return as_map(self.rows, X, indices)

    def homogeneous(self, X: Floats) -> Affine | Distances | None:
        """Return constraints that allow the same face of the cone, if any has an offset of 0."""
        first = self.listed(X, np.arange(1 if self.rows.implicit else len(self.rows)))
        if first.constants.all():
            return None
        if self.equal or not self.rows.implicit:
            return as_map(self.rows, X)
        if not (isinstance(self.rows, AllPairs) and self.rows.similar):
            return None
        return self.listed(X, self.rows.spanning_pairs())

    def holds_at_zero(self, X: Floats) -> bool:
        """Whether M = 0 is feasible."""
        count = 1 if self.rows.implicit else len(self.rows)  # Implicit constraints share a margin.
        constants = self.listed(X, np.arange(count)).constants
        return not (constants != 0 if self.equal else constants > 0).any()

    def violation(self, X: Floats, factor: Matrix, workers: Workers) -> tuple[float, Ints]:
        """Return the largest relative violation, and the constraints nearest to failing."""
        metric = metric_of(factor)

        def relative(indices: Ints) -> float:
            listed = self.listed(X, indices)
            residuals = np.abs(listed.apply(factor)) if self.equal else listed.apply(factor)
            if isinstance(listed, Distances):  # The sizes of the satisfied ones are not needed.
                listed, residuals = self.listed(X, indices[residuals > 0]), residuals[residuals > 0]
            sizes = np.maximum(listed.magnitudes(metric), np.abs(residuals))
            return float((residuals / np.where(sizes > 0, sizes, 1.0)).max(initial=0.0))

        if (rows := self.scanned) is None:
            return relative(everything := np.arange(len(self.rows))), everything
        top, indices = largest(rows, Embedding.of(X @ factor), _WORST, workers)
        worst, margin = relative(indices), abs(rows.take(indices[:1]).offset[0]) * rows.implicit
        if worst <= FEASIBILITY_TOLERANCE and top > FEASIBILITY_TOLERANCE * margin:
            # A smaller residual may belong to a constraint that is smaller still.
            for first in range(0, len(rows), _BATCH):
                worst = max(worst, relative(np.arange(first, min(first + _BATCH, len(rows)))))
        return worst, indices

    def penalised(self, X: Floats, weights: Floats) -> Term:
        """Return the exact penalty, whose multipliers are this term's with a limit.

        That limit is on each, or if the term is scanned, one weight limits their sum.
        """
        if self.scanned is not None:
            return Largest(self.scanned, float(weights[0]))
        box = Box(-weights * self.equal, weights)
        return _Penalty(as_map(self.rows, X), box)

    def on(self, indices: Ints) -> "Hard":
        """Return the term on some of the constraints that it scans."""
        assert self.scanned is not None
        return Hard(subset(self.scanned, indices))

    def expression(self, M: "Symbol") -> "Modelled":
        if not len(self.rows):
            return 0 * M.entries[0], []
        residuals = as_map(self.rows, M.X).expression(M)
        return 0 * M.entries[0], [residuals == 0 if self.equal else residuals <= 0]

    def inequalities(self, X: Floats, diagonal: bool) -> Inequalities:
        from scipy.sparse import coo_array

        signs = (1, -1) if self.equal else (1,)
        no_slacks = coo_array((len(signs) * len(self.rows), 0))
        return Inequalities(as_map(self.rows, X), signs, no_slacks, np.empty(0))


class _Penalty(MatrixTerm):
    _map: Affine | Distances
    _box: Box

    def __init__(self, map: Affine | Distances, box: Box):
        self._set(_map=map, _box=box)

    def matrix_loss(self, p: int, diagonal: bool) -> MatrixLoss:
        return MatrixLoss.of_box(self._map, self._box)

    def expression_of(self, residuals: Any, p: int, diagonal: bool) -> Any:
        import cvxpy as cp

        return self._box.upper @ cp.pos(residuals) - self._box.lower @ cp.neg(residuals)
