"""Multipliers for a whole problem, in space that does not grow with the number of constraints."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..problems.problem import Problem, objective_of
from ..problems.support.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Multipliers:
    """The multipliers of one loss term.

    Attributes
    ----------
    indices : ndarray of int, shape (m,)
        Constraint numbers, as the term's `rows.take` reads them.
    values : ndarray, shape (m,)
        Where repeated points make most constraints equal, one may carry its equals' total.
    level : float or None
        Of the unlisted constraints, those whose residual at the dual's reference metric
        exceeds this are at their bounds, and the others are 0. With None, they are all 0.
    """

    indices: Ints
    values: Floats
    level: float | None = None


@dataclass(frozen=True, eq=False)
class Dual:
    """Multipliers from which `certify` derives a lower bound. It takes nothing in them on trust.

    Attributes
    ----------
    terms : tuple of Multipliers or None
        One entry for each term of the problem; None stands for no multipliers.
    reference : ndarray of shape (r, p), or None
        L such that L'L is the metric that the terms' levels refer to.
    """

    terms: tuple[Multipliers | None, ...]
    reference: Floats | None = None


AnyMultipliers = Dual | Sequence[Multipliers | ArrayLike | None] | None


def as_dual(problem: Problem, multipliers: AnyMultipliers, factor: Floats) -> Dual:
    """Return a caller's multipliers as a `Dual`, given the (p, r) factor that they came with."""
    if not isinstance(multipliers, Dual):
        multipliers = Dual(_by_term(problem, multipliers))
    if multipliers.reference is None and objective_of(problem).smooth_losses:
        return Dual(multipliers.terms, factor.T)
    return multipliers


def _by_term(problem: Problem, multipliers: AnyMultipliers) -> tuple[Multipliers | None, ...]:
    if multipliers is None:
        return (None,) * len(problem.terms)
    if isinstance(multipliers, str) or not isinstance(multipliers, Sequence | np.ndarray):
        raise TypeError(
            "The multipliers must be a Dual, or a sequence with one entry for each term, "
            f"not {type(multipliers).__name__}."
        )
    if len(multipliers) != len(problem.terms):
        raise ValueError(
            f"The multipliers must have one entry for each of the {len(problem.terms)} terms."
        )
    entries = [entry if isinstance(entry, Multipliers) else None for entry in multipliers]
    for place, term in objective_of(problem).losses.items():
        if multipliers[place] is None or entries[place] is not None:
            continue
        values = np.asarray(multipliers[place], float)
        if values.shape != (len(term.rows),):
            raise ValueError(
                f"A term with {len(term.rows)} constraints got multipliers of shape {values.shape}."
            )
        indices = np.flatnonzero(values > 0)
        entries[place] = Multipliers(indices, np.minimum(values[indices], 1e300))
    return tuple(entries)
