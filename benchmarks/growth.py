"""How the native solvers' time grows with rows and features, and the plot of gap against time."""

import argparse
import warnings
from pathlib import Path

import numpy as np
from sklearn.datasets import load_iris

import marginratio as mr

from .common import markdown_table, standardize

SHAPES = [(n, 8) for n in (30, 300, 3000, 30_000)] + [(500, p) for p in (4, 16, 24, 32, 64)]
RUNS = [(solver, tol) for tol in (1e-4, 1e-6) for solver in ("admm", "ipm", "auto")]
TIME_LIMIT = 10


def gaussian_classes(n: int, p: int) -> mr.Problem:
    rng = np.random.default_rng(0)
    y = np.arange(n) % 3
    return mr.problems.margin_ratio(rng.normal(size=(n, p)) + 2 * np.eye(3, p)[y], y)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, help="where to save the plot, on iris")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", mr.ConvergenceWarning)
    if arguments.plot:
        X, y = load_iris(return_X_y=True)
        looped = mr.solvers.Cvxpy("CLARABEL", working_set=True)
        solvers = ["admm", "ipm", looped, "clarabel", "scs", "admm-published"]
        problem = mr.problems.margin_ratio(standardize(X), y)
        axes = mr.compare(problem, solvers, tol=1e-7, time_limit=TIME_LIMIT).plot()
        axes.set_title("Margin ratio on iris, to 1e-7")
        axes.figure.savefig(arguments.plot, dpi=110)
    lines = []
    for n, p in SHAPES:
        problem = gaussian_classes(n, p)
        results = [mr.solve(problem, name, tol=tol, time_limit=TIME_LIMIT) for name, tol in RUNS]
        times = [
            f"{r.timings['total']:.2f}" if r.status == "optimal" else f"gap {r.gap:.0e}"
            for r in results
        ]
        lines.append([f"{n:,} x {p}", *times])
    print(markdown_table(["rows x features", *(f"{name}, {tol:.0e}" for name, tol in RUNS)], lines))


if __name__ == "__main__":
    main()
