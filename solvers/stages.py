"""Solve a problem whose iterates need finishing: it has hard constraints, or penalises entries.

A stage solves the problem with exact penalties in the place of its hard constraints, and returns
that interval. After each round its best metric is given its zeros and made feasible. The penalties
rise from stage to stage, until no multiplier is at its limit.
"""

from collections.abc import Callable, Generator, Iterator

import numpy as np

from ..problems.problem import Problem
from ..problems.relaxation import Relaxation
from ..problems.support.diagonal import Matrix, dense
from .certificate.infeasibility import proof_near
from .certificate.restoration import restored
from .certificate.sparsity import removed_entries, with_zeros
from .driver.interval import MetricInterval
from .driver.monitor import Monitor
from .dual import Dual, hard_multipliers
from .models.start import WarmStart
from .routing import native_rounds

Rounds = Callable[[MetricInterval, Monitor, WarmStart], Iterator[int]]

_HIGHEST_LEVEL = 1e9  # Past this, the other terms are lost in the penalties' rounding.
_AT_LIMIT = 0.9  # A multiplier at this share of its limit would be larger if it could.
_TRUSTED_GAP = 0.03  # From here on, the multipliers show whether the penalties are high enough.
_SHARE = 0.5  # A stage aims for this share of `tol`, which leaves the rest for finishing.
_TIGHTENING = 0.2  # It aims this much lower each time that finishing costs more.
_SHARE_AT_ZERO = 1e-4  # A weak feature gains so little over M = 0 that `tol` alone would drop it.
_PROOF_LEVELS, _PROOF_TOLERANCE = (1e2, 1e5), 1e-6  # A contradiction may be only slight.


def staged(rounds: Rounds, best: MetricInterval, monitor: Monitor) -> Iterator[int]:
    """Run a solver's rounds on the problem, or on relaxations of it."""
    objective, warm = best.objective, monitor.options.warm_start
    if not (objective.feasible_set or any(loss.entries for loss in objective.losses.values())):
        yield from rounds(best, monitor, warm)
        return
    best.tol_at_zero = _SHARE_AT_ZERO * best.tol
    if objective.feasible_set is None:
        yield from _stage(rounds, best, monitor, best.problem, warm, lambda _: False)
        return
    with monitor.timing("setup"):
        relaxation, level = Relaxation(best.problem), 1.0

    def at_limit(dual: Dual) -> bool:
        return relaxation.level_of(hard_multipliers(objective, dual)) > _AT_LIMIT * level

    while level <= _HIGHEST_LEVEL or level <= _HIGHEST_LEVEL * relaxation.extreme_level():
        relaxed = yield from _stage(rounds, best, monitor, relaxation.at(level), warm, at_limit)
        if best.closed or not at_limit(relaxed.dual) or _proved_infeasible(best, relaxed.dual):
            break
        level *= Relaxation.RAISE
        warm = dense(relaxed.factor @ relaxed.factor.T) if relaxed.factor.any() else warm
    yield from seek_infeasibility(best, monitor)


def _stage(
    rounds: Rounds,
    best: MetricInterval,
    monitor: Monitor,
    problem: Problem,
    warm: WarmStart,
    at_limit: Callable[[Dual], bool],
) -> Generator[int, None, MetricInterval]:
    """Solve a relaxation as far as it helps the `best` interval, and return its own."""
    relaxed, finished = MetricInterval(problem, _SHARE * best.tol, relaxed=True), None
    relaxed.fingerprint = best.fingerprint
    try:
        with relaxed.noting_failure():
            for constraints in rounds(relaxed, monitor, warm):
                gap = relaxed.certificate.gap
                best.offer_bound(relaxed.bound, relaxed.dual)
                if finished != (relaxed.value, relaxed.bound) and relaxed.factor.any():
                    finished = relaxed.value, relaxed.bound
                    offer_finished(best, relaxed.factor, relaxed.dual, gap, monitor, relaxed.value)
                yield constraints
                if best.closed or not gap or (gap < _TRUSTED_GAP and at_limit(relaxed.dual)):
                    break
                if relaxed.closed:
                    relaxed.tol = _TIGHTENING * gap
    finally:
        if best.value == np.inf and relaxed.stand_in is not None:
            best.offer_factor(np.inf, relaxed.stand_in[1])
    best.obstacle = relaxed.obstacle
    return relaxed


def offer_finished(
    best: MetricInterval,
    factor: Matrix,
    dual: Dual | None,
    gap: float,
    monitor: Monitor,
    penalised: float | None = None,
) -> None:
    """Give a metric its exact zeros, make it feasible, and offer it with its objective.

    `penalised` is its objective in a relaxation, which is the true one if it needs no change.
    """
    objective, workers = best.objective, monitor.workers
    with monitor.timing("scan"):
        zeros = None if dual is None else removed_entries(objective, factor, dual, min(gap, 1.0))
        if zeros is not None:
            factor = with_zeros(factor, zeros, objective.diagonal)
        feasible = restored(objective, factor, zeros, workers) if objective.feasible_set else factor
        if feasible is None:
            best.offer_factor(np.inf, factor)
        elif (
            penalised
            and zeros is None
            and feasible is factor
            and not objective.violation(factor, workers)
        ):
            best.offer_factor(penalised, factor)
        else:
            best.offer_factor(sum(objective.parts(feasible, workers)), feasible)


def seek_infeasibility(best: MetricInterval, monitor: Monitor) -> Iterator[int]:
    """If no feasible metric is known, minimise the violations alone, which may give a proof."""
    if not best.objective.feasible_set or best.value < np.inf or best.bound == np.inf:
        return
    relaxation, method = Relaxation(best.problem), monitor.method
    for level in _PROOF_LEVELS:
        relaxed = MetricInterval(relaxation.at(level, alone=True), _PROOF_TOLERANCE, relaxed=True)
        yield from native_rounds(relaxed, monitor, None)
        monitor.method = method
        if _proved_infeasible(best, relaxed.dual):
            return


def _proved_infeasible(best: MetricInterval, dual: Dual) -> bool:
    if best.value == np.inf and (proof := proof_near(best.objective, dual, len(best.dual.terms))):
        best.offer_bound(np.inf, proof)
    return best.bound == np.inf
