"""ADMM's linear step with no matrix at all: warm-started, preconditioned conjugate gradients."""

import numpy as np

from ...problems.rows.distances import distances
from ...problems.support.arrays import Floats
from ...problems.support.diagonal import dense, norm
from ..linalg.operator import ConstraintOperator
from ..linalg.pair_operator import PairOperator
from .linear_step import LinearSystem

# The steps end once one is this short beside ADMM's last move. Much looser, and Anderson's method
# extrapolates their errors.
_FORCING = 0.15
_MOST_STEPS = 10  # What these leave undone is in the next iteration's residual.
# Beside the identity that the system holds, a term this small may be sampled or left out.
_SLIGHT = 0.4


def preconditioning_axes(system: LinearSystem) -> Floats:
    """Return the rotation of M that brings the system nearest to its diagonal.

    For pairs whose differences are Gaussian, the constraints' part is dM -> 2 S dM S + S <S, dM>,
    with S a weighted scatter. The rest is dM -> W dM W, and an identity that no rotation changes.
    """
    X, anchor, near, far, matrices, _ = system.operator
    anchors, partners = np.tile(anchor, 2), np.append(near, far)
    lengths = distances(X, anchors, partners)
    weights = np.tile(system.penalties, 2) * lengths
    scatter = ConstraintOperator(X, anchors, anchors, partners, matrices[:0], False).adjoint(
        weights
    )
    return np.linalg.eigh(
        dense(scatter * np.sqrt(2 / (weights @ lengths or 1.0)) + system.hessian_factor)
    )[1]


class _Product:
    """The system's product with a vector, in two halves, as the last step needs only the first."""

    def __init__(self, system: LinearSystem, precision: type[np.floating]):
        operator, _, ends, self.penalties, W, self.diagonal = system
        self.operator = PairOperator(operator, ends, precision)
        self._W: Floats | None = None
        if operator.diagonal:
            self.diagonal = self.diagonal.copy()
            self.diagonal[: len(W)] += W.diagonal() ** 2
        elif W.any():
            self._W = dense(W).astype(precision)

    def curved(self, variables: Floats) -> Floats:
        """Return the product with all but the constraints' part."""
        product = self.diagonal * variables
        if self._W is not None:
            packed = self.operator.packed(self._W @ self.operator.matrix(variables) @ self._W)
            product[: len(packed)] += packed / 2
        return product

    def jacobi(self) -> Floats:
        """Return about the system's diagonal."""
        pivots, (row, column, _, _) = self.operator.jacobi(self.penalties), self.operator.svec
        if self._W is not None:
            pivots[: len(row)] += self._W.diagonal()[row] * self._W.diagonal()[column]
        return pivots + self.diagonal


class ConjugateGradients:
    """Corrects the last solution, in memory that grows with n p and the constraints alone.

    The residual and the correction's length are the true system's. Its direction comes from a few
    steps on a sparser one, in which a sample stands for the many constraints that are held loosely.
    """

    factorised = None

    def __init__(self, system: LinearSystem, precision: type[np.floating]):
        self._true, self._sparse = (
            _Product(system, precision),
            _Product(_sparser(system), precision),
        )
        operator, self._pivots = self._sparse.operator, self._sparse.jacobi()
        # Every distance grows with M's trace, so that direction has far the most curvature.
        probe = np.zeros(len(self._pivots))
        probe[np.flatnonzero(operator.svec.row == operator.svec.column)] = 1.0
        probe /= np.sqrt(self._pivots)
        trace = operator.adjoint(self._sparse.penalties * operator.apply(probe))
        norm = abs(trace @ probe) + trace @ (trace / self._pivots)
        self._trace = trace / self._pivots / np.sqrt(norm or 1.0)

    def guess(self, variables: Floats) -> Floats:
        return np.append(self._true.operator.apply(variables), variables)

    def solve(
        self, weights: Floats, right: Floats, guess: Floats, moved: float
    ) -> tuple[Floats, Floats]:
        true, values, variables = self._true, guess[: len(weights)], guess[len(weights) :]
        lack = (
            right
            + true.operator.adjoint(weights - true.penalties * values)
            - true.curved(variables)
        )
        step = self._correction(lack.copy(), (_FORCING * moved) ** 2)
        change = true.operator.apply(step)
        curvature = float(change @ (true.penalties * change) + step @ true.curved(step))
        length = float(lack @ step) / (curvature or 1.0)
        return variables + length * step, values + length * change

    def _correction(self, lack: Floats, enough: float) -> Floats:
        """Iterate until a step's squared length, in the system's own norm, is under `enough`."""
        system, fit = self._sparse, np.inf
        total, direction = np.zeros((2, len(lack)))
        for count in range(1, _MOST_STEPS + 1):
            steepest = lack / self._pivots - (self._trace @ lack) * self._trace
            last_fit, fit = fit, float(lack @ steepest)
            if not fit > 0:
                break
            direction = steepest + fit / last_fit * direction
            change, curved = system.operator.apply(direction), system.curved(direction)
            weighted = system.penalties * change
            length = fit / float(weighted @ change + curved @ direction)
            total += length * direction
            if count == _MOST_STEPS or length * fit < enough:
                break
            lack -= length * (system.operator.adjoint(weighted) + curved)
        return total


def _sparser(system: LinearSystem) -> LinearSystem:
    """Keep each constraint with a chance in proportion to its leverage, and weight it to match."""
    (X, anchor, near, far, matrices, diagonal), _, ends, penalties, W, _ = system
    leverages = penalties * system.operator.squared_norms()
    chances = np.minimum(leverages / _SLIGHT, 1.0)
    chances[: len(matrices)] = chances[len(chances) - len(ends) :] = 1.0
    # Evenly spaced draws, so that the result does not depend on luck.
    kept = (chances == 1) | (np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0.0) > 0)
    return system._replace(
        operator=ConstraintOperator(X, anchor[kept], near[kept], far[kept], matrices, diagonal),
        penalties=penalties[kept] / chances[kept],
        hessian_factor=W if diagonal or norm(W @ W) > _SLIGHT / 2 else 0.0 * W,
    )
