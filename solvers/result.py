"""What a solve returns."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..problems.support.arrays import Floats
from . import storage
from .dual import Dual
from .records import Status as Status  # Pickles name it here.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """A metric, with the proof of how close it is to the optimum.

    Attributes
    ----------
    metric : ndarray, shape (p, p)
        M = L'L, in the coordinates that the builder saw.
    components : ndarray, shape (p, p)
        L. Its rows are ordered by the variance of X @ L.T, and are 0 past `rank`.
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
        The one that finished the solve, such as "ipm" for "auto". Release 0.1.0 did not save it.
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
        storage.save(self, path)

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
        return cls(**storage.load(path))

    def __repr__(self) -> str:
        return (
            f"<Result: {self.status} by {self.solver}, objective {self.objective:.8g}, "
            f"gap {self.gap:.1e}, rank {self.rank} of {len(self.metric)}, "
            f"{self.timings['total']:.3g} s>"
        )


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


def components_of(factor: Floats, X: Floats, diagonal: bool) -> tuple[Floats, Floats, int]:
    """Return M = factor factor', the canonical (p, p) L with L'L = M, and its rank."""
    factor = factor[:, factor.any(axis=0)]
    Z = X @ factor
    Z -= Z.mean(axis=0)
    p, rank = factor.shape
    components = np.zeros((p, p))
    if diagonal:
        factor = np.abs(factor[:, np.argsort(-np.square(Z).sum(axis=0), kind="stable")])
        features = (np.arange(p, dtype=float) @ np.sign(factor)).astype(int)
        components[np.arange(rank), features] = factor.sum(axis=0)
        return np.diag(np.square(factor).sum(axis=1)), components, rank
    if rank > len(Z):
        factor = _turned_to_few_points(factor, Z)
    elif rank:
        factor = factor @ np.linalg.eigh(Z.T @ Z)[1][:, ::-1]
    # Signs follow the largest entry in standardised units, so they do not depend on X's units.
    spread = np.abs(X).max(axis=0)
    leading = np.abs(factor * np.where(spread > 0, spread, 1.0)[:, None]).argmax(axis=0)
    components[:rank] = (factor * np.sign(factor[leading, np.arange(rank)])).T + 0.0
    # Faint components come first in each sum, or a strong one would round them away one by one.
    factor = np.ascontiguousarray(factor[:, ::-1])
    return factor @ factor.T, components, rank


def _turned_to_few_points(factor: Floats, Z: Floats) -> Floats:
    """Rotate a factor to Z's principal axes by n reflections, for Z of n < r points."""
    from scipy.linalg import lapack, qr

    (reflectors, scales), upper = qr(Z.T, mode="raw")
    turned = lapack.dormqr("R", "N", reflectors, scales, factor, 128 * (len(factor) + 64))[0]
    turned[:, : len(Z)] = turned[:, : len(Z)] @ np.linalg.eigh(upper @ upper.T)[1][:, ::-1]
    return turned
