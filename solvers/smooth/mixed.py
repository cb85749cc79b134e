"""Piecewise-linear losses beside smooth ones, by the method of multipliers.

Each is rounded off around its multipliers, which makes it one more smooth model of the pairs'
distances. A visit moves the multipliers on, and they join the tangents in the certificate.
"""

import numpy as np

from ...problems.rows.distances import distances
from ...problems.support.arrays import Floats
from ...problems.support.memory import require_memory
from ...problems.terms.loss import PiecewiseLinear
from ...problems.terms.smooth_loss import PairModel
from ..certificate.certify import distinct, dual_bound
from ..dual import Dual, Multipliers
from ..linalg.operator import project_multipliers
from ..monitor.monitor import Monitor
from ..presolve.presolved import Presolved
from ..result import Result
from .visits import Detail, Visit, Visitor

_BYTES_PER_CONSTRAINT = 300
_FIRST_SHARPNESS = 1.0  # A kink is first rounded off over about its constraint's distances.
_SHARPENING = 2.0  # Sharper kinks settle the multipliers sooner, and slow the descent.


class _Rounded:
    """A loss's augmented Lagrangian, as a function of the distances of its distinct pairs."""

    def __init__(self, presolved: Presolved, term: PiecewiseLinear, start: Multipliers | None):
        everything = term.rows.take(np.arange(len(term.rows)))
        indices = np.flatnonzero(presolved.inside(everything))
        self.indices = indices[np.argsort(everything.anchor[indices], kind="stable")]
        anchor, near, far, self.offset = everything.select(self.indices)
        lengths = np.unique(anchor, return_counts=True)[1] if term.per_anchor else [len(anchor)]
        self.starts = np.cumsum([0, *lengths] if len(anchor) else [0])
        self.budgets = np.full(len(self.starts) - 1, term.budget)
        self.epigraph = np.zeros(len(self.budgets))
        self.bounds = term.bounds(self.indices)
        # Where a budget binds, about one constraint a dimension shares it.
        sharers = 1 if term.per_anchor else 1 + presolved.size
        self.typical = np.maximum(np.minimum(self.bounds, term.budget / sharers), 1e-100)

        n, partners, anchors = len(presolved.X), np.concatenate([near, far]), np.tile(anchor, 2)
        keys = np.minimum(anchors, partners) * n + np.maximum(anchors, partners)
        keys, pairs = np.unique(np.where(anchors == partners, 0, keys), return_inverse=True)
        (self.first, self.second), (self.near, self.far) = np.divmod(keys, n), pairs.reshape(2, -1)

        values = np.zeros(len(term.rows))
        if start is not None:
            values.put(*distinct(start, len(values)))
        self.multipliers = np.clip(values[self.indices], 0, self.bounds)
        self.penalties: Floats = np.empty(0)  # Until the first model

    def advance(self, Z: Floats) -> float:
        """Take the multipliers that these points call for, and return their sum of residuals."""
        rho = distances(Z, self.first, self.second)
        residuals = self._residuals(rho)
        if len(self.penalties):
            self.multipliers = self._called_for(residuals)
        self._sizes = rho[self.near] + rho[self.far] + np.abs(self.offset)
        return float(self.multipliers @ residuals)

    def model(self, sharpness: float) -> PairModel:
        sizes = self._sizes + (1e-3 * self._sizes.mean() or 1.0)
        self.penalties = sharpness * self.typical / sizes
        return PairModel(self.first, self.second, self._of_distances)

    def _residuals(self, rho: Floats) -> Floats:
        return self.offset + rho[self.near] - rho[self.far]

    def _called_for(self, residuals: Floats) -> Floats:
        shifted = self.multipliers + self.penalties * residuals
        groups = self.starts, self.budgets, self.epigraph
        return project_multipliers(shifted, self.penalties, self.bounds, *groups)

    def _of_distances(self, rho: Floats) -> tuple[float, Floats]:
        if not np.isfinite(residuals := self._residuals(rho)).all():
            return np.inf, rho
        called = self._called_for(residuals)
        change = called - self.multipliers
        slopes = np.bincount(self.near, called, len(rho)).astype(float, copy=False)
        slopes -= np.bincount(self.far, called, len(rho))
        slopes[self.first == self.second] = 0.0
        return float(called @ residuals - change @ (change / self.penalties) / 2), slopes


class MixedVisitor(Visitor):
    """Makes the visits of a problem whose smooth losses are all on listed pairs."""

    def __init__(self, presolved: Presolved, monitor: Monitor):
        super().__init__(presolved, monitor)
        count = sum(len(term.rows) for term in presolved.losses.values())
        require_memory(
            float(_BYTES_PER_CONSTRAINT) * count,
            f"Beside a smooth loss, writing out the other losses' {count:,} constraints",
            "Use fewer points, or list the constraints that matter as Pairs or Triplets.",
        )
        warm, known = monitor.options.warm_start, {}
        if isinstance(warm, Result) and warm.fingerprint == monitor.fingerprint:
            known = dict(enumerate(warm.dual.terms))
        self.rounded = {
            place: _Rounded(presolved, term, known.get(place))
            for place, term in presolved.losses.items()
        }
        self.sharpness = _FIRST_SHARPNESS

    def visit(self, factor: Floats, detail: Detail, draws: int) -> Visit:
        presolved, monitor = self.presolved, self.monitor
        X, workers = presolved.points, monitor.workers
        if not (value := self._valued_at(factor)) < np.inf:
            return Visit(factor, Detail.EXACT, value, [], None)
        with monitor.timing("certify"):
            entries: list[Multipliers | None] = [None] * len(presolved.problem.terms)
            lagrangian = presolved.regularisation.value(factor)
            lagrangian += sum(term.value(X, factor, workers) for term in self.losses.values())
            for place, loss in self.rounded.items():
                lagrangian += loss.advance(X @ factor)
                active = loss.multipliers > 0
                entries[place] = Multipliers(loss.indices[active], loss.multipliers[active])
            dual = Dual(tuple(entries), (presolved.basis[:, : presolved.size] @ factor).T)
            monitor.offer_bound(bound := dual_bound(presolved, dual, workers), dual)
        # The gap is the multipliers' error, down to the Lagrangian, and then the descent's.
        if value - lagrangian > lagrangian - bound:
            self.sharpness *= _SHARPENING
        models = [term.model(X, factor, workers, draws) for term in self.losses.values()]
        models += [loss.model(self.sharpness) for loss in self.rounded.values() if len(loss.first)]
        return Visit(factor, Detail.EXACT, value, models, None)

    def value(self, factor: Floats) -> None:
        if factor is not self._valued:
            self._valued_at(factor)

    def _valued_at(self, factor: Floats) -> float:
        with self.monitor.timing("scan"):
            whole = self.presolved.lift(self.presolved.embed(factor))
            value = self.presolved.objective.value(whole, self.monitor.workers)
        self.monitor.offer_metric(value, whole)
        self._valued = factor
        return value
