"""How to solve: the solver objects, and the types that a caller's own solver works with."""

from .backends import ADMM, AnySolver, Cvxpy, Factored, InteriorPoint, PublishedADMM
from .dual import Dual, Multipliers
from .options import Options, Solver

__all__ = [
    "ADMM",
    "AnySolver",
    "Cvxpy",
    "Dual",
    "Factored",
    "InteriorPoint",
    "Multipliers",
    "Options",
    "PublishedADMM",
    "Solver",
]
