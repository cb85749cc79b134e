"""Passes: choose each point's targets again under the learned metric, and solve again."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from marginratio.problems.builders.large_margin import nearest_targets
from marginratio.problems.problem import Problem
from marginratio.problems.support.arrays import Ints
from marginratio.problems.support.checks import as_count
from marginratio.solvers.result import Result, low_rank_of

from .arguments import estimator
from .learner import Solved, Training
from .transformer import MetricTransformer
from .votes import embedded


class _SameTargets(Exception):
    """A further pass would solve the same problem again."""


@estimator
class PassLearner(MetricTransformer):
    """A transformer whose problem has targets, which each further pass chooses again."""

    passes: int = 1

    _pulls_whole_classes = False

    @abstractmethod
    def _retargeted(self, data: Training, given: Mapping[str, Any], targets: Ints) -> Problem:
        """Build the problem that had the parameters `given`, for other (n, k) targets."""

    def _solve_count(self, data: Training) -> float:
        return as_count(self.passes, "passes")

    def _learn(self, data: Training) -> Solved:
        return last_of(self._passes(data, super()._learn(data)))

    def _passes(self, data: Training, first: Solved) -> Iterator[Solved]:
        """Yield the first pass and those after it, and end early once the targets stop changing."""
        codes = np.unique(data.y, return_inverse=True)[1].astype(np.int64)

        def after(problem: Problem, result: Result) -> Problem:
            old = problem.parameters["targets"]
            Z = embedded(problem.X, low_rank_of(result).rows)
            targets = nearest_targets(Z, codes, old.shape[1])
            if np.array_equal(np.sort(targets), np.sort(old)):
                raise _SameTargets
            return self._retargeted(data, first.problem.parameters, targets)

        yield (last := first)
        for _ in range(self.passes - 1):
            if last.result.rank == 0:  # M = 0 has no nearest points.
                return
            try:
                last = self._solve(partial(after, last.problem, last.result), last.result)
            except _SameTargets:
                return
            yield last


def last_of(passes: Iterable[Solved]) -> Solved:
    """Return the last pass, with the gaps of those before it."""
    gaps = []
    for solved in passes:
        gaps.append(solved.result.gap)
    return solved._replace(earlier_gaps=gaps[:-1])
