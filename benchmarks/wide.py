"""Certify wide problems by ADMM, beside the factored method; or time two threads against one."""

import multiprocessing
import resource
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import marginratio as mr

from .common import cpu_timed, data_parser, load, markdown_table, standardize, timed
from .scale import synthetic, unit_seconds

BUILDERS = {"margin ratio": mr.problems.margin_ratio, "LMNN": mr.problems.lmnn}
# The tolerance, and the target in the units of benchmarks.scale
ADMM_LINES = {"digits": (1e-4, 20), "musk": (1e-4, 40), "semeion": (1e-3, 100)}
THREAD_LINES, THREAD_TARGET = {"semeion": 1e-3, "synthetic": 1e-4}, 1.5
MOST_MEGABYTES = 1000


def loaded(folder: Path, name: str, problem: str, solver: str) -> mr.Problem:
    """Return a problem, once a small one of its kind has loaded the solver's kernels."""
    X, y = synthetic(200_000) if name == "synthetic" else load(folder, name)
    X, step = standardize(X), len(X) // 150
    with warnings.catch_warnings(action="ignore"):
        for tol in (1e-2, 1e-9):  # Both precisions
            few = BUILDERS[problem](X[::step, :40], y[::step])
            mr.solve(few, solver, tol=tol, max_iter=40)
    return BUILDERS[problem](X, y)


def measure(folder: Path, name: str, problem: str, solver: str) -> tuple[float, float, mr.Result]:
    """Return a line's CPU seconds, peak megabytes and result, in a process of its own."""
    built = loaded(folder, name, problem, solver)
    seconds, result = cpu_timed(lambda: mr.solve(built, solver, tol=ADMM_LINES[name][0]))
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, result


def admm_line(folder: Path, name: str, problem: str) -> tuple[list[object], bool]:
    unit, target = unit_seconds(folder), ADMM_LINES[name][1]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, megabytes, admm = pool.submit(measure, folder, name, problem, "admm").result()
        other_seconds, _, other = pool.submit(measure, folder, name, problem, "factored").result()
    agree = max(admm.lower_bound, other.lower_bound) <= min(admm.objective, other.objective)
    cells: list[object] = [name, problem, f"{seconds:.1f}", f"{unit:.2f}", f"{seconds / unit:.1f}"]
    cells += [target, f"{megabytes:.0f}", admm.iterations, f"{admm.gap:.1e}"]
    cells += [f"{other_seconds:.1f}", "yes" if agree else "no"]
    met = admm.status == other.status == "optimal" and seconds <= target * unit
    return cells, met and agree and megabytes <= MOST_MEGABYTES


def thread_line(folder: Path, name: str, problem: str) -> tuple[list[object], bool]:
    built, tol = loaded(folder, name, problem, "auto"), THREAD_LINES[name]
    (one, first), (two, second) = (
        timed(partial(mr.solve, built, tol=tol, n_jobs=k)) for k in (1, 2)
    )
    cells: list[object] = [name, problem, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}"]
    return cells, first.status == second.status == "optimal" and one / two >= THREAD_TARGET


def main() -> int:
    parser = data_parser(__doc__)
    parser.add_argument("--threads", action="store_true", help="this needs two idle cores")
    parser.add_argument("--sets", nargs="+", help="run only the lines of these sets")
    arguments = parser.parse_args()
    if arguments.threads:
        run, names = thread_line, list(THREAD_LINES)
        header = ["one thread, s", "two threads, s", "gain"]
    else:
        run, names = admm_line, list(ADMM_LINES)
        header = ["CPU s", "unit, s", "units", "target", "MB", "iterations", "gap"]
        header += ["factored, CPU s", "intervals meet"]
    print(markdown_table(["set", "problem", *header], []))
    missed = False
    for name in names:
        for problem in BUILDERS if name in (arguments.sets or names) else ():
            cells, met = run(arguments.data, name, problem)
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)
            missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
