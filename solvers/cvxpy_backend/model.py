"""The full model, with all constraints. It shares no scan, presolve or working set."""

from collections.abc import Iterator
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from ...problems.maps.symbol import Symbol
from ...problems.problem import Problem, objective_of
from ...problems.support.arrays import EPSILON, Floats
from ...problems.support.diagonal import dense
from ...problems.support.memory import require_memory
from ..driver.monitor import Monitor
from ..dual import Candidate
from ..linalg.normal_matrix import variable_count
from .engine import FINEST_ACCURACY, Engine


@dataclass(frozen=True)
class FullModel:
    """A problem in the variable N, where M = basis N basis'."""

    symbol: Symbol
    objective: cp.Minimize
    constraints: list[cp.Constraint]
    inequalities: list[cp.Constraint | None]  # By term; their duals are the multipliers


def model_memory(constraints: int, entries: int) -> float:
    """Return the bytes of a model's copies, in cvxpy and in a solver."""
    return constraints * (1500.0 + 200.0 * entries) + 64.0 * entries**2


def write_model(problem: Problem, basis: Floats, *, vector: bool = False) -> FullModel:
    """Write out the problem; with `vector`, a diagonal matrix is a vector of its entries."""
    objective, entries = objective_of(problem), variable_count(basis.shape[1], problem.diagonal)
    total = objective.constraint_count
    what = f"The full cvxpy model, with {total:,} constraints of {entries:,} entries,"
    require_memory(model_memory(total, entries), what, 'Use "auto", which never writes it out.')
    M = Symbol(problem.X - problem.X.mean(axis=0), basis, problem.diagonal, vector=vector)
    costs, lists = zip(*(term.expression(M) for term in problem.terms), strict=True)
    constraints = [constraint for each in (M.constraints, *lists) for constraint in each]
    priced = objective.counts.keys() - {k for k, loss in objective.losses.items() if loss.smooth}
    inequalities = [lists[k][0] if k in priced else None for k in range(len(lists))]
    return FullModel(M, cp.Minimize(sum(costs) + 0 * cp.sum(M.entries)), constraints, inequalities)


def scaling(problem: Problem) -> Floats:
    """Return a basis in which the data has unit size; a general solver fails on raw units."""
    X = problem.X - problem.X[0]
    X -= X.mean(axis=0)
    spread = np.sqrt(np.square(X).mean(axis=0))
    spread = np.where(spread > 0, spread, spread.max() or 1.0)
    objective = objective_of(problem)
    regularisation = objective.regularisation
    if objective.face is not None and objective.face.size:
        axes = dense(objective.face.orthonormal(1.0 if regularisation.strict else 1 / spread))
        return axes / np.linalg.norm(spread[:, None] * axes, axis=0)
    if (
        problem.diagonal
        or regularisation.strict
        or objective.names_directions
        or objective.feasible_set
    ):
        return np.diag(1 / spread)
    axes = np.diag(1 / spread) if objective.resolved is None else objective.resolved[0]
    cost = regularisation.root @ axes
    stacked = np.vstack([X @ axes / np.sqrt(len(X)), cost / (np.linalg.norm(cost) or 1.0)])
    _, values, vectors = np.linalg.svd(stacked, full_matrices=False)
    keep = values > 1e3 * EPSILON * values[0]
    return axes @ vectors[keep].T / values[keep] if keep.any() else axes


def reference_candidates(problem: Problem, monitor: Monitor, engine: Engine) -> Iterator[Candidate]:
    """Solve the full model ever more accurately, and yield a candidate for each accuracy."""
    basis = scaling(problem)
    model = write_model(problem, basis, vector=problem.diagonal)
    programme = cp.Problem(model.objective, model.constraints)
    accuracy = min(monitor.options.tol, 1e-2) / 3
    while True:
        engine.solve(programme, accuracy, monitor)
        multipliers = [None if each is None else each.dual_value for each in model.inequalities]
        yield basis @ model.symbol.value() @ basis.T, multipliers
        if accuracy <= FINEST_ACCURACY or engine.name not in ("CLARABEL", "SCS", "OSQP"):
            return
        # SCS and OSQP go on from where they stopped; Clarabel starts again.
        accuracy /= 100 if engine.name == "CLARABEL" else 10
