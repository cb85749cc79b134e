"""Certified convex solvers for Mahalanobis metric learning."""

from . import migrations, pickles, plots, problems, solvers
from .learned import feature_shares
from .pickles import restore
from .problems.problem import Problem
from .problems.support.errors import ConvergenceWarning, DataWarning, TooLargeError
from .solvers.backends import AnySolver
from .solvers.certificate.certify import certify
from .solvers.path import solve_path
from .solvers.reports.comparison import compare
from .solvers.reports.export import to_cvxpy, to_sdpa
from .solvers.reports.profiles import profile
from .solvers.reports.restriction import restrict
from .solvers.result import Interrupted, Result, Status
from .solvers.solve import solve

__version__ = "0.2.0"

__all__ = [
    "AnySolver",
    "ConvergenceWarning",
    "DataWarning",
    "Interrupted",
    "Problem",
    "Result",
    "Status",
    "TooLargeError",
    "certify",
    "compare",
    "feature_shares",
    "plots",
    "problems",
    "profile",
    "restore",
    "restrict",
    "solve",
    "solve_path",
    "solvers",
    "to_cvxpy",
    "to_sdpa",
]

pickles.publish(problems.__name__, solvers.__name__, __name__)
migrations.install()
