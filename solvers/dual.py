"""Multipliers for a whole problem, in space that does not grow with the number of constraints."""

from dataclasses import dataclass

from ..problems.support.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Multipliers:
    """The multipliers of one loss term.

    Attributes
    ----------
    indices : ndarray of int, shape (m,)
        Constraint numbers, as the term's `rows.take` reads them.
    values : ndarray, shape (m,)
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
