"""What a solve returns."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from ..problems.support.arrays import Floats
from . import storage
from .components import LowRank
from .dual import Dual
from .records import Status as Status

_MATRICES = ("metric", "components")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """A metric, with the proof of how close it is to the optimum.

    Attributes
    ----------
    metric : ndarray, shape (p, p)
        M = L'L, in the coordinates that the builder saw.
    components : ndarray, shape (p, p)
        L. Its rows are ordered by the variance of X @ L.T, and are 0 past `rank`. With over 1,000
        features and at most half as many points, both matrices are formed when they are first read.
    rank : int
    objective : float
        The objective over all constraints.
    lower_bound : float
        A valid bound on the optimum, whatever the status.
    gap : float
        (objective - lower_bound) / objective, or 0 if the objective is 0 to within its rounding.
    status : Status
    message : str
    dual : Dual
        The multipliers behind `lower_bound`, for `certify`.
    history : structured ndarray
        For each round: time, round, iteration, rows (the constraints listed), objective,
        lower_bound and gap.
    trace : structured ndarray
        With `trace=True`, for each inner iteration: time, round, iteration, primal_residual,
        dual_residual and parameter, which is the penalty or the barrier value.
    iterations : int
        Inner iterations, over all rounds.
    timings : dict
        Seconds for compile, setup, scan, solve, certify and total, which leaves out compile.
    solver : str
        The solver that was asked for.
    method : str or None
        The one that finished the solve, such as "ipm" for "auto".
    fingerprint : str
        A hash of the problem's data and constraint sets.
    feature_names : tuple of str, or None
    mean, scale : ndarray of shape (p,), or None
        If set, the builder saw (X - mean) / scale.
    n_components : int or None
        How many components `marginratio transform` writes by default.
    refitted : ndarray of shape (n_components, p), or None
        The map of an estimator with `refit=True`, which takes the place of those components. The
        certificate does not cover it. `dataclasses.replace` sets these last five.
    """

    metric: Floats
    components: Floats
    rank: int
    objective: float
    lower_bound: float
    gap: float
    status: Status
    message: str
    dual: Dual
    history: NDArray[np.void]
    trace: NDArray[np.void]
    iterations: int
    timings: dict[str, float]
    solver: str
    fingerprint: str
    method: str | None = None
    feature_names: tuple[str, ...] | None = None
    mean: Floats | None = None
    scale: Floats | None = None
    n_components: int | None = None
    refitted: Floats | None = None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to one .npz file, atomically. The file holds no pickle and no X.

        Parameters
        ----------
        path : str or path
            Used as given, with no suffix added.
        """
        storage.save(self, vars(self).get("_low_rank"), path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Result":
        """Read a file that `save` wrote.

        Parameters
        ----------
        path : str or path

        Returns
        -------
        Result

        Raises
        ------
        ValueError
            If the file is damaged, is no saved result, or comes from a newer release.
        """
        return cls._of(**storage.load(path))

    @classmethod
    def _of(cls, **fields: Any) -> Self:
        """Do as the constructor does, but take a `_low_rank` in place of the two matrices."""
        result = object.__new__(cls)
        vars(result).update(_kept(fields))
        return result

    def _with(self, **changes: Any) -> Self:
        """Do as `dataclasses.replace` does, which would read and so form the matrices."""
        return self._of(**vars(self) | changes)

    if not TYPE_CHECKING:  # A type checker would then allow any name.

        def __getattr__(self, name: str) -> Floats:
            if name not in _MATRICES or "_low_rank" not in vars(self):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            return vars(self).setdefault(name, getattr(self._low_rank, name)())

    def __repr__(self) -> str:
        return (
            f"<Result: {self.status} by {self.solver}, objective {self.objective:.8g}, "
            f"gap {self.gap:.1e}, rank {self.rank} of {feature_count(self)}, "
            f"{self.timings['total']:.3g} s>"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PredictedStart(Result):
    """A warm start that knows by about what share the distances will still have to change."""

    distance: float


def _kept(fields: dict[str, Any]) -> dict[str, Any]:
    derived = _MATRICES if "_low_rank" in fields else ()
    return {name: value for name, value in fields.items() if name not in derived}


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a solve.

    Attributes
    ----------
    result : Result
        The best metric and bound so far.
    """

    def __init__(self, result: Result):
        super().__init__(result.message)
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.result,)


def low_rank_of(result: Result) -> LowRank:
    """Return a result's metric without forming a (p, p) matrix that it does not hold already."""
    return vars(result).get("_low_rank") or LowRank(result.components[: result.rank])


def feature_count(result: Result) -> int:
    """Return p."""
    return low_rank_of(result).rows.shape[1]
