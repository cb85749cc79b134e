"""The softmax loss of soft LMNN, which is the N-pair loss of Sohn (2016) over every impostor."""

from typing import TYPE_CHECKING

import numpy as np

from ..rows import Impostors
from ..scan.softmax.sweep import Request, Sample, sweep
from ..support.arrays import Floats, Ints
from ..support.workers import Workers
from .smooth_loss import PairModel, SmoothLoss, Tangent, point_squares

if TYPE_CHECKING:
    from .symbol import Modelled, Symbol


class Softmax(SmoothLoss):
    """The sum over points, of the mean over their targets, of log(1 + sum of exp(residual)).

    The inner sum runs over the point's impostors, and the residual is
    margin + rho(point, target) - rho(point, impostor). A point without targets adds nothing.

    Parameters
    ----------
    rows : Impostors
    """

    rows: Impostors

    def __init__(self, rows: Impostors):
        if not isinstance(rows, Impostors):
            raise TypeError(f"Softmax takes Impostors as its rows, not {type(rows).__name__}.")
        self._set(rows=rows)

    @property
    def scanned(self) -> Impostors:
        return self.rows

    @property
    def pair_count(self) -> int:
        targets, impostors = self._counts()
        return int((targets + impostors).sum())

    def _counts(self) -> tuple[Ints, Ints]:
        """Return each point's numbers of targets and of impostors, or 0 if it lacks either."""
        labels = self.rows.labels
        targets = (self.rows.targets >= 0).sum(axis=1)
        impostors = len(labels) - np.bincount(labels)[labels]
        return targets * (impostors > 0), impostors * (targets > 0)

    def check(self, n: int, p: int) -> None:
        self.rows.check(n)

    def identity(self) -> tuple[Ints, Ints]:
        return self.rows.identity()

    def at_zero(self) -> float:
        impostors = self._counts()[1]
        return float(np.logaddexp(0, self.rows.margin + np.log(impostors[impostors > 0])).sum())

    def value(self, X: Floats, factor: Floats, workers: Workers) -> float:
        return sweep(self.rows, X, factor, Request(), workers).loss

    def tangent(
        self,
        X: Floats,
        factor: Floats,
        workers: Workers,
        diagonal: bool,
        draws: int = 0,
        *,
        rough: bool = False,
    ) -> tuple[Tangent, PairModel | None]:
        found = sweep(self.rows, X, factor, Request(True, draws, rough), workers)
        assert found.laplacian is not None and found.degrees is not None
        tangent = Tangent.of(
            found.loss, X, found.laplacian, point_squares(X, found.degrees), diagonal
        )
        return tangent, found.sample and _as_model(found.sample)

    def model(self, X: Floats, factor: Floats, workers: Workers, draws: int) -> PairModel:
        sample = sweep(self.rows, X, factor, Request(False, draws, True), workers).sample
        assert sample is not None
        return _as_model(sample)

    def pair_root(self, X: Floats) -> Floats:
        return (X - X[0]) / np.sqrt(len(X))

    def expression(self, M: "Symbol") -> "Modelled":
        import cvxpy as cp
        from scipy.sparse import coo_array

        if not len(self.rows):
            return 0 * M.entries[0], []
        labels, present = self.rows.labels, self.rows.targets >= 0
        anchors = np.flatnonzero(present.any(axis=1))
        crowd = cp.Variable(len(anchors))  # At least the log of the sum of exp(-rho) of impostors
        owner, far = np.nonzero(labels[anchors, None] != labels)
        by_anchor = coo_array((np.ones(len(far)), (owner, np.arange(len(far)))))
        shares = by_anchor @ cp.exp(-M.distances(anchors[owner], far) - crowd[owner])
        owner, slot = np.nonzero(present[anchors])
        near = M.distances(anchors[owner], self.rows.targets[anchors[owner], slot])
        losses = cp.logistic(self.rows.margin + near + crowd[owner])
        return (1 / present[anchors].sum(axis=1)[owner]) @ losses, [shares <= 1]


def _as_model(sample: Sample) -> PairModel:
    return PairModel(sample.first, sample.second, sample.loss)
