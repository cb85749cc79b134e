"""Fit another package's learner, in that package's own environment. `peers` runs this file."""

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


def fit_tuples(peer: str, data: dict[str, np.ndarray]) -> tuple[float, dict[str, np.ndarray]]:
    """Return the CPU seconds that metric-learn's ITML, MMC or LSML takes, and what it learns."""
    import metric_learn

    model = getattr(metric_learn, peer)(random_state=0)
    arguments = [data["X"][data["tuples"]], *(data[k] for k in ("similar", "bounds") if k in data)]
    start = time.process_time()
    model.fit(*arguments)
    return time.process_time() - start, {"components": model.components_}


if __name__ == "__main__":
    peer, source, target = sys.argv[1:]
    data = dict(np.load(source))
    seconds, learned = fit_tuples(peer, data) if "tuples" in data else fit(peer, **data)
    np.savez(target, seconds=seconds, **learned)
