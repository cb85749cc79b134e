"""The points at one metric."""

from functools import cached_property

import numpy as np

from ..arrays import Floats
from .distances import embed


class Embedding:
    """Points X of shape (n, p), a factor of shape (p, r), and their product Z."""

    def __init__(self, X: Floats, factor: Floats):
        self.X = np.ascontiguousarray(X)
        self.factor = np.array(factor, order="C")
        self.Z = embed(self.X, self.factor)

    @cached_property
    def floor(self) -> float:
        """A squared distance that is small beside the usual ones, and not 0."""
        probes = self.Z[:: max(1, len(self.Z) // 15)]
        norms = np.sort(np.square(probes - probes[0]).sum(axis=1))
        return 1e-9 * float(norms[len(norms) // 2] or norms[-1]) + 1e-200
