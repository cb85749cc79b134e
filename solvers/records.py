"""How a solve ended, and the fields of its history and its trace."""

from enum import StrEnum

import numpy as np

HISTORY = np.dtype(
    [
        ("time", "f8"),
        ("round", "i8"),
        ("iteration", "i8"),
        ("rows", "i8"),
        ("objective", "f8"),
        ("lower_bound", "f8"),
        ("gap", "f8"),
    ]
)
TRACE = np.dtype(
    [
        ("time", "f8"),
        ("round", "i8"),
        ("iteration", "i8"),
        ("primal_residual", "f8"),
        ("dual_residual", "f8"),
        ("parameter", "f8"),
    ]
)


class Status(StrEnum):
    """How a solve ended. It is `optimal` exactly when the gap is at most the tolerance."""

    OPTIMAL = "optimal"
    INACCURATE = "inaccurate"
    TIME_LIMIT = "time_limit"
    ITERATION_LIMIT = "iteration_limit"
    STOPPED = "stopped"
    INFEASIBLE = "infeasible"
