"""Solve a sequence of related problems, each from what the earlier ones found."""

from collections.abc import Iterable
from typing import Unpack

from ..problems.problem import Problem, objective_of
from .backends import AnySolver
from .options import SolveOptions
from .result import Result
from .solve import solve
from .working_set.predictor import Solved, predict_start


def solve_path(
    problems: Iterable[Problem], solver: AnySolver = "auto", **options: Unpack[SolveOptions]
) -> list[Result]:
    """Solve problems in turn, each warm-started from the last.

    Where `c`, `loss_weight` or `lam` moves on steadily, the start follows the last two metrics.

    Parameters
    ----------
    problems : iterable of Problem
        With the same number of features, and usually the same data.
    solver : str or solver object, default "auto"
    **options
        As for `solve`. Limits apply to each problem, and `warm_start` to the first.

    Returns
    -------
    list of Result
    """
    results: list[Result] = []
    recent: list[Solved] = []
    for problem in problems:
        objective_of(problem)
        if recent:
            options["warm_start"] = predict_start(problem, recent[0], recent[-1])
        results.append(solve(problem, solver, **options))
        recent = [*recent[-1:], Solved(problem, results[-1])]
    return results
