"""A round's smooth problem, in variables that make its Hessian about the identity.

The metric is F T T' F', for the round's factor F and a lower-triangular T that starts at I. A
loss's Hessian is about dM -> C dM C, for a weighted scatter C of its pairs. F is rotated to make
C diagonal, so each entry of T has a curvature of its own to be divided by. Vanishing directions
come last, where T can still turn the others towards them. Where a model knows the scatter U of the
points that compete for an anchor, the Hessian is nearer U dM C + C dM U. The step's entries are
then scaled in oblique axes, in which both U and C are about diagonal.
"""

from collections.abc import Sequence

import numpy as np

from ...problems.support.arrays import Floats
from ...problems.support.diagonal import Diagonal, Matrix, dense, identity, inner, stored
from ...problems.support.workers import Workers
from ...problems.terms.regulariser import Regularisation
from ...problems.terms.smooth_loss import PairModel
from ..linalg.lbfgs import Point
from ..linalg.operator import fits_singles
from ..linalg.panels import Panels, Pattern

_PROBE = 1e-4  # The relative change of the distances that measures a loss's curvature
_OUTLYING = 100.0  # Of the median squared distance, so ten times as long as the usual pair
_MEDIAN_SAMPLE = 1000
_EVEN_SHARE = 0.01  # A pair with no slope may get one, so every pair has a little weight.
_SINGLE_ACCURACY = 0.2  # Of the curvature: a gradient that errs by more could push M without limit.


