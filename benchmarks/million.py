"""Certify tables that are resampled to as many as a million points.

Times on one thread are CPU seconds, in units as in `benchmarks.scale`, and include the builder.
It exits with 1 if a line misses its target.
"""

import sys
import warnings
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

import marginratio as mr

from .common import load, standardize, variants
from .scale import BUILDERS, MAIN
from .soft import Line, in_own_process, run_parts, unit_seconds, usage

SETS = ("letter", "magic")
COUNTS = (10_000, 30_000, 100_000, 200_000, 1_000_000)
PLOT = Path("time-against-points.png")
MOST_MEGABYTES = 3000
SHUFFLED = 3  # The variant with its points shuffled and its classes renumbered


class Run(NamedTuple):
    seconds: float
    wall: float
    megabytes: float
    gap: float


def resampled(folder: Path, name: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return points drawn from the z-scored set, each with Gaussian noise of deviation 0.2."""
    (X, y), rng = load(folder, name), np.random.default_rng(0)
    pick = rng.integers(len(X), size=count)
    return standardize(X)[pick] + 0.2 * rng.normal(size=(count, X.shape[1])), y[pick]


def _run_here(folder: Path, name: str, problem: str, count: int, variant: int, n_jobs: int) -> Run:
    warnings.simplefilter("ignore")
    build, results = BUILDERS[problem], []
    for few in (300, 12_000):  # These load the kernels, of the scans that skip too.
        mr.solve(build(*resampled(folder, name, few)), max_iter=60)
    X, y = next(islice(variants(*resampled(folder, name, count)), variant, None))
    cost = usage(lambda: results.append(mr.solve(build(X, y), n_jobs=n_jobs, time_limit=3600)))
    return Run(*cost, results[0].gap)


@cache
def run(folder: Path, name: str, problem: str, count: int, variant: int, n_jobs: int) -> Run:
    return in_own_process(_run_here, folder, name, problem, count, variant, n_jobs)


def line(folder: Path, name: str, problem: str, count: int, most: int, variant: int = 0) -> Line:
    unit, found = unit_seconds(folder), run(folder, name, problem, count, variant, 1)
    figure = f"{found.seconds:.1f} s, {found.seconds / unit:.1f} units, {found.megabytes:.0f} MB"
    met = found.seconds <= most * unit and found.megabytes < MOST_MEGABYTES and found.gap <= 1e-4
    what = f"{problem}, {name} at {count:,}" + ", shuffled" * bool(variant)
    return what, f"{figure}, gap {found.gap:.0e}", f"{most} units, {MOST_MEGABYTES} MB", met


def medium(folder: Path) -> Iterator[Line]:
    for name in SETS:
        for problem in MAIN:
            yield from (line(folder, name, problem, 200_000, 12, k) for k in (0, SHUFFLED))


def large(folder: Path) -> Iterator[Line]:
    yield from (line(folder, name, "LMNN", 1_000_000, 100) for name in SETS)
    yield line(folder, "magic", "margin ratio", 1_000_000, 150)


def shuffled(folder: Path) -> Iterator[Line]:
    yield from (line(folder, name, "LMNN", 1_000_000, 100, SHUFFLED) for name in SETS)
    yield line(folder, "magic", "margin ratio", 1_000_000, 150, SHUFFLED)


def growth(folder: Path) -> Iterator[Line]:
    """Also draw the plot, in the working folder."""
    from matplotlib.figure import Figure

    axes = Figure(figsize=(6, 4), layout="constrained").subplots()
    for name, problem in (("letter", "LMNN"), ("magic", "LMNN"), ("magic", "margin ratio")):
        seconds = {n: run(folder, name, problem, n, 0, 1).seconds for n in COUNTS}
        axes.loglog(COUNTS, list(seconds.values()), "o-", label=f"{problem}, {name}")
        if problem == "LMNN":
            ratio = seconds[1_000_000] / seconds[100_000]
            yield f"LMNN, {name}, from 100,000 points", f"{ratio:.0f} times", "25", ratio <= 25
    ends = np.array([COUNTS[0], COUNTS[-1]])
    for power, label in ((1, "linear"), (2, "quadratic")):
        style = {"color": "grey", "linewidth": 1, "linestyle": ["--", ":"][power - 1]}
        axes.loglog(ends, seconds[ends[0]] * (ends / ends[0]) ** power, label=label, **style)
    axes.set(xlabel="points", ylabel="CPU seconds to a certified gap of 1e-4", ylim=(None, 1000))
    axes.legend()
    axes.figure.savefig(PLOT, dpi=110)


def threads(folder: Path) -> Iterator[Line]:
    one, two = (run(folder, "letter", "LMNN", 1_000_000, 0, k).wall for k in (1, 2))
    figure = f"{one / two:.2f} times ({one:.0f} and {two:.0f} s on the clock)"
    yield "LMNN, letter at 1,000,000, on two threads", figure, "1.6", one >= 1.6 * two


if __name__ == "__main__":
    sys.exit(run_parts(__doc__, (medium, large, growth, threads, shuffled)))
