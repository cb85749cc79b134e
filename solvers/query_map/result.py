"""What the solve of a query map returns."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...problems.support.arrays import Floats
from ..records import Status


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QueryMapResult:
    """A linear map of the queries, with the proof of how close it is to the optimum.

    Attributes
    ----------
    query_map : ndarray, shape (p, p)
        I + W.
    objective : float
    lower_bound : float
        The objective less |gradient|^2 / (2 lam), at some W. It is valid whatever the status.
    gap, status, message, history, iterations, timings
        As in `Result`.
    """

    query_map: Floats
    objective: float
    lower_bound: float
    gap: float
    status: Status
    message: str
    history: NDArray[np.void]
    iterations: int
    timings: dict[str, float]

    def __repr__(self) -> str:
        return (
            f"<QueryMapResult: {self.status}, objective {self.objective:.8g}, "
            f"gap {self.gap:.1e}, {self.timings['total']:.3g} s>"
        )
