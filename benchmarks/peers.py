"""Beside metric-learn 0.7.0 and mlpack, which run in an environment of their own."""

import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

import marginratio as mr

from .common import data_parser, load, markdown_table, standardize, timed
from .soft import cpu_seconds
from .tuples import auc, draw_pairs, lengths

SETS = ("wine", "wdbc", "digits")


def run_peer(python: Path, peer: str, limit: float, **arrays: np.ndarray) -> dict | None:
    """Return what the peer saved, or None if it is not done within `limit` seconds."""
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "data.npz"), Path(folder, "fit.npz")
        np.savez(source, **arrays)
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


def compare_lmnn(arguments: Namespace) -> bool:
    """Print LMNN's tables, and return whether ours is always 20 times sooner."""

    def peer_fit(peer: str, X: np.ndarray, y: np.ndarray) -> dict | None:
        codes = np.unique(y, return_inverse=True)[1]
        return run_peer(arguments.python, peer, arguments.time_limit, X=X, y=codes)

    late, lines = f"over {arguments.time_limit:.0f}", []
    for name in SETS:
        X, y = load(arguments.data, name)
        X = standardize(X)
        fit = peer_fit("metric-learn", X, y)
        lines.append([name, *(against_metric_learn(X, y, fit) if fit else [late, "", "", "0"])])
    header = ["set", "metric-learn, s", "above the optimum", "ours to pass it, s", "times sooner"]
    print(markdown_table(header, lines), end="\n\n", flush=True)

    X, y = load(arguments.data, "letter")
    X, train, test = standardize(X), slice(16_000), slice(16_000, None)

    def accuracy(components: np.ndarray) -> str:
        Z = X @ components.T
        return f"{KNeighborsClassifier(3).fit(Z[train], y[train]).score(Z[test], y[test]):.2%}"

    seconds, result = timed(lambda: mr.solve(mr.problems.lmnn(X[train], y[train])))
    fit = peer_fit("mlpack", X[train], y[train])
    letter = [
        ["Euclidean", "", accuracy(np.eye(X.shape[1]))],
        [
            "mlpack",
            *([f"{fit['seconds']:.1f}", accuracy(fit["components"])] if fit else [late, ""]),
        ],
        ["marginratio", f"{seconds:.1f}", accuracy(result.components)],
    ]
    print(markdown_table(["on letter", "seconds", "3-NN test accuracy"], letter), end="\n\n")
    return min(float(line[-1]) for line in lines) >= 20


def against_tuple_learner(arguments: Namespace, name: str, peer: str) -> list:
    """Fit both on the same tuples, and time ours, builder included, until it passes the peer."""
    X, y = load(arguments.data, name)
    X, X_test, y, y_test = train_test_split(standardize(X), y, stratify=y, random_state=0)
    count = 20 * len(set(y)) ** 2  # metric-learn's own default
    (pairs, similar), (test_pairs, truth) = draw_pairs(y, count, 0), draw_pairs(y_test, 5000, 1)
    if peer == "LSML":
        given = {"tuples": np.hstack(np.split(pairs, 2))}
        # metric-learn divides the weights by their sum.
        build = partial(mr.problems.lsml, X, given["tuples"], weights=np.full(count, 1 / count))
    else:
        given = {"tuples": pairs, "similar": similar}
        build = partial(getattr(mr.problems, peer.lower()), X, pairs, similar)
    problem = build()
    if peer == "ITML":
        given["bounds"] = np.array(problem.parameters["bounds"])
    fit = run_peer(arguments.python, peer, arguments.time_limit, X=X, **given)
    if fit is None:
        raise TimeoutError(f"metric-learn's {peer} needs a longer --time-limit on {name}.")
    metric = fit["components"].T @ fit["components"]
    if peer == "MMC":  # Its scale is arbitrary, so take the best.
        rho = lengths(X @ fit["components"].T, pairs) ** 2
        metric /= np.sqrt(rho[similar == 1].mean()) * np.sqrt(rho[similar == -1]).mean()
    theirs, best = problem.objective(metric), mr.solve(problem, tol=1e-8)

    def overtake() -> None:
        mr.solve(build(), tol=1e-8, callback=lambda record, _: record["objective"] <= theirs)

    ours, seconds = min(cpu_seconds(overtake) for _ in range(3)), float(fit["seconds"])
    maps = np.eye(X.shape[1]), fit["components"], best.components
    scores = [f"{auc(X_test @ L.T, test_pairs, truth):.3f}" for L in maps]
    return [name, peer, seconds, theirs / best.objective - 1, ours, seconds / ours, *scores]


def compare_tuple_learners(arguments: Namespace) -> bool:
    """Print the table, and return whether ours is never worse, and 10 times sooner on the whole."""
    lines = [
        against_tuple_learner(arguments, name, peer)
        for peer in ("ITML", "MMC", "LSML")
        for name in SETS
    ]
    header = ["set", "learner", "metric-learn, s", "above the optimum", "ours to pass it, s"]
    header += ["times sooner", "AUC: Euclidean", "metric-learn", "ours"]
    forms = "", "", ".3f", ".3%", ".4f", ".0f", "", "", ""
    print(markdown_table(header, [list(map(format, line, forms)) for line in lines]))
    mean = geometric_mean(line[5] for line in lines)
    print(f"\nAs a geometric mean, ours passes it {mean:.0f} times sooner.")
    return mean >= 10 and min(line[3] for line in lines) >= -1e-8


def main() -> int:
    comparisons = {"lmnn": compare_lmnn, "tuples": compare_tuple_learners}
    parser = data_parser(__doc__)
    parser.add_argument("python", type=Path, help="has metric-learn, scikit-learn 1.7.2 and mlpack")
    parser.add_argument("--time-limit", type=float, default=600, help="for each peer's fit")
    parser.add_argument("--only", choices=comparisons, help="run one group of tables")
    arguments = parser.parse_args()
    names = [arguments.only] if arguments.only else comparisons
    return int(not all([comparisons[name](arguments) for name in names]))


if __name__ == "__main__":
    sys.exit(main())
