"""Listed pairs or triplets."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..rows.listed import Listed
from ..support.arrays import Bools, Floats
from ..support.diagonal import Matrix, dense
from .linear_map import LinearMap, Rows, no_matrices, outer_products

if TYPE_CHECKING:
    from .symbol import Symbol

_CELLS_PER_BATCH = 2**21


@dataclass(frozen=True)
class Distances(LinearMap):
    """The residuals of listed constraints on the centred (n, p) points X."""

    X: Floats
    listed: Listed

    @property
    def constants(self) -> Floats:
        return self.listed.offset

    @property
    def pulls(self) -> Bools:
        return self.listed.pulls

    def apply(self, factor: Matrix) -> Floats:
        return self.listed.residuals(np.ascontiguousarray(self.X @ factor))

    def magnitudes(self, metric: Floats) -> Floats:
        """Return |constant| + sum |A_k * M| for each residual."""
        near, far = self._differences()
        sums = np.abs(self.constants)
        for part in np.array_split(
            np.arange(len(sums)), 1 + len(sums) * metric.size // _CELLS_PER_BATCH
        ):
            pull, push = (outer_products(each[part], each[part], False) for each in (near, far))
            sums[part] += np.abs(pull - push) @ np.abs(metric).ravel()
        return sums

    def matrices(self, basis: Floats, diagonal: bool) -> Floats:
        near, far = (each @ basis for each in self._differences())
        return outer_products(near, near, diagonal) - outer_products(far, far, diagonal)

    def adjoint(self, weights: Floats, basis: Floats, diagonal: bool) -> Floats:
        total = self.listed.weighted_sum(np.ascontiguousarray(self.X @ basis), weights, diagonal)
        matrix = total.pull - total.push
        return matrix.diagonal() if diagonal else dense(matrix).ravel()

    def root(self, spread: Floats) -> Floats:
        return np.vstack(self._differences()) / np.sqrt(len(self.constants))

    def in_basis(self, basis: Floats, diagonal: bool) -> Rows:
        matrices = no_matrices(basis.shape[1], diagonal)
        return Rows(self.X @ basis, self.listed, matrices, np.ones(len(self.constants)))

    def expression(self, M: "Symbol") -> Any:
        return M.residuals(self.listed)

    def _differences(self) -> tuple[Floats, Floats]:
        anchor, near, far, _ = self.listed
        return self.X[anchor] - self.X[near], self.X[anchor] - self.X[far]
