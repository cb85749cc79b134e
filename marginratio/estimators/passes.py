"""Passes: choose each point's targets again under the learned metric, and solve again."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from marginratio.problems.problem import Problem
from marginratio.problems.scan.partners import nearest
from marginratio.problems.support.arrays import Floats, Ints
from marginratio.solvers.result import Result


def solve_passes(
    problem: Problem,
    y: NDArray,
    passes: int,
    *,
    rebuild: Callable[[Ints], Problem],
    solve: Callable[[Problem, Result | None], Result],
    start: Result | None = None,
) -> Iterator[tuple[Problem, Result]]:
    """Yield each pass's problem and result, and end early once the targets stop changing.

    Parameters
    ----------
    problem : Problem
        The first pass, with its `targets` among its parameters.
    y : ndarray of shape (n_samples,)
    passes : int
        The most passes to solve.
    rebuild : callable
        Returns the problem for other targets, of shape (n_samples, n_neighbors).
    solve : callable
        ``solve(problem, start)``. Each pass starts from the one before.
    start : Result, optional
        The first pass's start.
    """
    codes = np.unique(y, return_inverse=True)[1].astype(np.int64)
    result = solve(problem, start)
    yield problem, result
    for _ in range(passes - 1):
        if result.rank == 0:  # M = 0 has no nearest points.
            return
        old = problem.parameters["targets"]
        Z = embedded(problem.X, result.components[: result.rank])
        targets = nearest(Z, codes, old.shape[1], "within")
        if np.array_equal(np.sort(targets), np.sort(old)):
            return
        problem = rebuild(targets)
        result = solve(problem, result)
        yield problem, result


def embedded(X: Floats, components: Floats) -> Floats:
    """Return the mapped points, shifted so that a large offset costs their distances no digits."""
    return (X - np.median(X, axis=0)) @ components.T
