"""Time awkward data beside a smooth twin of the same shape, which ought to take about as long.

Times are CPU seconds of builder and solve. It exits with 1 if a median ratio exceeds 3, or if a
run exceeds 10 or is not certified.
"""

import argparse
import sys
import warnings
from collections.abc import Callable

import numpy as np

import marginratio as mr

from .common import cpu_timed, markdown_table, standardize

Data = tuple[np.ndarray, np.ndarray]
Draw = Callable[[np.random.Generator, int], tuple[Data, Data]]  # The awkward set, and its twin
MOST_MEDIAN, MOST_RATIO = 3.0, 10.0


def _clouds(random: np.random.Generator, y: np.ndarray, noise: np.ndarray) -> Data:
    return random.normal(size=(y.max() + 1, noise.shape[1]))[y] + noise, y


def _jittered(random: np.random.Generator, X: np.ndarray, y: np.ndarray) -> tuple[Data, Data]:
    return (X, y), (X + 0.1 * random.normal(size=X.shape), y)


def categories(random: np.random.Generator, n: int) -> tuple[Data, Data]:
    y = random.integers(3, size=n)
    codes = [np.where(random.random(n) < 0.4, y, random.integers(5, size=n)) for _ in range(5)]
    return _jittered(random, np.hstack(np.eye(5)[codes]), y)


def counts(random: np.random.Generator, n: int) -> tuple[Data, Data]:
    y = random.integers(3, size=n)
    return _jittered(random, random.poisson(random.gamma(2, 0.5, (3, 8))[y]).astype(float), y)


def heavy_tails(random: np.random.Generator, n: int) -> tuple[Data, Data]:
    y = random.integers(4, size=n)
    centres = 3 * random.normal(size=(4, 3))[y]
    return (centres + random.standard_cauchy((n, 3)), y), (centres + random.normal(size=(n, 3)), y)


def distant_groups(random: np.random.Generator, n: int) -> tuple[Data, Data]:
    X, y = _clouds(random, random.integers(3, size=n), random.normal(size=(n, 8)))
    apart = random.normal(size=(4, 8))[random.integers(4, size=n)]
    return (X + 100 * apart, y), (X + apart, y)


def tiny_classes(random: np.random.Generator, n: int) -> tuple[Data, Data]:
    noise = random.normal(size=(n, 8))
    return _clouds(random, np.arange(n) // 4, noise), _clouds(random, np.arange(n) % 4, noise)


def dominant_class(random: np.random.Generator, n: int) -> tuple[Data, Data]:
    noise, y = random.normal(size=(n, 8)), random.choice(3, n, p=[0.96, 0.02, 0.02])
    centres = random.normal(size=(3, 8))
    return (centres[y] + noise, y), (centres[np.arange(n) % 3] + noise, np.arange(n) % 3)


KINDS: dict[str, Draw] = {
    draw.__name__: draw
    for draw in (categories, counts, heavy_tails, distant_groups, tiny_classes, dominant_class)
}
BUILDERS = ("margin_ratio", "lmnn", "soft_lmnn")


def seconds(builder: str, data: Data) -> float:
    """Return the time to a certificate, or infinity if there is none within 10 seconds."""
    build, (X, y) = getattr(mr.problems, builder), data
    taken, result = cpu_timed(lambda: mr.solve(build(standardize(X), y), time_limit=10))
    return taken if result.status == "optimal" else np.inf


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--builders", nargs="+", choices=BUILDERS, default=BUILDERS)
    parser.add_argument("--points", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    arguments, missed = parser.parse_args(), False
    warnings.simplefilter("ignore")
    print(markdown_table(["kind", "builder", "seconds", "twin", "median ratio", "worst"], []))
    for builder in arguments.builders:
        seconds(builder, categories(np.random.default_rng(0), 100)[1])  # Loads the kernels
        for kind in arguments.kinds:
            seeds = range(arguments.first, arguments.first + arguments.seeds)
            drawn = (KINDS[kind](np.random.default_rng(seed), arguments.points) for seed in seeds)
            times = np.array([[seconds(builder, data) for data in pair] for pair in drawn])
            ratios = times[:, 0] / times[:, 1]
            figures = *np.median(times, axis=0), np.median(ratios), ratios.max()
            missed |= not (figures[2] <= MOST_MEDIAN and figures[3] <= MOST_RATIO)
            missed |= not np.isfinite(times).all()
            print(f"| {kind} | {builder} |", *(f"{each:.2f} |" for each in figures), flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
