"""Halve and double each setting of the loop and its solvers, and count what that changes.

Counts are shown beside CPU time because they do not depend on the machine. Each figure is a
geometric mean over the suite, relative to the settings as they are.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from unittest.mock import patch

import numpy as np

import marginratio as mr
from marginratio.solvers.driver.loop import DRIVER
from marginratio.solvers.models import settings as loop
from marginratio.solvers.models.settings import DESCENT, INTERIOR, PENALTY

from .common import cpu_timed, data_parser, load, markdown_table, standardize, variants

SETTINGS = {
    type(each).__name__.removesuffix("Settings").lower(): each
    for each in (
        *(loop.TRUST, loop.THINNING, loop.BUDGET, loop.SCALING, loop.START, loop.SMOOTH_ROWS),
        *(INTERIOR, DESCENT, PENALTY, loop.SMOOTH, DRIVER),
    )
}
# Sets, and how many of their points. None is among the held-out sets of `benchmarks.speed`.
SUITES = {
    "narrow": {"haberman": 183, "heart": 162, "australian": 414, "magic": 3000, "shuttle": 3000},
    "wide": {"wdbc": 569, "german": 500, "satimage": 1000, "digits": 400, "spambase": 700},
    "long": {"magic": 19_020, "letter": 14_000, "shuttle": 14_000},
}


def _beside(term: mr.problems.Term) -> Callable[..., mr.Problem]:
    return lambda X, y: mr.Problem(X, [*mr.problems.lmnn(X, y).terms, term])


def _on_pairs(build: Callable[..., mr.Problem]) -> Callable[..., mr.Problem]:
    def built(X: np.ndarray, y: np.ndarray) -> mr.Problem:
        pairs = np.random.default_rng(0).integers(len(X), size=(4 * len(X), 2))
        pairs = pairs[(X[pairs[:, 0]] != X[pairs[:, 1]]).any(axis=1)]
        return build(X, pairs, y[pairs[:, 0]] == y[pairs[:, 1]])

    return built


BUILDERS = {
    "hinges": (mr.problems.margin_ratio, mr.problems.lmnn, mr.problems.lmml),
    "smooth": (mr.problems.soft_lmnn, *map(_on_pairs, (mr.problems.itml, mr.problems.mmc))),
    # Some rules do nothing for plain hinges, and save these several times their time.
    "mixes": (
        partial(mr.problems.lmnn, slack="point"),
        *map(_beside, (mr.problems.LogDet(100.0), mr.problems.L1(3.0))),
    ),
}


def changes(value: float | tuple[float, ...]) -> Iterator[float | tuple[float, ...]]:
    """Yield a setting with each of its numbers halved and doubled in turn."""
    if not isinstance(value, tuple):
        yield from (type(value)(value * factor) for factor in (0.5, 2))
        return
    for k, part in enumerate(value):
        yield from ((*value[:k], new, *value[k + 1 :]) for new in changes(part))


def costs(problems: list[mr.Problem], solver: str) -> tuple[np.ndarray, int]:
    """Return each solve's CPU seconds, rounds and iterations, and how many were not certified."""
    runs = [cpu_timed(lambda p=problem: mr.solve(p, solver, time_limit=30)) for problem in problems]
    table = np.array([(seconds, len(r.history), r.iterations) for seconds, r in runs])
    return table, sum(result.status != "optimal" for _, result in runs)


def main() -> int:
    parser = data_parser(__doc__)
    parser.add_argument("names", nargs="+", help="such as trust, or budget.growth")
    parser.add_argument("--suite", choices=SUITES, default="narrow")
    parser.add_argument("--problems", choices=BUILDERS, default="hinges")
    parser.add_argument("--solver", default="auto")
    arguments = parser.parse_args()
    builders = BUILDERS[arguments.problems]
    names = [f"{group}.{field}" for group, each in SETTINGS.items() for field in vars(each)]
    if unknown := set(arguments.names) - {*names, *SETTINGS}:
        parser.error(f"no such setting: {', '.join(sorted(unknown))}")
    problems = []
    for name, count in SUITES[arguments.suite].items():
        X, y = load(arguments.data, name)
        points = np.random.default_rng(0).permutation(len(X))[:count]
        forms = list(variants(standardize(X[points]), y[points]))[-len(builders) :]
        problems += [build(*form) for build, form in zip(builders, forms, strict=True)]
    costs(problems, arguments.solver)  # Loads the kernels
    usual = costs(problems, arguments.solver)[0]
    header = ["setting", "value", "CPU time", "rounds", "iterations", "worst", "not certified"]
    print(markdown_table(header, []))
    for name in names:
        group, field = name.split(".")
        if not {name, group} & set(arguments.names):
            continue
        for value in changes(getattr(SETTINGS[group], field)):
            with patch.dict(vars(SETTINGS[group]), {field: value}):  # The objects are frozen.
                table, failures = costs(problems, arguments.solver)
            ratios = table / usual
            figures = (*np.exp(np.log(ratios).mean(axis=0)), ratios[:, 2].max())
            cells = [name, value, *(f"{figure:.2f}" for figure in figures), failures]
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
