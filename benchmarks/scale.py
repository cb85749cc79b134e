"""Certify large problems, in units of a brute-force nearest-neighbour search of letter.

Each line runs on six variants of its data, and all times are CPU seconds.
"""

import multiprocessing
import resource
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

import marginratio as mr

from .common import cpu_timed, data_parser, load, markdown_table, standardize, variants

BUILDERS = {
    "margin ratio": mr.problems.margin_ratio,
    "LMNN": mr.problems.lmnn,
    "LMML": mr.problems.lmml,
    "transfer": mr.problems.transfer,
    "intra": partial(mr.problems.margin_ratio, dispersion="intra"),
    "tail 0.5": partial(mr.problems.margin_ratio, tail=0.5),
}
# Units for the slowest variant, which may also take at most STEADINESS times the median.
TARGETS = {
    "letter": (2, 2),
    "magic": (3, 3),
    "satimage": (3, 3),
    "digits": (10, 3),
    "spambase": (8, 8),
    "musk": (15, 15),
    "semeion": (60, 60),
    "shuttle": (30, 8),
}
STEADINESS = 2
MAIN = ("margin ratio", "LMNN")


class Line(NamedTuple):
    data: str
    problem: str
    solver: str = "auto"
    target: float | None = None


LINES = [
    *(Line(s, k, target=t) for s, pair in TARGETS.items() for k, t in zip(MAIN, pair, strict=True)),
    Line("musk-200", "margin ratio", target=15),
    Line("banking77-10", "LMML", target=3),
    *(Line(s, k, "admm", 10) for s in ("letter", "magic") for k in MAIN),
    *(Line("magic", k, target=10) for k in BUILDERS if k not in MAIN),
    *(Line(f"synthetic-{n}", k) for k in MAIN for n in (20_000, 200_000)),
]


def synthetic(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return ten overlapping Gaussian classes in 16 dimensions, of which half carry the signal."""
    rng = np.random.default_rng(0)
    centres = np.hstack([1.5 * rng.normal(size=(10, 8)), np.zeros((10, 8))])
    mixing = np.eye(16) + 0.2 * rng.normal(size=(16, 16))
    y = rng.integers(10, size=n)
    return (centres[y] + rng.normal(size=(n, 16))) @ mixing, y


def data_of(folder: Path, data: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a set. After a dash comes its number of points, or for banking77 that of a class."""
    name, _, count = data.partition("-")
    if name == "banking77":  # Embeddings of length 1, which are used as they are
        with np.load(folder / "banking77.npz") as arrays:
            X, y = arrays["X"], arrays["y"]
        first = np.sort(np.concatenate([np.flatnonzero(y == k)[: int(count)] for k in set(y)]))
        return X[first].astype(float), y[first]
    X, y = synthetic(int(count)) if name == "synthetic" else load(folder, name)
    if count and name != "synthetic":
        points = np.random.default_rng(0).permutation(len(X))[: int(count)]
        X, y = X[points], y[points]
    return standardize(X), y


def measure(folder: Path, line: Line, count: int, time_limit: float) -> list:
    """Run one line, in a process of its own so that the peak memory is its own."""
    (X, y), build, runs = data_of(folder, line.data), BUILDERS[line.problem], []
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        few = np.random.default_rng(0).permutation(len(X))[:100]
        for columns in (4, 24):  # Both routes of "auto", so that every kernel is loaded
            mr.solve(build(X[few, :columns], y[few]), line.solver, max_iter=100)
        for form in islice(variants(X, y), count):
            seconds, result = cpu_timed(
                lambda form=form: mr.solve(build(*form), line.solver, time_limit=time_limit)
            )
            runs.append((seconds, result.gap, result.status == "optimal", result.objective))
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return [X.shape, megabytes, *zip(*runs, strict=True)]


def unit_seconds(folder: Path) -> float:
    X = standardize(load(folder, "letter")[0])
    search = NearestNeighbors(n_neighbors=3, algorithm="brute")
    with threadpool_limits(1):
        return cpu_timed(lambda: search.fit(X).kneighbors(X))[0]


def main() -> int:
    parser = data_parser(__doc__)
    sets = list(dict.fromkeys(line.data for line in LINES))
    parser.add_argument("--sets", nargs="+", choices=sets, default=sets)
    parser.add_argument("--problems", nargs="+", choices=BUILDERS, default=list(BUILDERS))
    parser.add_argument("--solvers", nargs="+", default=["auto", "admm"])
    parser.add_argument("--variants", type=int, choices=range(1, 7), default=6)
    parser.add_argument("--time-limit", type=float, default=300)
    arguments = parser.parse_args()
    missed = False
    header = ["set", "problem", "solver", "variants", "median, s", "slowest, s", "unit, s"]
    header += ["slowest, units", "target", "MB", "objective", "status"]
    print(markdown_table(header, []))
    for line in LINES:
        wanted = line.problem in arguments.problems and line.solver in arguments.solvers
        if not wanted or line.data not in arguments.sets:
            continue
        unit = unit_seconds(arguments.data)  # Beside each line, as a machine's speed drifts
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            request = arguments.data, line, arguments.variants, arguments.time_limit
            job = pool.submit(measure, *request)
            (n, p), megabytes, seconds, gaps, optimal, objectives = job.result()
        allowed = min(unit * (line.target or np.inf), STEADINESS * median(seconds))
        missed |= not all(optimal) or max(seconds) > allowed or megabytes > 1e3
        cells = [
            *(
                f"{line.data.partition('-')[0]}, {n:,} x {p}",
                line.problem,
                line.solver,
                len(seconds),
            ),
            *(f"{median(seconds):.1f}", f"{max(seconds):.1f}"),
            *(f"{unit:.2f}", f"{max(seconds) / unit:.1f}", line.target or ""),
            *(f"{megabytes:.0f}", f"{objectives[0]:.6g}"),
            "optimal" if all(optimal) else f"gap {max(gaps):.0e}",
        ]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
