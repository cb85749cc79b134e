"""Fit another package's LMNN, in that package's own environment. `peers` runs this file."""

import sys
import time

import numpy as np


def fit(peer: str, X: np.ndarray, y: np.ndarray) -> tuple[float, dict[str, np.ndarray]]:
    """Return the seconds that a fit with three targets takes, and what it learns."""
    if peer == "mlpack":
        import mlpack

        start = time.perf_counter()
        components = mlpack.lmnn(input_=X, labels=y, k=3, optimizer="lbfgs")["output"]
        return time.perf_counter() - start, {"components": components}

    from metric_learn import LMNN

    model = LMNN(n_neighbors=3, regularization=0.5, random_state=0)
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    return seconds, {"components": model.components_, "targets": model._select_targets(X, y)}


if __name__ == "__main__":
    peer, source, target = sys.argv[1:]
    data = np.load(source)
    seconds, learned = fit(peer, data["X"], data["y"])
    np.savez(target, seconds=seconds, **learned)
