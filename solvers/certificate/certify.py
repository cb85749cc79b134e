"""The certificate: a true objective, a valid lower bound, and the gap that decides `optimal`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...problems.problem import Problem, objective_of
from ...problems.relaxation import Relaxation
from ...problems.rows.listed import ConstraintSum, Listed
from ...problems.scan.embedding import Embedding
from ...problems.scan.sampling import Sampling
from ...problems.support import checks
from ...problems.support.arrays import Floats
from ...problems.support.blas_threads import one_blas_thread
from ...problems.support.workers import Workers
from ...problems.terms.loss import PiecewiseLinear
from ..dual import AnyMultipliers, Dual, as_dual, dense_multipliers, distinct, hard_multipliers
from ..presolve.presolve import presolve
from ..presolve.presolved import Presolved
from ..resources import require_room
from .bound import lower_bound
from .infeasibility import proves_infeasible
from .restoration import gain_of_misses, restored
from .zero import is_rounding

_HIGHEST_LEVEL = 1e30  # Larger multipliers are clipped, which keeps the arithmetic finite.
_SAME_MASS = 1e-13  # Two sums of the same multipliers, in different orders, agree to this.


class Certificate(NamedTuple):
    """The optimum lies between `lower_bound` and `objective`; `gap` is their relative distance."""

    objective: float
    lower_bound: float
    gap: float


def certify(problem: Problem, metric: ArrayLike, dual: AnyMultipliers) -> Certificate:
    """Recompute an objective and a lower bound by fresh scans, trusting neither argument.

    Parameters
    ----------
    problem : Problem
    metric : array_like, shape (p, p)
        From any source. Negative eigenvalues are clipped to 0 first.
    dual : Dual, sequence or None
        Usually `result.dual`; any form that a `Solver` may yield. Wrong multipliers give a weak
        bound, never an invalid one.

    Returns
    -------
    Certificate
        The named tuple (objective, lower_bound, gap). The bound is infinite if the dual proves that
        the `Hard` terms cannot all hold.
    """
    require_room(problem)
    terms = objective_of(problem)
    with one_blas_thread():
        factor, bound = terms.factor(metric), 0.0
        objective = terms.value(factor, Workers())
        given, dual = dual, as_dual(problem, dual, factor)
        if terms.hard and objective < np.inf:
            # The tolerance of feasibility can gain much, so a matrix that needs none is valued too.
            exact = restored(terms, factor, None, Workers())
            exact = factor if exact is None else exact
            value = sum(terms.parts(exact, Workers())) + gain_of_misses(terms, exact, dual)
            objective = max(objective, value)
        if given is not None or terms.smooth_losses or terms.matrix_losses:
            if objective == np.inf and proves_infeasible(terms, dual):
                return Certificate(np.inf, np.inf, np.inf)
            bound = dual_bound(presolve(relaxed_for(problem, dual)), dual, Workers())
        return certificate(
            objective, bound, not (bound and objective) and is_rounding(terms, factor, objective)
        )


def certificate(objective: float, bound: float, zero: bool = False) -> Certificate:
    """Return the two values with their gap; `zero` says that the objective is only rounding."""
    if not 0 <= objective < np.inf:
        return Certificate(objective, bound if objective == np.inf else 0.0, np.inf)
    if zero or not objective:
        return Certificate(objective, 0.0, float(not zero))
    if bound > objective:
        # Rounding can put a tight bound a hair too high. Any more, and neither can be trusted.
        bound = objective if bound - objective <= 1e-9 * objective else 0.0
    return Certificate(objective, bound, (objective - bound) / objective)


def relaxed_for(problem: Problem, dual: Dual) -> Problem:
    """Return the problem with its hard terms as penalties that allow this dual."""
    if not (objective := objective_of(problem)).hard:
        return problem
    relaxation, level = Relaxation(problem), 1.0
    needed = min(relaxation.level_of(hard_multipliers(objective, dual)), _HIGHEST_LEVEL)
    while level < needed:
        level *= Relaxation.RAISE
    return relaxation.at(level)


def dual_bound(presolved: Presolved, dual: Dual, workers: Workers) -> float:
    """Return the bound of anyone's multipliers, regenerating the folded constraints by a scan."""
    reference = None if dual.reference is None else _reference(presolved, dual.reference)
    sums = {} if reference is None else _tangents(presolved, reference, workers)
    for place, loss in presolved.objective.matrix_losses.items():
        values = dense_multipliers(dual.terms[place], len(loss.map.constants))
        sums[place] = presolved.minorant(loss, values)
    for place, term in presolved.losses.items():
        if (multipliers := dual.terms[place]) is None:
            continue
        indices, values = distinct(multipliers, len(term.rows))
        constraints = term.rows.take(indices)
        folded, at_bound = presolved.restrict(None), np.zeros(len(indices))
        bounds = presolved.objective.bounds(place, indices)
        if multipliers.level is not None and reference is not None and term.folds:
            level = checks.as_number(multipliers.level, "level")
            folded = presolved.restrict(term.fold(reference, level, Sampling(), workers).violated)
            bounds = term.bounds(indices)
            at_bound = bounds * (constraints.residuals(reference.Z, level) > 0)
        values = np.clip(values * presolved.inside(constraints), 0, bounds)
        values = term.feasible(constraints, values)
        sums[place] = within_budget(
            term, refolded(presolved, folded, constraints, at_bound, values)
        )
    return lower_bound(presolved, sums)


def _tangents(presolved: Presolved, at: Embedding, workers: Workers) -> dict[int, ConstraintSum]:
    """Return each smooth loss's tangent at the reference, which is all the dual that it needs."""
    X, factor = presolved.points, at.factor[: presolved.size, :]
    with np.errstate(over="ignore", invalid="ignore"):  # A wild reference gives a minorant of 0.
        return {
            place: term.tangent(X, factor, workers, presolved.diagonal)[0].minorant(factor)
            for place, term in presolved.objective.smooth_losses.items()
        }


def refolded(
    presolved: Presolved, folded: ConstraintSum, listed: Listed, before: Floats, after: Floats
) -> ConstraintSum:
    """Return a sum of constraints, with the multipliers of the listed ones changed.

    If those are all that it holds, it is summed afresh. Where a margin is all but hard, the new
    multipliers are so far under the old that they would be lost in the subtraction.
    """
    if abs(folded.mass - before.sum()) <= _SAME_MASS * folded.mass:
        return listed.weighted_sum(presolved.points, after, presolved.diagonal)
    return folded + listed.weighted_sum(presolved.points, after - before, presolved.diagonal)


def within_budget(term: PiecewiseLinear, total: ConstraintSum) -> ConstraintSum:
    """Scale the sum of a term's folded and listed constraints into the budget that they share."""
    return (
        total
        if term.per_anchor or total.mass <= term.budget
        else total * (term.budget / total.mass)
    )


def _reference(presolved: Presolved, components: ArrayLike) -> Embedding:
    components, p = np.asarray(components), presolved.problem.X.shape[1]
    if components.ndim != 2 or components.shape[1] != p:
        raise ValueError(f"The dual's reference must have shape (r, {p}), not {components.shape}.")
    return presolved.embed(
        presolved.pull_back(checks.as_floats(components, "The dual's reference").T)
    )
