"""How boldly a working set moves: its proximal weight, its accuracy and its number of rows."""

import math

from ...problems.scan.sampling import Sampling
from ...problems.support.arrays import Bools
from ..driver.loop import DRIVER
from ..linalg.normal_matrix import variable_count
from ..presolve.presolved import Presolved
from .settings import BUDGET, THINNING, TRUST
from .subproblem import InnerSolver

_ROUNDING = 1e-13  # Of a decrease or a gap
_SETTLED = 1e-6  # A relative decrease of the best objective that counts as none


def first_draws(size: int) -> int:
    """Return a softmax's first number of impostors for each point, given the dimensions."""
    return int(min(max(BUDGET.draws_per_feature * size, BUDGET.draws[0]), BUDGET.draws[1]))


class RowBudget:
    """Solving for the listed constraints should cost about a scan, unless they prove too few."""

    def __init__(self, presolved: Presolved, distance: float):
        self._presolved, losses = presolved, presolved.losses
        self._pairs = sum(loss.scan_size for loss in losses.values() if loss.folds)
        self._pairs = self._pairs or len(presolved.X) ** 2 / 2
        self.triplets = 0.0  # As the last scan counted them
        self._warm_growth = min(max(BUDGET.near / distance, 1.0), BUDGET.most_warm_growth)
        self._growth = {True: 1.0, False: 1.0}  # By whether a term folds
        bias = BUDGET.bias[0] * (distance > TRUST.longest_exact_step)
        self._biases = {k: bias * (term.budget == math.inf) for k, term in losses.items()}

    def sampling(
        self, place: int, inner: InnerSolver, step: float, stride: int, *, seed: int
    ) -> Sampling:
        """Return which of a term's constraints to list, ahead of a step of about this length."""
        term, size = self._presolved.losses[place], self._presolved.size
        if not term.sampled:  # A smooth loss counts each point's pairs, and others list all rows.
            return Sampling(int(first_draws(size) * self._growth[True]))
        variables = variable_count(size, self._presolved.diagonal)
        work = self._pairs * (BUDGET.pair_overhead + size) + BUDGET.triplet_work * self.triplets
        usual = inner.capacity(size, variables, work / stride)
        usual = min(usual, BUDGET.most_at_first)
        ties = BUDGET.ties[0] + BUDGET.ties[1] * size**2 + BUDGET.ties[2] * usual
        ties = min(ties, BUDGET.maximum_share * usual)
        capacity = usual * self._warm_growth if term.folds else ties
        capacity *= self._growth[term.folds]
        if inner.superlinear:
            capacity = min(capacity, math.sqrt(capacity * BUDGET.comfortable))
        capacity = min(capacity, term.row_count, BUDGET.most)
        half_life = min(BUDGET.half_life * step, BUDGET.widest_half_life)
        reach = (BUDGET.reach[0] + BUDGET.reach[1] * step) * self._growth[True] ** 2
        bias = self._biases[place] * half_life
        return Sampling(int(capacity), half_life, seed, stride, reach, bias)

    def rebalance(self, place: int, violated: Bools) -> None:
        """Steer a term's next sample towards one violated constraint for two satisfied ones."""
        change = BUDGET.rebalancing * math.log2((1 + (~violated).sum()) / (2 + 2 * violated.sum()))
        self._biases[place] = min(max(self._biases[place] + change, 0.0), BUDGET.bias[1])

    def grow(self, *, folding: bool, ratio: float | None = None) -> None:
        """List more constraints of the terms that fold, or of the others."""
        grown = self._growth[folding] * (ratio or BUDGET.growth)
        self._growth[folding] = min(grown, BUDGET.most_growth)

    def shrink(self) -> None:
        self._growth[True] = max(self._growth[True] / BUDGET.growth, 1.0)

    def reset(self) -> None:
        self._growth = {True: 1.0, False: 1.0}


class TrustRegion:
    """A trust-region rule: the better the small problem predicts a step, the less it is damped."""

    def __init__(self, presolved: Presolved, distance: float, *, may_thin: bool):
        self._presolved, self.budget = presolved, RowBudget(presolved, distance)
        self._weight, self._step, self._progress = distance, distance, distance**2
        self._tightening, self._rounds = 1.0, 0
        self._surprised = self._settled = False
        self._objective = math.inf
        self.stride = 1
        if may_thin and any(t.folds and t.scanned for t in presolved.losses.values()):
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
        share, least, most = TRUST.first_order_accuracy
        if inner.superlinear:
            share, least, most = TRUST.superlinear_accuracy
            share *= not exact
        accuracy = max(min(share * min(gap, self._progress), most), least * tol)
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
            self.budget.reset()

    def review(self, predicted: float, actual: float, missed: float, stalled: int) -> bool:
        """Learn from a step's decrease, and return whether it was about as predicted.

        `missed` is the part of the error that is due to what a maximum left unlisted.
        """
        error, allowed = predicted - actual, max(TRUST.surprise * abs(predicted), _ROUNDING)
        self._surprised = error > allowed
        if not self._surprised:
            self._weight /= TRUST.weight_change
            close = error < TRUST.close * abs(predicted)
            if close and self._step > THINNING.error and stalled < DRIVER.struggle:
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
        return False

    def retreated(self, share: float) -> None:
        """Note that a step is cut to this share. If no part of it helps, many constraints tie."""
        if not share and self.stride == 1:
            self._step = TRUST.rounding_gap
            self.budget.grow(folding=True, ratio=BUDGET.growth_at_ties)

    def reached(self, objective: float) -> None:
        """Note the best objective after a round."""
        self._settled = self.stride == 1 and objective >= self._objective * (1 - _SETTLED)
        self._objective = objective

    def respond_to_stall(self, gap: float) -> bool:
        """Respond to a stalled round, and return whether the gap is down to rounding."""
        floor = TRUST.rounding_gap
        if not self._surprised and self._progress < gap / TRUST.progress_fall:
            # The objective has settled, so what is lacking is in the multipliers, or is rounding.
            floor = max(floor, 2 * self._presolved.rounding_bound)
            self._tightening /= TRUST.tightening
            self.budget.grow(folding=True, ratio=BUDGET.growth_at_ties)
        return gap <= floor
