"""The softmax loss of soft LMNN and of retrieval: Sohn's (2016) N-pair loss over every impostor."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..rows import Impostors
from ..rows.distances import add_pairs
from ..rows.matches import Matches
from ..scan.softmax.layout import Layout
from ..scan.softmax.sample import with_remote_anchors_whole
from ..scan.softmax.sweep import Request, Sample, sweep
from ..support import checks
from ..support.arrays import Bools, Floats, Ints
from ..support.diagonal import Matrix
from ..support.workers import Workers
from .smooth_loss import PairModel, SmoothLoss, Tangent, point_squares

if TYPE_CHECKING:
    from ..maps.symbol import Modelled, Symbol

_MERGING_WIDTH = 64  # From here, measuring a pair twice costs more than finding that it repeats.


class Softmax(SmoothLoss):
    """The sum over points, of the mean over their targets, of log(1 + sum of exp(residual)).

    The inner sum runs over the point's impostors, and the residual is
    margin + rho(point, target) - rho(point, impostor). A point without targets adds nothing.

    Parameters
    ----------
    rows : Impostors
        Or the rows of the term that `retrieval` builds.
    weights : array_like of shape (n,), optional
        Multiplies each point's own loss. With 0, it is still a target and an impostor of others.
    """

    rows: Impostors | Matches
    weights: Floats | None

    def __init__(self, rows: Impostors | Matches, weights: ArrayLike | None = None):
        if not isinstance(rows, Impostors | Matches):
            raise TypeError(f"Softmax takes Impostors as its rows, not {type(rows).__name__}.")
        self._set(rows=rows, weights=None)
        if weights is not None:
            n = (
                len(rows.labels)
                if isinstance(rows, Impostors)
                else rows.n_queries + rows.n_documents
            )
            self._set(weights=np.full(n, checks.as_weights(weights, "weights", n)))

    @cached_property
    def _layout(self) -> Layout:
        return Layout.of(self.rows, self.weights)

    @property
    def scanned(self) -> Layout:
        return self._layout

    @property
    def row_count(self) -> int:
        return len(self._layout.targets) + int(self._layout.impostor_counts.sum())

    def check(self, n: int, p: int) -> None:
        self.rows.check(n)

    def identity(self) -> tuple[Ints, ...]:
        return self.rows.identity()

    def at_zero(self, n: int) -> float:
        layout = self._layout
        losses = np.logaddexp(0, layout.margin + np.log(layout.impostor_counts))
        return float(layout.weights @ losses[layout.owners])

    def evaluate(self, X: Floats, factor: Matrix, workers: Workers) -> float:
        found = sweep(self._layout, X, factor, Request(), workers)
        return found.loss + found.excess

    def tangent(
        self,
        X: Floats,
        factor: Matrix,
        workers: Workers,
        diagonal: bool,
        draws: int = 0,
        *,
        rough: bool = False,
    ) -> tuple[Tangent, PairModel | None]:
        found = sweep(self._layout, X, factor, Request(True, draws, rough), workers)
        layout, n = found.layout, len(X)
        anchor, target = layout.anchors[layout.owners], layout.candidates[layout.targets]
        # An anchor pushes its impostors, in all, as hard as it pulls its targets.
        pulls = np.zeros(n)
        pulls[layout.anchors] = layout.totals(found.target_slopes)
        pushes = pulls + np.bincount(layout.candidates, found.impostor_weights, n)
        laplacian = -pushes[:, None] * X
        laplacian[layout.anchors] += 2 * found.impostor_sums
        add_pairs(laplacian, X, anchor, target, found.target_slopes)
        degrees = pushes + pulls + np.bincount(target, found.target_slopes, n)
        tangent = Tangent.of(found.loss, X, laplacian, point_squares(X, degrees), diagonal)
        if not rough:
            tangent = tangent._replace(value=found.loss + found.excess, excess=found.excess)
        return tangent, found.sample and _as_model(found.sample, X, factor)

    def model(self, X: Floats, factor: Matrix, workers: Workers, draws: int) -> PairModel:
        sample = sweep(self._layout, X, factor, Request(False, draws, True), workers).sample
        assert sample is not None
        return _as_model(sample, X, factor)

    def costed_root(self, X: Floats) -> tuple[Floats, float]:
        return (X - X[0]) / np.sqrt(len(X)), 1.0

    def expression(self, M: "Symbol") -> "Modelled":
        import cvxpy as cp
        from scipy.sparse import coo_array

        if not self.row_count:
            return 0 * M.entries[0], []
        impostors, anchor, target, shares, margin = self._written_out()
        if self.weights is not None:
            shares = shares * self.weights[anchor]
        kept = (shares > 0) & (impostors.sum(axis=1)[anchor] > 0)
        anchors, owner = np.unique(anchor[kept], return_inverse=True)
        log_sum = cp.Variable(len(anchors))  # At least that of exp(-rho) over the impostors
        near = M.distances(anchor[kept], target[kept])
        loss = shares[kept] @ cp.logistic(margin + near + log_sum[owner])
        owner, far = np.nonzero(impostors[anchors])
        by_anchor = coo_array((np.ones(len(far)), (owner, np.arange(len(far)))))
        return loss, [by_anchor @ cp.exp(-M.distances(anchors[owner], far) - log_sum[owner]) <= 1]

    def _written_out(self) -> tuple[Bools, Ints, Ints, Floats, float]:
        """Return who is whose impostor, each target's anchor, row and share, and the margin."""
        rows = self.rows
        if isinstance(rows, Impostors):
            anchor, slot = np.nonzero(rows.targets >= 0)
            impostors, shares = rows.labels[:, None] != rows.labels, 1 / np.bincount(anchor)[anchor]
            return impostors, anchor, rows.targets[anchor, slot], shares, rows.margin
        anchor, target = rows.pairs[:, 0], rows.n_queries + rows.pairs[:, 1]
        impostors = np.ones((rows.n_queries, rows.n_queries + rows.n_documents), bool)
        impostors[:, : rows.n_queries] = impostors[anchor, target] = False
        return impostors, anchor, target, rows.shares, 0.0


def _as_model(sample: Sample, X: Floats, factor: Matrix) -> PairModel:
    sample = with_remote_anchors_whole(sample, X @ factor)
    if sample.layout.classes is None:
        # Documents may vary quite unlike queries. Within one set of points, this gains nothing.
        return PairModel(*sample.pairs(), sample.loss, sample.rivals)
    if factor.shape[1] >= _MERGING_WIDTH:
        return PairModel(*sample.merged())
    return PairModel(*sample.pairs(), sample.loss)
