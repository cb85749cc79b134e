"""The certificate: a true objective, a valid lower bound, and the gap that decides `optimal`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...problems.problem import Problem
from ...problems.rows.listed import ConstraintSum, Listed
from ...problems.scan.embedding import Embedding
from ...problems.scan.sampling import Sampling
from ...problems.support import checks
from ...problems.support.arrays import Floats, Ints
from ...problems.support.blas_threads import one_blas_thread
from ...problems.support.workers import Workers
from ...problems.survey import fold
from ...problems.terms import Largest, Loss, PointSlack, bounds, folds
from ..dual import Dual, Multipliers
from ..presolve.presolved import Presolved, presolve
from .bound import lower_bound


class Certificate(NamedTuple):
    """The optimum lies between `lower_bound` and `objective`; `gap` is their relative distance."""

    objective: float
    lower_bound: float
    gap: float


def certify(problem: Problem, metric: ArrayLike, dual: Dual | None) -> Certificate:
    """Recompute an objective and a lower bound by fresh scans, trusting neither argument.

    Parameters
    ----------
    problem : Problem
    metric : array_like, shape (p, p)
        From any source. Negative eigenvalues are clipped to 0 first.
    dual : Dual or None
        Usually `result.dual`. Wrong multipliers give a weak bound, never an invalid one.

    Returns
    -------
    Certificate
        The named tuple (objective, lower_bound, gap).
    """
    check_problem(problem)
    with one_blas_thread():
        objective = problem.objective(metric)
        bound = 0.0 if dual is None else dual_bound(presolve(problem), dual, Workers())
    return certificate(problem, objective, bound)


def check_problem(problem: object) -> None:
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a Problem, not {type(problem).__name__}.")


def certificate(problem: Problem, objective: float, bound: float) -> Certificate:
    """Return the two values with their gap."""
    if bound > objective:
        # Rounding can put a tight bound a hair too high. Any more, and neither can be trusted.
        slack = 1e-9 * objective + 1e-15 * problem._objective_at_zero
        bound = objective if bound - objective <= slack else 0.0
    scale = gap_scale(problem, objective)
    return Certificate(objective, bound, (objective - bound) / scale if scale else 0.0)


def gap_scale(problem: Problem, objective: float) -> float:
    """Return what a gap is relative to."""
    return max(objective, 1e-9 * problem._objective_at_zero)


def dual_bound(presolved: Presolved, dual: Dual, workers: Workers) -> float:
    """Return the bound of anyone's multipliers, regenerating the folded constraints by a scan."""
    problem = presolved.problem
    if not isinstance(dual, Dual):
        raise TypeError(f"dual must be a Dual, not {type(dual).__name__}.")
    if len(dual.terms) != len(problem.terms):
        raise ValueError(
            f"The dual has {len(dual.terms)} terms, and the problem has {len(problem.terms)}."
        )
    reference = None if dual.reference is None else _reference(presolved, dual.reference)
    sums = {}
    for place, term in problem._losses.items():
        if (multipliers := dual.terms[place]) is None:
            continue
        indices, values = distinct(multipliers, len(term.rows))
        constraints = term.rows.take(indices)
        folded, at_bound = ConstraintSum.zero(presolved.size), np.zeros(len(indices))
        if multipliers.level is not None and reference is not None and folds(term):
            assert not isinstance(term, PointSlack)
            level = checks.as_number(multipliers.level, "level")
            folded = presolved.restrict(fold(term, reference, level, Sampling(), workers).violated)
            at_bound = bounds(term, indices) * (constraints.residuals(reference.Z, level) > 0)
        values = admissible(
            term, constraints, values * presolved.inside(constraints), bounds(term, indices)
        )
        sums[place] = term_sum(
            term, folded, constraints.weighted_sum(presolved.points, values - at_bound)
        )
    return lower_bound(presolved, sums)


def admissible(term: Loss, constraints: Listed, values: Floats, limits: Floats) -> Floats:
    """Clip multipliers into their box, and scale them into each point's budget."""
    values = np.minimum(np.maximum(values, 0), limits)
    if isinstance(term, PointSlack):
        return share_budgets(values, constraints.anchor, constraints.far, term._budgets)
    if isinstance(term, Largest) and term.per_anchor:
        used = np.bincount(constraints.anchor, values)
        return values * (term.weight / np.maximum(used, term.weight))[constraints.anchor]
    return values


def share_budgets(values: Floats, first: Ints, second: Ints, budgets: Floats) -> Floats:
    """Scale each pair's multiplier by the smaller of what its two points can afford."""
    used = np.bincount(first, values, len(budgets)) + np.bincount(second, values, len(budgets))
    share = budgets / np.maximum(used, budgets)
    return values * np.minimum(share[first], share[second])


def term_sum(term: Loss, folded: ConstraintSum, listed: ConstraintSum) -> ConstraintSum:
    """Add a term's folded and listed constraints, and scale them into the budget that they share."""
    total = folded + listed
    if isinstance(term, Largest) and not term.per_anchor and total.mass > term.weight:
        return total * (term.weight / total.mass)
    return total


def _reference(presolved: Presolved, components: ArrayLike) -> Embedding:
    components, p = np.asarray(components), presolved.problem.X.shape[1]
    if components.ndim != 2 or components.shape[1] != p:
        raise ValueError(f"The dual's reference must have shape (r, {p}), not {components.shape}.")
    return presolved.embed(
        presolved.pull_back(checks.as_floats(components, "The dual's reference").T)
    )


def distinct(multipliers: Multipliers, count: int) -> tuple[Ints, Floats]:
    """Return each listed constraint once, with its values added up."""
    indices = np.asarray(multipliers.indices)
    values = checks.as_floats(multipliers.values, "The dual")
    if indices.ndim != 1 or indices.shape != values.shape:
        raise ValueError("The dual's indices and values must be vectors of one length.")
    if indices.size and (indices.dtype.kind not in "iu" or indices.min() < 0):
        raise ValueError("The dual's indices must be row numbers, from 0.")
    if indices.size:
        checks.check_range(indices, "The dual", count)
    indices, repeats = np.unique(indices.astype(np.int64), return_inverse=True)
    return indices, np.bincount(repeats, values, len(indices)).astype(float)
