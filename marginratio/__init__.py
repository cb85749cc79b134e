"""Certified convex solvers for Mahalanobis metric learning."""

from .problems.errors import ConvergenceWarning, DataWarning, TooLargeError

__version__ = "0.1.0"

__all__ = ["ConvergenceWarning", "DataWarning", "TooLargeError"]
