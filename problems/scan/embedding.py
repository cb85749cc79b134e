"""The points at one metric."""

from functools import cached_property

import numpy as np

from ..rows.distances import embed
from ..support.arrays import Floats
from ..support.diagonal import Matrix, identity

_USUAL_LENGTH = 10.0  # Times the median


class Embedding:
    """Points X of shape (n, p), a factor of shape (p, r), and their product Z.

    With `diagonal`, a scan returns only the diagonal of its sums of outer products.
    """

    def __init__(self, X: Floats, factor: Matrix, diagonal: bool = False):
        self.X, self.diagonal = np.ascontiguousarray(X), diagonal
        self.factor = np.array(factor, order="C") if isinstance(factor, np.ndarray) else factor
        self.Z = embed(self.X, self.factor)

    @classmethod
    def of(cls, Z: Floats) -> "Embedding":
        """Return points that are already mapped, for scans of which only the losses matter."""
        return cls(Z, identity(Z.shape[1], True), True)

    @cached_property
    def floor(self) -> float:
        """A squared distance that is small beside the usual ones, and not 0."""
        probes = self.Z[:: max(1, len(self.Z) // 15)]
        norms = np.sort(np.square(probes - probes[0]).sum(axis=1))
        return 1e-9 * float(norms[len(norms) // 2] or norms[-1]) + 1e-200

    @cached_property
    def remoteness(self) -> Floats:
        """Each point's squared length, over the most that is usual.

        If M is all but singular, an outlier can lie among the rest, and a short step moves it far.
        """
        lengths = np.einsum("if,if->i", self.X, self.X)
        probes = np.sort(lengths[:: max(1, len(lengths) // 31)])
        return np.minimum(lengths / (_USUAL_LENGTH * probes[len(probes) // 2] or np.inf), 1e6)
