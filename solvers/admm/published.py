"""The ADMM of Dong (2018), Algorithm 1, equations (2.18) to (2.23), on all constraints."""

from collections.abc import Iterator

import numpy as np

from ...problems.maps.linear_map import no_matrices
from ...problems.problem import Problem, objective_of
from ...problems.rows.listed import Listed
from ...problems.support.arrays import Floats
from ...problems.support.clock import clock
from ...problems.support.diagonal import dense
from ...problems.support.memory import require_memory
from ..driver.monitor import Monitor, Stop
from ..dual import Candidate
from ..linalg.operator import ConstraintOperator
from ..linalg.projection import budget_level
from ..result import Result, Status
from .dense import project_psd

_DEFAULT_ITERATIONS = 10_000
_CHECK_EVERY = 100


def published_candidates(problem: Problem, monitor: Monitor, mu: float) -> Iterator[Candidate]:
    """Iterate in the source's own symbols, and yield every hundredth iterate."""
    (near, far, c), X, limit = _pairs_of(problem), objective_of(problem).X, monitor.options.max_iter
    A1, A2 = _Constraints(X, far), _Constraints(X, near)
    size, ones = X.shape[1], np.ones(len(A2))
    inverse1, inverse2 = A1.inverse(), A2.inverse()

    warm = monitor.options.warm_start
    start = warm.metric if isinstance(warm, Result) else warm
    m = m1 = m2 = (np.eye(size) if start is None else start).ravel()
    a1, a2, a3, a4 = np.zeros(size**2), np.zeros(size**2), np.zeros(len(A1)), np.zeros(len(A2))
    t, unbounded = 0.0, ones * np.inf
    rho1, rho2 = A1.times(m1), A2.times(m2)
    while monitor.allowance(1):
        began, previous = clock(), m
        w = 2 - rho1 - a3 / mu
        p = w - np.clip(w, 0, 1 / mu)
        v = rho2 - a4 / mu
        t = budget_level(v, ones, unbounded, c / mu, t)
        q = np.minimum(v, t)
        m1 = inverse1 @ (m - (a1 + A1.transpose_times(a3 + mu * (p - 2))) / mu)
        m2 = inverse2 @ (m + (A2.transpose_times(a4 + mu * q) - a2) / mu)
        m = project_psd(((m1 + m2) / 2 + (a1 + a2) / (2 * mu)).reshape(size, size)).ravel()
        rho1, rho2 = A1.times(m1), A2.times(m2)
        residuals = m1 - m, m2 - m, p + rho1 - 2, q - rho2
        a1, a2, a3, a4 = (a + mu * r for a, r in zip((a1, a2, a3, a4), residuals, strict=True))

        primal = np.sqrt(sum(r @ r for r in residuals))
        monitor.count(began, [float(primal)], [mu * float(np.linalg.norm(m - previous))], mu)
        if monitor.iterations % _CHECK_EVERY == 0 or not monitor.allowance(1):
            yield m.reshape(size, size), (-a4, -a3)
        if limit is None and monitor.iterations == _DEFAULT_ITERATIONS:
            raise Stop(Status.ITERATION_LIMIT, f"it reached {_DEFAULT_ITERATIONS:,} iterations")
    monitor.check_limits()


def _pairs_of(problem: Problem) -> tuple[Listed, Listed, float]:
    """Return the dispersion's pairs, the loss's and c, or refuse any other problem."""
    objective = objective_of(problem)
    losses, p = [loss for loss in objective.losses.values() if loss.sampled], problem.X.shape[1]
    if len(problem.terms) == len(losses) == 2 and not problem.diagonal:
        (spread, loss), count = losses, objective.constraint_count
        largest = not (spread.folds or spread.per_anchor) and spread.budget < np.inf
        if largest and loss.folds and loss.budget == np.inf:
            require_memory(
                8.0 * (count * (3 * p + 20) + 5 * p**4),
                f'"admm-published" writes out all {count:,} constraints, which',
                'Use "admm" or "auto".',
            )
            near, far = (each.listed(np.arange(each.row_count)) for each in losses)
            hinge = (far.near == far.anchor) & (far.offset == 2)
            hinge &= loss.limits(np.arange(loss.row_count))[1] == 1
            if (near.pulls & (near.offset == 0)).all() and hinge.all():
                return near, far, spread.budget
    raise ValueError(
        '"admm-published" solves only margin ratio with pair slacks, no tail and a full matrix. '
        'Use "admm" for this problem.'
    )


class _Constraints:
    """The matrix A whose rows are vec(d d') for the pairs' differences d, kept as the pairs."""

    def __init__(self, X: Floats, pairs: Listed):
        self._listed = pairs._replace(anchor=pairs.near)
        self._operator = ConstraintOperator.of(
            X, self._listed, no_matrices(X.shape[1], False), False
        )

    def __len__(self) -> int:
        return len(self._listed.far)

    def times(self, m: Floats) -> Floats:
        return self._operator.apply(m.reshape(self._operator.X.shape[1], -1))

    def transpose_times(self, weights: Floats) -> Floats:
        return dense(self._operator.adjoint(weights)).ravel()

    def inverse(self) -> Floats:
        """Return the inverse of A'A + I."""
        X, (first, _, second, _) = self._operator.X, self._listed
        total: np.ndarray = np.eye(X.shape[1] ** 2)
        for D in np.array_split(X[first] - X[second], 1 + len(self) // 1000):
            A = np.einsum("ki,kj->kij", D, D).reshape(-1, len(total))
            total += A.T @ A
        return np.linalg.inv(total)
