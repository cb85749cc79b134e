"""Solve a problem on the span of its points. Outside that, M keeps its regulariser's prior."""

from dataclasses import dataclass, replace

import numpy as np

from ..problems.problem import Problem, objective_of
from ..problems.support.arrays import EPSILON, Floats
from ..problems.support.diagonal import Matrix, dense, identity
from ..problems.support.psd import identity_multiple, positive_factor, spanning_axes
from ..problems.terms.regulariser import Regulariser
from .certificate.certify import certificate
from .components import LowRank, canonical_rows, is_wide, metric_fields
from .dual import Dual
from .options import Options
from .result import Result, low_rank_of

_FAINT = 1e-6  # Rotating a column larger than this share of the largest costs the bound under 2e-9.


@dataclass(frozen=True)
class Span:
    """A problem on the points X @ basis, which has the optimum of the `original`."""

    original: Problem
    problem: Problem
    whitening: tuple[Matrix, Matrix]  # B, under which the prior is a multiple of I, and its inverse
    outside: float  # That multiple
    axes: Floats  # (p, k) and orthonormal. The basis is B @ axes.
    rounding_bound: float  # The relative error that the rotation may cause

    @classmethod
    def of(cls, problem: Problem) -> "Span | None":
        """Return the smaller problem, if the points span less and the terms allow one."""
        objective, (n, p) = objective_of(problem), problem.X.shape
        priors = [term for term in problem.terms if isinstance(term, Regulariser)]
        strict = objective.regularisation
        if problem.diagonal or len(priors) != 1 or not strict.strict:
            return None
        if objective.names_directions or objective.feasible_set or objective.wild:
            return None
        if n > p and objective.X.any(axis=0).all():
            return None
        whitening, outside = (identity(p, True),) * 2, 0.0
        if strict.divergence:
            whitening, outside = strict.divergence.whitening, 1.0
        elif not isinstance(strict.prior, float):
            outside = identity_multiple(strict.prior)
            if not outside:
                return None
        if (found := span_of(X := objective.X @ whitening[0])) is None:
            return None
        axes, rounding_bound = found
        terms = [k.on_axes(axes.shape[1]) if k is priors[0] else k for k in problem.terms]
        smaller = Problem(X @ axes, terms)
        # The rotation leaves rounding where zeros belong, which would pass for a wild column.
        objective_of(smaller).wild = objective.wild
        objective_of(smaller).dwarfed_column = objective.dwarfed_column
        return cls(problem, smaller, whitening, outside, axes, rounding_bound)

    @property
    def keeps_low_rank(self) -> bool:
        """Whether the result needs no (p, p) matrix."""
        even = not self.outside or bool(identity_multiple(self.whitening[0]))
        return even and is_wide(*self.original.X.shape)

    def inside(self, rows: Floats) -> Floats:
        """Return the (r, p) rows of a map in the smaller problem's coordinates."""
        return rows @ self.whitening[1].T @ self.axes

    def lifted_rows(self, rows: Floats) -> Floats:
        """Undo `inside`."""
        return rows @ self.axes.T @ self.whitening[0].T

    def options(self, options: Options) -> Options:
        """Return the options in the smaller problem's coordinates."""
        start, callback = options.warm_start, options.callback
        if isinstance(start, Result):
            rows, span, outside = low_rank_of(start)
            rows, reference = self.inside(rows), start.dual.reference
            if span is not None:
                whole, span = self.whitening[1].T @ self.axes, self.inside(span)
                rows = positive_factor(
                    rows.T @ rows + outside * (whole.T @ whole - span.T @ span)
                ).T
            dual = Dual(start.dual.terms, None if reference is None else self.inside(reference))
            start = start._with(_low_rank=LowRank(rows), rank=len(rows), dual=dual)
        elif start is not None:
            start = self.inside(self.inside(start).T)

        def lifting(record: np.void, metric: Floats) -> object:
            assert callback is not None
            change = self.lifted_rows(metric - self.outside * np.eye(len(metric)))
            prior = self.outside * dense(self.whitening[0] @ self.whitening[0].T)
            return callback(record, self.lifted_rows(change.T) + prior)

        tol = max(options.tol - self.rounding_bound, 0.0)
        return replace(options, tol=tol, warm_start=start, callback=callback and lifting)

    def lifted(self, result: Result) -> Result:
        """Return the smaller problem's result as one of the original."""
        objective, (p, size) = objective_of(self.original), self.axes.shape
        factor, reference = self.lifted_rows(low_rank_of(result).rows).T, result.dual.reference
        if self.outside and self.keeps_low_rank:
            multiple = self.outside * identity_multiple(self.whitening[0]) ** 2
            metric = LowRank(canonical_rows(factor, objective.X), self.axes.T, multiple)
            fields = {"_low_rank": metric, "rank": metric.rank}
        else:
            if self.outside:
                rest = np.sqrt(self.outside) * spanning_axes(self.axes.T, p)[:, size:]
                factor = np.hstack([factor, dense(self.whitening[0] @ rest)])
            fields = metric_fields(factor, objective)
        bound = result.lower_bound * (1 - self.rounding_bound)
        _, bound, gap = certificate(result.objective, bound, zero=not (result.gap or bound))
        dual = Dual(result.dual.terms, None if reference is None else self.lifted_rows(reference))
        return result._with(**fields, lower_bound=bound, gap=gap, dual=dual)


def span_of(X: Floats) -> tuple[Floats, float] | None:
    """Return (p, k) orthonormal axes that span the points, and the rotation's relative error.

    Return None if that takes no axes, or all.
    """
    X, spread = X[X.any(axis=1)], np.abs(X).max(axis=0)
    # A rotation would lose these in rounding. They keep their axes, if that at most doubles n.
    faint = (spread > 0) & (spread < _FAINT * spread.max())
    faint &= faint.sum() <= len(X)
    rotated = (spread > 0) & ~faint
    if len(X) >= rotated.sum():  # Then only constant features are left out, as an image's border.
        axes = dense(identity(len(spread), True)[:, spread > 0])
        return (axes, 0.0) if 0 < axes.shape[1] < len(axes) else None
    axes = np.zeros((len(spread), faint.sum() + len(X)))
    axes[faint, : faint.sum()] = np.eye(faint.sum())
    span = spanning_axes(X[:, rotated], len(X))
    # Results keep these axes, and those of a QR factorisation all but equal the points. These
    # depend on the span alone.
    turn, upper = np.linalg.qr(span.T @ np.random.default_rng(0).standard_normal(span.shape))
    axes[rotated, faint.sum() :] = span @ (turn * np.sign(upper.diagonal()))
    return axes, 8 * EPSILON * float(spread.max() / spread[rotated].min())
