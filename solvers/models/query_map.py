"""A linear map of the queries, as the variable of a smooth solve."""

import math

import numpy as np

from ...problems.query_map import QueryLoss, QueryMapProblem, QueryScan
from ...problems.scan.softmax.sweep import Request
from ...problems.support.arrays import Floats
from ...problems.support.blas_threads import one_blas_thread
from ..driver.interval import Interval
from ..driver.loop import Scan, rounds
from ..driver.monitor import Monitor
from ..linalg.lbfgs import Point
from ..linalg.operator import fits_singles
from ..options import Options
from ..result import Result, low_rank_of
from .settings import BUDGET, SMOOTH
from .smooth import Found, Precision, SmoothModel, Variable

QUERY_MAP_SOLVER = "lbfgs"
_DOCUMENTS_PER_DRAW = 400  # With one draw for so many, a round's steps take as long as its scan.
_PAIR_COST = 4  # A listed pair costs about as much as this many cells of a matrix product.
_LEAST_LOSS = 0.01  # A smaller mean loss of a query gives it no more draws.
_PROBE = 0.02  # The softmax's exponents change by this much in order to measure its curvature.
_EVEN_SHARE = 0.05  # A step gives curvature to queries and directions that have none yet.


def solve_query_map(
    problem: QueryMapProblem,
    lam: float,
    options: Options,
    start: Result | Floats | None,
    spent: float,
) -> Result:
    """Minimise the loss + lam |W|^2 / 2, from an earlier result or map, or else from the identity.

    The result's `components` is the map. With an infinite lam, the objective is the penalty alone.
    """
    layout, monitor = problem.layout, Monitor(QUERY_MAP_SOLVER, options, spent)
    title = f"Query map: {len(layout.anchors):,} queries, {len(layout.candidates):,} documents"
    interval = Interval(options.tol, np.zeros((problem.features, 0)))
    interval.obstacle = "rounding stops further progress"
    with one_blas_thread():
        if lam == math.inf:
            interval.offer_factor(0.0, np.eye(problem.features))
            return monitor.run((), interval, title)
        first = low_rank_of(start).rows if isinstance(start, Result) else start
        variable = QueryMap(problem, lam, interval, monitor, first)
        return monitor.run(rounds(SmoothModel(variable)), interval, title)


class QueryMap(Variable):
    """The (s, r) variable of a `QueryMapProblem`.

    It is the transpose of W in (I + W) q, in bases of the queries' and the documents' spans.
    """

    def __init__(
        self,
        problem: QueryMapProblem,
        lam: float,
        interval: Interval,
        monitor: Monitor,
        start: Floats | None,
    ):
        self._problem, self._lam, self.interval, self.monitor = problem, lam, interval, monitor
        self.first = np.zeros(problem.shape) if start is None else problem.variable(start)
        if self.first.any():  # It may be optimal already, and is too near for a rough sample.
            self.first_precision = Precision.EXACT
        self.most_draws = SMOOTH.most_pairs // len(problem.inputs)
        wanted = len(problem.layout.candidates) // _DOCUMENTS_PER_DRAW
        self.draws = max(min(wanted, self.most_draws), BUDGET.draws[0])
        if not self._samples(self.draws):
            self.least_precision = Precision.EXACT

    def scan(self, point: Floats, precision: Precision, draws: int, expected: float) -> Found:
        problem, layout = self._problem, self._problem.layout
        # A query's draws fall with the root of its loss, so a small loss leaves room for more.
        root = math.sqrt(min(max(expected / len(problem.inputs), _LEAST_LOSS), 1.0))
        draws = int(2 * draws / root) if self._samples(draws) else 0
        gradient, rough = precision > Precision.SAMPLE, precision < Precision.EXACT
        request = Request(gradient, draws, rough, least_share=root / 4)
        with self.monitor.timing("scan"):
            found = problem.evaluate(point, self._lam, request, self.monitor.workers)
        self.interval.offer_bound(found.lower_bound, self.interval.dual)
        pairs = len(found.sample.draws.impostors) if found.sample else layout.impostor_counts.sum()
        return Found(found.objective, int(pairs) + len(layout.targets), found)

    def value(self, point: Floats) -> float:
        with self.monitor.timing("scan"):
            return self._problem.evaluate(
                point, self._lam, Request(), self.monitor.workers
            ).objective

    def chart(self, here: Scan, singles: bool, reward: float) -> "KroneckerChart":
        problem, workers, found = self._problem, self.monitor.workers, here.details.for_chart
        loss = (
            problem.sampled_loss(found.sample, workers)
            if found.sample
            else problem.full_loss(workers)
        )
        # The softmax's exponents err by the points' squared lengths.
        lengths = problem.documents.lengths
        longest = max(np.einsum("if,if->i", problem.inputs, problem.inputs).max(), lengths.max())
        fits = fits_singles(problem.inputs, longest, _PROBE)
        inputs: Floats = problem.inputs.astype(
            np.float32 if singles and fits else float, copy=False
        )
        spread = float(np.sqrt(np.median(lengths)))
        return KroneckerChart(loss, inputs, self._lam, here.point, found, spread, fits)

    def factor(self, point: Floats) -> Floats:
        return self._problem.query_map(point).T

    def _samples(self, draws: int) -> bool:
        """Whether steps on a sample of the documents are the quicker way."""
        queries, documents = self._problem.inputs, self._problem.documents.doubles
        return (
            len(documents) > _PAIR_COST * draws
            and len(queries) * documents.size > SMOOTH.cheap_scan
        )


