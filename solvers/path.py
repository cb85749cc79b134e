"""Solve a sequence of related problems, each from what the earlier ones found."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..problems.problem import Problem
from .backends import AnySolver
from .driver import solve
from .result import Result

_TRADE_OFFS = ("c", "loss_weight", "lam")


def solve_path(
    problems: Iterable[Problem], solver: AnySolver = "auto", **options: Any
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
    positions: list[float] = []
    for problem in problems:
        positions.append(_position(problem))
        if results:
            options["warm_start"] = _predicted(problem, results[-2:], positions[-3:])
        results.append(solve(problem, solver, **options))
    return results


def _position(problem: Problem) -> float:
    parameters = getattr(problem, "parameters", {})
    return next((math.log(parameters[k]) for k in _TRADE_OFFS if k in parameters), 0.0)


def _predicted(problem: Problem, results: list[Result], positions: list[float]) -> Result:
    """Return the last result, moved along the secant through the last two if that is safe."""
    earlier, last = results[0], results[-1]
    if len(results) < 2 or earlier.fingerprint != last.fingerprint or problem.diagonal:
        return last
    ratio = (positions[2] - positions[1]) / (positions[1] - positions[0] or math.inf)
    if not 0 < ratio <= 2 or last.metric.shape[0] != problem.X.shape[1]:
        return last
    factor = problem._factor(last.metric + ratio * (last.metric - earlier.metric))
    return replace(last, metric=factor @ factor.T, components=factor.T, rank=factor.shape[1])
