"""Solve a sequence of related problems, each from what the earlier ones found."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from ..problems.problem import Problem, objective_of
from ..problems.support.arrays import Floats
from .backends import AnySolver
from .dual import Dual
from .options import SolveOptions
from .result import PredictedStart, Result
from .solve import solve

_TRADE_OFFS = ("c", "loss_weight", "lam")


class _Solved(NamedTuple):
    problem: Problem
    result: Result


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
    recent: list[_Solved] = []
    for problem in problems:
        objective_of(problem)
        if recent:
            options["warm_start"] = _predicted_start(problem, recent[0], recent[-1])
        results.append(solve(problem, solver, **options))
        recent = [*recent[-1:], _Solved(problem, results[-1])]
    return results


def _predicted_start(problem: Problem, earlier: _Solved, last: _Solved) -> Result:
    """Return the last result, moved as far towards this problem's as can be foreseen."""
    before, now, then = (_position(each) for each in (earlier.problem, last.problem, problem))
    if then == now or last.problem.X.shape != problem.X.shape:
        return last.result
    fields: dict[str, Any] = vars(last.result) | {"dual": _reweighted(last, problem)}
    # The distance is of first order in the move, and of second order from the secant.
    ratio, distance = (then - now) / (now - before or math.inf), 0.05 * abs(then - now)
    same = earlier.result.fingerprint == last.result.fingerprint
    if 0 < ratio <= 2 and same and "_low_rank" not in fields:
        components = _extrapolated(earlier.result, last, ratio)
        fields |= {"components": components, "metric": components.T @ components}
        distance *= min(2 * abs(then - now), 1.0)
    return PredictedStart._of(**fields, distance=min(max(distance, 0.005), 0.5))


def _position(problem: Problem) -> float:
    parameters = problem.parameters
    return next((math.log(parameters[k]) for k in _TRADE_OFFS if k in parameters), 0.0)


def _reweighted(last: _Solved, problem: Problem) -> Dual:
    """Scale each term's multipliers as its weight has changed."""
    entries, first = list(last.result.dual.terms), np.zeros(1, np.int64)
    for place, term in objective_of(problem).losses.items():
        old = objective_of(last.problem).losses.get(place)
        if old is not None and term.sampled and (given := entries[place]) is not None:
            ratio = term.reach(first)[0] / (old.reach(first)[0] or np.inf)
            entries[place] = replace(given, values=ratio * given.values)
    return replace(last.result.dual, terms=tuple(entries))


def _extrapolated(earlier: Result, last: _Solved, ratio: float) -> Floats:
    """Follow the secant through two metrics' aligned components, which stays in the cone."""
    old, new = earlier.components, last.result.components
    if last.problem.diagonal:
        old, new = (np.diag(np.linalg.norm(each, axis=0)) for each in (old, new))
        return np.maximum(new + ratio * (new - old), 0)
    X = objective_of(last.problem).X
    left, _, right = np.linalg.svd((X @ new.T).T @ (X @ old.T))
    moved = new + ratio * (new - left @ right @ old)
    return moved * new.any(axis=1, keepdims=True)
