"""Solve a wide problem on its points' span. Outside that, M keeps a prior of the form c I."""

from dataclasses import dataclass, replace

import numpy as np

from ..problems.fingerprint import fingerprint
from ..problems.problem import Problem, objective_of
from ..problems.support.arrays import Floats
from ..problems.terms.regulariser import Regulariser
from .certificate.certify import certificate
from .components import LowRank, canonical_rows, is_wide
from .dual import Dual
from .options import Options
from .presolve.strict import span_of
from .result import Result, low_rank_of


@dataclass(frozen=True)
class Span:
    """A problem on the coordinates X @ axes, which has the optimum of the `original`."""

    original: Problem
    problem: Problem
    axes: Floats  # (p, k), orthonormal
    outside: float  # The prior's multiple
    rounding_bound: float  # The relative error that the rotation may cause

    @classmethod
    def of(cls, problem: Problem) -> "Span | None":
        """Return the smaller problem, if the problem is wide and its terms allow one."""
        objective = objective_of(problem)
        priors = [term for term in problem.terms if isinstance(term, Regulariser)]
        if problem.diagonal or not is_wide(*problem.X.shape) or len(priors) != 1:
            return None
        if objective.matrix_losses or objective.hard or objective.wild:
            return None
        if not (outside := priors[0].isotropic_prior):
            return None
        if (found := span_of(objective.X, with_others=False)) is None:
            return None
        axes, size, rounding_bound = found
        terms = [each.on_axes(size) if each is priors[0] else each for each in problem.terms]
        smaller = Problem(objective.X @ axes, terms)
        # The rotation leaves rounding where zeros belong, which would pass for a wild column.
        objective_of(smaller).wild = objective.wild
        objective_of(smaller).dwarfed_column = objective.dwarfed_column
        return cls(problem, smaller, axes, outside, rounding_bound)

    def options(self, options: Options) -> Options:
        """Return the options in the smaller problem's coordinates."""
        start, callback = options.warm_start, options.callback
        if isinstance(start, Result):
            rows, span, outside = low_rank_of(start)
            start = (rows := rows @ self.axes).T @ rows
            if span is not None:
                start += outside * (np.eye(len(start)) - (span := span @ self.axes).T @ span)
        elif start is not None:
            start = self.axes.T @ start @ self.axes

        def lifting(record: np.void, metric: Floats) -> object:
            assert callback is not None
            whole = self.axes @ (metric - self.outside * np.eye(len(metric))) @ self.axes.T
            whole.flat[:: len(whole) + 1] += self.outside
            return callback(record, whole)

        tol = max(options.tol - self.rounding_bound, 0.0)
        return replace(options, tol=tol, warm_start=start, callback=callback and lifting)

    def lifted(self, result: Result) -> Result:
        """Return the smaller problem's result as one of the original."""
        factor, reference = self.axes @ low_rank_of(result).rows.T, result.dual.reference
        rows = canonical_rows(factor, objective_of(self.original).X)
        metric = LowRank(rows, self.axes.T, self.outside)
        bound = result.lower_bound * (1 - self.rounding_bound)
        _, bound, gap = certificate(result.objective, bound, zero=not (result.gap or bound))
        return result._with(
            _low_rank=metric,
            rank=metric.rank,
            lower_bound=bound,
            gap=gap,
            dual=Dual(result.dual.terms, None if reference is None else reference @ self.axes.T),
            fingerprint=fingerprint(self.original),
        )
