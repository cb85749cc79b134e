"""Six solvers on the same frozen instances. It needs the program csdp, and Linux or macOS.

The exit code is 1 if interior point's lead over the outside solvers is under its target.
"""

import os
import shutil
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import marginratio as mr
from benchmarks.common import data_parser, load, markdown_table, standardize
from benchmarks.study.runners import DIGITS, NATIVE, OUTSIDE, native_seconds, outside_seconds
from marginratio.solvers.reports.profiles import plot_profile
from marginratio.solvers.solve import solve_quietly

SETS = (
    "fourclass,haberman,balance,liver,diabetes,cancer,ilpd,magic,heart,wine,australian,voting,"
    "german,wdbc"
)
BUILDERS = {"margin ratio": mr.problems.margin_ratio, "LMNN": mr.problems.lmnn}
TARGET_DIGITS, TARGET_LEAD = 6, 5.0


def measure(problem: mr.Problem, limit: float) -> pd.DataFrame:
    """Freeze a problem, and return the seconds by solver and tolerance, and its sizes."""
    frozen = mr.restrict(problem, solve_quietly(problem, "ipm", tol=1e-8))
    bound = solve_quietly(frozen, NATIVE["interior point"], tol=1e-11).lower_bound
    # The forks inherit the kernels that this loads, some of which depend on the tolerance.
    for solver, digits in product(NATIVE.values(), (DIGITS[0], DIGITS[-1])):
        solve_quietly(frozen, solver, tol=10.0**-digits, max_iter=300)
    times = {name: native_seconds(frozen, name, limit) for name in NATIVE}
    times |= {name: outside_seconds(frozen, name, limit, bound) for name in OUTSIDE}
    constraints = sum(len(term.rows) for term in frozen.terms if hasattr(term, "rows"))
    sizes = {"features": frozen.X.shape[1], "constraints": constraints}
    return pd.DataFrame(sizes | times, index=pd.Index(DIGITS, name="digits"))


def geometric_mean(values: pd.Series) -> float:
    return float(np.exp(np.log(values).mean()))


def summary(times: pd.DataFrame, limit: float) -> str:
    """Return the table of mean milliseconds, with a failure at the limit, solved and won."""
    cells = {}
    for digits, part in times.groupby("digits"):
        solved = np.isfinite(part)
        won = solved & part.eq(part.min(axis=1), axis=0)
        means = 1000 * part.clip(upper=limit).apply(geometric_mean)
        cells[f"1e-{digits}"] = [
            f"{means[name]:,.1f} / {solved[name].sum()} / {won[name].sum()}" for name in part
        ]
    table = pd.DataFrame(cells, index=times.columns)
    return markdown_table(["solver", *table.columns], table.itertuples())


def draw(times: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(10, 7), layout="constrained")
    for ax, (digits, part) in zip(figure.subplots(2, 2).flat, times.groupby("digits"), strict=True):
        plot_profile(part.to_dict("list"), ax).set_title(f"To 1e-{digits}")
        ax.get_legend().remove()
    figure.legend(ax.lines, times.columns, loc="outside lower center", ncols=len(times.columns))
    figure.savefig(path, dpi=100)


def main() -> int:
    parser = data_parser(__doc__)
    add = parser.add_argument
    add("--sets", default=SETS, help="(default: %(default)s)")
    add("--points", type=int, default=70, help="drawn from each set (default: %(default)s)")
    add("--limit", type=float, default=2.0, help="CPU seconds for a run (default: %(default)s)")
    add("--seed", type=int, default=0, help="draws the points (default: %(default)s)")
    add("--plot", type=Path, help="where to save the profiles")
    add("--csv", type=Path, help="where to save every time")
    given = parser.parse_args()
    if not shutil.which("csdp"):
        parser.error("csdp is not installed. Debian's package is coinor-csdp.")
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # For csdp

    measured = {}
    for name in given.sets.split(","):
        X, y = load(given.data, name)
        drawn = np.random.default_rng(given.seed).permutation(len(X))[: given.points]
        for kind, build in BUILDERS.items():
            with threadpool_limits(1):
                measured[name, kind] = measure(build(standardize(X[drawn]), y[drawn]), given.limit)
            print(f"{name}, {kind}\n{measured[name, kind].round(4).to_string()}", file=sys.stderr)
    everything = pd.concat(measured, names=["set", "problem"])
    times, sizes = everything[[*NATIVE, *OUTSIDE]], everything["constraints"]
    if given.csv:
        everything.to_csv(given.csv)
    if given.plot:
        draw(times, given.plot)
    print(f"{len(measured)} instances of {sizes.min():,} to {sizes.max():,} constraints.")
    print(f"Milliseconds / solved / won:\n\n{summary(times, given.limit)}\n")

    # An outside solver that fails counts as the limit, and interior point as infinitely slow.
    leads = times[list(OUTSIDE)].min(axis=1).clip(upper=given.limit) / times["interior point"]
    for digits, part in leads.groupby("digits"):
        lead = geometric_mean(part) if part.all() else 0.0
        print(
            f"At 1e-{digits} interior point is {lead:.1f} times as fast as the fastest outside "
            f"solver, from {part.min():.1f} to {part.max():.1f}."
        )
        if digits == TARGET_DIGITS:
            met = lead >= TARGET_LEAD
    print(f"The target of {TARGET_LEAD:g} at 1e-{TARGET_DIGITS} is {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
