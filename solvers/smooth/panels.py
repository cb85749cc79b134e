"""The distances of listed pairs under a triangular factor, and the gradient that follows."""

from collections.abc import Callable, Sequence

import numpy as np

from ...problems.rows.distances import add_pairs, distances
from ...problems.support.arrays import Floats
from ...problems.support.workers import Workers
from ...problems.terms.smooth_loss import PairModel

_WIDTH = 112  # At most. Narrower panels slow the products, and wider ones leave the cache.
_ALIGNMENT = 16


class Panels:
    """The models on the points Y @ T, for lower-triangular T, a panel of T's columns at a time.

    That skips the zero half of T, keeps the gathered points in the cache, and gives each thread
    its own part of the result.
    """

    def __init__(self, Y: Floats, models: Sequence[PairModel], diagonal: bool, workers: Workers):
        self.Y, self.models, self.diagonal, self.workers = Y, models, diagonal, workers
        size = Y.shape[1]
        width = -(-size // (-(-size // _WIDTH) * _ALIGNMENT)) * _ALIGNMENT
        self._panels = [slice(left, left + width) for left in range(0, size, width)]

    def evaluate(self, triangle: Floats | None) -> tuple[float, Callable[[], Floats]]:
        """Return the models' sum at T, or at I, and a function for its gradient's lower half."""
        Z, lengths = self.measure(triangle)
        found = [model.function(d) for model, d in zip(self.models, lengths, strict=True)]
        slopes = [each for _, each in found]
        return sum(value for value, _ in found), lambda: 2 * self.gather(Z, slopes)

    def measure(self, triangle: Floats | None) -> tuple[list[Floats], list[Floats]]:
        """Return the panels of Y @ T, and each model's squared distances."""

        def work(panel: slice) -> tuple[Floats, list[Floats]]:
            if triangle is None:
                Z = np.ascontiguousarray(self.Y[:, panel])
            elif self.diagonal:
                Z = self.Y[:, panel] * triangle.diagonal()[panel]
            else:
                Z = self.Y[:, panel.start :] @ triangle[panel.start :, panel]
            return Z, [distances(Z, model.first, model.second) for model in self.models]

        Z, parts = zip(*self.workers.map(work, self._panels), strict=True)
        return list(Z), [sum(each[1:], each[0]) for each in zip(*parts, strict=True)]

    def gather(self, Z: list[Floats], weights: Sequence[Floats]) -> Floats:
        """Return, on and under its diagonal, the weighted sum of (y_i - y_j)(z_i - z_j)'."""
        total = np.zeros((self.Y.shape[1],) * 2, self.Y.dtype)
        if self.Y.dtype == np.float32:
            # Subnormal products are slow, and these are far under the sum's rounding.
            floor = 1e-15 * max(np.abs(each).max() for each in weights)
            weights = [np.where(np.abs(each) > floor, each, 0.0) for each in weights]

        def work(k: int) -> None:
            panel, laplacian = self._panels[k], np.zeros_like(Z[k])
            for model, each in zip(self.models, weights, strict=True):
                add_pairs(laplacian, Z[k], model.first, model.second, each)
            if self.diagonal:
                np.fill_diagonal(
                    total[panel, panel], np.einsum("if,if->f", self.Y[:, panel], laplacian)
                )
            else:
                total[panel.start :, panel] = self.Y[:, panel.start :].T @ laplacian

        for _ in self.workers.map(work, range(len(Z))):
            pass
        return total
