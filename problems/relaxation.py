"""A problem with its hard constraints replaced by exact penalties.

Every multiplier of a penalty is one of the constraint too, so any bound on the relaxation holds
for the problem. Once the weights pass the optimal multipliers, the two have the same optimum.
"""

from collections.abc import Mapping

import numpy as np

from .feasible_set import Priced
from .problem import Problem, objective_of
from .support.diagonal import Diagonal, dense
from .support.workers import Workers
from .terms import Linear, Term

# This many of a scanned term's constraints show their usual size.
_PROBES = 256
# A penalty costs this multiple of the objective, as a multiplier times its offset is rarely more
# than twice the objective.
_PRICE = 3.0


class Relaxation:
    """At level 1, violating a constraint by its whole size costs a few times the objective."""

    # The level rises by this factor at a time. Higher penalties slow the first-order methods.
    RAISE = 30.0

    def __init__(self, problem: Problem):
        self._problem, objective = problem, objective_of(problem)
        self._objective, face, unit = objective, objective.face, np.diag(1 / objective.spread)
        unit = unit if face is None else dense(face.orthonormal(1 / objective.spread))
        assert objective.feasible_set is not None
        self._hard, offsets, norms = objective.feasible_set.terms, {}, {}
        for place, term in self._hard.items():
            count = len(term.rows) if term.scanned is None else min(len(term.rows), _PROBES)
            listed = term.listed(objective.X, np.arange(count) * (len(term.rows) // count))
            offsets[place] = np.abs(listed.constants)
            # A matrix of high rank, as in a trace, grows along the identity faster than its norm.
            slopes = np.abs(listed.apply(unit) - listed.constants)
            norms[place] = np.maximum(listed.norms(unit, problem.diagonal), slopes)
            if face is not None:
                norms[place][face.vanishing(listed)] = 0.0
        offset, norm = (np.concatenate(list(each.values())) for each in (offsets, norms))
        known = (offset > 0) & (norm > 0)
        # At this multiple of the standardised identity, the constraints are about at their kinks.
        if known.any():
            multiple = float(np.median(offset[known] / norm[known]))
        else:
            multiple = float((objective.best_identity**2).sum(axis=1)[0] * objective.spread[0] ** 2)
        self._unit = np.sqrt(multiple) / objective.spread
        value = sum(objective.parts(Diagonal(self._unit), Workers()))
        self._price = _PRICE * (value if 0 < value < np.inf else objective.magnitude or 1.0)
        self._weights = {}
        for place, term in self._hard.items():
            sizes = np.maximum(offsets[place], multiple * norms[place])
            # Weights far above the multipliers magnify a solver's errors. Many constraints share
            # the objective's gradient as orthogonal vectors would.
            if term.scanned is None:
                sizes *= np.sqrt(len(sizes))
            else:
                sizes = np.median(sizes, keepdims=True)
            self._weights[place] = self._price / np.where(sizes > 0, sizes, 1.0)

    def at(self, level: float, *, alone: bool = False) -> Problem:
        """Return the relaxed problem. `alone` leaves only the penalties, beside traces."""
        problem, objective = self._problem, self._objective
        trace = Linear._of_differences(np.diag(np.sqrt(self._price / len(self._unit)) / self._unit))
        terms: list[Term] = [trace] * (len(problem.terms) + 1) if alone else list(problem.terms)
        for place, term in self._hard.items():
            weights = level * self._weights[place]
            if objective.face is not None and place in objective.face.settled:
                settled = objective.face.settled[place]
                weights = weights * ~(settled if term.scanned is None else settled.all())
            terms[place] = term.penalised(objective.X, weights)
        relaxed = Problem(problem.X, terms, diagonal=problem.diagonal)
        objective_of(relaxed).face = objective.face
        return relaxed

    def extreme_level(self) -> float:
        """Return what level 1 would be if set by the nearest pairs, and not by the usual ones."""
        objective, unit, multiple = self._objective, Diagonal(self._unit), 1.0
        for term in self._hard.values():
            listed = term.listed(objective.X, term.violation(objective.X, unit, Workers())[1])
            falls = listed.constants - listed.apply(unit)
            multiple = (listed.constants[falls > 0] / falls[falls > 0]).max(initial=multiple)
        value = sum(objective.parts(np.sqrt(multiple) * unit, Workers()))
        return _PRICE * value / self._price if value < np.inf else 1.0

    def level_of(self, multipliers: Mapping[int, Priced]) -> float:
        """Return the least level that allows these multipliers, given by their terms' places."""
        level = 0.0
        for place, (indices, values, _) in multipliers.items():
            if self._hard[place].scanned is None:
                used = (np.abs(values) / self._weights[place][indices]).max(initial=0.0)
            else:
                used = np.maximum(values, 0).sum() / self._weights[place][0]
            level = max(level, float(used))
        return level