class KroneckerChart:
    """A stand-in for the loss, and the penalty, as a function of x.

    The loss's Hessian in W is about a Kronecker product, of the queries' scatter and that of the
    documents which compete for a query. W moves from `origin` by x, divided entry by entry by
    the root of the curvature, in the eigenvectors of those two.

    Parameters
    ----------
    inputs : ndarray, shape (q, s)
        The queries, in the precision to work in.
    here : QueryScan
        At `origin`. If it has the true gradient, a linear term makes the stand-in match that.
    spread : float
        The root of the documents' median squared length.
    """

    has_outliers = False

    def __init__(
        self,
        loss: QueryLoss,
        inputs: Floats,
        lam: float,
        origin: Floats,
        here: QueryScan,
        spread: float,
        fits_singles: bool,
    ):
        real, self.fits_singles = inputs.dtype, fits_singles
        self._loss, self._inputs, self._lam, self._origin = loss, inputs, lam, origin
        self._mapped = here.mapped.astype(real, copy=False)
        value, slopes = loss(self._mapped)
        (rows, self._left), (columns, self._right) = map(
            np.linalg.eigh, self._scatters(slopes, spread)
        )
        curvature = np.outer(np.maximum(rows, 0), np.maximum(columns, 0)) + lam
        self._scale = (curvature**-0.5).astype(real)
        self._linear = lam * origin
        if here.slopes is not None:
            self._linear += inputs.T @ (here.slopes - slopes).astype(real, copy=False)
        self._linear = self._linear.astype(real, copy=False)
        gradient = self._scaled(inputs.T @ slopes + self._linear)
        self.start = Point(np.zeros_like(gradient), value, gradient)

    def evaluate(self, x: Floats) -> Point:
        step = self._step(x)
        with np.errstate(over="ignore", invalid="ignore"):  # A trial step may be far too long.
            mapped = self._inputs @ step
            mapped += self._mapped
            value, slopes = self._loss(mapped)
            value += float(((self._linear + self._lam / 2 * step) * step).sum(dtype=np.float64))
            if not np.isfinite(value):
                return Point(x, np.inf, x)
            return Point(
                x, value, self._scaled(self._inputs.T @ slopes + self._linear + self._lam * step)
            )

    def variable(self, x: Floats) -> Floats:
        """Return W at x."""
        return self._origin + self._step(x)

    def gap(self, point: Point) -> float:
        """Return the certificate's gap at a point, if the stand-in were the loss."""
        return float(np.square(point.gradient / self._scale).sum(dtype=np.float64)) / (
            2 * self._lam
        )

    def _step(self, x: Floats) -> Floats:
        return self._left @ (self._scale * x) @ self._right.T

    def _scaled(self, gradient: Floats) -> Floats:
        return self._scale * (self._left.T @ gradient @ self._right)

    def _scatters(self, slopes: Floats, spread: float) -> tuple[Floats, Floats]:
        """Estimate the two factors, from each query's Hessian times one random vector."""
        real, width = slopes.dtype, slopes.shape[1]
        length = _PROBE / (spread or 1.0)
        signs = np.random.default_rng(0).integers(2, size=slopes.shape, dtype=np.int8)
        probe = (2 * signs - 1).astype(real)
        products = (self._loss(self._mapped + length * probe)[1] - slopes) / length
        traces = np.maximum(np.einsum("if,if->i", probe, products), 0)
        norms = np.einsum("if,if->i", products, products)
        weights = np.divide(
            traces, norms, out=np.zeros_like(norms), where=norms > np.finfo(real).tiny ** 0.5
        )
        products *= np.sqrt(weights)[:, None]
        documents = products.T @ products
        documents /= np.trace(documents) or 1.0
        documents.flat[:: width + 1] += _EVEN_SHARE / width
        weighted = self._inputs * np.sqrt(traces + _EVEN_SHARE * traces.mean())[:, None]
        return weighted.T @ weighted, documents
