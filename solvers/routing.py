"""Which inner solver "auto" uses. docs/solvers.md has the measurements behind the thresholds."""

from .admm.method import AlternatingDirections
from .factored.method import FactoredMethod
from .ipm.method import InteriorPointMethod
from .linalg.normal_matrix import variable_count
from .presolve.presolved import Presolved
from .working_set.subproblem import InnerSolver

_FEW_VARIABLES = variable_count(18, diagonal=False)
_AFFORDABLE_VARIABLES = variable_count(100, diagonal=False)


def other_methods(presolved: Presolved) -> list[InnerSolver]:
    """Return the solvers that can afford a problem. Each stalls for reasons of its own."""
    variables = variable_count(presolved.size, presolved.diagonal)
    point_slacks = any(term.point_budgets is not None for term in presolved.losses.values())
    methods: list[InnerSolver] = [AlternatingDirections()] * (variables <= _AFFORDABLE_VARIABLES)
    return methods if point_slacks else [*methods, FactoredMethod()]


def fastest_method(presolved: Presolved, tol: float, gap: float, struggling: bool) -> InnerSolver:
    """Interior point costs p^4 a constraint, so with many features it only adds the last digits."""
    variables = variable_count(presolved.size, presolved.diagonal)
    point_slacks = any(term.point_budgets is not None for term in presolved.losses.values())
    direct = (
        AlternatingDirections() if presolved.regularisation.divergence else InteriorPointMethod()
    )
    if presolved.diagonal or point_slacks or variables <= _FEW_VARIABLES:
        return direct
    finishing = struggling or (tol < 1e-5 and gap < 1e-3)
    return direct if finishing and variables <= _AFFORDABLE_VARIABLES else FactoredMethod()
