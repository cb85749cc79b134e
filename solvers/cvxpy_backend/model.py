"""The full model, which shares no scan, presolve or working set, and that of a small problem."""

from collections.abc import Iterator
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from scipy.linalg import qr

from ...problems.maps.symbol import Symbol
from ...problems.problem import Problem, objective_of
from ...problems.support.arrays import EPSILON, Floats
from ...problems.support.diagonal import dense
from ...problems.support.memory import require_memory
from ...problems.terms.point_slack import incidence
from ..driver.monitor import Monitor
from ..dual import Candidate
from ..linalg.normal_matrix import variable_count
from ..models.subproblem import Iterate, Subproblem
from .engine import FINEST_ACCURACY, Engine

_CONE_BYTES = 64.0  # An interior-point solver holds this much for each pair of M's entries.
# Whitening fills every zero of the model, and pays only where the standardised data's singular
# values are further apart than this.
_WORST_CONDITION = 30.0
_ADVICE = 'Use "auto", which never writes it out.'


@dataclass(frozen=True)
class FullModel:
    """A problem in the variable N, where M = basis N basis'."""

    symbol: Symbol
    objective: cp.Minimize
    constraints: list[cp.Constraint]
    inequalities: list[cp.Constraint | None]  # By term; their duals are the multipliers


@dataclass(frozen=True)
class GeneralMethod:
    """The inner solver behind `Cvxpy(name, working_set=True)`."""

    engine: Engine

    superlinear = True

    @property
    def name(self) -> str:
        return self.engine.name.lower()

    def capacity(self, size: int, variables: int, scan_work: float) -> float:
        return 200 + 6 * variables + scan_work / (500 * variables**2 + 1e6)

    def memory(self, size: int, variables: int, constraints: int) -> float:
        return model_memory(constraints, constraints * variables) + _CONE_BYTES * variables**2

    def minimise(
        self, small: Subproblem, start: Iterate, accuracy: float, monitor: Monitor
    ) -> Iterate:
        small = small.written_out()
        M, (slack, price) = (
            Symbol(small.X, np.eye(small.size), small.diagonal, vector=small.diagonal),
            _slacks(small),
        )
        cost, roots = (
            M.inner(dense(small.cost)),
            np.sqrt(M.repeats * dense(small.curvature)[M.row, M.column] / 2),
        )
        if roots.any():
            cost += cp.sum_squares(cp.multiply(roots, M.entries - small.centre[M.row, M.column]))
        residuals = M.residuals(small.constraints)
        if given := len(small.matrices):
            matrices = small.matrices
            matrices = matrices if small.diagonal else matrices[:, M.row * small.size + M.column]
            values = cp.hstack([(matrices * M.repeats) @ M.entries, np.zeros(slack.size - given)])
            residuals -= values
        constraint = residuals <= slack
        # The loop scales the objective to 1, and general solvers prefer multipliers near 1.
        unit = float(np.median(small.typical))
        self.engine.solve(
            cp.Problem(cp.Minimize((cost + price) / unit), [constraint]), accuracy, monitor
        )
        return Iterate(small.factor_of(M.value()), unit * constraint.dual_value)


def model_memory(constraints: int, nonzeros: int) -> float:
    """Return the bytes of a model's copies, in cvxpy and in a solver."""
    return 1500.0 * constraints + 200.0 * nonzeros


def write_model(problem: Problem, basis: Floats, *, vector: bool = False) -> FullModel:
    """Write out the problem; with `vector`, a diagonal matrix is a vector of its entries."""
    objective, entries = objective_of(problem), variable_count(basis.shape[1], problem.diagonal)
    total = objective.constraint_count

    def check(nonzeros: int) -> None:
        what = f"The full cvxpy model, with {total:,} constraints on {entries:,} entries,"
        require_memory(model_memory(total + entries, nonzeros), what, _ADVICE)

    check(0)
    M = Symbol(problem.X, basis, problem.diagonal, vector=vector, check=check)
    costs, lists = zip(*(term.expression(M) for term in problem.terms), strict=True)
    constraints = [constraint for each in (M.constraints, *lists) for constraint in each]
    priced = objective.counts.keys() - {k for k, loss in objective.losses.items() if loss.smooth}
    inequalities = [lists[k][0] if k in priced else None for k in range(len(lists))]
    return FullModel(M, cp.Minimize(sum(costs) + 0 * cp.sum(M.entries)), constraints, inequalities)


def scaling(problem: Problem) -> Floats:
    """Return a basis in which the data has unit size; a general solver fails on raw units.

    Where it can, it only scales and selects features, so that the model keeps its zeros.
    """
    X = problem.X - problem.X[0]
    X -= X.mean(axis=0)
    spread = np.sqrt(np.square(X).mean(axis=0))
    spread = np.where(spread > 0, spread, spread.max() or 1.0)
    # Z-scores and indicators are at unit size already, and the margins are set in those units.
    if ((spread < 2) & (np.ptp(X, axis=0) > 0.5) | ~X.any(axis=0)).all():
        spread = np.ones(len(spread))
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
    if not (rank := np.count_nonzero(values > 1e3 * EPSILON * values[0])):
        return axes
    independent = np.sort(qr(stacked, mode="r", pivoting=True)[1][:rank])
    if np.linalg.cond(stacked[:, independent]) <= _WORST_CONDITION:
        return axes[:, independent]
    return axes @ vectors[:rank].T / values[:rank]


def reference_candidates(problem: Problem, monitor: Monitor, engine: Engine) -> Iterator[Candidate]:
    """Solve the full model ever more accurately, and yield a candidate for each accuracy."""
    basis = scaling(problem)
    if engine.name != "SCS" and not problem.diagonal:
        what = f"{engine.name}'s semidefinite cone for {basis.shape[1]:,} features"
        require_memory(_CONE_BYTES * variable_count(basis.shape[1], False) ** 2, what, _ADVICE)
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


def _slacks(small: Subproblem) -> tuple[cp.Expression, cp.Expression]:
    m, (ends, point_budgets) = len(small.bounds), small.point_slacks
    excess = cp.Variable(m, nonneg=True)
    slack, price = excess, small.bounds @ excess
    grouped = np.isfinite(small.budgets)
    if grouped.any():
        epigraph = cp.Variable(len(grouped), nonneg=True)
        slack += cp.multiply(grouped[small.group_of], epigraph[small.group_of])
        price += np.where(grouped, small.budgets, 1.0) @ epigraph
    if len(ends):
        points = cp.Variable(len(point_budgets), nonneg=True)
        shared = incidence(ends, len(point_budgets)) @ points
        slack += cp.hstack([np.zeros(m - len(ends)), shared])
        price += point_budgets @ points
    return slack, price
