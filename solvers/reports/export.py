"""Write a whole problem out: for cvxpy, or in SDPA's sparse format.

SDPA minimises c'x, with sum_i x_i F_i - F_0 positive semidefinite. The variables are M's entries,
then the losses' slacks, then one for each square of a quadratic. The blocks are M, then all linear
inequalities, then a 2 x 2 block for each square.
"""

import os
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...problems.problem import Problem, beyond_conic, objective_of
from ...problems.support.arrays import Floats, Ints
from ...problems.support.diagonal import Matrix, dense
from ...problems.support.errors import TooLargeError
from ...problems.support.files import replacing
from ..linalg.normal_matrix import variable_count

if TYPE_CHECKING:
    import cvxpy as cp

MOST_ENTRIES = 20_000_000  # About 700 MB of text, and far past what its solvers can take


def to_cvxpy(problem: Problem) -> "tuple[cp.Variable, cp.Minimize, list[cp.Constraint]]":
    """Write out every constraint of a problem, in the caller's coordinates.

    Nothing is rescaled, so standardise X first: general solvers are sensitive to its units.

    Parameters
    ----------
    problem : Problem

    Returns
    -------
    variable : cvxpy.Variable, shape (p, p)
    objective : cvxpy.Minimize
    constraints : list of cvxpy.Constraint

    Raises
    ------
    TooLargeError
        If the constraints cannot fit in memory.
    """
    from ..cvxpy_backend.model import write_model

    objective_of(problem)
    model = write_model(problem, np.eye(problem.X.shape[1]))
    return model.symbol.variable, model.objective, model.constraints


def to_sdpa(problem: Problem, path: str | os.PathLike[str]) -> None:
    """Write a problem in SDPA's sparse format, which CSDP, SDPA, DSDP and others read.

    The file's optimum is the problem's. Its first variables are M's upper triangle, row by row,
    or M's diagonal with `diagonal=True`. Nothing is rescaled, so standardise X first.

    Parameters
    ----------
    problem : Problem
        Every constraint is written out, so `restrict` a problem of more than a few dozen points.
    path : str or path
        Used as given; the usual suffix is .dat-s. The file is written whole, or not at all.

    Raises
    ------
    ValueError
        If a term has no semidefinite form, as `LogDet` and the smooth losses have none.
    TooLargeError
        If the file could have more than 20 million entries.
    """
    programme = _Programme(problem)
    with replacing(path) as file:
        for text in programme.lines():
            file.write(text.encode())


def check_terms(problem: Problem) -> None:
    """Refuse, by name, a term that the format cannot hold."""
    if term := beyond_conic(problem):
        raise ValueError(
            f"SDPA's format cannot hold a {term} term, which has no semidefinite form. to_cvxpy "
            "takes it."
        )


