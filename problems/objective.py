"""A problem's terms, sorted into the regularisation and the losses, as solvers see them."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from .face import Face
from .maps.affine import Affine
from .resolution.rounding import arithmetic_units, resolved_directions
from .resolution.wild import dwarfed_column, wild_columns
from .rows.repeats import Repeats
from .scan.embedding import Embedding
from .scan.sampling import Sampling
from .support import checks
from .support.arrays import Floats, Ints
from .support.diagonal import Diagonal, Matrix, dense
from .support.psd import diagonal_factor, is_diagonal, scaled_factor
from .support.workers import Workers
from .terms.hard import FEASIBILITY_TOLERANCE, Hard
from .terms.loss import PiecewiseLinear
from .terms.matrix_loss import MatrixLoss
from .terms.regulariser import Regularisation, Regulariser
from .terms.smooth_loss import SmoothLoss
from .terms.term import Term

# A sample cannot hold the thousands of equal constraints that tie at a kink, so these are merged.
# Saved duals rely on it: the limits may be widened, and never narrowed.
_LEAST_REPETITION, _MOST_DISTINCT = 8, 50_000
_STRIDES = 20  # Each multiplies or divides the distances by 4.


class Objective:
    """The centred (n, p) points X, the sum of the regularisers, and the losses by their places."""

    def __init__(self, X: Floats, terms: Sequence[Term], diagonal: bool):
        self.X, self.diagonal, p = centre(X), diagonal, X.shape[1]
        self._raw, self.wild = X, wild_columns(X)
        self.dwarfed_column = partial(dwarfed_column, X)  # Only a failed solve needs its sorting.
        self.regularisation = Regularisation(np.empty((0, p)), diagonal)
        self.losses: dict[int, PiecewiseLinear] = {}
        self.smooth_losses: dict[int, SmoothLoss] = {}
        self.matrix_losses: dict[int, MatrixLoss] = {}
        self.hard: dict[int, Hard] = {}
        for place, term in enumerate(terms):
            if (loss := term.matrix_loss(p, diagonal)) is not None:
                if loss.box is None or loss.box.upper.any():
                    self.matrix_losses[place] = loss
            elif isinstance(term, Hard):
                if len(term.rows):
                    self.hard[place] = term
            elif isinstance(term, Regulariser):
                self.regularisation += term.regularisation(p, diagonal)
            elif isinstance(term, SmoothLoss):
                if term.pair_count:
                    self.smooth_losses[place] = term
            elif not isinstance(term, PiecewiseLinear):
                raise TypeError(f"{type(term).__name__} is neither a regulariser nor a loss.")
            elif len(term.rows) and term.bound.any():
                self.losses[place] = term
        self.constraint_count = sum(len(term.rows) for term in self.losses.values())
        self.constraint_count += sum(term.pair_count for term in self.smooth_losses.values())
        self.constraint_count += sum(len(term.rows) for term in self.hard.values())
        self.constraint_count += sum(len(k.map.constants) for k in self.matrix_losses.values())

    @property
    def is_smooth(self) -> bool:
        """Whether it has losses, and none of them needs multipliers."""
        return bool(self.smooth_losses) and not (self.losses or self.matrix_losses or self.hard)

    @cached_property
    def spread(self) -> Floats:
        """The (p,) size of each column's differences. A constant column takes the largest."""
        spread = np.sqrt(np.square(self.X).mean(axis=0))
        return np.where(spread > 0, spread, spread.max() or 1.0)

    @cached_property
    def named_directions(self) -> Floats:
        """Rows that span what the terms on M depend on, whether or not the points differ there."""
        maps = [loss.map for loss in self.matrix_losses.values()]
        maps += [term.rows for term in self.hard.values() if isinstance(term.rows, Affine)]
        return np.vstack([self.X[:0], *(each.root(self.spread) for each in maps)])

    @cached_property
    def face(self) -> Face | None:
        """The face of the cone to which the hard terms confine M, unless that is all of it."""
        if not self.hard:
            return None
        spread = np.abs(self.X).max(axis=0)
        scale = np.maximum(arithmetic_units(self._raw, spread), spread / 2)
        face = Face.of(self.X, np.where(spread > 0, scale, self.spread), self.hard, self.diagonal)
        return face if face.size < len(scale) else None

    @cached_property
    def resolved(self) -> tuple[Floats, int] | None:
        """A basis without the directions of mere rounding, and their number, if M could use any."""
        limited = self.diagonal or self.regularisation.strict or len(self.named_directions)
        return None if limited or self.face else resolved_directions(self._raw, self.X)

    @cached_property
    def repeats(self) -> dict[int, Repeats]:
        """The distinct constraints of each loss that folds, if repeated points leave only a few."""
        found = {}
        for place, term in self.losses.items():
            most = min(len(term.rows) // _LEAST_REPETITION, _MOST_DISTINCT)
            if term.folds and (repeats := term.rows.repeats(self._raw, most)) is not None:
                found[place] = repeats
        return found

    def bounds(self, place: int, indices: Ints) -> Floats:
        """Return the multipliers' bounds, if no others are used. One may stand for its repeats."""
        bounds = self.losses[place].bounds(indices)
        if (repeats := self.repeats.get(place)) is None:
            return bounds
        places = np.minimum(repeats.indices.searchsorted(indices), len(repeats.indices) - 1)
        return (
            bounds * repeats.counts[places]
            if (repeats.indices[places] == indices).all()
            else bounds
        )

    @cached_property
    def margin(self) -> float:
        """A squared distance that is typical of the kinks, or 0."""
        offsets = (term.rows.take(np.zeros(1, np.int64)).offset[0] for term in self.losses.values())
        return float(max(map(abs, offsets), default=0.0))

    @cached_property
    def at_zero(self) -> float:
        """The objective at M = 0, which may be infinite."""
        feasible = all(term.holds_at_zero(self.X) for term in self.hard.values())
        return self._terms_at_zero if feasible else np.inf

    @cached_property
    def _terms_at_zero(self) -> float:
        zero = diagonal_factor(np.zeros(self.X.shape[1]))
        return self.regularisation.value(zero) + self._losses_at_zero

    @cached_property
    def magnitude(self) -> float:
        """`at_zero`, but with what is infinite there taken at another metric.

        That is half a divergence's prior, or else `best_identity`. Hard terms are left out.
        """
        if (divergence := self.regularisation.divergence) is None:
            size = self._terms_at_zero
            size = size if size < np.inf else sum(self.parts(self.best_identity, Workers()))
        else:
            half = np.sqrt(0.5) * divergence.whitening[0]
            size = self.regularisation.value(half) + self._losses_at_zero
            size = size if size < np.inf else self.regularisation.value(half)
        return size if size < np.inf else 0.0

    @cached_property
    def best_identity(self) -> Matrix:
        """The factor of about the best multiple of the identity, in standardised units."""
        factor = Diagonal(1 / (self.spread * np.sqrt(len(self.spread))))
        best = sum(self.parts(factor, Workers()))
        for stride in (2.0, 0.5):
            first = best
            for _ in range(_STRIDES):
                # Stopping short of a flat stretch keeps away from M = 0, where no factor can move.
                if not (value := sum(self.parts(stride * factor, Workers()))) < 0.99 * best:
                    break
                best, factor = value, stride * factor
            if best < first:
                break
        return factor

    @cached_property
    def _losses_at_zero(self) -> float:
        smooth = sum(term.at_zero() for term in self.smooth_losses.values())
        whole = sum(loss.value(loss.map.constants) for loss in self.matrix_losses.values())
        return smooth + whole + sum(term.at_zero(len(self.X)) for term in self.losses.values())

    def factor(self, metric: ArrayLike) -> Matrix:
        """Return a factor of a caller's matrix, with its negative part clipped."""
        metric = checks.as_square(metric, "metric", self.X.shape[1])
        if not self.diagonal:
            spread = np.abs(self.X).max(axis=0)
            return dense(scaled_factor(metric, np.where(spread > 0, spread, 1.0)))
        if not is_diagonal(metric):
            raise ValueError("This problem has diagonal=True, but the metric is not diagonal.")
        return diagonal_factor(np.diag(metric))

    def embedding(self, factor: Matrix) -> Embedding:
        return Embedding.of(self.X @ factor)

    def value(self, factor: Matrix, workers: Workers) -> float:
        """Return the objective at M = factor factor'."""
        if self.violation(factor, workers) > FEASIBILITY_TOLERANCE:
            return np.inf
        return sum(self.parts(factor, workers))

    def violation(self, factor: Matrix, workers: Workers) -> float:
        """Return the largest violation of a hard constraint, relative to that one's size."""
        found = (term.violation(self.X, factor, workers)[0] for term in self.hard.values())
        return max(found, default=0.0)

    def parts(self, factor: Matrix, workers: Workers) -> list[float]:
        """Return the value of the regularisation, and of each loss. Hard terms are left out."""
        for column in self.wild:
            column.check(float((factor[column.number : column.number + 1, :] ** 2).sum()))
        losses = [term.value(self.X, factor, workers) for term in self.smooth_losses.values()]
        losses += [loss.value(loss.map.apply(factor)) for loss in self.matrix_losses.values()]
        if self.losses:
            at = self.embedding(factor)
            losses += [term.scan(at, Sampling(), workers).loss for term in self.losses.values()]
        return [self.regularisation.value(factor), *losses]


def centre(X: Floats) -> Floats:
    """Subtract a central point. Unlike the mean, no outlier drags it; dependences stay exact."""
    offsets = np.abs(X - np.partition(X, len(X) // 2, axis=0)[len(X) // 2])
    spread = offsets.mean(axis=0)
    return X - X[(offsets @ (1 / np.where(spread > 0, spread, 1.0))).argmin()]
