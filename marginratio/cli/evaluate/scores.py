"""How well held-out points find their class among the training points."""

import numpy as np
from scipy.stats import mode
from sklearn.neighbors import NearestNeighbors

from ...problems.support.arrays import Floats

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
