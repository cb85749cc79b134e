"""What the convex tables share: 1-NN accuracy under a metric, and printing."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.common import markdown_table
from marginratio import Result


class Split(NamedTuple):
    """Training and test rows, in the order that `train_test_split` returns them."""

    X: np.ndarray
    X_test: np.ndarray
    y: np.ndarray
    y_test: np.ndarray

    def accuracy(self, learned: Result | np.ndarray | None = None) -> float:
        """Return the 1-NN test accuracy in percent, under a result, a matrix or the identity."""
        if isinstance(learned, np.ndarray):
            values, vectors = np.linalg.eigh(learned)
            L = (vectors * np.sqrt(np.maximum(values, 0))).T
        else:
            L = np.eye(self.X.shape[1]) if learned is None else learned.components
        nearest = KNeighborsClassifier(1).fit(self.X @ L.T, self.y)
        return 100 * nearest.score(self.X_test @ L.T, self.y_test)


def print_beside_published(title: str, ours: pd.DataFrame, published: pd.DataFrame) -> None:
    """Print cells of "published / ours", or of ours alone where nothing is published."""
    ours, published = (
        pd.concat([table, table.mean().to_frame("**mean**").T]).map("{:.2f}".format)
        for table in (ours, published)
    )
    ours[published.columns] = published + " / " + ours[published.columns]
    print(f"### {title}\n\n{markdown_table(['', *ours.columns], ours.itertuples())}\n", flush=True)


def verdict(holds: bool, evidence: str) -> bool:
    """Print whether a criterion holds, and return it."""
    print(f"The criterion {'holds' if holds else 'FAILS'}: {evidence}.\n", flush=True)
    return bool(holds)
