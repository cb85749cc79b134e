"""What every term gives. docs/adding-a-term.md walks through it."""

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from ..support.arrays import Floats
from ..support.immutable import Immutable

if TYPE_CHECKING:
    from ..maps.linear_map import LinearMap
    from ..maps.symbol import Modelled, Symbol
    from .matrix_loss import MatrixLoss


class Structure(Enum):
    """What a solver must be able to handle, in order to take a term."""

    QUADRATIC = auto()
    DIVERGENCE = auto()
    PIECEWISE_LINEAR = auto()
    POINT_SLACKS = auto()
    PROJECTED = auto()  # Its multipliers lie in a set that is known only by its projection
    SMOOTH = auto()


# What a semidefinite programme can hold
CONIC = frozenset({Structure.QUADRATIC, Structure.PIECEWISE_LINEAR, Structure.POINT_SLACKS})


class Inequalities(NamedTuple):
    """The least prices . t over t >= 0, with sign * map(M) <= slacks @ t for each sign in turn."""

    map: "LinearMap"
    signs: tuple[int, ...]
    slacks: Any  # Sparse, with a row for each sign and residual
    prices: Floats


class Term(Immutable, ABC):
    """The type of any term of an objective. Each is convex in M, and never negative."""

    structure: ClassVar[Structure]

    @abstractmethod
    def check(self, n: int, p: int) -> None:
        """Raise unless the term fits n points of p features."""

    @abstractmethod
    def expression(self, M: "Symbol") -> "Modelled":
        """Return the term for cvxpy, typed from its definition and sharing nothing else."""

    def matrix_loss(self, p: int, diagonal: bool) -> "MatrixLoss | None":
        """Return the term as a map of M and a set of multipliers, if solvers hold it whole."""
        return None

    def inequalities(self, X: Floats, diagonal: bool) -> Inequalities:
        """Return the term as a linear programme, which a piecewise-linear one must override."""
        raise TypeError(f"A {type(self).__name__} term is no linear programme.")

    def identity(self) -> tuple[str | np.ndarray, ...]:
        """Return what gives the term's multipliers their meaning, for a fingerprint."""
        return ()
