"""Which inner solver "auto" uses. docs/solvers.md has the measurements behind the thresholds."""

from ..problems.terms import PointSlack
from .factored.method import FactoredMethod
from .ipm.method import InteriorPointMethod
from .linalg.normal_matrix import variable_count
from .presolve.presolved import Presolved
from .working_set.subproblem import InnerSolver

_FEW_VARIABLES = variable_count(18, diagonal=False)
_AFFORDABLE_VARIABLES = variable_count(100, diagonal=False)


def fastest_method(presolved: Presolved, tol: float, gap: float, struggling: bool) -> InnerSolver:
    """Interior point costs p^4 per constraint, so with many features it only supplies the last digits."""
    problem = presolved.problem
    variables = variable_count(presolved.size, problem.diagonal)
    point_slacks = any(isinstance(term, PointSlack) for term in problem.terms)
    if problem.diagonal or point_slacks or variables <= _FEW_VARIABLES:
        return InteriorPointMethod()
    finishing = struggling or (tol < 1e-5 and gap < 1e-3)
    if finishing and variables <= _AFFORDABLE_VARIABLES:
        return InteriorPointMethod()
    return FactoredMethod()