class TriangularChart:
    """The models and the regularisation, as a function of the scaled entries x of T - I.

    Parameters
    ----------
    Z : ndarray, shape (n, d)
        The points times `factor`, in the precision to work in.
    gradient : ndarray of shape (d, d), optional
        The true losses' gradient, which a linear term makes the models match.
    reward : float
        Lowers the objective by this multiple of the pairs' mean relative distance. At the minimum,
        the true gradient is then positive definite, which a bound needs without a penalty.

    Attributes
    ----------
    fits_singles : bool
        Whether a gradient may be summed in float32. Its error along an axis follows the points'
        squared coordinates, and must be small beside the pairs' squared differences and the
        divergence, which hold the metric in place. Between distant groups, it is not.
    """

    def __init__(
        self,
        Z: Floats,
        factor: Matrix,
        models: Sequence[PairModel],
        regularisation: Regularisation,
        workers: Workers,
        gradient: Matrix | None = None,
        reward: float = 0.0,
    ):
        self._regularisation, diagonal, size = regularisation, regularisation.diagonal, len(factor)
        self._size, self._lower = size, None if diagonal else np.tri(size, dtype=bool)
        self._models, self._workers = models, workers
        self._panels = self._panels_of(Z)
        self.has_outliers = False
        scatter, curvature, degrees = self._scatter()
        if regularisation.weight:
            curvature += np.sqrt(2 * regularisation.weight) * (factor.T @ factor)
        if diagonal:
            self.origin, spectrum = factor, curvature.diagonal()
        else:
            spectrum, turn = (each[..., ::-1].copy() for each in np.linalg.eigh(dense(curvature)))
            self.origin, scatter = factor @ turn, turn.T @ scatter @ turn
            self._panels = self._panels_of(Z := Z @ turn.astype(Z.dtype))
        divergence = regularisation.divergence
        self._divergence = divergence and divergence.in_basis(self.origin)
        held = scatter.diagonal()
        if self._divergence:
            held = held + self._divergence.hessian_factor(identity(size, diagonal)).diagonal() ** 2
        growth = np.einsum("i,if,if->f", degrees, Z, Z) / np.where(held > 0, held, np.inf)
        self.fits_singles = fits_singles(Z, growth.max(), _SINGLE_ACCURACY)

        value, slopes = self._losses(None)
        slope = 2 * self._gather(slopes)
        linear = 0 * identity(size, diagonal)
        if regularisation.root.size:
            linear += self.origin.T @ regularisation.cost @ self.origin
        if gradient is not None:
            linear += self.origin.T @ gradient @ self.origin - _symmetric(slope) / 2
        if reward and scatter.any():
            linear -= reward / scatter.trace() * scatter
        self._linear = (
            (linear if diagonal else dense(linear).astype(Z.dtype)) if linear.any() else None
        )
        start = np.zeros(size if diagonal else size * (size + 1) // 2, Z.dtype)
        value, slope = self._regularised(self._triangle(start), value, slope)
        self._axes: Floats | None = None
        scale, self._gap_weights = self._preconditioner(spectrum, slope.diagonal() / 2)
        self._scale = scale.astype(Z.dtype)
        self.start = self._point(start, value, slope)

    def evaluate(self, x: Floats) -> Point:
        triangle = self._triangle(self._step(x))
        if self._divergence and not triangle.diagonal().min() > 0:
            return Point(x, np.inf, x)
        with np.errstate(over="ignore", invalid="ignore"):  # A trial step may be far too long.
            value, slopes = self._losses(triangle)
            if not value < np.inf:
                return Point(x, np.inf, x)
            return self._point(x, *self._regularised(triangle, value, 2 * self._gather(slopes)))

    def variable(self, x: Floats) -> Matrix:
        """Return the (d, d) factor of the metric at x."""
        return self.origin @ self._triangle(self._step(x).astype(np.float64))

    def gap(self, point: Point) -> float:
        """Estimate the certificate's gap, which is curved by the regularisation alone."""
        return float(np.square(point.details, dtype=np.float64) @ self._gap_weights) / 2

    def _step(self, x: Floats) -> Floats:
        """Return the entries of T - I."""
        if self._axes is None:
            return self._scale * x
        half = self._axes @ self._filled(self._scale * x) @ self._axes.T
        return self._entries(half + np.triu(half, 1).T)

    def _point(self, x: Floats, value: float, slope: Matrix) -> Point:
        """Return the point at x, given the gradient in T, whose entries become its details."""
        turned = entries = self._entries(slope)
        if self._axes is not None:
            whole = dense(_symmetric(slope)).astype(x.dtype)
            turned = self._entries(self._axes.T @ whole @ self._axes)
        return Point(x, value, self._scale * turned, entries)

    def _panels_of(self, Z: Floats) -> Panels:
        pairs = [(model.first, model.second) for model in self._models]
        pattern = Pattern.DIAGONAL if self._lower is None else Pattern.LOWER
        return Panels(Z, pairs, self._size, pattern, self._workers)

    def _losses(self, triangle: Matrix | None) -> tuple[float, list[Floats]]:
        """Return the models' sum at T, or at I, and each one's slopes."""
        entries = None if triangle is None else stored(triangle)
        lengths = zip(self._models, self._panels.measure(entries), strict=True)
        values, slopes = zip(*(model.function(each) for model, each in lengths), strict=True)
        return sum(values), list(slopes)

    def _gather(self, weights: list[Floats]) -> Matrix:
        """Return the lower half of the pairs' weighted scatter, with T applied on the right."""
        if self._panels.Y.dtype == np.float32:
            # These are lost in the sum's rounding, and skipping them saves time.
            floor = np.finfo(np.float32).eps * max(np.abs(each).mean() for each in weights)
            weights = [each * (np.abs(each) > floor) for each in weights]
        total = self._panels.gather(weights)
        return Diagonal(total) if self._lower is None else total

    def _scatter(self) -> tuple[Matrix, Matrix, Floats]:
        """Return the pairs' scatter, the multiple of it that is C, and each point's weight."""
        random, weights, trace = np.random.default_rng(0), [], 0.0
        degrees = np.zeros(n := len(self._panels.Y))
        for model, distances in zip(self._models, self._panels.measure(None), strict=True):
            slopes = model.function(distances)[1]
            # An outlier's pairs add curvature in a few directions alone, which L-BFGS must learn.
            probed = distances[:: 1 + len(distances) // _MEDIAN_SAMPLE]
            probed = probed[probed > 0]
            usual = distances <= _OUTLYING * (np.median(probed) if len(probed) else np.inf)
            self.has_outliers |= not usual.all()
            longer = random.integers(2, size=len(slopes), dtype=bool)
            nudge = usual * distances * np.where(longer, _PROBE, -_PROBE)
            value, nudged = model.function(distances + nudge)
            if value < np.inf:
                trace += max(float(nudge @ (nudged - slopes)), 0.0) / _PROBE**2
            weights.append(usual * (np.abs(slopes) + _EVEN_SHARE * np.abs(slopes).mean()))
            degrees += sum(np.bincount(end, weights[-1], n) for end in (model.first, model.second))
        scatter = _symmetric(self._gather(weights))
        return scatter, scatter * (np.sqrt(trace) / (scatter.trace() or 1.0)), degrees

    def _triangle(self, entries: Floats) -> Matrix:
        """Return T, given the entries of T - I."""
        if self._lower is None:
            return Diagonal(1 + entries)
        triangle = self._filled(entries)
        triangle.flat[:: self._size + 1] += 1
        return triangle

    def _filled(self, entries: Floats) -> Floats:
        matrix = np.zeros((self._size, self._size), entries.dtype)
        matrix[self._lower] = entries
        return matrix

    def _entries(self, matrix: Matrix) -> Floats:
        return matrix.diagonal() if self._lower is None else dense(matrix)[self._lower]

    def _regularised(self, triangle: Matrix, value: float, slope: Matrix) -> tuple[float, Matrix]:
        """Add the regularisation, up to a constant, to a value and its gradient in T."""
        regularisation = self._regularisation
        if self._linear is not None:
            half = self._linear @ triangle
            value += float(stored(half * triangle).sum(dtype=np.float64))
            slope += 2 * half
        if regularisation.weight:
            factor = self.origin @ triangle
            excess = factor @ factor.T - regularisation.prior
            value += regularisation.weight * float(inner(excess, excess))
            slope += 4 * regularisation.weight * self.origin.T @ (excess @ factor)
        if self._divergence:
            part, gradient = self._divergence.of_triangle(triangle)
            value += part
            slope += gradient
        return value, slope

    def _preconditioner(self, spectrum: Floats, slopes: Floats) -> tuple[Floats, Floats]:
        """Return each entry's scale, and the weight of its squared gradient in the gap."""
        diagonal = self._lower is None
        row, column = (np.diag_indices if diagonal else np.tril_indices)(self._size)
        repeats = np.where(row == column, 4.0, 2.0)

        def products(first: Floats, second: Floats) -> Floats:
            return repeats * np.abs(first[row] * second[column])

        # M is quadratic in T, which turns its gradient into curvature.
        second_order = 2 * np.abs(slopes)[row]
        hessian, own = products(spectrum, spectrum) + second_order, None
        if self._divergence:
            roots = self._divergence.hessian_factor(identity(self._size, diagonal)).diagonal()
            own = products(roots, roots)
            hessian += own
        elif weight := self._regularisation.weight:
            roots = (self.origin**2).sum(axis=0)
            own = 2 * weight * products(roots, roots) + second_order
        hessian += 1e-24 * hessian.max() or 1.0
        weights = 1 / (hessian if own is None else np.maximum(own, 1e-12 * hessian))
        if self._divergence and not diagonal and (rivals := self._rivals(spectrum)) is not None:
            damping = np.sqrt(roots**2 + np.abs(slopes))
            whitening = (spectrum + damping) ** -0.5
            whitened = whitening * (rivals + np.diag(damping)) * whitening[:, None]
            axes = whitening[:, None] * np.linalg.eigh(whitened)[1]
            left, right = (axes * (rivals @ axes)).sum(axis=0), spectrum @ axes**2
            hessian = (products(left, right) + products(right, left)) / 2
            hessian += products(damping @ axes**2, damping @ axes**2)
            self._axes = axes.astype(self._panels.Y.dtype)
        return hessian**-0.5, weights

    def _rivals(self, spectrum: Floats) -> Floats | None:
        """Return U, scaled to the trace of C, if the only model knows it."""
        rivals = self._models[0].rivals if len(self._models) == 1 else None
        if rivals and not self.has_outliers and (scatter := rivals(self._panels.Y)).trace() > 0:
            return np.diag(_EVEN_SHARE * spectrum) + spectrum.sum() / scatter.trace() * scatter
        return None


def _symmetric(lower: Matrix) -> Matrix:
    if isinstance(lower, Diagonal):
        return lower
    return np.tril(lower).astype(np.float64) + np.tril(lower, -1).T
