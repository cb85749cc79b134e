"""What every term gives. docs/adding-a-term.md walks through it."""

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ..support.immutable import Immutable

if TYPE_CHECKING:
    from .symbol import Modelled, Symbol


class Structure(Enum):
    """What a solver must be able to handle, in order to take a term."""

    QUADRATIC = auto()
    DIVERGENCE = auto()
    PIECEWISE_LINEAR = auto()
    POINT_SLACKS = auto()
    SMOOTH = auto()


class Term(Immutable, ABC):
    """The type of any term of an objective. Each is convex in M, and never negative."""

    structure: ClassVar[Structure]

    @abstractmethod
    def check(self, n: int, p: int) -> None:
        """Raise unless the term fits n points of p features."""

    @abstractmethod
    def expression(self, M: "Symbol") -> "Modelled":
        """Return the term for cvxpy, typed from its definition and sharing nothing else."""

    def identity(self) -> tuple[str | np.ndarray, ...]:
        """Return what gives the term's multipliers their meaning, for a fingerprint."""
        return ()
