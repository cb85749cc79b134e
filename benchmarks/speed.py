"""Time builder plus solve to one certified tolerance: the native solvers against general ones."""

import multiprocessing
import sys
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from statistics import geometric_mean, median

import numpy as np
from threadpoolctl import threadpool_limits

import marginratio as mr

from .common import data_parser, load, markdown_table, standardize, timed

SETS = ("haberman", "heart", "fourclass", "diabetes")
CAP_SECONDS = 300.0
REPEATS = 5
Build = Callable[[], mr.Problem]


def sixty_percent(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = np.random.default_rng(0).permutation(len(X))[: int(0.6 * len(X))]
    return standardize(X[rows]), y[rows]


def median_seconds(build: Build, solver: object, tol: float) -> float:
    """Return the median time of certified solves, after one that compiles and imports."""
    runs = [timed(lambda: mr.solve(build(), solver, tol=tol)) for _ in range(1 + REPEATS)]
    if any(result.status != "optimal" for _, result in runs):
        raise RuntimeError(f"{solver} did not certify {build()}")
    return median(seconds for seconds, _ in runs[1:])


def _baseline(build: Build, solver: str, tol: float, pipe: Connection) -> None:
    mr.solve(mr.problems.margin_ratio([[0, 1], [1, 0], [3, 3], [4, 2]], [0, 0, 1, 1]), solver)
    pipe.send("warm")
    with threadpool_limits(1):
        seconds, result = timed(lambda: mr.solve(build(), solver, tol=tol))
    pipe.send(seconds if result.status == "optimal" else np.inf)


def baseline_seconds(build: Build, solver: str, tol: float, cap: float) -> float:
    """Return a full-model solver's time, or inf if it has no certificate within `cap` seconds.

    It runs in a process of its own, as SCS's time limit leaves out its set-up.
    """
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_baseline, args=(build, solver, tol, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        return ours.recv() if ours.poll(cap) else np.inf
    finally:
        process.kill()
        process.join()


def full_model(build: Build, tol: float) -> tuple[float, list[str]]:
    """Return the faster of Clarabel and SCS, and both as text. SCS stops once it has lost."""
    clarabel = min(baseline_seconds(build, "clarabel", tol, CAP_SECONDS), CAP_SECONDS)
    scs = baseline_seconds(build, "scs", tol, clarabel)
    return min(clarabel, scs), [f"{clarabel:.2f}", f"{scs:.2f}" if scs < clarabel else "slower"]


def main() -> int:
    parser = data_parser(__doc__)
    parser.add_argument("--sets", nargs="+", default=SETS)
    arguments = parser.parse_args()
    builds: dict[str, Build] = {}
    for name in arguments.sets:
        X, y = sixty_percent(*load(arguments.data, name))
        for label, c in (("1", 1.0), ("n/2", None)):
            builds[f"{name}, {len(X)} x {X.shape[1]}, c = {label}"] = partial(
                mr.problems.margin_ratio, X, y, c=c
            )

    looped = mr.solvers.Cvxpy("CLARABEL", working_set=True)
    rows: dict[str, list[list[str]]] = {"admm": [], "auto": []}
    gains: dict[str, list[float]] = {"admm": [], "auto": [], "looped": []}
    for label, build in builds.items():
        for solver, tol in (("admm", 1e-4), ("auto", 1e-6)):
            general, cells = full_model(build, tol)
            with threadpool_limits(1):
                ours = median_seconds(build, solver, tol)
                gains[solver].append(general / ours)
                cells += [f"{ours:.4f}", f"{general / ours:,.0f}"]
                if solver == "auto":
                    fair = median_seconds(build, looped, tol)
                    gains["looped"].append(fair / ours)
                    cells += [f"{fair:.3f}", f"{fair / ours:.1f}"]
            rows[solver].append([label, *cells])
            print(solver, *rows[solver][-1], file=sys.stderr, flush=True)

    header = ["problem", "Clarabel", "SCS"]
    print("Seconds to 1e-4\n")
    print(markdown_table([*header, '"admm"', "speed-up"], rows["admm"]))
    print("\nSeconds to 1e-6\n")
    fair_header = ["Clarabel in the loop", "speed-up over it"]
    print(markdown_table([*header, '"auto"', "speed-up", *fair_header], rows["auto"]))
    targets = [
        ('"admm", geometric mean', geometric_mean(gains["admm"]), 100),
        ('"admm", least', min(gains["admm"]), 10),
        ('"auto", geometric mean', geometric_mean(gains["auto"]), 300),
        ('"auto" over Clarabel in the loop, geometric mean', geometric_mean(gains["looped"]), 10),
    ]
    print()
    print(
        markdown_table(
            ["speed-up", "measured", "target"], [(a, f"{b:.1f}", c) for a, b, c in targets]
        )
    )
    return int(any(measured < target for _, measured, target in targets))


if __name__ == "__main__":
    sys.exit(main())
