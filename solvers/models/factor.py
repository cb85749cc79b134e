"""A square factor of M, as the variable of a problem whose losses are all smooth."""

from typing import cast

import numpy as np

from ...problems.rows.distances import distances
from ...problems.support.diagonal import Diagonal, Matrix, dense, inverse
from ...problems.support.memory import require_memory
from ...problems.support.psd import blend
from ...problems.terms.smooth_loss import SmoothLoss
from ..certificate.bound import lower_bound
from ..driver.interval import MetricInterval
from ..driver.loop import Scan
from ..driver.monitor import Monitor
from ..dual import DualAt
from ..linalg.operator import fits_singles
from ..presolve.presolved import Presolved
from ..result import Result
from .control import first_draws
from .settings import BUDGET, SMOOTH
from .smooth import Found, Precision, Variable
from .start import WarmStart, is_in_domain, warm_factor
from .triangular import TriangularChart

_COPIES = 40  # L-BFGS, the chart and the certificate hold this many (d, d) matrices.


class Factor(Variable):
    """F in M = F F', in the presolved coordinates."""

    interval: MetricInterval

    def __init__(
        self, presolved: Presolved, interval: MetricInterval, monitor: Monitor, warm: WarmStart
    ):
        self._presolved, self.interval, self.monitor = presolved, interval, monitor
        (n, size), regularisation = presolved.points.shape, presolved.regularisation
        require_memory(
            8.0 * size * (_COPIES * (1 if presolved.diagonal else size) + 8 * n),
            f"Solving for {n:,} points in {size:,} dimensions",
            "Reduce the features first, for example with PCA.",
        )
        self._losses = cast(dict[int, SmoothLoss], presolved.losses)
        self._scanned = sum(loss.row_count for loss in self._losses.values() if loss.scanned)
        if self._scanned * (size + BUDGET.pair_overhead) <= SMOOTH.cheap_scan:
            self.least_precision = Precision.EXACT
        if isinstance(warm, Result) and warm.fingerprint == interval.fingerprint:
            self.first_precision = Precision.GRADIENT
        self.draws, self.most_draws = first_draws(size), min(SMOOTH.most_pairs // n, 32 * n)
        self.strict = regularisation.strict
        if regularisation.divergence:
            self._cold = self._square(regularisation.divergence.whitening[0])
        else:
            self._cold = self._square(presolved.pull_back(presolved.objective.best_identity))
        self.first = self._cold if warm is None else self._full_rank(warm_factor(presolved, warm))

    def scan(self, point: Matrix, precision: Precision, draws: int, expected: float) -> Found:
        presolved, X, workers = self._presolved, self._presolved.points, self.monitor.workers
        value, tangents, models = presolved.regularisation.value(point), {}, []
        with self.monitor.timing("scan"):
            for place, loss in self._losses.items():
                if precision == Precision.SAMPLE:
                    models.append(model := loss.model(X, point, workers, draws))
                    value += model.function(distances(X @ point, model.first, model.second))[0]
                    continue
                rough = precision < Precision.EXACT
                tangent, drawn = loss.tangent(
                    X, point, workers, presolved.diagonal, draws, rough=rough
                )
                assert drawn is not None
                value, tangents[place] = value + tangent.value, tangent
                models.append(drawn)
        if precision == Precision.EXACT and value < np.inf:
            with self.monitor.timing("certify"):
                sums = {place: tangent.minorant(point) for place, tangent in tangents.items()}
                dual = DualAt((None,) * len(presolved.problem.terms), presolved.basis @ point)
                self.interval.offer_bound(lower_bound(presolved, sums), dual)
        # A model of listed pairs is the loss itself, and needs no correction.
        gradient = (
            sum(k.gradient for k in tangents.values()) if self._scanned and tangents else None
        )
        return Found(value, sum(len(model.first) for model in models), (models, gradient))

    def value(self, point: Matrix) -> float:
        X, workers = self._presolved.points, self.monitor.workers
        with self.monitor.timing("scan"):
            losses = sum(loss.evaluate(X, point, workers) for loss in self._losses.values())
        return self._presolved.regularisation.value(point) + losses

    def chart(self, here: Scan, singles: bool, reward: float) -> TriangularChart:
        presolved, (models, gradient) = self._presolved, here.details.for_chart
        Z, regularisation = presolved.points @ here.point, presolved.regularisation
        # Only a divergence keeps every direction of Z far above float32's rounding.
        singles &= regularisation.divergence is not None and not presolved.diagonal
        if singles and Z.size * Z.shape[1] >= SMOOTH.single_work and fits_singles(Z, 0.0, 1.0):
            Z = Z.astype(np.float32)
        workers = self.monitor.workers
        return TriangularChart(Z, here.point, models, regularisation, workers, gradient, reward)

    def factor(self, point: Matrix) -> Matrix:
        return self._presolved.basis @ point

    def between(self, first: Matrix, second: Matrix, share: float) -> Matrix:
        if not self._presolved.diagonal:
            return blend(first, second, share, False) if share else first
        old, new = (first**2).sum(axis=1), (second**2).sum(axis=1)
        return Diagonal(np.sqrt(old + share * (new - old)))

    def movable(self, point: Matrix, decrease: float, scale: float) -> Matrix:
        """A factor cannot regain a rank that it has lost, so mix in a little of the cold start."""
        if (regularisation := self._presolved.regularisation).divergence:
            return point
        gap = min(self.interval.certificate.gap, max(decrease, 0.0) / scale, 1.0)
        # The cold start may cost far more than the optimum, and would hold the objective up.
        gap *= scale / max(regularisation.value(self._cold), scale)
        return self.between(point, self._cold, SMOOTH.cold_share * gap + 1e-15)

    def offer(self, value: float, point: Matrix) -> None:
        super().offer(value, point)
        self.interval.offer_unconstrained(self._presolved, self.monitor.workers)

    def _square(self, factor: Matrix) -> Matrix:
        if self._presolved.diagonal:
            return Diagonal(np.sqrt((factor**2).sum(axis=1)))
        if factor.shape[1] == len(factor):
            return dense(factor)
        return blend(factor, np.zeros((len(factor),) * 2), 0.0, False)

    def _full_rank(self, factor: Matrix) -> Matrix:
        """Return a warm start from which steps can go anywhere, or else the cold one."""
        relative = inverse(self._cold) @ (factor := self._square(factor))
        diagonal = self._presolved.diagonal
        spread = relative.diagonal() if diagonal else np.linalg.svdvals(dense(relative))
        if not spread.min(initial=1.0) > 1e-4 * spread.max(initial=1.0):
            factor = self.between(factor, self._cold, SMOOTH.cold_share * self.interval.tol + 1e-12)
        return factor if is_in_domain(self._presolved, factor, self.monitor.workers) else self._cold
