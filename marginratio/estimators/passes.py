"""Passes: choose each point's targets again under the learned metric, and solve again."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from marginratio.problems.builders.large_margin import nearest_targets
from marginratio.problems.problem import Problem
from marginratio.problems.support.arrays import Ints
from marginratio.solvers.result import Result, low_rank_of

from .learner import Solved
from .votes import embedded


class _SameTargets(Exception):
    """A further pass would solve the same problem again."""


def further_passes(
    first: Solved,
    y: NDArray,
    passes: int,
    rebuild: Callable[[Ints], Problem],
    solve: Callable[[Callable[[], Problem], Result], Solved],
) -> Iterator[Solved]:
    """Yield the first pass and those after it, and end early once the targets stop changing.

    Parameters
    ----------
    first : Solved
        With its `targets` among its problem's parameters.
    y : ndarray of shape (n_samples,)
    passes : int
        The most passes, with the first.
    rebuild : callable
        Returns the problem for other targets, of shape (n_samples, n_neighbors).
    solve : callable
        ``solve(build, start)``. Each pass starts from the one before.
    """
    codes = np.unique(y, return_inverse=True)[1].astype(np.int64)

    def after(problem: Problem, result: Result) -> Problem:
        old = problem.parameters["targets"]
        Z = embedded(problem.X, low_rank_of(result).rows)
        targets = nearest_targets(Z, codes, old.shape[1])
        if np.array_equal(np.sort(targets), np.sort(old)):
            raise _SameTargets
        return rebuild(targets)

    yield (last := first)
    for _ in range(passes - 1):
        if last.result.rank == 0:  # M = 0 has no nearest points.
            return
        try:
            last = solve(partial(after, last.problem, last.result), last.result)
        except _SameTargets:
            return
        yield last


def last_of(passes: Iterable[Solved]) -> Solved:
    """Return the last pass, with the gaps of those before it."""
    gaps = []
    for solved in passes:
        gaps.append(solved.result.gap)
    return solved._replace(earlier_gaps=gaps[:-1])
