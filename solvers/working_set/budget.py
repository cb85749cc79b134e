"""How many constraints of each term a scan lists, and how widely it spreads them."""

import math

from ...problems.scan.sampling import Sampling
from ..linalg.normal_matrix import variable_count
from ..presolve.presolved import Presolved
from .settings import BUDGET, TRUST
from .subproblem import InnerSolver


def first_draws(size: int) -> int:
    """Return a softmax's first number of impostors for each point, given the dimensions."""
    return int(min(max(BUDGET.draws_per_feature * size, BUDGET.draws[0]), BUDGET.draws[1]))


class Budget:
    """Solving for the listed constraints should cost about a scan, unless they prove too few."""

    def __init__(self, presolved: Presolved, distance: float):
        self._presolved, losses = presolved, presolved.losses
        self._pairs = sum(term.rows.pair_count() for term in losses.values() if term.folds)
        self._pairs = self._pairs or len(presolved.X) ** 2 / 2
        self._warm_growth = min(max(BUDGET.near / distance, 1.0), BUDGET.most_warm_growth)
        self._growth = {True: 1.0, False: 1.0}  # By whether a term folds
        bias = BUDGET.bias[0] * (distance > TRUST.longest_exact_step)
        self._biases = {k: bias * (term.budget == math.inf) for k, term in losses.items()}

    def sampling(
        self, place: int, inner: InnerSolver, step: float, stride: int, *, seed: int
    ) -> Sampling:
        """Return which of a term's constraints to list, ahead of a step of about this length."""
        term, size = self._presolved.losses[place], self._presolved.size
        variables = variable_count(size, self._presolved.diagonal)
        usual = inner.capacity(size, variables, self._pairs * (16 + size) / stride)
        if inner.superlinear:
            usual = min(usual, math.sqrt(usual * BUDGET.comfortable))
        usual = min(usual, BUDGET.most_at_first)
        ties = BUDGET.ties[0] + BUDGET.ties[1] * size**2 + BUDGET.ties[2] * usual
        ties = min(ties, BUDGET.maximum_share * usual)
        capacity = (usual * self._warm_growth if term.folds else ties) * self._growth[term.folds]
        if capacity * BUDGET.whole >= len(term.rows):
            capacity = len(term.rows)
        half_life = min(BUDGET.half_life * step, BUDGET.widest_half_life)
        reach = (BUDGET.reach[0] + BUDGET.reach[1] * step) * self._growth[True] ** 2
        if not term.folds and capacity < len(term.rows):
            reach = (BUDGET.maximum_reach[0] + BUDGET.maximum_reach[1] * step) * self._growth[False]
        bias = self._biases[place] * half_life
        return Sampling(int(min(capacity, BUDGET.most)), half_life, seed, stride, reach, bias)

    @property
    def draws(self) -> int:
        """How many impostors a softmax's model should keep for each point."""
        return int(first_draws(self._presolved.size) * self._growth[True])

    def rebalance(self, place: int, satisfied: int, violated: int) -> None:
        """Steer a term's next sample towards one violated constraint for two satisfied ones."""
        change = BUDGET.rebalancing * math.log2((1 + satisfied) / (2 + 2 * violated))
        self._biases[place] = min(max(self._biases[place] + change, 0.0), BUDGET.bias[1])

    def grow(self, *, folding: bool) -> None:
        """List more constraints of the terms that fold, or of the others."""
        self._growth[folding] = min(self._growth[folding] * BUDGET.growth, BUDGET.most_growth)

    def shrink(self) -> None:
        self._growth[True] = max(self._growth[True] / BUDGET.growth, 1.0)

    def reset(self) -> None:
        self._growth = {True: 1.0, False: 1.0}
