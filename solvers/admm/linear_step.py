"""ADMM's linear step: a Cholesky factor for few variables, and conjugate gradients for many.

The system is A' diag(penalties) A, plus dM -> W dM W, plus a diagonal. The variables are M's
packed entries, and then any point slacks.
"""

from typing import NamedTuple, Protocol

import numpy as np

from ...problems.rows.distances import add_pairs, distances, outer_sum
from ...problems.support.arrays import Floats, Ints
from ...problems.support.diagonal import Matrix, dense, norm
from ...problems.support.workers import Workers
from ..linalg.normal_matrix import NormalMatrix, svec
from ..linalg.operator import ConstraintOperator
from .iteration import Factorised, solve_factorised


class LinearSystem(NamedTuple):
    """The system at one choice of penalties."""

    operator: ConstraintOperator
    starts: Ints
    ends: Ints  # Of the last constraints' point slacks
    penalties: Floats
    hessian_factor: Matrix  # W
    diagonal: Floats


# The steps end once one is this short beside ADMM's last move. Much looser, and Anderson's method
# extrapolates their errors.
_FORCING = 0.15
_MOST_STEPS = 10  # What these leave undone is in the next iteration's residual.
# Beside the identity that the system holds, a term this small may be sampled or left out.
_SLIGHT = 0.4
_CHUNK_ENTRIES = 2**18  # So many entries of the pairs' differences stay in the cache.


class LinearStep(Protocol):
    """Solves the system for one right side after another, each near the last."""

    @property
    def factorised(self) -> Factorised | None:
        """The system as compiled code can solve it, which lets whole batches run there."""

    def guess(self, variables: Floats) -> Floats:
        """Return what it wants to know of the last solution, which the iteration extrapolates."""

    def solve(
        self, weights: Floats, right: Floats, guess: Floats, moved: float
    ) -> tuple[Floats, Floats]:
        """Return the variables for the right side A' weights + right, and A times them.

        `moved` is the last iteration's displacement. An error far under it does no harm.
        """


class Cholesky:
    """One factorisation for each choice of penalties, over all q variables."""

    def __init__(self, system: LinearSystem, workers: Workers):
        operator, starts, ends, penalties, hessian_factor, diagonal = system
        matrix = NormalMatrix(operator, starts, ends, workers)
        lower = matrix.factor(penalties, np.zeros(len(starts) - 1), dense(hessian_factor), diagonal)
        self.factorised, self._svec = Factorised(operator, ends, lower), matrix.svec

    def guess(self, variables: Floats) -> Floats:
        return variables[:0]

    def solve(
        self, weights: Floats, right: Floats, guess: Floats, moved: float
    ) -> tuple[Floats, Floats]:
        return right, solve_factorised(self.factorised, self._svec, weights, right)


def preconditioning_axes(system: LinearSystem) -> Floats:
    """Return the rotation of M that brings the system nearest to its diagonal.

    For pairs whose differences are Gaussian, the constraints' part is dM -> 2 S dM S + S <S, dM>,
    with S a weighted scatter. The rest is dM -> W dM W, and an identity that no rotation changes.
    """
    X, first, second = (operator := system.operator)[:3]
    lengths, H = distances(X, first, second), np.zeros_like(X)
    weights = _pair_penalties(operator, system.penalties) * lengths
    add_pairs(H, X, first, second, weights)
    scatter = outer_sum(X, H)
    return np.linalg.eigh(
        dense(scatter * np.sqrt(2 / (weights @ lengths or 1.0)) + system.hessian_factor)
    )[1]


def _pair_penalties(operator: ConstraintOperator, penalties: Floats) -> Floats:
    return np.bincount(np.append(operator.near, operator.far), np.tile(penalties, 2)).astype(float)


