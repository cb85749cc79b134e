"""Freeze a working set, so that every solver can face the same small instance."""

import math

from ...problems.problem import Problem, fingerprint, objective_of
from ...problems.restriction import restricted
from ...problems.support import checks
from ...problems.support.blas_threads import one_blas_thread
from ...problems.support.errors import ConvergenceWarning, warn
from ..certificate.certify import certify
from ..result import Result
from ..solve import solve_quietly

_FINEST_GAP = 1e-8  # Checking further would take long, and could end at rounding.
_LOOSEST_GAP = 1e-3  # Past this, a result says little about which constraints bind.
_WIDENING = 4.0


def restrict(problem: Problem, result: Result, *, extra: float = 1.0) -> Problem:
    """Return a problem with the same optimum that lists only the constraints that matter.

    Each loss keeps those that bind or are violated at the result, and the nearest others. The new
    problem is solved to check it, and more are kept if its optimum has fallen. That optimum is
    never above the original, and under it by at most three times the result's gap, or 3e-8.

    Parameters
    ----------
    problem : Problem
    result : Result
        A solution of `problem`.
    extra : float, default 1
        How many others to keep, as a multiple of those that bind or are violated.

    Returns
    -------
    Problem
        With the same X and parameters, and a term in the place of each. Its constraints are
        `Pairs` and `Triplets`. Smooth losses of listed constraints, equalities and terms on M are
        kept whole.

    Raises
    ------
    ValueError
        If a term, such as `Softmax`, depends on all of its implicit constraints.
    TooLargeError
        If the kept constraints cannot fit in memory.

    Warns
    -----
    ConvergenceWarning
        If the result's gap is above 1e-3, or the check falls short.
    """
    objective, extra = objective_of(problem), checks.as_number(extra, "extra")
    if not isinstance(result, Result):
        raise TypeError(f"result must be a Result, not {type(result).__name__}.")
    check_restrictable(problem)
    if result.fingerprint != fingerprint(problem):
        raise ValueError("The result is of another problem: its points or its constraints differ.")
    # A fingerprint leaves out the weights, so the result's own gap may not be this problem's.
    _, bound, gap = certify(problem, result.metric, result.dual)
    if gap > _LOOSEST_GAP:
        warn(
            f"The result has a gap of {gap:.1e} on this problem, so the restricted problem's "
            "optimum may be that much lower. Solve to a tighter tolerance first.",
            ConvergenceWarning,
        )
    # The objective is flat at the optimum, so distances are known to about the gap's square root.
    tol = min(max(gap, _FINEST_GAP), 1.0)
    band, least = math.sqrt(tol), bound * (1 - tol)
    while True:
        with one_blas_thread():
            small = restricted(problem, result.components[: result.rank].T, band, extra)
        if objective_of(small).constraint_count == objective.constraint_count:
            return small
        check = solve_quietly(small, "auto", tol=tol, warm_start=result.metric)
        if check.objective >= least:
            break
        band *= _WIDENING
    if check.gap > tol and check.lower_bound < least:
        warn(
            f"The restricted problem's optimum is confirmed only to {check.gap:.1e}.",
            ConvergenceWarning,
        )
    return small


def check_restrictable(problem: Problem) -> None:
    """Refuse, by name, a term that depends on every one of its implicit constraints."""
    for term in objective_of(problem).losses.values():
        if term.smooth and term.scanned:
            raise ValueError(
                f"A {type(term).__name__} term cannot be restricted: each of its constraints "
                "moves the optimum. Use a sample of the points."
            )
