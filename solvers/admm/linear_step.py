"""ADMM's linear step, and its form for few variables: a Cholesky factor.

The system is A' diag(penalties) A, plus dM -> W dM W, plus a diagonal. The variables are M's
packed entries, and then any point slacks.
"""

from typing import NamedTuple, Protocol

import numpy as np

from ...problems.support.arrays import Floats, Ints
from ...problems.support.diagonal import Matrix, dense
from ...problems.support.workers import Workers
from ..linalg.normal_matrix import NormalMatrix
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
        if lower is None:
            raise np.linalg.LinAlgError("ADMM's linear system is not positive definite")
        self.factorised, self._svec = Factorised(operator, ends, lower), matrix.svec

    def guess(self, variables: Floats) -> Floats:
        return variables[:0]

    def solve(
        self, weights: Floats, right: Floats, guess: Floats, moved: float
    ) -> tuple[Floats, Floats]:
        return right, solve_factorised(self.factorised, self._svec, weights, right)
