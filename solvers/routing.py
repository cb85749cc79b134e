"""Which inner solver "auto" uses. docs/solvers.md has the measurements behind the thresholds."""

from ..problems.terms.term import CONIC
from .admm.method import MOST_FACTORISED, AlternatingDirections
from .factored.method import FactoredMethod
from .ipm.method import InteriorPointMethod
from .linalg.normal_matrix import variable_count
from .monitor.monitor import Monitor
from .presolve.presolved import Presolved
from .working_set.settings import TRUST
from .working_set.subproblem import InnerSolver

_FEW_VARIABLES = variable_count(18, diagonal=False)
_AFFORDABLE_VARIABLES = variable_count(100, diagonal=False)
# A first-order method is slow to pass this tolerance, and can bring the gap this far.
_TIGHT, _NEAR = 1e-5, 1e-3
# An interior-point round costs about variables^3 over this many factored iterations, or more.
_WORK_PER_ITERATION = 5e5


def other_methods(presolved: Presolved) -> list[InnerSolver]:
    """Return the solvers that can afford a problem. Each stalls for reasons of its own."""
    variables = variable_count(presolved.size, presolved.diagonal)
    methods: list[InnerSolver] = [AlternatingDirections()]
    wide_diagonal = presolved.diagonal and variables > MOST_FACTORISED
    return methods if wide_diagonal else [*methods, FactoredMethod()]


def fastest_method(presolved: Presolved, monitor: Monitor, stalled: int) -> InnerSolver:
    """Interior point costs p^4 a constraint, so with many features it only adds the last digits.

    One of its rounds can cost many times a whole factored solve. So it takes over only once about
    as much has been spent already, or when the loop is half way to giving up.
    """
    variables = variable_count(presolved.size, presolved.diagonal)
    point_slacks = any(term.point_budgets is not None for term in presolved.losses.values())
    conic = all(term.structure in CONIC for term in presolved.problem.terms)
    direct = InteriorPointMethod() if conic else AlternatingDirections()
    most = _AFFORDABLE_VARIABLES if point_slacks else _FEW_VARIABLES
    if variables <= (MOST_FACTORISED if presolved.diagonal else most):
        return direct
    # The factored method is slow with point slacks, and ADMM alone holds a diagonal M as a vector.
    first_order = (
        AlternatingDirections() if presolved.diagonal or point_slacks else FactoredMethod()
    )
    tight = monitor.options.tol < _TIGHT and monitor.certificate.gap < _NEAR
    earned = monitor.iterations * _WORK_PER_ITERATION >= variables**3
    finishing = (earned and (tight or stalled >= TRUST.struggle)) or 2 * stalled >= TRUST.patience
    finishing |= earned and presolved.diagonal  # There ADMM can creep on without ever stalling.
    return direct if finishing and variables <= _AFFORDABLE_VARIABLES else first_order
