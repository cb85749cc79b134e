"""ADMM on a small problem: choose penalties, iterate in batches, and choose them again."""

import math
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple

import numpy as np

from ...problems.support.arrays import Floats
from ...problems.support.clock import clock
from ...problems.support.diagonal import Matrix
from ...problems.support.psd import eigenpairs
from ...problems.terms.regulariser import Divergence
from ..driver.monitor import Monitor
from ..linalg.normal_matrix import NormalMatrix, svec, variable_count
from ..linalg.operator import fits_singles
from ..models.best_bounds import BestBounds
from ..models.row_losses import Prox
from ..models.subproblem import Iterate, Subproblem
from .iteration import Splitting, State, advance, iterate, take_proxes
from .linear_step import (
    Cholesky,
    ConjugateGradients,
    LinearStep,
    LinearSystem,
    preconditioning_axes,
)

# A gap is of second order in the distance to go, which past this says no more of the residuals.
_LARGEST_ERROR = 0.1
_FALL_OFF = 3.0  # The power of its distance from the kink by which a constraint's penalty falls
_LOOSEST = 3e-3  # Under this, a constraint that M drifts into pushes back too late.
_SHARED_SLACK = 0.25  # A group's slack moves with its constraints, which therefore need less.

# Past this many entries of M, or 34 features, factorising costs more than exact steps save.
MOST_FACTORISED = 600
_BATCH = 20  # Iterations between looks at the gap, each of which costs a few of them
_SMOOTH_BATCH = 5  # With a smooth loss, an iteration costs as much as a look.
_WORK_PER_CALL = 2e8  # Multiplications between looks at the clock
_FIRST_RETUNE = 3  # In batches
_RETUNE_GROWTH = 1.3  # The wait grows, so the penalties settle and ADMM converges.
_PATIENCE = 25  # Batches without progress; ten times as many if no retuning can help
# Times accuracy^(-1/3): a round's iterations with many features. Its bound can lag far behind its
# metric there, and the next round's constraints then do more for both than waiting would.
_ROUND_ITERATIONS = 30
_BYTES_PER_VARIABLE = 600  # Without a factor: some thirty matrices, and the vectors of the steps


class Unscaled(NamedTuple):
    """An iterate in the small problem's own coordinates, which outlives a change of penalties."""

    metric: Matrix
    multipliers: Floats
    epigraph: Floats
    point_slacks: Floats


class Tuning(NamedTuple):
    """How firmly the copies are held, in units that make M, the multipliers and the sizes 1."""

    firmness: float  # The penalty at a kink, times the root of the gap
    band: float  # The distance from a kink that counts as near, over the root of the gap
    cone: float  # The penalty on M's copy
    floor: float  # Eigenvalues of M and of the dual slack matrix under this count as alike


# An exact linear step takes any spread of penalties, and firm ones need the fewest iterations.
EXACT = Tuning(firmness=3.0, band=1 / 3, cone=4.0, floor=0.3)
# The system's condition number follows firmness / cone, and what a few steps leave of its error
# soon outweighs that gain. With the constraints so soft, the cone's own scaling matters more.
ITERATIVE = Tuning(firmness=0.1, band=0.5, cone=16.0, floor=0.05)
# On the diagonal alone a constraint is far shorter, so the same condition allows far more.
ITERATIVE_DIAGONAL = Tuning(firmness=3.0, band=0.5, cone=0.1, floor=0.05)


def constraint_penalties(
    small: Subproblem, point: Unscaled, residuals: Floats, error: float, tuning: Tuning
) -> Floats:
    """Hold the constraints at their kinks firmly, and the rest loosely: those are only inertia."""
    root = np.sqrt(min(error, _LARGEST_ERROR))
    excess = small.excess(residuals, point.epigraph, point.point_slacks)
    # A violated constraint is inertia only once its multiplier has reached its bound.
    idle = (excess < 0) | (point.multipliers >= small.bounds)
    distance = np.abs(excess) / (tuning.band * root * small.sizes) * idle
    unit = small.typical / small.sizes * np.where(small.grouped[small.group_of], _SHARED_SLACK, 1.0)
    return unit * np.maximum(tuning.firmness / root * (1 + distance) ** -_FALL_OFF, _LOOSEST)


def cone_scaling(
    small: Subproblem, point: Unscaled, penalty: float, tuning: Tuning
) -> tuple[Matrix, Matrix, Matrix]:
    """Return R, its inverse, and the multiplier of M's copy, where M = R (the iteration's M) R'.

    One penalty cannot suit both the range of M and its null space; a congruence can.
    """
    d, metric, divergence = small.size, point.metric, small.divergence
    dual_slack = small.gradient(metric) - small.operator.adjoint(point.multipliers)
    values, axes = eigenpairs(metric if divergence else metric - d * dual_slack, small.diagonal)
    primal, dual = np.maximum(values, 0), np.maximum(-values, 0)
    stretch = np.sqrt(d * (primal + tuning.floor) / (tuning.cone * penalty * (dual + tuning.floor)))
    if divergence:
        stretch /= 1 + stretch * (axes * (divergence.hessian_factor(metric) @ axes)).sum(axis=0)
    multiplier = divergence.gradient(metric) if divergence else -(axes * dual / d) @ axes.T
    return axes * np.sqrt(stretch), (axes / np.sqrt(stretch)).T, multiplier


