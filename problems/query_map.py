"""The convex problem of a linear map on the queries, which leaves the documents as they are.

With rho(q, d) = beta |(I + W) q - d|^2, the query's own length cancels in the softmax. So the
loss is convex in W, and the penalty lam |W|^2 / 2 makes it strongly convex.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .builders.retrieval import Collection
from .scan.softmax.layout import Layout
from .scan.softmax.sample import Sample, anchor_loss
from .scan.softmax.sweep import Request, sweep_mapped
from .scan.softmax.tiles import Points
from .support.arrays import EPSILON, Floats, Ints
from .support.memory import require_memory
from .support.workers import Workers

# The loss of the (q, r) mapped queries, and its gradient in them, in their own precision
QueryLoss = Callable[[Floats], tuple[float, Floats]]

_PIVOTS = 128
_QUERIES_PER_TASK = 512
_COPIES_OF_DOCUMENTS, _COPIES_OF_QUERIES, _COPIES_OF_THE_MAP = 2, 10, 40


class QueryScan(NamedTuple):
    """What one scan finds."""

    objective: float
    lower_bound: float  # On the optimum. It is 0 unless the scan was exact and had a gradient.
    mapped: Floats  # (q, r)
    slopes: Floats | None  # (q, r): the loss's gradient in the mapped queries
    sample: Sample | None


class QueryMapProblem:
    """The mapped queries are `unmapped + inputs @ W`, for a variable W of shape (s, r).

    The optimum reads only the span of the queries and moves them only in that of the documents.
    So r and s are at most the numbers of documents and of queries.
    """

    def __init__(self, collection: Collection, beta: float):
        queries, documents, matches = collection
        (q, p), d = queries.shape, len(documents)
        cells = _COPIES_OF_DOCUMENTS * d * p + _COPIES_OF_QUERIES * q * p
        require_memory(
            8.0 * (cells + 3 * p * p + _COPIES_OF_THE_MAP * min(q, p) * min(d, p)),
            f"A map for {q:,} queries and {d:,} documents of {p:,} features",
            "Use fewer documents or features.",
        )
        layout, self.features = Layout.of(matches), p
        self.layout = layout.of_anchors(_similar_together(queries[layout.anchors]))
        queries, centre = queries[self.layout.anchors], collection.centre()
        self.inputs, self.unmapped = np.sqrt(beta) * queries, np.sqrt(beta) * (queries - centre)
        self.documents = Points.mapped(documents, centre, np.sqrt(beta))
        self._input_axes, self._output_axes = _span(self.inputs), _span(self.documents.doubles)
        if self._input_axes is not None:
            self.inputs = self.inputs @ self._input_axes
        if self._output_axes is not None:
            self.unmapped = self.unmapped @ self._output_axes
            self.documents = Points(self.documents.doubles @ self._output_axes)

    @property
    def shape(self) -> tuple[int, int]:
        return self.inputs.shape[1], self.unmapped.shape[1]

    def query_map(self, W: Floats) -> Floats:
        """Return the (p, p) matrix that multiplies a caller's query."""
        W = W if self._input_axes is None else self._input_axes @ W
        W = W if self._output_axes is None else W @ self._output_axes.T
        return np.ascontiguousarray(W.T) + np.eye(self.features)

    def variable(self, query_map: Floats) -> Floats:
        """Return the W that is nearest to a (p, p) map."""
        W = query_map.T - np.eye(self.features)
        W = W if self._input_axes is None else self._input_axes.T @ W
        return np.ascontiguousarray(W if self._output_axes is None else W @ self._output_axes)

    def evaluate(self, W: Floats, lam: float, request: Request, workers: Workers) -> QueryScan:
        mapped = Points(self.unmapped + self.inputs @ W if W.any() else self.unmapped)
        found = sweep_mapped(self.layout, mapped, self.documents, request, workers)
        objective, bound, slopes = found.loss + lam * float(np.vdot(W, W)) / 2, 0.0, None
        if request.gradient:
            slopes = self._slopes(found.target_slopes, found.impostor_sums)
        if slopes is not None and not request.rough:
            of_value, of_gradient = self._rounding(
                mapped, found.target_slopes, found.impostor_weights
            )
            norm = float(np.linalg.norm(self.inputs.T @ slopes + lam * W)) + of_gradient
            bound = (1 - 16 * EPSILON) * objective - of_value - norm**2 / (2 * lam)
        return QueryScan(
            objective, bound if bound > 0 else 0.0, mapped.doubles, slopes, found.sample
        )

    def full_loss(self, workers: Workers) -> QueryLoss:
        """Return the loss over every document."""

        def loss(mapped: Floats) -> tuple[float, Floats]:
            request = Request(gradient=True, rough=mapped.dtype == np.float32)
            found = sweep_mapped(self.layout, Points(mapped), self.documents, request, workers)
            slopes = self._slopes(found.target_slopes, found.impostor_sums)
            return found.loss, slopes.astype(mapped.dtype, copy=False)

        return loss

    def sampled_loss(self, sample: Sample, workers: Workers) -> QueryLoss:
        """Return the loss over a scan's sample of the documents."""

        def loss(mapped: Floats) -> tuple[float, Floats]:
            slopes = np.empty_like(mapped)
            documents = self.documents.of_type(mapped.dtype.type), self.documents.lengths

            def work(first: int) -> float:
                part = slice(first, first + _QUERIES_PER_TASK)
                return anchor_loss(sample.draws, first, mapped[part], *documents, slopes[part])

            return sum(workers.map(work, range(0, len(mapped), _QUERIES_PER_TASK))), slopes

        return loss

    def _slopes(self, target_slopes: Floats, impostor_sums: Floats) -> Floats:
        from scipy.sparse import csr_array

        layout, documents = self.layout, self.documents.doubles
        shape = len(layout.anchors), len(documents)
        impostor_sums -= (
            csr_array((target_slopes, layout.targets, layout.starts), shape) @ documents
        )
        impostor_sums *= 2
        return impostor_sums

    def _rounding(
        self, mapped: Points, target_slopes: Floats, impostor_weights: Floats
    ) -> tuple[float, float]:
        """Return bounds on the rounding of the loss, and of its gradient in W.

        A distance errs in proportion to its points' squared lengths. That is also the relative
        error of the pair's slope, which the gradient multiplies by a query and a document.
        """
        layout, lengths = self.layout, self.documents.lengths
        weights = impostor_weights + np.bincount(layout.targets, target_slopes, len(lengths))
        unit, pulls = 4 * EPSILON * self.features, layout.totals(target_slopes)
        of_value = 2 * pulls @ mapped.lengths + weights @ lengths
        # The sum over pairs of slope |y| |d| (1 + |z|^2 + |d|^2), by the Cauchy-Schwarz inequality
        inputs = 2 * pulls * np.einsum("if,if->i", self.inputs, self.inputs)
        of_gradient = np.sqrt(inputs @ (1 + mapped.lengths) ** 2) * np.sqrt(weights @ lengths)
        of_gradient += np.sqrt(inputs.sum()) * np.sqrt(
            weights @ (np.sqrt(lengths) * (weights > 0)) ** 6
        )
        return unit * float(of_value), 4 * unit * float(of_gradient)


def _similar_together(queries: Floats) -> Ints:
    """Return an order in which neighbours share documents, which are then still in the cache."""
    pivots = queries[:: max(len(queries) // _PIVOTS, 1)] - queries[0]
    nearness = (queries - queries[0]) @ pivots.T - np.square(pivots).sum(axis=1) / 2
    return np.argsort(nearness.argmax(axis=1), kind="stable")


def _span(points: Floats) -> Floats | None:
    """Return orthonormal columns that span the (n, p) points, or None if n is at least p."""
    return np.linalg.qr(points.T)[0] if len(points) < points.shape[1] else None
