"""Certify large problems, in units of a brute-force nearest-neighbour search of letter."""

import multiprocessing
import resource
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

import marginratio as mr

from .common import data_parser, load, markdown_table, standardize, timed

BUILDERS = {
    "margin ratio": mr.problems.margin_ratio,
    "LMNN": mr.problems.lmnn,
    "LMML": mr.problems.lmml,
    "transfer": mr.problems.transfer,
    "intra": partial(mr.problems.margin_ratio, dispersion="intra"),
    "tail 0.5": partial(mr.problems.margin_ratio, tail=0.5),
}
TARGETS = {
    "letter": (3, 3),
    "magic": (3, 3),
    "satimage": (6, 3),
    "digits": (10, 3),
    "spambase": (20, 20),
    "musk": (15, 15),
    "semeion": (60, 60),
    "shuttle": (30, 30),
}
MAIN = ("margin ratio", "LMNN")


class Line(NamedTuple):
    data: str
    problem: str
    solver: str = "auto"
    target: float | None = None


LINES = [
    *(Line(s, k, target=t) for s, pair in TARGETS.items() for k, t in zip(MAIN, pair, strict=True)),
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


def measure(folder: Path, line: Line, time_limit: float) -> list:
    """Run one line, in a process of its own so that the peak memory is its own."""
    name, _, rows = line.data.partition("-")
    X, y = synthetic(int(rows)) if rows else load(folder, name)
    X, build = standardize(X), BUILDERS[line.problem]
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        few = np.random.default_rng(0).permutation(len(X))[:100]
        for columns in (4, 24):  # Both routes of "auto", so that every kernel is loaded
            mr.solve(build(X[few, :columns], y[few]), line.solver, max_iter=100)
        seconds, result = timed(lambda: mr.solve(build(X, y), line.solver, time_limit=time_limit))
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return [X.shape, seconds, megabytes, result.status, result.gap, result.objective]


def unit_seconds(folder: Path) -> float:
    X = standardize(load(folder, "letter")[0])
    search = NearestNeighbors(n_neighbors=3, algorithm="brute")
    with threadpool_limits(1):
        return min(timed(lambda: search.fit(X).kneighbors(X))[0] for _ in range(2))


def main() -> int:
    parser = data_parser(__doc__)
    parser.add_argument("--sets", nargs="+", help="run only the lines of these sets")
    parser.add_argument("--time-limit", type=float, default=300)
    arguments = parser.parse_args()
    missed = False
    header = ["set", "problem", "solver", "seconds", "unit, s", "units", "target", "MB"]
    header += ["objective", "status"]
    print(markdown_table(header, []))
    for line in LINES:
        if arguments.sets and line.data.partition("-")[0] not in arguments.sets:
            continue
        unit = unit_seconds(arguments.data)  # Beside each line, as a machine's speed drifts
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            job = pool.submit(measure, arguments.data, line, arguments.time_limit)
            (n, p), seconds, megabytes, status, gap, objective = job.result()
        missed |= status != "optimal" or seconds / unit > (line.target or np.inf) or megabytes > 1e3
        cells = [
            f"{line.data.partition('-')[0]}, {n:,} x {p}",
            line.problem,
            line.solver,
            *(f"{seconds:.1f}", f"{unit:.2f}", f"{seconds / unit:.1f}"),
            *(line.target or "", f"{megabytes:.0f}"),
            f"{objective:.6g}",
            status if status == "optimal" else f"{status}, gap {gap:.0e}",
        ]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