class _Product:
    """The system's product with M's packed entries and any point slacks, in its parts."""

    def __init__(self, system: LinearSystem, precision: type[np.floating]):
        operator, _, self._ends, self.penalties, W, self.diagonal = system
        self.svec = svec(len(W), operator.diagonal)
        # Inner products cancel less from the middle of the points.
        X = operator.X - np.median(operator.X[:: 1 + len(operator.X) // 64], axis=0)
        self._operator, self._entries = operator._replace(X=X.astype(precision)), len(self.svec.row)
        self._W: Floats | None = None
        if operator.diagonal:
            self.diagonal = self.diagonal.copy()
            self.diagonal[: len(W)] += W.diagonal() ** 2
        elif W.any():
            self._W = dense(W).astype(precision)

    def apply(self, variables: Floats) -> Floats:
        """Return <A_k, M> plus its point slacks, for each constraint."""
        values = self._operator.apply(self.svec.unpack(variables[: self._entries]))
        values[len(values) - len(self._ends) :] += variables[self._entries + self._ends].sum(axis=1)
        return values

    def adjoint(self, weights: Floats) -> Floats:
        """Return the transpose's product with one weight for each constraint."""
        return self._with_slacks(self.svec.pack(self._operator.adjoint(weights)), weights)

    def curved(self, variables: Floats) -> Floats:
        """Return the product with all but the constraints' part."""
        product = self.diagonal * variables
        if self._W is not None:
            metric = dense(self.svec.unpack(variables[: self._entries])).astype(self._W.dtype)
            product[: self._entries] += self.svec.pack(self._W @ metric @ self._W)
        return product

    def jacobi(self) -> Floats:
        """Return about the system's diagonal, taking a triplet for two pairs."""
        X, first, second, _, _, matrices, diagonal = self._operator
        (row, column, scale, size), penalties = self.svec, self.penalties
        roots = np.sqrt(_pair_penalties(self._operator, penalties))[:, None].astype(X.dtype)
        total = np.zeros(size if diagonal else (size, size))
        for part in np.array_split(np.arange(len(roots)), 1 + len(roots) * size // _CHUNK_ENTRIES):
            squares = np.square(X[first[part]] - X[second[part]]) * roots[part]
            total += np.square(squares).sum(axis=0) if diagonal else squares.T @ squares
        pivots = total if diagonal else total[row, column] * scale**2
        pivots += penalties[: len(matrices)] @ np.square(self.svec.pack_rows(matrices))
        if self._W is not None:
            pivots += self._W.diagonal()[row] * self._W.diagonal()[column]
        return self._with_slacks(pivots, penalties) + self.diagonal

    def _with_slacks(self, entries: Floats, weights: Floats) -> Floats:
        shared = weights[len(weights) - len(self._ends) :].repeat(2)
        return np.append(entries, np.bincount(self._ends.ravel(), shared))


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
        operator, self._pivots = self._sparse, self._sparse.jacobi()
        # Every distance grows with M's trace, so that direction has far the most curvature.
        probe = np.zeros(len(self._pivots))
        probe[np.flatnonzero(operator.svec.row == operator.svec.column)] = 1.0
        probe /= np.sqrt(self._pivots)
        trace = operator.adjoint(self._sparse.penalties * operator.apply(probe))
        norm = abs(trace @ probe) + trace @ (trace / self._pivots)
        self._trace = trace / self._pivots / np.sqrt(norm or 1.0)

    def guess(self, variables: Floats) -> Floats:
        return np.append(self._true.apply(variables), variables)

    def solve(
        self, weights: Floats, right: Floats, guess: Floats, moved: float
    ) -> tuple[Floats, Floats]:
        true, values, variables = self._true, guess[: len(weights)], guess[len(weights) :]
        lack = right + true.adjoint(weights - true.penalties * values) - true.curved(variables)
        step = self._correction(lack.copy(), (_FORCING * moved) ** 2)
        change = true.apply(step)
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
            change, curved = system.apply(direction), system.curved(direction)
            weighted = system.penalties * change
            length = fit / float(weighted @ change + curved @ direction)
            total += length * direction
            if count == _MOST_STEPS or length * fit < enough:
                break
            lack -= length * (system.adjoint(weighted) + curved)
        return total


def _sparser(system: LinearSystem) -> LinearSystem:
    """Keep each constraint with a chance in proportion to its leverage, and weight it to match."""
    operator, _, ends, penalties, W, _ = system
    matrices, diagonal = operator.matrices, operator.diagonal
    leverages = penalties * system.operator.squared_norms()
    chances = np.minimum(leverages / _SLIGHT, 1.0)
    chances[: len(matrices)] = chances[len(chances) - len(ends) :] = 1.0
    # Evenly spaced draws, so that the result does not depend on luck.
    kept = (chances == 1) | (np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0.0) > 0)
    return system._replace(
        operator=operator.select(kept),
        penalties=penalties[kept] / chances[kept],
        hessian_factor=W if diagonal or norm(W @ W) > _SLIGHT / 2 else 0.0 * W,
    )