class _Tuned(NamedTuple):
    """The iteration at one choice of penalties, where M = scaling (its own M) scaling'."""

    splitting: Splitting
    state: State
    step: LinearStep
    scaling: Matrix
    divergence: Divergence | None
    proxes: list[tuple[slice, Prox]]  # Of the rows that the compiled projection leaves at 0

    def unscaled(self) -> Unscaled:
        splitting, state, scaling = self.splitting, self.state, self.scaling
        slacks = state.point[len(state.multipliers) + len(state.metric) : len(state.fp_residual)]
        return Unscaled(
            scaling @ splitting.svec.unpack(state.metric) @ scaling.T,
            state.multipliers.copy(),
            state.epigraph,
            np.maximum(slacks, 0) / splitting.point_roots,
        )


@dataclass(frozen=True)
class AlternatingDirections:
    """The inner solver behind "admm"."""

    penalty: float = 1.0
    adaptive: bool = True
    relaxation: float = 1.6
    acceleration: int = 10

    name, superlinear = "admm", False

    def capacity(self, size: int, variables: int, scan_work: float) -> float:
        """List those that can tie at the optimum, and as many more as cost about a scan."""
        if variables > MOST_FACTORISED:
            return 5000 + min(150 * size, 6 * variables, 50_000) + scan_work / (2e5 + 3000 * size)
        return 200 + 6 * variables + scan_work / (25 * variables**2 + 1750 * variables + 3e5)

    def memory(self, size: int, variables: int, constraints: int) -> float:
        history = 24.0 * self.acceleration * (constraints + variables)
        # Point slacks count among the variables, but have no say in the choice of the step.
        if min(variables, variable_count(size, False)) > MOST_FACTORISED:
            return history + _BYTES_PER_VARIABLE * variables
        return history + NormalMatrix.memory(size, variables, constraints)

    def minimise(
        self, small: Subproblem, start: Iterate, accuracy: float, monitor: Monitor
    ) -> Iterate:
        best_bounds = BestBounds(small, start, accuracy, _PATIENCE * (1 if self.adaptive else 10))
        metric = start.factor @ start.factor.T
        residuals = small.residuals(metric)
        slacks = small.point_slacks.covering(residuals)
        point = Unscaled(metric, start.multipliers, small.epigraph(residuals), slacks)
        error, wait, last = 10 * accuracy, float(_FIRST_RETUNE), math.inf
        if _is_iterative(small):
            last = monitor.iterations + _ROUND_ITERATIONS * accuracy ** (-1 / 3)
        # Only a stalled loop asks for far more than `tol`. Firm penalties can be the cause, as they
        # slow M's drift along a nearly flat direction, so every other tuning is then softer.
        softenings = cycle([1.0, max(0.3 * small.tol / accuracy, 1.0) ** 3])
        while True:
            tuned = self._tune(small, point, error * next(softenings), accuracy, monitor)
            batches = 0
            while batches < wait or not self.adaptive:
                if not (count := monitor.allowance(_SMOOTH_BATCH if small.smooth else _BATCH)):
                    return best_bounds.best
                began, sizes = clock(), self._iterate(tuned, count, monitor)
                if not np.isfinite(sizes[-1]).all():
                    return best_bounds.best
                typical_penalty = tuned.splitting.penalties.mean() if monitor.options.trace else 0.0
                monitor.count(began, sizes[:, 0], sizes[:, 1], typical_penalty)
                point, batches = tuned.unscaled(), batches + 1
                monitor.observe(point.metric, point.multipliers)
                reached = Iterate(small.factor_of(point.metric), point.multipliers)
                best_bounds.offer(reached, small.residuals(point.metric), point.point_slacks)
                if best_bounds.closed or monitor.iterations >= last or not monitor.allowance(1):
                    return best_bounds.best
            error, wait = max(best_bounds.gap, accuracy), _RETUNE_GROWTH * wait

    def _iterate(self, tuned: _Tuned, count: int, monitor: Monitor) -> Floats:
        """Run `count` iterations, or fewer if time runs out, and return their residuals' sizes."""
        (splitting, state, step, _, divergence, proxes), sizes = tuned, np.empty((count, 2))
        factorised = step.factorised if divergence is None and not proxes else None
        at_once = 1
        if factorised is not None:
            work = factorised.lower.size + 4 * splitting.svec.size * len(splitting.offset)
            at_once = max(int(_WORK_PER_CALL / work), 1)
        for done in range(0, count, at_once):
            if done and not monitor.allowance(1):
                return sizes[:done]
            if factorised is None:
                self._iterate_once(tuned, sizes[done])
            else:
                iterate(splitting, state, factorised, self.relaxation, sizes[done : done + at_once])
        return sizes

    def _iterate_once(self, tuned: _Tuned, sizes: Floats) -> None:
        """Take any linear step. A divergence's prox takes the place of the projection."""
        splitting, state, step, _, divergence, proxes = tuned
        weights, right = np.empty(len(splitting.offset)), np.empty(len(splitting.cost))
        if divergence:
            copy = state.point[len(weights) : len(weights) + len(state.metric)]
            factor = divergence.prox(splitting.svec.unpack(copy), 1.0)
            state.metric[:] = splitting.svec.pack(factor @ factor.T)
        take_proxes(splitting, state, weights, right)
        for rows, prox in proxes:
            state.multipliers[rows] = prox(splitting.roots[rows] * state.point[rows])
            weights[rows] += 2 * state.multipliers[rows]
        guess, moved = state.point[len(state.fp_residual) :], math.sqrt(state.notes[1])
        advance(splitting, state, *step.solve(weights, right, guess, moved), self.relaxation, sizes)

    def _tune(
        self, small: Subproblem, point: Unscaled, error: float, accuracy: float, monitor: Monitor
    ) -> _Tuned:
        """Start the iteration from a point, at the penalties that suit a gap of `error`."""
        iterative, residuals = _is_iterative(small), small.residuals(point.metric)
        tuning = (ITERATIVE_DIAGONAL if small.diagonal else ITERATIVE) if iterative else EXACT
        packing = svec(small.size, small.diagonal)
        penalties = constraint_penalties(small, point, residuals, error, tuning)
        penalties = self.penalty * small.suited(penalties, residuals)
        point_penalties = self.penalty * np.minimum(small.point_slacks.budgets, 1)
        scaling, inverse, cone_multiplier = cone_scaling(small, point, self.penalty, tuning)
        system = _linear_system(small, scaling, penalties, point_penalties)
        if iterative and not small.diagonal:
            turn = preconditioning_axes(system)
            scaling, inverse = scaling @ turn, turn.T @ inverse
            system = _linear_system(small, scaling, penalties, point_penalties)
        metric = inverse @ point.metric @ inverse.T
        step: LinearStep = (
            ConjugateGradients(system, _precision(system.operator.X, metric, small, accuracy))
            if iterative
            else Cholesky(system, monitor.workers)
        )

        cost = packing.pack(scaling.T @ (small.cost - small.curvature * small.centre) @ scaling)
        roots, point_roots = np.sqrt(penalties), np.sqrt(point_penalties)
        splitting = Splitting(
            packing,
            small.constraints.offset,
            small.bounds,
            small.starts,
            small.budgets,
            penalties,
            roots,
            point_roots,
            np.append(cost, small.point_slacks.budgets),
            small.divergence is None,
        )
        excess = small.excess(residuals, np.zeros(len(small.budgets)), point.point_slacks)
        copies = (
            roots * excess + point.multipliers / roots,
            packing.pack(metric + scaling.T @ cone_multiplier @ scaling),
            point_roots * point.point_slacks,
        )
        guess = step.guess(np.append(packing.pack(metric), point.point_slacks))
        state = State.fresh(
            splitting, np.concatenate(copies), guess, point.epigraph, self.acceleration
        )
        divergence = small.divergence and small.divergence.in_basis(scaling)
        proxes = [(k, loss.prox(residuals[k], penalties[k])) for k, loss in small.losses]
        return _Tuned(splitting, state, step, scaling, divergence, proxes)


def _is_iterative(small: Subproblem) -> bool:
    return variable_count(small.size, small.diagonal) > MOST_FACTORISED


def _linear_system(
    small: Subproblem, scaling: Matrix, penalties: Floats, point_penalties: Floats
) -> LinearSystem:
    return LinearSystem(
        small.operator.in_basis(scaling),
        small.starts,
        small.point_slacks.ends,
        penalties,
        (scaling.T * small.hessian_factor) @ scaling,
        np.append(np.ones(variable_count(small.size, small.diagonal)), point_penalties),
    )


def _precision(X: Floats, metric: Matrix, small: Subproblem, accuracy: float) -> type[np.floating]:
    """Distances from inner products err by the points' squared lengths."""
    lengths = np.einsum("if,if->i", X @ metric, X)[small.constraints.anchor]
    return (
        np.float32 if fits_singles(X, 1 + np.mean(lengths / small.sizes), accuracy) else np.float64
    )
