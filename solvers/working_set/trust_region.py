"""How boldly the loop moves: its proximal weight, its inner accuracy, and when it has stalled."""

import math

from ...problems.scan.sampling import Sampling
from ..certificate.certify import Certificate
from ..presolve.presolved import Presolved
from .budget import Budget
from .subproblem import InnerSolver

_PAIRS_PER_THINNED_SCAN = 2e7
_PATIENCE = 16


class TrustRegion:
    """A trust-region rule: the better the small problem predicts a step, the less it is damped.

    Decreases are relative to the objective, and steps to the constraints' distances.
    """

    def __init__(self, presolved: Presolved, tol: float, distance: float, *, may_thin: bool):
        self._presolved, self._tol, self.budget = presolved, tol, Budget(presolved, distance)
        self._weight = distance if distance > 0.01 else 0.3 * distance
        self._step, self._progress, self._rigour = distance, distance**2, 1.0
        self._surprised, self._stalled, self._gap, self._rounds = False, 0, math.inf, 0
        # Far from the optimum, a fraction of the pairs shows the way as well as all do.
        self.stride, losses = 1, presolved.losses.values()
        if may_thin and any(t.folds and t.rows.implicit for t in losses):
            self.stride = max(1, min(int(len(presolved.X) ** 2 / 2 / _PAIRS_PER_THINNED_SCAN), 64))

    @property
    def struggling(self) -> bool:
        return self._stalled >= 3

    @property
    def exhausted(self) -> bool:
        return self._stalled >= _PATIENCE

    def sampling(self, place: int, inner: InnerSolver) -> Sampling:
        """Return which of a term's constraints the next scan should list."""
        return self.budget.sampling(
            place, inner, self._step, self.stride, seed=self._rounds, widely=self.struggling
        )

    def plan(self, gap: float, cutoff: float, inner: InnerSolver) -> tuple[float, float]:
        """Return the next small problem's proximal weight, and the relative gap to solve it to.

        The weight biases the multipliers, so it must vanish with the gap. If every constraint that
        the step can bring to its kink is listed, as `cutoff` tells, this round may be the last.
        """
        exact = self.stride == 1 and not self._surprised and self._step < min(0.1, cutoff / 2)
        if inner.superlinear:
            share, least = 0.0 if exact else 0.01 * min(1.0, 8 * gap), 0.3 * self._tol
        else:
            share, least = 0.06, 0.7 * self._tol
        accuracy = max(max(share * min(gap, self._progress), least) * self._rigour, 1e-13)
        bias = min(gap, 6 * accuracy) if exact else gap
        return self._weight * min(1.0, 3 * bias), accuracy

    def stepped(self, step: float, predicted: float, *, hurried: bool) -> None:
        """Expect the next step to be like this one, and stop thinning once steps gain little."""
        self._rounds += 1
        self._step = max(step, self._step / 30, 1e-9)
        self._progress = max(abs(predicted), self._progress / 100)
        if self.stride > 1 and (hurried or predicted < 0.01 or self._rounds > 20):
            # The constraints that were not seen may move the optimum by a percent or so.
            self.stride, self._step = 1, max(self._step, 0.01)
            self.budget.reset()

    def review_thinning(self, error: float) -> None:
        """Learn from how far the first full scan lies from the thinned scans' prediction."""
        self._weight = max(self._weight, 0.1, 10 * abs(error))

    def review(self, predicted: float, actual: float, missed: float, inner: InnerSolver) -> float:
        """Learn from a step's decrease, and return the share of the step to take.

        `missed` is the part of the error that is due to what a maximum left unlisted.
        """
        error, allowed = predicted - actual, max(0.4 * abs(predicted), 1e-13)
        self._surprised = error > allowed
        if not self._surprised:
            close = error < 0.1 * abs(predicted)
            # Damping also speeds a first-order method, so it is given up more slowly there.
            self._weight /= 12 if close and inner.superlinear else 4
            if close and self._step > 0.01:
                self.budget.shrink()
            return 1.0
        if missed > allowed / 2:
            self.budget.grow_maxima()
        if error - missed > allowed / 2:
            self.budget.grow()
        if actual < 0.1 * predicted:
            self._weight = min(4 * self._weight, 1e3)
        # The missed constraints are about to be listed, so a little of that does no harm.
        if actual + min(missed, 0.1) >= -0.3 * abs(predicted):
            return 1.0
        # Where the parabola with the predicted slope and the actual end is lowest.
        return min(max(predicted / (2 * error), 0.02), 0.5)

    def note(self, reached: Certificate) -> None:
        """Count the rounds in which the gap has not fallen, and try harder in them."""
        gap = reached.objective - reached.lower_bound
        if gap < 0.9 * self._gap or self.stride > 1:
            self._stalled, self._gap = 0, gap
        elif self._surprised or self._progress >= 0.01 * reached.gap:
            self._stalled += 4 if reached.gap < 1e-9 else 1
        else:
            # The objective has settled, so what is lacking is in the multipliers, or is rounding.
            self._stalled += (
                4 if reached.gap <= max(1e-9, 2 * self._presolved.rounding_bound) else 1
            )
            self._rigour /= 3
            self.budget.grow()
