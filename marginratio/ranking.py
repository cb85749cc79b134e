"""The order of documents by Euclidean distance: its scores, and how inner products can give it."""

import numpy as np
from numpy.typing import NDArray

from .problems.rows.matches import Matches
from .problems.scan.softmax.layout import Layout
from .problems.scan.softmax.tiles import Points, Span, spans
from .problems.support.arrays import EPSILON, Floats, Ints
from .problems.support.jit import kernel
from .problems.support.workers import Workers

NDCG_DEPTH = 10
RECALL_DEPTHS = (1, 10, 100)
NDCG = f"nDCG@{NDCG_DEPTH}"
SCORES = (NDCG, *(f"recall@{depth}" for depth in RECALL_DEPTHS), "MRR")
_SAME_LENGTH = 0.01  # Relative. Unit vectors stay within this when stored in 16 bits.


def have_one_length(documents: NDArray[np.floating]) -> bool:
    """Say whether the (d, p) vectors are equally long, so that all kinds of index agree on them."""
    lengths = np.sqrt(np.einsum("if,if->i", documents, documents, dtype=np.float64))
    return bool(np.ptp(lengths) <= _SAME_LENGTH * lengths.max())


def for_dot_index(vectors: NDArray[np.floating], role: str) -> NDArray[np.floating]:
    """Append the feature with which larger inner products mean smaller Euclidean distances.

    It is 1 if `role` is "queries", and -|z|^2 / 2 if it is "documents".
    """
    last = np.ones(len(vectors))
    if role == "documents":
        last = -np.einsum("if,if->i", vectors, vectors, dtype=np.float64) / 2
    return np.column_stack([vectors, last.astype(vectors.dtype)])


def ranking_scores(
    queries: Floats, documents: Floats, matches: Matches, workers: Workers | None = None
) -> dict[str, Floats]:
    """Score an exact search by Euclidean distance, with trec_eval's measures.

    A match's gain is its grade, and MRR has no cut-off. Unlike trec_eval, this leaves out the
    queries that have no relevant document, and takes the mean over all orders of tied documents.

    Parameters
    ----------
    queries : ndarray, shape (q, r)
    documents : ndarray, shape (d, r)
    matches : Matches
        From `Matches.checked`. A document numbered d or more is absent, and is never retrieved.

    Returns
    -------
    dict
        For each name in `SCORES`, a value from 0 to 1 for each query that has a match, in order.
    """
    answered = np.flatnonzero(matches.counts)
    matches = matches.of_queries(answered)
    ahead, tied = _places(queries[answered], documents, matches, workers or Workers()).T
    query, counts = matches.pairs[:, 0], matches.counts
    starts, found = np.cumsum(counts) - counts, matches.pairs[:, 1] < len(documents)
    discounts = np.append(0, np.cumsum(1 / np.log2(2 + np.arange(NDCG_DEPTH))))

    def gain(grades: Floats, ahead: Ints, tied: Ints | int) -> Floats:
        first, last = np.minimum([ahead, ahead + tied], NDCG_DEPTH)
        return np.add.reduceat(grades * (discounts[last] - discounts[first]) / tied, starts)

    best_first = matches.grades[np.lexsort((-matches.grades, query))]
    ideal = gain(best_first, np.arange(len(query)) - starts[query], 1)
    ndcg = gain(matches.grades * found, ahead, tied) / ideal
    recalls = (
        np.bincount(query, found * np.clip((depth - ahead) / tied, 0, 1)) / counts
        for depth in RECALL_DEPTHS
    )
    best = np.lexsort((ahead, query))[starts]
    leading = np.add.reduceat(1 * (ahead == ahead[best][query]), starts)
    mrr = found[best] / (1 + ahead[best])
    for a in np.flatnonzero(tied[best] > 1):
        mrr[a] = _mean_reciprocal_rank(ahead[best[a]], tied[best[a]], leading[a])
    return dict(zip(SCORES, (ndcg, *recalls, mrr), strict=True))


def _mean_reciprocal_rank(ahead: int, tied: int, relevant: int) -> float:
    """Return the mean of 1 / rank of the first relevant document, over the orders of a tie."""
    hit = np.minimum(relevant / np.arange(tied, 0, -1), 1)
    first = hit * np.append(1, np.cumprod(1 - hit[:-1]))
    return float(first @ (1 / (ahead + 1 + np.arange(tied))))


def _places(queries: Floats, documents: Floats, matches: Matches, workers: Workers) -> Ints:
    """Count, as (m, 2), the documents nearer than each match, and those as near, with itself."""
    centre = np.median(documents[:: max(len(documents) // 100, 1)], axis=0).astype(np.float64)
    corpus, layout = Points.mapped(documents, centre, 1.0), Layout.whole(matches)
    # Distances tie within their rounding, which depends on where in the file a document stands.
    norms, unit = np.sqrt(corpus.lengths), 4 * EPSILON * (documents.shape[1] + 4)
    own = matches.own

    def rank(span: Span) -> Ints:
        part = queries[slice(*span)] - centre
        starts = layout.starts[span[0] : span[1] + 1]
        return _count_nearer(
            part @ corpus.doubles.T,
            np.linalg.norm(part, axis=1),
            norms,
            unit,
            own[slice(*span)],
            starts,
            layout.targets,
        )

    return np.concatenate(list(workers.map(rank, spans(layout, documents.shape[1]))))


@kernel
def _count_nearer(
    products: Floats,
    query_norms: Floats,
    norms: Floats,
    unit: float,
    own: Ints,
    starts: Ints,
    targets: Ints,
) -> Ints:
    count = len(norms)
    places = np.empty((starts[-1] - starts[0], 2), np.int64)
    low, high = np.empty(count), np.empty(count)
    for a in range(len(products)):
        for k in range(count):
            value = norms[k] * norms[k] - 2 * products[a, k]
            error = unit * norms[k] * (norms[k] + 2 * query_norms[a])
            low[k], high[k] = value - error, value + error
        if own[a] >= 0:
            low[own[a]] = high[own[a]] = np.inf
        for slot in range(starts[a], starts[a + 1]):
            ahead, reached = count, count + 1
            if targets[slot] < count:
                least, most, ahead, reached = low[targets[slot]], high[targets[slot]], 0, 0
                for k in range(count):
                    ahead += high[k] < least
                    reached += low[k] <= most
            places[slot - starts[0], 0], places[slot - starts[0], 1] = ahead, reached - ahead
    return places
