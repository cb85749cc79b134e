"""The k-means clusters from which regions and prototypes start."""

import numpy as np
from sklearn.cluster import KMeans

from marginratio.problems.support.arrays import Floats, Ints


def clusters(X: Floats, count: int, random: np.random.RandomState) -> list[Ints]:
    """Return the rows of each of `count` clusters, or of fewer if X has too few distinct rows."""
    count = min(count, len(np.unique(X, axis=0)))
    labels = KMeans(count, n_init=1, random_state=random).fit_predict(X)
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]
