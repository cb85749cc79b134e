"""The certificate: a true objective, a valid lower bound, and the gap that decides `optimal`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...problems.problem import Problem, objective_of
from ...problems.relaxation import Relaxation
from ...problems.rows.distances import Embedding
from ...problems.support import checks
from ...problems.support.blas_threads import one_blas_thread
from ...problems.support.workers import Workers
from ...problems.terms.term import Given
from ..components import require_room
from ..dual import AnyMultipliers, Dual, as_dual, distinct, hard_multipliers
from ..presolve.presolve import presolve
from ..presolve.presolved import Presolved
from .bound import lower_bound
from .infeasibility import proves_infeasible
from .restoration import gain_of_misses, restored
from .rounding import is_rounding

_HIGHEST_LEVEL = 1e30  # Larger multipliers are clipped, which keeps the arithmetic finite.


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
        if terms.feasible_set and objective < np.inf:
            # The tolerance of feasibility can gain much, so a matrix that needs none is valued too.
            exact = restored(terms, factor, None, Workers())
            exact = factor if exact is None else exact
            value = sum(terms.parts(exact, Workers())) + gain_of_misses(terms, exact, dual)
            objective = max(objective, value)
        if objective == np.inf and proves_infeasible(terms, dual):
            return Certificate(np.inf, np.inf, np.inf)
        if given is not None or not all(loss.sampled for loss in terms.losses.values()):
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
    if not (objective := objective_of(problem)).feasible_set:
        return problem
    relaxation, level = Relaxation(problem), 1.0
    needed = min(relaxation.level_of(hard_multipliers(objective, dual)), _HIGHEST_LEVEL)
    while level < needed:
        level *= Relaxation.RAISE
    return relaxation.at(level)


def dual_bound(presolved: Presolved, dual: Dual, workers: Workers) -> float:
    """Return the bound of anyone's multipliers, regenerating the folded constraints by a scan."""
    reference = None if dual.reference is None else _reference(presolved, dual.reference)
    objective, sums = presolved.objective, {}
    for place, loss in objective.losses.items():
        given = dual.terms[place]
        indices, values = distinct(given, loss.row_count)
        limits, level = objective.limits(place, indices)[1], given.level if given else None
        sums[place] = loss.minorant(
            presolved, Given(indices, values, level, reference, limits), workers
        )
    return lower_bound(presolved, sums)


def _reference(presolved: Presolved, components: ArrayLike) -> Embedding:
    components, p = np.asarray(components), presolved.problem.X.shape[1]
    if components.ndim != 2 or components.shape[1] != p:
        raise ValueError(f"The dual's reference must have shape (r, {p}), not {components.shape}.")
    return presolved.embed(
        presolved.pull_back(checks.as_floats(components, "The dual's reference").T)
    )
