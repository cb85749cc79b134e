"""How boldly the loop moves: its proximal weight, its inner accuracy, and when it has stalled."""

import math

from ...problems.scan.sampling import Sampling
from ..certificate.certify import Certificate
from ..presolve.presolved import Presolved
from .budget import Budget
from .settings import THINNING, TRUST
from .subproblem import InnerSolver

_ROUNDING = 1e-13  # Of a decrease or a gap
_SETTLED = 1e-6  # A relative decrease of the best objective that counts as none


class TrustRegion:
    """A trust-region rule: the better the small problem predicts a step, the less it is damped."""

    def __init__(self, presolved: Presolved, distance: float, *, may_thin: bool):
        self._presolved, self.budget = presolved, Budget(presolved, distance)
        self._weight, self._step, self._progress = distance, distance, distance**2
        self._tightening, self._gap, self._rounds = 1.0, math.inf, 0
        self._surprised = self._settled = False
        self._objective = math.inf
        self.stalled, self.stride = 0, 1
        if may_thin and any(t.folds and t.rows.implicit for t in presolved.losses.values()):
            stride = int(len(presolved.X) ** 2 / 2 / THINNING.pairs)
            self.stride = max(1, min(stride, THINNING.most_stride))

    def sampling(self, place: int, inner: InnerSolver) -> Sampling:
        """Return which of a term's constraints the next scan should list."""
        return self.budget.sampling(place, inner, self._step, self.stride, seed=self._rounds)

    def plan(
        self, gap: float, tol: float, cutoff: float, inner: InnerSolver
    ) -> tuple[float, float]:
        """Return the next small problem's proximal weight, and the relative gap to solve it to.

        If every constraint that the step can bring to its kink is listed, as `cutoff` tells, this
        round may be the last.
        """
        exact = self.stride == 1 and self._step < min(TRUST.longest_exact_step, cutoff / 2)
        share, least = TRUST.first_order_accuracy
        if inner.superlinear:
            share, least = TRUST.superlinear_accuracy
            share *= not exact
        accuracy = max(share * min(gap, self._progress), least * tol)
        if inner.superlinear and not exact and self._step <= THINNING.error:
            # A looser barrier would round the sampled kinks off over more than the step's length.
            accuracy = min(accuracy, share * max(self._step**2, tol))
        accuracy = max(accuracy * self._tightening, _ROUNDING)
        bias = min(gap, TRUST.bias_per_accuracy * accuracy) if exact else gap
        return self._weight * min(1.0, TRUST.weight_per_gap * bias), accuracy

    def stepped(self, step: float, predicted: float, *, hurried: bool) -> None:
        """Expect the next step to be like this one, and stop thinning once steps gain little."""
        self._rounds += 1
        self._step = max(step, TRUST.rounding_gap)
        self._progress = max(abs(predicted), self._progress / TRUST.progress_fall)
        done = hurried or predicted < THINNING.error or self._rounds > THINNING.most_rounds
        if self.stride > 1 and done:
            self.stride, self._step = 1, max(self._step, THINNING.error)
            self._weight = max(self._weight, THINNING.weight)
            self.budget.reset()

    def review(self, predicted: float, actual: float, missed: float, inner: InnerSolver) -> bool:
        """Learn from a step's decrease, and return whether to take the step.

        `missed` is the part of the error that is due to what a maximum left unlisted.
        """
        error, allowed = predicted - actual, max(TRUST.surprise * abs(predicted), _ROUNDING)
        self._surprised = error > allowed
        if not self._surprised:
            close = error < TRUST.close * abs(predicted)
            bold = close and inner.superlinear
            self._weight /= TRUST.bold_change if bold else TRUST.weight_change
            if close and self._step > THINNING.error and self.stalled < TRUST.struggle:
                self.budget.shrink()
            return True
        if missed > allowed / 2:
            self.budget.grow(folding=False)
        # The constraints that an uphill step crossed are kept, which mends it. Near the
        # optimum that is not enough, as thousands may tie there.
        if error - missed > allowed / 2 and (actual >= 0 or self._settled):
            self.budget.grow(folding=True)
        if actual < TRUST.close * predicted:
            self._weight = min(TRUST.weight_change * self._weight, TRUST.most_weight)
        return actual >= 0

    def note(self, reached: Certificate) -> None:
        """Count the rounds in which the gap has not fallen, and try harder in them."""
        gap = reached.objective - reached.lower_bound
        self._settled = self.stride == 1 and reached.objective >= self._objective * (1 - _SETTLED)
        self._objective = reached.objective
        if gap < TRUST.stall * self._gap or self.stride > 1:
            self.stalled, self._gap = 0, gap
            return
        floor = TRUST.rounding_gap
        if not self._surprised and self._progress < reached.gap / TRUST.progress_fall:
            # The objective has settled, so what is lacking is in the multipliers, or is rounding.
            floor = max(floor, 2 * self._presolved.rounding_bound)
            self._tightening /= TRUST.tightening
            self.budget.grow(folding=True)
        self.stalled += 1 + TRUST.struggle * (reached.gap <= floor)
