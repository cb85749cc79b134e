"""The order of documents by Euclidean distance: its scores, and how inner products can give it."""

import numpy as np
from numpy.typing import NDArray

from .problems.rows.matches import Matches
from .problems.scan.softmax.layout import Layout
from .problems.scan.softmax.tiles import Points, Span, spans
from .problems.support.arrays import Floats, Ints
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
    """Score an exact search by Euclidean distance, as trec_eval would.

    A match's gain is its grade, MRR has no cut-off, and of two documents at one distance the
    lower number comes first.

    Parameters
    ----------
    queries : ndarray, shape (q, r)
    documents : ndarray, shape (d, r)
    matches : Matches
        From `Matches.checked`.

    Returns
    -------
    dict
        For each name in `SCORES`, a value from 0 to 1 for each query that has a match, in order.
    """
    answered = np.flatnonzero(matches.counts)
    matches = matches.of_queries(answered)
    ranks = _ranks(queries[answered], documents, matches, workers or Workers())
    query, counts = matches.pairs[:, 0], matches.counts
    starts = np.cumsum(counts) - counts

    def gain(grades: Floats, places: Ints) -> Floats:
        return np.bincount(query, grades * (places <= NDCG_DEPTH) / np.log2(1 + places)).astype(
            float
        )

    best_first = matches.grades[np.lexsort((-matches.grades, query))]
    ndcg = gain(matches.grades, ranks) / gain(best_first, 1 + np.arange(len(query)) - starts[query])
    recalls = (np.bincount(query, ranks <= depth) / counts for depth in RECALL_DEPTHS)
    return dict(zip(SCORES, (ndcg, *recalls, 1 / np.minimum.reduceat(ranks, starts)), strict=True))


def _ranks(queries: Floats, documents: Floats, matches: Matches, workers: Workers) -> Ints:
    """Return the (m,) place of each match among the documents, from 1."""
    centre = np.median(documents[:: max(len(documents) // 100, 1)], axis=0).astype(np.float64)
    corpus, layout = Points.mapped(documents, centre, 1.0), Layout.whole(matches)
    # BLAS may round equal documents' products differently, which would break their tie at random.
    twins = _first_copies(corpus)

    def rank(span: Span) -> Ints:
        products = (queries[slice(*span)] - centre) @ corpus.doubles.T
        starts = layout.starts[span[0] : span[1] + 1]
        return _count_nearer(products, corpus.lengths, twins, starts, layout.targets)

    return np.concatenate(list(workers.map(rank, spans(layout, documents.shape[1]))))


def _first_copies(corpus: Points) -> Ints:
    """Return, for each document, the number of the first that equals it."""
    first = np.arange(len(corpus.lengths))
    _, kind, copies = np.unique(corpus.doubles.sum(axis=1), return_inverse=True, return_counts=True)
    if len(alike := np.flatnonzero(copies[kind] > 1)):
        rows = corpus.doubles[alike] + 0.0
        keys = rows.view(f"V{rows[0].nbytes}").ravel()
        _, earliest, same = np.unique(keys, return_index=True, return_inverse=True)
        first[alike] = alike[earliest[same]]
    return first


@kernel
def _count_nearer(
    products: Floats, lengths: Floats, twins: Ints, starts: Ints, targets: Ints
) -> Ints:
    ranks, row = np.ones(starts[-1] - starts[0], np.int64), np.empty(len(lengths))
    for a in range(len(products)):
        for k in range(len(row)):
            row[k] = lengths[twins[k]] - 2 * products[a, twins[k]]
        for slot in range(starts[a], starts[a + 1]):
            match, ahead = targets[slot], 0
            own = row[match]
            for k in range(len(row)):
                ahead += (row[k] < own) | ((row[k] == own) & (k < match))
            ranks[slot - starts[0]] += ahead
    return ranks
