"""Multipliers for a whole problem, in space that does not grow with the number of constraints."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..problems.feasible_set import Priced
from ..problems.objective import Objective
from ..problems.problem import Problem, objective_of
from ..problems.support import checks
from ..problems.support.arrays import Floats, Ints
from ..problems.support.diagonal import Matrix, dense


@dataclass(frozen=True, eq=False)
class Multipliers:
    """The multipliers of one loss term.

    Attributes
    ----------
    indices : ndarray of int, shape (m,)
        Constraint numbers, as the term's `rows.take` reads them. For `L1` they count M's upper
        triangle row by row, or its diagonal with `diagonal=True`.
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


class DualAt(Dual):
    """A dual at a (p, r) factor, which for a diagonal problem is written out only if it is read."""

    def __init__(self, terms: tuple[Multipliers | None, ...], factor: Matrix):
        vars(self).update(terms=terms, _factor=factor)

    @cached_property
    def reference(self) -> Floats:  # type: ignore[override]
        return dense(vars(self)["_factor"].T)


AnyMultipliers = Dual | Sequence[Multipliers | ArrayLike | None] | None
Candidate = tuple[ArrayLike, AnyMultipliers]  # What a solver of the whole problem yields


def as_dual(problem: Problem, multipliers: AnyMultipliers, factor: Matrix) -> Dual:
    """Return a caller's multipliers as a `Dual`, given the (p, r) factor that they came with."""
    if not isinstance(multipliers, Dual):
        multipliers = Dual(_by_term(problem, multipliers))
    if len(multipliers.terms) != len(problem.terms):
        raise ValueError(
            f"The dual has {len(multipliers.terms)} terms, and the problem has "
            f"{len(problem.terms)}."
        )
    if (objective := objective_of(problem)).face is not None:
        terms = list(multipliers.terms)
        for place, (indices, values, _) in hard_multipliers(objective, multipliers).items():
            terms[place] = Multipliers(indices, values)
        multipliers = Dual(tuple(terms), multipliers.reference)
    if multipliers.reference is None and objective.has_smooth_loss:
        return DualAt(multipliers.terms, factor)
    return multipliers


def hard_multipliers(objective: Objective, dual: Dual) -> dict[int, Priced]:
    """Return the valid multipliers of each hard term that has some."""
    if (feasible := objective.feasible_set) is None:
        return {}
    given = ((place, dual.terms[place], count) for place, count in feasible.counts.items())
    return {k: feasible.priced(k, *distinct(each, count)) for k, each, count in given if each}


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
    for place, count in objective_of(problem).counts.items():
        if multipliers[place] is None or entries[place] is not None:
            continue
        values = np.asarray(multipliers[place], float)
        if values.shape != (count,):
            raise ValueError(
                f"A term with {count} constraints got multipliers of shape {values.shape}."
            )
        indices = np.flatnonzero(np.abs(values) > 0)
        entries[place] = Multipliers(indices, np.clip(values[indices], -1e300, 1e300))
    return tuple(entries)


def distinct(multipliers: Multipliers | None, count: int) -> tuple[Ints, Floats]:
    """Return each listed constraint once, with its values added up."""
    if multipliers is None:
        return np.empty(0, np.int64), np.empty(0)
    indices = np.asarray(multipliers.indices)
    values = checks.as_floats(multipliers.values, "The dual")
    if indices.ndim != 1 or indices.shape != values.shape:
        raise ValueError("The dual's indices and values must be vectors of one length.")
    if indices.size and (indices.dtype.kind not in "iu" or indices.min() < 0):
        raise ValueError("The dual's indices must be constraint numbers, from 0.")
    if indices.size:
        checks.check_range(indices, "The dual", count)
    indices, repeats = np.unique(indices.astype(np.int64), return_inverse=True)
    return indices, np.bincount(repeats, values, len(indices)).astype(float)
