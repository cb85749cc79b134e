"""Hand a problem to cvxpy, for callers who add constraints of their own."""

from typing import TYPE_CHECKING

import numpy as np

from ...problems.problem import Problem, objective_of

if TYPE_CHECKING:
    import cvxpy as cp


def to_cvxpy(problem: Problem) -> "tuple[cp.Variable, cp.Minimize, list[cp.Constraint]]":
    """Write out every constraint of a problem, in the caller's coordinates.

    Nothing is rescaled, so standardise X first: general solvers are sensitive to its units.

    Parameters
    ----------
    problem : Problem

    Returns
    -------
    variable : cvxpy.Variable, shape (p, p)
    objective : cvxpy.Minimize
    constraints : list of cvxpy.Constraint

    Raises
    ------
    TooLargeError
        If the constraints cannot fit in memory.
    """
    from ..cvxpy_backend.model import write_model

    objective_of(problem)
    model = write_model(problem, np.eye(problem.X.shape[1]))
    return model.symbol.variable, model.objective, model.constraints