class _Programme:
    """A problem's variables and blocks, which it writes one variable at a time."""

    def __init__(self, problem: Problem):
        from scipy.sparse import block_diag, csc_array, vstack

        from ...problems.maps.symbol import Symbol

        objective = objective_of(problem)
        check_terms(problem)
        p, terms = problem.X.shape[1], [problem.terms[place] for place in sorted(objective.counts)]
        check = partial(
            _check_size, objective.constraint_count, variable_count(p, problem.diagonal)
        )
        check(0)
        M = Symbol(problem.X, np.eye(p), problem.diagonal, vector=problem.diagonal, check=check)
        self.size, self.diagonal = p, problem.diagonal
        self.regularisation = objective.regularisation
        self.row, self.column, self.repeats = M.row, M.column, M.repeats
        self.squares = len(self.row) if self.regularisation.weight else 0

        parts = [term.inequalities(objective.X, problem.diagonal) for term in terms]
        signed = [(sign, each.map) for each in parts for sign in each.signs]
        self.offsets = np.concatenate([[], *(sign * each.constants for sign, each in signed)])
        tables = [-sign * each.coefficients(M) for sign, each in signed]
        self.table: Any = csc_array(vstack(tables) if parts else (0, len(M.row)))
        self.slacks: Any = csc_array(
            block_diag([each.slacks for each in parts]) if parts else (0, 0)
        )
        self.prices = np.concatenate([np.empty(0), *(each.prices for each in parts)])
        self.first_square = 3 if parts else 2  # Its block's number

    def lines(self) -> Iterator[str]:
        p, inequalities = self.size, sum(self.slacks.shape)
        linear = self.repeats * self._entries(self.regularisation.cost)
        costs = np.concatenate([linear, self.prices, np.ones(self.squares)])
        # A negative size marks a diagonal block.
        sizes = [-p if self.diagonal else p, *[-inequalities] * bool(inequalities)]
        sizes += [2] * self.squares
        part = "diagonal" if self.diagonal else "upper triangle, row by row"
        yield f"* The first {len(self.row)} variables are the {p} x {p} metric's {part}.\n"
        yield f"{len(costs)}\n{len(sizes)}\n{' '.join(map(str, sizes))}\n"
        yield " ".join(map(repr, costs.tolist())) + "\n"
        yield from self._constants()
        yield from self._metric_entries()
        yield from self._slack_entries()
        first = len(self.row) + len(self.prices) + 1
        yield from (f"{first + k} {self.first_square + k} 2 2 1\n" for k in range(self.squares))

    def _constants(self) -> Iterator[str]:
        """A square's block is [[1, v], [v, t - constant]], with v = root * (M_ij - prior_ij)."""
        yield _inequalities(0, np.arange(len(self.offsets)), self.offsets)
        centres = self._roots() * self._entries(self.regularisation.prior)
        for k, centre in enumerate(centres[: self.squares].tolist()):
            # The format has no constant term, so the first square's variable carries it.
            constant = 0.0 if k else float(self.regularisation.constant)
            for place, value in (("1 1", -1), ("1 2", centre), ("2 2", constant)):
                yield f"0 {self.first_square + k} {place} {value!r}\n" if value else ""

    def _metric_entries(self) -> Iterator[str]:
        """An inequality reads slacks - sign * residual >= 0."""
        roots, table = self._roots().tolist(), self.table
        for k, (i, j) in enumerate(zip(self.row, self.column, strict=True)):
            yield f"{k + 1} 1 {i + 1} {j + 1} 1\n"
            part = slice(*table.indptr[k : k + 2])
            yield _inequalities(k + 1, table.indices[part], table.data[part])
            if self.squares:
                yield f"{k + 1} {self.first_square + k} 1 2 {roots[k]!r}\n"

    def _slack_entries(self) -> Iterator[str]:
        """Each slack is in some constraints, and in an inequality of its own that keeps it >= 0."""
        slacks = self.slacks
        for k in range(len(self.prices)):
            part = slice(*slacks.indptr[k : k + 2])
            places = np.append(slacks.indices[part], slacks.shape[0] + k)
            yield _inequalities(len(self.row) + k + 1, places, np.append(slacks.data[part], 1.0))

    def _entries(self, matrix: Matrix | float) -> Floats | float:
        if isinstance(matrix, float):
            return 0.0  # No prior
        return matrix.diagonal() if self.diagonal else dense(matrix)[self.row, self.column]

    def _roots(self) -> Floats:
        return np.sqrt(self.regularisation.weight * self.repeats)


def _inequalities(matrix: int, places: Ints, values: Floats) -> str:
    """Return the lines of one matrix's nonzero entries in the second block."""
    entries = zip((places + 1).tolist(), values.tolist(), strict=True)
    return "".join(f"{matrix} 2 {place} {place} {value!r}\n" for place, value in entries if value)


def _check_size(constraints: int, variables: int, nonzeros: int) -> None:
    # Besides M's entries, a constraint has an offset and up to three entries of slacks.
    if (entries := nonzeros + 4 * constraints + variables) > MOST_ENTRIES:
        raise TooLargeError(
            f"An SDPA file is limited to {MOST_ENTRIES:,} entries, and {constraints:,} constraints "
            f"on {variables:,} variables need {entries:,} by estimate. Restrict the problem to "
            "its working set first, or use fewer points or features."
        )
