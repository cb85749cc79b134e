"""One round's problem for the query map, in variables that make its Hessian about the identity."""

import numpy as np

from ...problems.query_map import Evaluation, QueryLoss
from ...problems.support.arrays import Floats
from ..linalg.lbfgs import Point

_PROBE = 0.02  # The change of the softmax's exponents that measures its curvature
_EVEN_SHARE = 0.05  # A step gives curvature to queries and directions that have none yet.


class Subproblem:
    """A stand-in for the loss, and the penalty, as a function of x.

    The loss's Hessian in W is about a Kronecker product, of the queries' scatter and that of the
    documents which compete for a query. W moves from `origin` by x, divided entry by entry by
    the root of the curvature, in the eigenvectors of those two.

    Parameters
    ----------
    inputs : ndarray, shape (q, s)
        The queries, in the precision to work in.
    here : Evaluation
        At `origin`. If it has the true gradient, a linear term makes the stand-in match that.
    spread : float
        The root of the documents' mean squared length.
    """

    def __init__(
        self,
        loss: QueryLoss,
        inputs: Floats,
        lam: float,
        origin: Floats,
        here: Evaluation,
        spread: float,
    ):
        real = inputs.dtype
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
