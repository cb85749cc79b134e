"""How boldly the loop moves: its damping, its inner accuracy, and how many rows it lists."""

import math

from ..problems.rows import ImplicitRows
from ..problems.scan.sampling import NO_CUTOFF, Sampling
from ..problems.terms import Hinge, folds
from .certificate import Certificate
from .normal_matrix import variable_count
from .presolve import Frame
from .subproblem import InnerSolver

_MOST_ROWS = 400_000
_GROWTH, _MOST_GROWTH = 1.5, 100.0
# Satisfied rows grow in number so fast with distance that a wider sample would hold nothing else.
_WIDEST_HALF_LIFE = 0.07
_PAIRS_PER_THINNED_SCAN = 2e7
_PATIENCE = 16


class Pace:
    """A trust-region rule: the better the small problem predicts a step, the less it is damped.

    Decreases are relative to the objective, and steps to the rows' distances.
    """

    def __init__(self, frame: Frame, tol: float, distance: float, *, may_thin: bool):
        self._frame, self._tol = frame, tol
        self._pairs = len(frame.X) ** 2 / 2
        self._damping, self._step, self._progress = distance, distance, distance**2
        self._growth = self._maximum_growth = self._rigour = 1.0
        self._surprised, self._stalled, self._gap, self._rounds = False, 0, math.inf, 0
        losses = frame.problem._losses
        self._favours = {place: 3.0 * isinstance(term, Hinge) for place, term in losses.items()}
        # Far from the optimum, a fraction of the pairs shows the way as well as all do.
        self.stride = 1
        if may_thin and any(folds(t) and isinstance(t.rows, ImplicitRows) for t in losses.values()):
            self.stride = max(1, min(int(self._pairs / _PAIRS_PER_THINNED_SCAN), 64))

    @property
    def struggling(self) -> bool:
        return self._stalled >= 3

    @property
    def exhausted(self) -> bool:
        return self._stalled >= _PATIENCE

    def sampling(self, place: int, inner: InnerSolver) -> Sampling:
        """Return which of a term's rows the next scan should list."""
        term, size = self._frame.problem._losses[place], self._frame.size
        variables = variable_count(size, self._frame.problem.diagonal)
        work = self._pairs * (16 + size) / self.stride
        usual = min(inner.capacity(size, variables, work), _MOST_ROWS / 4)
        if folds(term):
            capacity = usual * self._growth
        else:  # About size^2 / 4 rows can tie for a maximum.
            capacity = min(0.4 * usual, 50 + 4 * size**2 + usual / 20) * self._maximum_growth
        half_life = min(self._step, _WIDEST_HALF_LIFE)
        return Sampling(
            int(min(capacity, _MOST_ROWS, len(term.rows))),
            half_life,
            self._rounds,
            self.stride,
            reach=NO_CUTOFF if self.struggling else (5 * self._step + 0.05) * self._growth**2,
            favour=self._favours[place] * half_life,
        )

    def damping(self, gap: float) -> float:
        """Return the damping, which must vanish with the gap as it biases the multipliers."""
        return self._damping * min(1.0, 3 * gap)

    def accuracy(self, gap: float, inner: InnerSolver) -> float:
        """Return the relative gap to which the next small problem is worth solving."""
        share = 0.03 * min(1.0, 8 * gap) if inner.superlinear else 0.06
        useful = max(share * min(gap, self._progress), 0.3 * self._tol)
        return max(useful * self._rigour, 1e-13)

    def rebalance(self, place: int, satisfied: int, violated: int) -> None:
        """Steer a term's next sample towards one violated row for two satisfied ones."""
        change = 0.6 * math.log2((1 + satisfied) / (2 + 2 * violated))
        self._favours[place] = min(max(self._favours[place] + change, 0.0), 10.0)

    def stepped(self, step: float, predicted: float, *, hurried: bool) -> None:
        """Expect the next step to be like this one, and stop thinning once steps gain little."""
        self._rounds += 1
        self._step = max(step, self._step / 30, 1e-9)
        self._progress = max(abs(predicted), self._progress / 100)
        if self.stride > 1 and (hurried or predicted < 0.01 or self._rounds > 20):
            # The rows that were not seen may move the optimum by a percent or so.
            self.stride, self._growth = 1, 1.0
            self._step, self._damping = max(self._step, 0.01), max(self._damping, 0.1)

    def review(self, predicted: float, actual: float, missed: float) -> float:
        """Learn from a step's decrease, and return the share of the step to take.

        `missed` is the part of the prediction's error that is due to a maximum's unlisted rows.
        """
        error, allowed = predicted - actual, max(0.4 * abs(predicted), 1e-13)
        self._surprised = error > allowed
        if not self._surprised:
            self._damping /= 4
            return 1.0
        if missed > allowed / 2:
            self._maximum_growth = min(self._maximum_growth * _GROWTH, _MOST_GROWTH)
        if error - missed > allowed / 2:
            self._growth = min(self._growth * _GROWTH, _MOST_GROWTH)
        if actual < 0.1 * predicted:
            self._damping = min(4 * self._damping, 1e3)
        # The missed rows are about to be listed, so a little of that does no harm.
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
            self._stalled += 4 if reached.gap <= max(1e-9, 2 * self._frame.doubt) else 1
            self._rigour /= 3
            self._growth = min(self._growth * _GROWTH, _MOST_GROWTH)
