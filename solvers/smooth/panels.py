"""The distances of listed pairs under a triangular factor, and the gradient that follows."""

from collections.abc import Callable, Sequence

import numpy as np

from ...problems.rows.distances import add_pairs, distances
from ...problems.support.arrays import Floats
from ...problems.support.axes import diagonal_matrix
from ...problems.support.workers import Workers
from ...problems.terms.smooth_loss import PairModel
from ..linalg.panels import aligned_zeros, column_panels


class Panels:
    """The models on the points Y @ T, for lower-triangular T, a panel of T's columns at a time.

    That skips the zero half of T, keeps the gathered points in the cache, and gives each thread
    its own part of the result.
    """

    def __init__(self, Y: Floats, models: Sequence[PairModel], diagonal: bool, workers: Workers):
        self.Y, self.models, self.diagonal, self.workers = Y, models, diagonal, workers
        self._panels = column_panels(Y.shape[1])
        self._Z = [aligned_zeros(Y[:, panel].shape, Y.dtype) for panel in self._panels]
        self._laplacians = [aligned_zeros(Z.shape, Z.dtype) for Z in self._Z]

    def evaluate(self, triangle: Floats | None) -> tuple[float, Callable[[], Floats]]:
        """Return the models' sum at T, or at I, and a function for its gradient's lower half."""
        lengths = self.measure(triangle)
        found = [model.function(d) for model, d in zip(self.models, lengths, strict=True)]
        slopes = [each for _, each in found]
        return sum(value for value, _ in found), lambda: 2 * self.gather(slopes)

    def measure(self, triangle: Floats | None) -> list[Floats]:
        """Move to Z = Y @ T, and return each model's squared distances."""

        def work(k: int) -> list[Floats]:
            panel, Z = self._panels[k], self._Z[k]
            if triangle is None:
                Z[:] = self.Y[:, panel]
            elif self.diagonal:
                np.multiply(self.Y[:, panel], triangle.diagonal()[panel], out=Z)
            else:
                np.matmul(self.Y[:, panel.start :], triangle[panel.start :, panel], out=Z)
            return [distances(Z, model.first, model.second) for model in self.models]

        parts = self.workers.map(work, range(len(self._panels)))
        totals = next(parts)
        for part in parts:
            for total, more in zip(totals, part, strict=True):
                total += more
        return totals

    def gather(self, weights: Sequence[Floats]) -> Floats:
        """Return, on and under its diagonal, the weighted sum of (y_i - y_j)(z_i - z_j)'."""
        size = self.Y.shape[1]
        total = np.zeros(size if self.diagonal else (size, size), self.Y.dtype)
        if self.Y.dtype == np.float32:
            # These are lost in the sum's rounding, and skipping them saves time.
            floor = np.finfo(np.float32).eps * max(np.abs(each).mean() for each in weights)
            weights = [each * (np.abs(each) > floor) for each in weights]

        def work(k: int) -> None:
            panel, laplacian = self._panels[k], self._laplacians[k]
            laplacian.fill(0)
            for model, each in zip(self.models, weights, strict=True):
                add_pairs(laplacian, self._Z[k], model.first, model.second, each)
            if self.diagonal:
                total[panel] = np.einsum("if,if->f", self.Y[:, panel], laplacian)
            else:
                total[panel.start :, panel] = self.Y[:, panel.start :].T @ laplacian

        self.workers.run(work, range(len(self._panels)))
        return diagonal_matrix(total) if self.diagonal else total
