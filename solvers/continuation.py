"""Solve a problem whose iterates need finishing: it has hard constraints, or penalises entries.

Solvers see exact penalties in the place of hard constraints. After each round their best metric
is given its zeros and made feasible. The penalties rise until no multiplier is at its limit.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..problems.problem import Problem
from ..problems.relaxation import Relaxation
from ..problems.support.diagonal import dense
from .dual import hard_multipliers
from .finishing.farkas import proof_near
from .monitor.bracket import Bracket
from .monitor.candidates import offer_finished
from .monitor.monitor import Monitor, Stop
from .result import Status
from .routing import fastest_method
from .working_set.loop import run_loop

_HIGHEST_LEVEL = 1e9  # Past this, the other terms are lost in the penalties' rounding.
_AT_LIMIT = 0.9  # Of its limit: a multiplier this large would be larger if it could.
_TRUSTED_GAP = 0.03  # From here on, the multipliers show whether the penalties are high enough.
_SHARE, _TIGHTENING = 0.5, 0.2  # Of the tolerance at first, and each time finishing costs more
# Of the tolerance. A weak feature gains so little over M = 0 that `tol` alone would drop it.
_SHARE_AT_ZERO = 1e-4
_PROOF_LEVELS, _PROOF_TOLERANCE = (1e2, 1e5), 1e-6


class _RelaxationSpent(Exception):
    """No more can be had from the present penalties."""


def solve_and_finish(monitor: Monitor, solve: Callable[[], None]) -> None:
    """Call `solve` on the monitor's problem, or on relaxations of it."""
    objective = monitor.objective
    if not (objective.hard or any(k.map.entries for k in objective.matrix_losses.values())):
        return solve()
    with monitor.timing("setup"):
        relaxation = Relaxation(monitor.problem) if objective.hard else None
    stage, level, monitor.best.tol_at_zero = None, 1.0, _SHARE_AT_ZERO * monitor.options.tol
    try:
        while not monitor.solved:
            stage = _Stage(monitor, relaxation, level, stage)
            stage.run(solve)
            if relaxation is None or not stage.at_limit:
                break
            level *= Relaxation.RAISE
            if level > _HIGHEST_LEVEL and level > _HIGHEST_LEVEL * relaxation.extreme_level():
                break
    except (Stop, np.linalg.LinAlgError) as error:
        if getattr(error, "status", Status.INACCURATE) == Status.INACCURATE:
            seek_infeasibility(monitor)
        raise
    finally:
        monitor.best.tol_at_zero = np.inf
    seek_infeasibility(monitor)


def seek_infeasibility(monitor: Monitor) -> None:
    """If no feasible metric is known, minimise the violations alone, and stop if that proves it."""
    if not monitor.best.objective.hard or monitor.best.value < np.inf:
        return
    relaxation, method = Relaxation(monitor.best.problem), monitor.method
    options = replace(monitor.options, tol=_PROOF_TOLERANCE, warm_start=None, trace=False)

    def end_when_solved() -> None:
        if monitor.working.closed:
            raise _RelaxationSpent

    for level in _PROOF_LEVELS:
        with monitor.working_on(
            relaxation.at(level, alone=True), options, end_when_solved
        ) as found:
            try:
                run_loop(fastest_method, monitor, working_set=None)
            except (_RelaxationSpent, np.linalg.LinAlgError):
                pass
            except Stop as stop:
                if stop.status != Status.INACCURATE:
                    raise
        monitor.method = method
        _stop_if_proved(monitor, found)


def _stop_if_proved(monitor: Monitor, relaxed: Bracket) -> None:
    best = monitor.best
    if best.value == np.inf and (
        proof := proof_near(best.objective, relaxed.dual, len(best.problem.terms))
    ):
        monitor.stop_infeasible(proof)


class _Stage:
    """One solve at one level of the penalties."""

    def __init__(
        self, monitor: Monitor, relaxation: Relaxation | None, level: float, last: "_Stage | None"
    ):
        self._monitor, self._relaxation, self._level = monitor, relaxation, level
        self._options = replace(monitor.options, tol=_SHARE * monitor.options.tol)
        if last is not None and (factor := last.relaxed.factor).any():
            self._options = replace(self._options, warm_start=dense(factor @ factor.T))
        self._finished: tuple[float, float] | None = None

    @property
    def at_limit(self) -> bool:
        """Whether some multiplier of a hard constraint is as large as its penalty allows."""
        if self._relaxation is None:
            return False
        used = hard_multipliers(self._monitor.best.objective, self.relaxed.dual)
        return self._relaxation.level_of(used) > _AT_LIMIT * self._level

    def run(self, solve: Callable[[], None]) -> None:
        monitor, problem = self._monitor, self._problem()
        with monitor.working_on(problem, self._options, self._after_round) as self.relaxed:
            try:
                with suppress(_RelaxationSpent):
                    solve()
            except Stop as stop:
                if not (stop.status == Status.INACCURATE and self.at_limit):
                    raise
        if self.at_limit:
            _stop_if_proved(monitor, self.relaxed)

    def _problem(self) -> Problem:
        relaxation = self._relaxation
        return self._monitor.problem if relaxation is None else relaxation.at(self._level)

    def _after_round(self) -> None:
        monitor, relaxed = self._monitor, self.relaxed
        gap = relaxed.certificate.gap
        monitor.best.offer_bound(relaxed.bound, relaxed.dual)
        if self._finished != (relaxed.value, relaxed.bound) and relaxed.factor.any():
            self._finished = relaxed.value, relaxed.bound
            offer_finished(monitor.best, relaxed.factor, relaxed.dual, gap, monitor)
        if monitor.solved:
            return
        if not gap or (gap < _TRUSTED_GAP and self.at_limit):
            raise _RelaxationSpent
        if relaxed.closed:
            relaxed.tol = _TIGHTENING * gap
            monitor.options = replace(monitor.options, tol=relaxed.tol)
