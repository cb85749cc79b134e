"""LMNN beside metric-learn 0.7.0 and mlpack, which run in an environment of their own."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

import marginratio as mr

from .common import data_parser, load, markdown_table, standardize, timed


def run_peer(python: Path, peer: str, X: np.ndarray, y: np.ndarray, limit: float) -> dict | None:
    """Return what the peer saved, or None if it is not done within `limit` seconds."""
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "data.npz"), Path(folder, "fit.npz")
        np.savez(source, X=X, y=np.unique(y, return_inverse=True)[1])
        command = [python, Path(__file__).with_name("peer_worker.py"), peer, source, target]
        try:
            subprocess.run(command, check=True, env=one_thread, timeout=limit, stdout=sys.stderr)
        except subprocess.TimeoutExpired:
            return None
        return dict(np.load(target))


def against_metric_learn(X: np.ndarray, y: np.ndarray, fit: dict) -> list[str]:
    """Time ours, builder included, until it is under the peer's objective on the peer's targets."""
    problem = mr.problems.lmnn(X, y, targets=fit["targets"])
    theirs = problem.objective(fit["components"].T @ fit["components"])
    best = mr.solve(problem)
    search = timed(lambda: mr.problems.lmnn(X, y))[0]
    ours = (
        search + timed(lambda: mr.solve(problem, callback=lambda r, _: r["objective"] < theirs))[0]
    )
    excess, seconds = theirs / best.objective - 1, float(fit["seconds"])
    return [f"{seconds:.1f}", f"{excess:.1%}", f"{ours:.3f}", f"{seconds / ours:.0f}"]


def main() -> int:
    parser = data_parser(__doc__)
    parser.add_argument("python", type=Path, help="has metric-learn, scikit-learn 1.7.2 and mlpack")
    parser.add_argument("--time-limit", type=float, default=600, help="for each peer's fit")
    arguments = parser.parse_args()
    late, lines = f"over {arguments.time_limit:.0f}", []
    for name in ("wine", "wdbc", "digits"):
        X, y = load(arguments.data, name)
        X = standardize(X)
        fit = run_peer(arguments.python, "metric-learn", X, y, arguments.time_limit)
        lines.append([name, *(against_metric_learn(X, y, fit) if fit else [late, "", "", "0"])])
    header = ["set", "metric-learn, s", "above the optimum", "ours to pass it, s", "times sooner"]
    print(markdown_table(header, lines), end="\n\n", flush=True)

    X, y = load(arguments.data, "letter")
    X, train, test = standardize(X), slice(16_000), slice(16_000, None)

    def accuracy(components: np.ndarray) -> str:
        Z = X @ components.T
        return f"{KNeighborsClassifier(3).fit(Z[train], y[train]).score(Z[test], y[test]):.2%}"

    seconds, result = timed(lambda: mr.solve(mr.problems.lmnn(X[train], y[train])))
    fit = run_peer(arguments.python, "mlpack", X[train], y[train], arguments.time_limit)
    letter = [
        ["Euclidean", "", accuracy(np.eye(X.shape[1]))],
        [
            "mlpack",
            *([f"{fit['seconds']:.1f}", accuracy(fit["components"])] if fit else [late, ""]),
        ],
        ["marginratio", f"{seconds:.1f}", accuracy(result.components)],
    ]
    print(markdown_table(["on letter", "seconds", "3-NN test accuracy"], letter))
    return int(min(float(line[-1]) for line in lines) < 20)


if __name__ == "__main__":
    sys.exit(main())
