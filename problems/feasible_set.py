"""The metrics that meet all of a problem's hard constraints."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .face import Face
from .maps.affine import Affine
from .maps.distances import Distances
from .support.arrays import Bools, Floats, Ints
from .support.diagonal import Matrix
from .support.workers import Workers
from .terms.hard import Hard


class Chosen(NamedTuple):
    """Some of one term's constraints."""

    map: Affine | Distances
    equal: bool


class Priced(NamedTuple):
    """Valid multipliers of some of one term's constraints."""

    indices: Ints
    values: Floats
    map: Affine | Distances


class FeasibleSet:
    """The hard terms by their places, on the centred (n, p) points X of this (p,) scale."""

    def __init__(self, X: Floats, scale: Floats, terms: Mapping[int, Hard], diagonal: bool):
        self.X, self.scale, self.terms, self.diagonal = X, scale, terms, diagonal
        self.counts = {place: len(term.rows) for place, term in terms.items()}

    @cached_property
    def face(self) -> Face:
        """The face of the cone that holds the set."""
        return Face.of(self.X, self.scale, self.terms, self.diagonal)

    @property
    def holds_zero(self) -> bool:
        return all(term.holds_at_zero(self.X) for term in self.terms.values())

    def named_roots(self, spread: Floats) -> list[Floats]:
        """Return rows that span the constraints that are given as matrices."""
        return [k.rows.root(spread) for k in self.terms.values() if isinstance(k.rows, Affine)]

    def violation(self, factor: Matrix, workers: Workers) -> tuple[float, dict[int, Ints]]:
        """Return the largest relative violation, and each term's constraints nearest to failing."""
        worst, nearest = 0.0, {}
        for place, term in self.terms.items():
            violation, indices = term.violation(self.X, factor, workers)
            worst, nearest[place] = max(worst, violation), indices[self._open(place, indices)]
        return worst, nearest

    def chosen(self, place: int, indices: Ints) -> Chosen:
        """Return the constraints with these distinct numbers, in rising order."""
        return Chosen(self.terms[place].listed(self.X, indices), self.terms[place].equal)

    def priced(self, place: int, indices: Ints, values: Floats) -> Priced:
        """Leave out the multipliers that are 0, have the wrong sign, or belong to the face."""
        term = self.terms[place]
        kept = ((values > 0) | (term.equal & (values < 0))) & self._open(place, indices)
        return Priced(indices[kept], values[kept], term.listed(self.X, indices[kept]))

    def _open(self, place: int, indices: Ints) -> Bools:
        """Return which constraints the face does not settle."""
        return ~self.face.settled.get(place, np.zeros(1, bool)).take(indices, mode="clip")
