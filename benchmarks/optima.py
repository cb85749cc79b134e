"""Check the native solvers against a file of known optima, with columns problem, set, optimum."""

import sys
from pathlib import Path

import pandas as pd

import marginratio as mr

from .common import data_parser, load, markdown_table, standardize

ROUNDING = 1e-7


def main() -> int:
    parser = data_parser(__doc__)
    parser.add_argument("optima", type=Path, help="each value within 1e-6 of the true optimum")
    parser.add_argument("--most-rows", type=int, default=1000)
    arguments = parser.parse_args()
    runs = [("admm", 1e-4), ("admm", 1e-6), ("ipm", 1e-6)]
    rows, failed = [], False
    for kind, name, optimum in pd.read_csv(arguments.optima).itertuples(index=False):
        X, y = load(arguments.data, name)
        if len(X) > arguments.most_rows:
            continue
        X = standardize(X)
        if kind == "lmnn":
            problem = mr.problems.lmnn(X, y)
        else:
            problem = mr.problems.margin_ratio(X, y, dispersion=kind)
        rows.append([kind, name])
        for solver, tol in runs:
            result = mr.solve(problem, solver, tol=tol)
            agrees = (
                result.status == "optimal"
                and abs(result.objective - optimum) <= (tol + ROUNDING) * optimum
                and result.lower_bound <= (1 + ROUNDING) * optimum
            )
            failed |= not agrees
            rows[-1].append(f"{result.timings['total']:.2f} s" + " FAILED" * (not agrees))
    print(
        markdown_table(["problem", "set", *(f"{solver} to {tol:g}" for solver, tol in runs)], rows)
    )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
