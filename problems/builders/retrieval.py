"""Retrieval: a softmax over all documents, which draws each query towards its matches."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..problem import Problem
from ..rows.matches import Matches
from ..scan.softmax.layout import Layout
from ..scan.softmax.temperature import least_loss_multiple
from ..scan.softmax.tiles import Points, rows_of
from ..support import checks
from ..support.arrays import Floats, Ints
from ..support.blas_threads import one_blas_thread
from ..support.memory import require_copies
from ..support.psd import multiple_of, scaled_identity
from ..support.workers import Workers
from ..terms.logdet import LogDet
from ..terms.softmax import Softmax
from .budget import current_budget, sample_of
from .scale import inliers, mean_distance, warn_if_at_limit

DEFAULT_LAM = 4.0


def retrieval(
    queries: ArrayLike,
    documents: ArrayLike,
    matches: ArrayLike,
    *,
    grades: ArrayLike | None = None,
    lam: float = DEFAULT_LAM,
    beta: float | None = None,
    diagonal: bool = False,
) -> Problem:
    """Minimise a softmax loss over every document + lam * LogDet(M, beta * I).

    Each query adds the mean over its matches, weighted by their grades, of log(1 + the sum over
    the documents that are no match of exp(rho(query, match) - rho(query, document))).

    Parameters
    ----------
    queries : array_like, shape (q, p)
    documents : array_like, shape (d, p)
    matches : array_like of int, shape (m, 2)
        A query's number and a document's. A repeated match counts once, with its highest grade.
    grades : array_like of shape (m,), optional
        How well each document answers its query. 0 or less is no match, and the default is 1.
    lam : float, default 4
        The weight of the penalty. A larger one keeps the metric nearer the Euclidean.
    beta : float, optional
        The scale of the identity. The default has the least loss on up to 500 queries, among
        those that make the mean squared distance between points from 1 to 1000.
    diagonal : bool, default False
        Learn one weight per feature.

    Returns
    -------
    Problem
        Its X is the queries that have a match, and then the documents.

    Warns
    -----
    DataWarning
        If some queries have no match, or beta ends at one of its limits.
    """
    lam = checks.as_number(lam, "lam", positive=True)
    collection = Collection.checked(queries, documents, matches, grades).answered()
    return metric_problem(collection, lam, resolved_beta(collection, beta), diagonal)


class Collection(NamedTuple):
    """Queries, documents and their matches. A problem needs a match for each query."""

    queries: Floats
    documents: Floats
    matches: Matches

    @classmethod
    def checked(
        cls,
        queries: ArrayLike,
        documents: ArrayLike,
        matches: ArrayLike,
        grades: ArrayLike | None,
        own_documents: ArrayLike | None = None,
    ) -> "Collection":
        """Read a caller's arrays."""
        Q, D = checks.as_features(queries, "queries"), checks.as_features(documents, "documents")
        if Q.shape[1] != D.shape[1]:
            raise ValueError(
                f"The queries and the documents differ in width: {Q.shape[1]} and {D.shape[1]} "
                "features. Embed both with the same model."
            )
        return cls(Q, D, Matches.checked(matches, grades, len(Q), len(D), own_documents))

    def answered(self) -> "Collection":
        """Leave out the queries that have no match, with a warning."""
        return self.of_queries(self.matches.answered())

    def of_queries(self, chosen: Ints) -> "Collection":
        """Return these queries, given in order, with all of the documents."""
        return Collection(
            rows_of(self.queries, chosen), self.documents, self.matches.of_queries(chosen)
        )

    def of_documents(self, chosen: Ints) -> "Collection":
        """Return all of the queries with these documents, given in order, which hold each match."""
        return Collection(self.queries, self.documents[chosen], self.matches.of_documents(chosen))

    def contested(self) -> Ints:
        """Return the queries for which some document is a match, and some other is not."""
        return np.flatnonzero((self.matches.counts > 0) & (self.matches.impostor_counts > 0))

    def centre(self) -> Floats:
        """Return a (p,) point among the documents, which no outlier moves."""
        return np.median(self.documents[sample_of(len(self.documents))], axis=0)


def metric_problem(collection: Collection, lam: float, beta: float, diagonal: bool) -> Problem:
    """Do as `retrieval` does, for checked arguments."""
    prior = multiple_of(scaled_identity(collection.queries.shape[1]), beta)
    terms = [LogDet(lam, prior), Softmax(collection.matches)]
    problem = Problem(np.vstack(collection[:2]), terms, diagonal=diagonal)
    return problem._described(lam=lam, beta=beta)


def resolved_beta(collection: Collection, beta: float | None) -> float:
    """Return the caller's beta or else the best. Raise if there is nothing to learn from."""
    if not len(contested := collection.contested()):
        raise ValueError("Every query matches every document, so there is no order to learn.")
    if beta is None:
        require_copies(collection.documents, 1.5)
        with one_blas_thread():
            beta = _best_beta(collection.of_queries(contested[sample_of(len(contested))]))
    return checks.as_number(beta, "beta", positive=True)


def _best_beta(collection: Collection) -> float:
    queries, documents, matches = collection
    few = np.union1d(sample_of(len(documents)), matches.pairs[:, 1])
    probes = np.vstack([queries, documents[few]])
    usual = inliers(probes)
    if not (unit := mean_distance(probes[usual])):
        return 1.0  # The points coincide, so every metric has the same loss.
    # One remote query or match would outweigh the rest, as the loss grows with its distance.
    among_few = np.column_stack([matches.pairs[:, 0], few.searchsorted(matches.pairs[:, 1])])
    usual = usual[among_few[:, 0]] & usual[len(queries) + among_few[:, 1]]
    counted = np.bincount(matches.pairs[:, 0], ~usual) == 0
    counted, centre, scale = counted | ~counted.any(), collection.centre(), unit**-0.5

    def least(matches: Matches, documents: Floats, workers: Workers) -> float:
        layout = Layout.of(matches, counted.astype(float))
        anchors = Points.mapped(queries[layout.anchors], centre, scale)
        return least_loss_multiple(
            layout, anchors, Points.mapped(documents, centre, scale), workers
        )

    def on_a_sample(workers: Workers) -> float:
        # Two spare documents, so that there is an impostor even if one is the query itself.
        kept = np.union1d(few, np.setdiff1d(np.arange(len(documents)), few)[:2])
        return least(matches.of_documents(kept), documents[kept], workers)

    multiple = current_budget().attempt(
        "choosing beta", lambda workers: least(matches, documents, workers), on_a_sample
    )
    warn_if_at_limit(multiple, "matches", "Check that each row of matches is (query, document).")
    return multiple / unit
