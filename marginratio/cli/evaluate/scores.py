"""How well held-out points find their class, and how well held-out tuples are ordered."""

import numpy as np
from scipy.stats import mode
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

from ...problems.rows.distances import distances
from ...problems.support.arrays import Floats
from ..reading.links import Links

# The search's cost grows with R, and nobody reads a list of results further than this.
DEEPEST_RANK = 100


def neighbour_scores(
    train: Floats, y_train: np.ndarray, test: Floats, y_test: np.ndarray, voters: int
) -> dict[str, float]:
    """Return the accuracy of a neighbour vote and the MAP@R, by Euclidean distance."""
    codes = np.unique(np.concatenate([y_train, y_test]), return_inverse=True)[1]
    known, wanted = codes[: len(train)], codes[len(train) :]
    # The search expands squares, so a large offset would cost it its digits.
    origin = np.median(train, axis=0)
    train, test = train - origin, test - origin
    # KNeighborsClassifier would warn that many small classes look like a regression target.
    search = NearestNeighbors(n_neighbors=min(voters, len(train))).fit(train)
    votes = mode(known[search.kneighbors(test, return_distance=False)], axis=1).mode

    depths = np.minimum(np.bincount(known, minlength=codes.max() + 1)[wanted], DEEPEST_RANK)
    ranks = np.arange(1, max(depths.max(), 1) + 1)
    found = search.kneighbors(test, len(ranks), return_distance=False)
    hits = (known[found] == wanted[:, None]) & (ranks <= depths[:, None])
    precisions = (hits * hits.cumsum(axis=1) / ranks).sum(axis=1) / np.maximum(depths, 1)
    return {"accuracy": float(np.mean(votes == wanted)), "map_at_r": float(precisions.mean())}


def tuple_auc(X: Floats, links: Links) -> float:
    """Return how often a similar pair is nearer than a dissimilar one. A tie counts half."""
    anchor, *partners = np.ascontiguousarray(links.indices.T)
    lengths = [distances(np.array(X, order="C"), anchor, each) for each in partners]
    if links.similar is not None:
        return float(roc_auc_score(links.similar, -lengths[0], sample_weight=links.weights))
    return float(np.average(np.sign(lengths[1] - lengths[0]) + 1, weights=links.weights) / 2)
