"""How many constraints of each term a scan lists, and how widely it spreads them."""

import math

from ...problems.scan.sampling import NO_CUTOFF, Sampling
from ..linalg.normal_matrix import variable_count
from ..presolve.presolved import Presolved
from .subproblem import InnerSolver

_MOST_CONSTRAINTS = 400_000
_GROWTH, _MOST_GROWTH = 1.5, 100.0
# Past this many, an interior-point solve needs more iterations, and outgrows the cache.
_COMFORTABLE = 10_000
# Satisfied constraints multiply so fast with distance that a wider sample holds nothing else.
_WIDEST_HALF_LIFE = 0.07
_SHORT_STEP = 0.012


class Budget:
    """Solving for the listed constraints should cost about a scan, unless they prove too few."""

    def __init__(self, presolved: Presolved, distance: float):
        self._presolved, losses = presolved, presolved.losses
        self._pairs = sum(term.rows.pair_count() for term in losses.values() if term.folds)
        self._pairs = self._pairs or len(presolved.X) ** 2 / 2
        # From near the optimum, one large solve is cheaper than several small ones.
        self._head_start = min(max(0.035 / distance, 1.0), 3.5)
        self._growth = self._maximum_growth = 1.0
        favour = 3.0 if distance > 0.1 else 0.0
        self._favours = {
            place: favour * (term.budget == math.inf) for place, term in losses.items()
        }

    def sampling(
        self, place: int, inner: InnerSolver, step: float, stride: int, *, seed: int, widely: bool
    ) -> Sampling:
        """Return which of a term's constraints to list, ahead of a step of about this length."""
        term, size = self._presolved.losses[place], self._presolved.size
        variables = variable_count(size, self._presolved.diagonal)
        usual = inner.capacity(size, variables, self._pairs * (16 + size) / stride)
        if inner.superlinear:
            usual = min(usual, math.sqrt(usual * _COMFORTABLE))
        usual = min(usual, _MOST_CONSTRAINTS / 4)
        if term.folds:
            capacity = usual * self._head_start * self._growth
        else:  # About size^2 / 4 constraints can tie for a maximum.
            capacity = min(0.4 * usual, 50 + 4 * size**2 + usual / 20) * self._maximum_growth
        half_life = min(step, _WIDEST_HALF_LIFE) if step > _SHORT_STEP else step / 2
        # First-order methods pay little for constraints that are far from their kinks.
        reach = (3 * step + (0.07 if inner.superlinear else 0.2)) * self._growth**2
        return Sampling(
            int(min(capacity, _MOST_CONSTRAINTS, len(term.rows))),
            half_life,
            seed,
            stride,
            reach=NO_CUTOFF if widely else reach,
            favour=self._favours[place] * half_life,
        )

    def rebalance(self, place: int, satisfied: int, violated: int) -> None:
        """Steer a term's next sample towards one violated constraint for two satisfied ones."""
        change = 0.6 * math.log2((1 + satisfied) / (2 + 2 * violated))
        self._favours[place] = min(max(self._favours[place] + change, 0.0), 10.0)

    def grow(self) -> None:
        """List more constraints of the terms that fold."""
        self._growth = min(self._growth * _GROWTH, _MOST_GROWTH)

    def grow_maxima(self) -> None:
        self._maximum_growth = min(self._maximum_growth * _GROWTH, _MOST_GROWTH)

    def shrink(self) -> None:
        self._growth = max(self._growth / _GROWTH, 1.0)

    def reset(self) -> None:
        self._growth = 1.0
