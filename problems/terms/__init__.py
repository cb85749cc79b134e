"""The terms whose sum is a problem's objective. Each is convex and never negative."""

import numpy as np
from numpy.typing import ArrayLike

from ..rows import AllPairs, ConstraintSet, ImplicitSet
from ..support import checks
from ..support.arrays import Floats
from ..support.errors import TooLargeError
from ..support.immutable import Immutable
from ..support.psd import scaled_factor, triangular_root

POINT_SLACK_LIMIT = 3000


class Linear(Immutable):
    """The cost <C, M>.

    Parameters
    ----------
    C : array_like, shape (p, p)
        Symmetric and positive semidefinite.
    """

    C: Floats
    _root: Floats  # C = root' root. A builder's root keeps digits that C has lost.

    def __init__(self, C: ArrayLike):
        C = checks.as_psd(C, "C")
        self._set(C=C, _root=scaled_factor(C).T)

    @classmethod
    def _of_differences(cls, differences: Floats) -> "Linear":
        """Return the sum of the squared lengths of (m, p) vectors."""
        term = cls.__new__(cls)
        root = triangular_root(differences)
        term._set(C=root.T @ root, _root=root)
        return term


class Frobenius(Immutable):
    """The penalty weight * |M - prior|_F^2.

    Parameters
    ----------
    weight : float
    prior : array_like of shape (p, p), optional
        Symmetric and positive semidefinite. The default is 0.
    """

    weight: float
    prior: Floats | None

    def __init__(self, weight: float, prior: ArrayLike | None = None):
        self._set(
            weight=checks.as_number(weight, "weight"),
            prior=None if prior is None else checks.as_psd(prior, "prior"),
        )


class Hinge(Immutable):
    """The loss sum_k weights_k * max(r_k, 0) over the residuals r of a constraint set.

    Parameters
    ----------
    rows : Pairs, Triplets, AllPairs or Impostors
    weights : float or array_like of shape (m,), default 1
        `AllPairs` and `Impostors` take one weight for all constraints.
    """

    rows: ConstraintSet
    weights: Floats

    def __init__(self, rows: ConstraintSet, weights: ArrayLike = 1.0):
        _check_rows(rows)
        if isinstance(rows, ImplicitSet) and np.ndim(weights) > 0:
            raise ValueError(f"{type(rows).__name__} takes one weight for all its rows.")
        self._set(rows=rows, weights=checks.as_weights(weights, "weights", len(rows)))


class Largest(Immutable):
    """The loss weight * (the mean of the k largest max(r, 0)), with k = max(1, tail * constraints).

    Parameters
    ----------
    rows : Pairs, Triplets, AllPairs or Impostors
    weight : float
    tail : float in [0, 1], default 0
        0 gives the maximum and 1 the mean; k may be fractional.
    per_anchor : bool, default False
        Take the maximum over each anchor's constraints, and add these up: one slack per point.
        It needs `tail=0`, and constraints other than `AllPairs`.
    """

    rows: ConstraintSet
    weight: float
    tail: float
    per_anchor: bool

    def __init__(
        self, rows: ConstraintSet, weight: float, tail: float = 0.0, *, per_anchor: bool = False
    ):
        _check_rows(rows)
        self._set(
            rows=rows,
            weight=checks.as_number(weight, "weight"),
            tail=checks.as_number(tail, "tail", most=1),
            per_anchor=checks.as_flag(per_anchor, "per_anchor"),
        )
        if per_anchor and (tail > 0 or isinstance(rows, AllPairs)):
            raise ValueError("per_anchor needs tail=0, and rows other than AllPairs.")

    @property
    def k(self) -> float:
        """The number of constraints that the mean is over."""
        return max(1.0, self.tail * len(self.rows))


class PointSlack(Immutable):
    """The least sum of xi_i + xi_j over the between-class pairs, with one slack xi >= 0 per point.

    The slacks must satisfy rho(i, j) >= margin - xi_i - xi_j on each of those pairs.

    Parameters
    ----------
    y : array_like, shape (n,)
        Class labels, for at most 3,000 constraints.
    margin : float, default 2
    """

    rows: AllPairs
    _budgets: Floats  # How many pairs each point is in

    def __init__(self, y: ArrayLike, *, margin: float = 2.0):
        rows = AllPairs(y, "between", similar=False, margin=margin)
        n = len(rows.labels)
        if n > POINT_SLACK_LIMIT:
            raise TooLargeError(
                f"One slack per point is limited to {POINT_SLACK_LIMIT:,} rows, and there are "
                f'{n:,}. Use slack="pair", or a sample of the rows.'
            )
        self._set(rows=rows, _budgets=float(n) - np.bincount(rows.labels)[rows.labels])


Loss = Hinge | Largest | PointSlack
Term = Linear | Frobenius | Loss


def _check_rows(rows: object) -> None:
    if not isinstance(rows, ConstraintSet):
        raise TypeError(f"rows must be Pairs, Triplets, AllPairs or Impostors, not {rows!r}.")


def bounds(term: Loss, indices: np.ndarray) -> Floats:
    """Return the most that the multiplier of each of these constraints may be."""
    if isinstance(term, Hinge):
        return term.weights[indices] if term.weights.ndim else np.full(len(indices), term.weights)
    if isinstance(term, Largest):
        return np.full(len(indices), term.weight / term.k)
    return np.full(len(indices), term._budgets.max())


def folds(term: Loss) -> bool:
    """Whether many of the term's constraints can sit at their caps, to be summed into one."""
    return isinstance(term, Hinge) or (isinstance(term, Largest) and term.k > 1)


def is_void(term: Loss) -> bool:
    """Whether the term is 0 at every metric, for want of constraints or of weight."""
    weight = 1.0
    if not isinstance(term, PointSlack):
        weight = term.weights.max() if isinstance(term, Hinge) else term.weight
    return len(term.rows) == 0 or weight == 0
