"""The full model, with every constraint written out. It shares no scan, presolve or working set."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from ...problems.problem import Problem
from ...problems.support.arrays import EPSILON, Floats
from ...problems.support.memory import require_memory
from ...problems.terms import Frobenius, Hinge, Linear, Loss, PointSlack


@dataclass(frozen=True)
class Model:
    """A problem in the variable N, where M = basis N basis'."""

    variable: cp.Variable
    objective: cp.Minimize
    constraints: list[cp.Constraint]
    inequalities: list[cp.Constraint | None]  # By term; their duals are the multipliers


def model_memory(matrix: int, entries: int) -> float:
    """Return the bytes of a model's copies, in cvxpy and in a solver."""
    return matrix * (1500.0 + 200.0 * entries) + 64.0 * entries**2


def write_model(problem: Problem, basis: Floats, *, vector: bool = False) -> Model:
    """Write out the problem; with `vector`, a diagonal matrix is a vector of its entries."""
    size = basis.shape[1]
    row, column = np.diag_indices(size) if problem.diagonal else np.triu_indices(size)
    total = sum(len(term.rows) for term in problem.terms if isinstance(term, Loss))
    what = f"The full cvxpy model, with {total:,} rows of {len(row):,} entries,"
    require_memory(model_memory(total, len(row)), what, 'Use "auto", which never writes it out.')
    constraints: list[cp.Constraint] = []
    entries: cp.Expression
    if vector:
        variable = entries = cp.Variable(size, nonneg=True)
    elif problem.diagonal:
        variable = cp.Variable((size, size), symmetric=True)
        entries = variable[row, column]
        constraints += [entries >= 0, *([cp.upper_tri(variable) == 0] if size > 1 else [])]
    else:
        variable = cp.Variable((size, size), PSD=True)
        entries = variable[row, column]
    repeats = np.where(row == column, 1.0, 2.0)
    X = (problem.X - problem.X.mean(axis=0)) @ basis

    cost: cp.Expression = cp.Constant(0.0)
    inequalities: list[cp.Constraint | None] = [None] * len(problem.terms)
    for place, term in enumerate(problem.terms):
        if isinstance(term, Linear):
            root = term._root @ basis
            cost += (repeats * (root.T @ root)[row, column]) @ entries
        elif isinstance(term, Frobenius) and term.weight > 0:
            # With a penalty the basis is diagonal.
            prior = np.zeros((size, size)) if term.prior is None else term.prior
            units = np.diag(basis)[row] * np.diag(basis)[column]
            offsets = cp.multiply(units, entries) - prior[row, column]
            unreachable = np.square(prior).sum() - repeats @ np.square(prior[row, column])
            cost += cp.sum_squares(cp.multiply(np.sqrt(term.weight * repeats), offsets))
            cost += term.weight * unreachable * problem.diagonal
        elif isinstance(term, Loss) and len(term.rows):
            anchor, near, far, offset = term.rows.take(np.arange(len(term.rows)))
            v, u = X[anchor] - X[near], X[anchor] - X[far]
            matrix = repeats * (v[:, row] * v[:, column] - u[:, row] * u[:, column])
            slack, price = _slack(term, anchor, far, len(X))
            constraints.append(offset + matrix @ entries <= slack)
            inequalities[place] = constraints[-1]
            cost += price
    return Model(variable, cp.Minimize(cost + 0 * cp.sum(entries)), constraints, inequalities)


def _slack(
    term: Loss, anchor: np.ndarray, far: np.ndarray, n: int
) -> tuple[cp.Expression, cp.Expression]:
    """Return what each constraint's residual may reach, and what that costs."""
    if isinstance(term, Hinge):
        excess = cp.Variable(len(anchor), nonneg=True)
        return excess, np.broadcast_to(term.weights, len(anchor)) @ excess
    if isinstance(term, PointSlack):
        each = cp.Variable(n, nonneg=True)
        return each[anchor] + each[far], np.bincount(np.append(anchor, far), minlength=n) @ each
    if term.per_anchor:
        each = cp.Variable(n, nonneg=True)
        return each[anchor], term.weight * cp.sum(each)
    level = cp.Variable(nonneg=True)
    if term.k == 1:
        return level, term.weight * level
    excess = cp.Variable(len(anchor), nonneg=True)
    return level + excess, term.weight * (level + cp.sum(excess) / term.k)


def scaling(problem: Problem) -> Floats:
    """Return a basis in which the data has unit size; a general solver fails on raw units."""
    X = problem.X - problem.X[0]
    X -= X.mean(axis=0)
    spread = np.sqrt(np.square(X).mean(axis=0))
    spread = np.where(spread > 0, spread, spread.max() or 1.0)
    if problem.diagonal or problem._penalty[0]:
        return np.diag(1 / spread)
    cost = problem._cost_root / spread
    stacked = np.vstack([X / (spread * np.sqrt(len(X))), cost / (np.linalg.norm(cost) or 1.0)])
    _, values, vectors = np.linalg.svd(stacked, full_matrices=False)
    keep = values > 1e3 * EPSILON * values[0]
    return vectors[keep].T / values[keep] / spread[:, None] if keep.any() else np.diag(1 / spread)
