"""Terms on M and hard constraints, and ADMM beside the factored method on smooth losses.

Times are CPU seconds on one thread, in units as in `benchmarks.scale`, at a gap of 1e-4.
It exits with 1 if a line misses its target. The last part needs the program csdp.
"""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import marginratio as mr
from marginratio import problems
from marginratio.problems import L1, Affine, AllPairs, Hard, Linear, Problem
from marginratio.problems.problem import beyond_conic, objective_of

from .common import cpu_timed, load, standardize
from .random_mixes import random_mix
from .soft import Line, run_parts, unit_seconds
from .tuples import draw_pairs

_EXPORTED_SEEDS = range(400)
_MOST_FOR_CSDP = 600  # Constraints. It factors a dense matrix with a row for each.
_CSDP_SOLVED, _CSDP_INFEASIBLE = 0, 2  # Its exit codes. The file's problem is its dual.


def scaled_set(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    X, y = load(folder, name)
    return standardize(X), y


def seconds_of(problem: Problem, solver: str = "auto") -> tuple[float, mr.Result]:
    """Return the time of a solve, which is infinite unless it is certified."""
    mr.solve(problem, solver, max_iter=45)  # This loads the kernels.
    seconds, result = cpu_timed(lambda: mr.solve(problem, solver, time_limit=120))
    return seconds if result.status == "optimal" else np.inf, result


def unit_line(folder: Path, name: str, problem: Problem, most: float) -> Line:
    unit, (seconds, result) = unit_seconds(folder), seconds_of(problem)
    figure = f"{seconds:.2f} s, {seconds / unit:.1f} units, {np.mean(result.metric == 0):.0%} zeros"
    return name, figure, f"{most} units", seconds <= most * unit


def sparsity(folder: Path) -> Iterator[Line]:
    X, y = scaled_set(folder, "spambase")
    pull, hinge = problems.lmnn(X, y).terms
    for weight in (100.0, 1000.0):
        problem = Problem(X, [pull, hinge, L1(weight)])
        yield unit_line(folder, f"LMNN with L1({weight:g}), spambase", problem, 20)


def hard(folder: Path) -> Iterator[Line]:
    X, y = scaled_set(folder, "wdbc")
    apart = Hard(AllPairs(y, "between", similar=False, margin=1.0))
    yield unit_line(folder, "hard margin, wdbc", Problem(X, [Linear(np.eye(30)), apart]), 2)
    X, y = scaled_set(folder, "letter")
    free, unbounded = seconds_of(lmnn := problems.lmnn(X, y))
    for share in (0.75, 0.5, 0.1):
        bound = Hard(Affine([np.eye(16)], [share * np.trace(unbounded.metric)]))
        seconds = seconds_of(Problem(X, [*lmnn.terms, bound]))[0]
        figure = f"{seconds / free:.1f} times ({seconds:.1f} and {free:.1f} s)"
        yield f"LMNN on letter, with {share:.0%} of its trace", figure, "3", seconds <= 3 * free


def admm(folder: Path) -> Iterator[Line]:
    (digits, labels), (X, y) = scaled_set(folder, "digits"), scaled_set(folder, "wdbc")
    pairs, similar = draw_pairs(y, 1000, 0)
    for name, problem, most in (
        ("ITML, digits", problems.itml(digits, *draw_pairs(labels, 1000, 0)), 10),
        ("soft LMNN, wdbc", problems.soft_lmnn(X, y), 10),
        ("logistic pairs, wdbc", problems.soft_pairs(X, pairs, similar), np.inf),
        ("MMC, wdbc", problems.mmc(X, pairs, similar), np.inf),
        ("LSML, wdbc", problems.lsml(X, np.hstack(np.split(pairs, 2))), np.inf),
    ):
        (own, result), other = seconds_of(problem, "admm"), seconds_of(problem, "factored")[0]
        figure = f"{own / other:.0f} times ({own:.2f} and {other:.3f} s), {result.iterations} steps"
        yield f"ADMM, {name}", figure, f"{most}" * (most < np.inf), own <= most * other


def _csdp_verdict(problem: Problem, path: Path) -> str:
    result = mr.solve(problem)
    mr.to_sdpa(problem, path)
    run = subprocess.run(["csdp", path], capture_output=True, text=True, check=False)
    if run.returncode not in (_CSDP_SOLVED, _CSDP_INFEASIBLE) or result.status == "inaccurate":
        return "left open by one of the two"
    if run.returncode == _CSDP_INFEASIBLE or result.status == "infeasible":
        agreed = run.returncode == _CSDP_INFEASIBLE and result.status == "infeasible"
        return "infeasible for both" if agreed else "disagree"
    primal, optimum = map(float, re.findall(r"(?:Primal|Dual) objective value: (\S+)", run.stdout))
    slack = 1e-6 * (1 + abs(optimum))  # CSDP's gap is relative to this sum.
    if abs(primal - optimum) > slack:  # It reports success, though its own two values differ.
        return "left open by one of the two"
    agreed = result.lower_bound - slack <= optimum <= result.objective + slack
    return "agree" if agreed else "disagree"


def csdp(_: Path) -> Iterator[Line]:
    verdicts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in _EXPORTED_SEEDS:
            try:
                problem = random_mix(seed).problem
            except ValueError:  # The builder refused the data.
                continue
            few = objective_of(problem).constraint_count <= _MOST_FOR_CSDP
            if few and not beyond_conic(problem):
                verdicts[_csdp_verdict(problem, Path(folder, "mix.dat-s"))] += 1
    figure = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    yield "CSDP on exported mixes", figure, "none disagree", not verdicts["disagree"]


if __name__ == "__main__":
    sys.exit(run_parts(__doc__, (sparsity, hard, admm, csdp)))
