"""Certified convex solvers for Mahalanobis metric learning."""

from . import plots, problems, solvers
from .problems.errors import ConvergenceWarning, DataWarning, TooLargeError
from .problems.problem import Problem
from .solvers.certificate import certify
from .solvers.comparison import compare
from .solvers.driver import solve
from .solvers.export import to_cvxpy
from .solvers.path import solve_path
from .solvers.result import Interrupted, Result, Status

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "DataWarning",
    "Interrupted",
    "Problem",
    "Result",
    "Status",
    "TooLargeError",
    "certify",
    "compare",
    "plots",
    "problems",
    "solve",
    "solve_path",
    "solvers",
    "to_cvxpy",
]
