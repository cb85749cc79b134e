"""How to solve: the solver objects, and the types that a caller's own solver works with."""

from .backends import ADMM, Cvxpy, InteriorPoint, PublishedADMM
from .dual import Dual, Multipliers
from .monitor.candidates import Solver
from .options import Options

__all__ = [
    "ADMM",
    "Cvxpy",
    "Dual",
    "InteriorPoint",
    "Multipliers",
    "Options",
    "PublishedADMM",
    "Solver",
]
