"""What every term gives, and what every loss gives to solvers. See docs/adding-a-term.md."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from ..rows.distance_set import Repeats
from ..rows.distances import Embedding
from ..rows.listed import ConstraintSum, Listed
from ..scan.hinge import ScanResult
from ..scan.sampling import Sampling
from ..support.arrays import Bools, Floats, Ints
from ..support.diagonal import Matrix
from ..support.immutable import Immutable
from ..support.workers import Workers

if TYPE_CHECKING:
    from ..maps.linear_map import LinearMap, MapInBasis
    from ..maps.symbol import Modelled, Symbol


class Inequalities(NamedTuple):
    """The least prices . t over t >= 0, with sign * map(M) <= slacks @ t for each sign in turn."""

    map: "LinearMap"
    signs: tuple[int, ...]
    slacks: Any  # Sparse, with a row for each sign and residual
    prices: Floats


class Term(Immutable, ABC):
    """The type of any term of an objective. Each is convex in M, and never negative."""

    @abstractmethod
    def check(self, n: int, p: int) -> None:
        """Raise unless the term fits n points of p features."""

    @abstractmethod
    def expression(self, M: "Symbol") -> "Modelled":
        """Return the term for cvxpy, typed from its definition and sharing nothing else."""

    def as_loss(self, p: int, diagonal: bool) -> "Loss | None":
        """Return the term as solvers see it, or None if it is 0 at every M."""
        raise TypeError(f"{type(self).__name__} is neither a regulariser nor a loss.")

    def is_conic(self, p: int, diagonal: bool) -> bool:
        """Whether a semidefinite programme with a quadratic objective can hold the term."""
        return True

    def inequalities(self, X: Floats, diagonal: bool) -> Inequalities:
        """Return the term as a linear programme, which a piecewise-linear one must override."""
        raise ValueError(f"A {type(self).__name__} term gives no linear programme.")

    def identity(self) -> tuple[str | np.ndarray, ...]:
        """Return what gives the term's multipliers their meaning, for a fingerprint."""
        return ()


class Frame(Protocol):
    """The coordinates that a solver works in, where the caller's M is basis N basis'."""

    @property
    def points(self) -> Floats: ...
    @property
    def solver_basis(self) -> Matrix: ...
    @property
    def diagonal(self) -> bool: ...

    def inside(self, constraints: Listed) -> Bools:
        """Return which constraints no direction outside the basis satisfies at no cost."""

    def restrict(self, total: ConstraintSum | None) -> ConstraintSum:
        """Return a scan's sum, or 0, without those directions."""


class Given(NamedTuple):
    """A loss's part of a dual, as `Multipliers` and `Dual` describe it."""

    indices: Ints
    values: Floats
    level: float | None
    reference: Embedding | None
    limits: Floats  # The upper bounds of those multipliers, if no others are used


class Ray(NamedTuple):
    """About a loss at the multiples t M of one metric, and some t at which it bends."""

    value: Callable[[float], float]
    bends: list[float]


class Loss(ABC):
    """h(A(M)), for an affine map A. h is smooth, or the largest y . r over a set of multipliers y.

    The attributes describe the map and the set. Unless a method takes a `Frame`, its (n, p) points
    X are the caller's, centred, and its (p, r) factor is one of M.
    """

    smooth = False
    sampled = False  # Whether a solver sees only the constraints that a scan chooses
    per_anchor = False  # Whether each anchor's multipliers have the budget to themselves

    @property
    @abstractmethod
    def row_count(self) -> int:
        """The number of residuals."""

    @property
    def scanned(self) -> object | None:
        """What a cluster needs in order to scan it, if it passes over all pairs of points."""
        return None

    @property
    def scan_size(self) -> float:
        """How many distances a scan measures."""
        return self.row_count

    @property
    def entries(self) -> tuple[Ints, Ints] | None:
        """The row and column of each residual, if these are entries of M."""
        return None

    @property
    def budget(self) -> float:
        """The most that the multipliers may add up to."""
        return np.inf

    @property
    def point_budgets(self) -> Floats | None:
        """The most that the multipliers of each point's pairs may add up to, if there is one."""
        return None

    @property
    def folds(self) -> bool:
        """Whether many constraints can sit at their bounds, to be summed into one."""
        return False

    @property
    def margin(self) -> float:
        """A squared distance that is typical of its kinks, or 0."""
        return 0.0

    @abstractmethod
    def at_zero(self, n: int) -> float:
        """Return the loss at M = 0, which may be infinite, without a scan."""

    @abstractmethod
    def evaluate(self, X: Floats, factor: Matrix, workers: Workers) -> float:
        """Return the loss."""

    @abstractmethod
    def linearise(
        self, frame: Frame, at: Embedding, sampling: Sampling, workers: Workers
    ) -> ScanResult:
        """Return the loss at one metric, and the rows and the sum that describe it there."""

    @abstractmethod
    def minorant(self, frame: Frame, given: Given, workers: Workers) -> ConstraintSum:
        """Return an affine function under the loss, from multipliers that nobody vouches for."""

    @abstractmethod
    def along(self, frame: Frame, shape: Matrix, workers: Workers) -> Ray:
        """Estimate the loss along a ray, at much less than the cost of a scan."""

    def limits(self, indices: Ints) -> tuple[Floats, Floats]:
        """Return the least and the most that each of these multipliers may be."""
        return np.full(len(indices), -np.inf), np.full(len(indices), np.inf)

    def feasible(self, constraints: Listed, values: Floats) -> Floats:
        """Move multipliers that are within their limits into the set, but for a common budget."""
        return values

    def listed(self, indices: Ints, model: Any = None) -> Listed:
        """Write out these rows. A smooth loss's are those of the model that a scan has drawn."""
        raise NotImplementedError

    def total(self, frame: Frame, constraints: Listed, values: Floats) -> ConstraintSum:
        """Return the sum of listed rows times their multipliers."""
        return constraints.weighted_sum(frame.points, values, frame.diagonal)

    def in_basis(self, frame: Frame, constraints: Listed, transform: Matrix) -> "MapInBasis":
        """Return all rows of a loss that is not sampled, once the frame is transformed further."""
        raise NotImplementedError

    def row_function(self, found: ScanResult) -> Callable[[Floats], tuple[float, Floats]] | None:
        """Return h's value and slopes on a scan's rows, unless limits and budgets give its set."""
        return None

    def reach(self, indices: Ints) -> Floats:
        """Return about the largest that these multipliers can be."""
        return self.limits(indices)[1]

    def subgradient(self, at: Embedding, found: ScanResult) -> tuple[Ints, Floats, float | None]:
        """Return the indices, values and level of multipliers that attain a scan's loss."""
        return found.indices[:0], np.empty(0), None

    def costed_root(self, X: Floats) -> tuple[Floats, float]:
        """Return rows that span the differences along which it can rise, and their total weight."""
        return X[:0], 0.0

    def named_root(self, spread: Floats) -> Floats:
        """Return rows that span what it depends on, whether or not the points differ there."""
        return np.empty((0, len(spread)))

    def even_pull(self, frame: Frame) -> ConstraintSum | None:
        """Return the sum of the constraints that only pull, under even and valid multipliers."""
        return None

    def largest_kink(self, Z: Floats) -> float:
        """Return a far distance that satisfies every constraint on the mapped points Z."""
        return 0.0

    def repeats(self, X: Floats, most: int) -> Repeats | None:
        """Return its distinct constraints, if repeated points leave at most this many."""
        return None

    def rounding(self, factor: Matrix) -> float:
        """Return what rounding may hide of its value, if that is a sum of M's entries."""
        return 0.0
