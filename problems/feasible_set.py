"""The metrics that meet all of a problem's hard constraints, and the face on which they lie.

A constraint <A, M> <= 0 with a PSD matrix A says that M A = 0. Must-links with a margin of 0 and
banned features are such. No feasible M is then definite and no multipliers are optimal, so solvers
and the certificate work on M = basis N basis', where those constraints hold by themselves.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .maps.affine import Affine
from .maps.linear_map import Distances
from .resolution import arithmetic_floor
from .support.arrays import Bools, Floats, Ints
from .support.diagonal import Diagonal, Matrix
from .support.psd import triangular_root
from .support.workers import Workers
from .terms.hard import Hard

# Nearly dependent constraints blur the face. A direction that is clearer than this is never taken
# for their rounding, so that the blur can cost a certificate but cannot cause a false proof.
_MOST_NOISE = 1e-12


@dataclass(frozen=True)
class Face:
    """The matrices whose range lies in that of a (p, r) basis."""

    scale: Floats  # (p,): the size of each feature's differences
    axes: Floats  # The basis times `scale`, which is orthonormal
    diagonal: bool
    error: float = 0.0  # The angle by which rounding may have turned the face
    # By the places of the hard terms, the constraints that hold at every matrix of the face. An
    # implicit set has one entry for all.
    settled: Mapping[int, Bools] = field(default_factory=dict)

    @classmethod
    def of(cls, X: Floats, scale: Floats, hard: Mapping[int, Hard], diagonal: bool) -> "Face":
        """Return the least face that single constraints show, for the centred points X."""
        face, size = cls(scale, np.eye(len(scale)), diagonal), None
        maps = {k: found for k, term in hard.items() if (found := term.homogeneous(X)) is not None}
        while maps and size != face.size:  # On a smaller face, more matrices are semidefinite.
            size, normals, settled = face.size, [], {}
            for place, rows in maps.items():
                owners, vectors, (positive, negative) = face._ranges(rows)
                zero = rows.constants == 0
                semidefinite = ~negative | (hard[place].equal & ~positive)
                normals.append(vectors[(zero & semidefinite)[owners]])
                idle = zero & ~positive & ~negative
                settled[place] = idle.all(keepdims=True) if hard[place].rows.implicit else idle
            face = replace(face.without(np.vstack(normals)), settled=settled)
        return face

    @property
    def size(self) -> int:
        return self.axes.shape[1]

    @property
    def basis(self) -> Floats:
        return self.axes / self.scale[:, None]

    def without(self, normals: Floats) -> "Face":
        """Return the part of the face that is orthogonal to (m, r) vectors in its coordinates."""
        touched = (np.abs(normals) > self._noise).any(axis=0)
        axes, error = self.axes[:, ~touched], self.error
        if touched.any() and not self.diagonal:
            _, values, vectors = np.linalg.svd(triangular_root(normals[:, touched]))
            rank = max(int((values > self._noise * max(values[0], 1.0)).sum()), 1)
            error += arithmetic_floor(1) * float(max(values[0], 1.0) / values[rank - 1])
            turned = self.axes[:, touched] @ vectors[rank:].T
            # A feature that the face leaves out needs a weight of exactly 0.
            axes = np.hstack([axes, turned * (np.abs(turned) > min(error, _MOST_NOISE))])
        return replace(self, axes=axes, error=error)

    def orthonormal(self, units: Floats | float = 1.0) -> Matrix:
        """Return a basis that is orthonormal once its rows are divided by these (p,) units."""
        from scipy.linalg import solve_triangular

        units = np.broadcast_to(units, self.scale.shape)
        if self.diagonal:
            return Diagonal(units.copy())[:, np.flatnonzero(self.axes.any(axis=1))]
        basis = self.basis
        # Unlike Q itself, a product with the inverse of R keeps zero rows and small rows' digits.
        for _ in range(2 * bool(self.size)):
            root = triangular_root(basis / units[:, None])
            basis = solve_triangular(root, basis.T, trans="T").T
        return basis

    def vanishing(self, rows: Affine | Distances) -> Bools:
        """Return which of a map's matrices are 0 on the face."""
        return ~np.logical_or(*self._ranges(rows)[2])

    @property
    def _noise(self) -> float:
        return arithmetic_floor(len(self.scale)) + min(self.error, _MOST_NOISE)

    def _ranges(self, rows: Affine | Distances) -> tuple[Ints, Floats, list[Bools]]:
        """Return the matrices' ranges beyond rounding, and which have each sign of eigenvalue."""
        owners, signs, vectors = rows.ranges(self.basis, self.diagonal)
        clear = np.abs(vectors).max(axis=1, initial=0.0) > self._noise
        every = np.arange(len(rows.constants))
        signed = [np.isin(every, owners[clear & (signs == sign)]) for sign in (1, -1)]
        return owners[clear], vectors[clear], signed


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
