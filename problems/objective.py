"""A problem's terms, sorted into the regularisation and the losses, as solvers see them."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from .feasible_set import Face, FeasibleSet
from .resolution import arithmetic_units, dwarfed_column, resolved_directions, wild_columns
from .rows.distance_set import Repeats
from .rows.distances import Embedding
from .support import checks
from .support.arrays import Floats, Ints
from .support.diagonal import Diagonal, Matrix, dense
from .support.multiples import best_multiple
from .support.psd import diagonal_factor, is_diagonal, scaled_factor
from .support.workers import Workers
from .terms.hard import FEASIBILITY_TOLERANCE, Hard
from .terms.regulariser import Regularisation, Regulariser
from .terms.term import Loss, Term

# A sample cannot hold the thousands of equal constraints that tie at a kink, so these are merged.
# Saved duals rely on it: the limits may be widened, and never narrowed.
_LEAST_REPETITION, _MOST_DISTINCT = 8, 50_000
# Beyond these multiples of the standardised identity, rounding swamps any margin.
_MULTIPLES = 1e-12, 1e12


class Objective:
    """The centred (n, p) points X, the sum of the regularisers, and the losses by their places."""

    def __init__(self, X: Floats, terms: Sequence[Term], diagonal: bool):
        self.X, self.diagonal, p = centre(X), diagonal, X.shape[1]
        self._raw, self.wild = X, wild_columns(X)
        self.dwarfed_column = partial(dwarfed_column, X)  # Only a failed solve needs its sorting.
        self.regularisation = Regularisation(np.empty((0, p)), diagonal)
        self.losses: dict[int, Loss] = {}
        hard: dict[int, Hard] = {}
        for place, term in enumerate(terms):
            if isinstance(term, Regulariser):
                self.regularisation += term.regularisation(p, diagonal)
            elif isinstance(term, Hard):
                hard |= {place: term} if len(term.rows) else {}
            elif (loss := term.as_loss(p, diagonal)) is not None:
                self.losses[place] = loss
        self.feasible_set = FeasibleSet(self.X, self.scale, hard, diagonal) if hard else None
        # The residuals of each term that has any, by its place
        self.counts = {place: loss.row_count for place, loss in self.losses.items()}
        self.counts |= self.feasible_set.counts if self.feasible_set else {}
        self.constraint_count = sum(self.counts.values())

    @property
    def is_smooth(self) -> bool:
        """Whether it has losses, and none of its terms needs multipliers."""
        return 0 < sum(loss.smooth for loss in self.losses.values()) == len(self.counts)

    @property
    def has_smooth_loss(self) -> bool:
        return any(loss.smooth for loss in self.losses.values())

    @cached_property
    def names_directions(self) -> bool:
        """Whether some term reads M itself, and not only the distances that M gives."""
        return bool(len(self.named_directions))

    @cached_property
    def scale(self) -> Floats:
        """The (p,) units in which the columns' differences are about 1, and round alike."""
        widths = np.abs(self.X).max(axis=0)
        scale = np.maximum(arithmetic_units(self._raw, widths), widths / 2)
        return np.where(widths > 0, scale, self.spread)

    @cached_property
    def spread(self) -> Floats:
        """The (p,) size of each column's differences. A constant column takes the largest."""
        spread = np.sqrt(np.square(self.X).mean(axis=0))
        return np.where(spread > 0, spread, spread.max() or 1.0)

    @cached_property
    def named_directions(self) -> Floats:
        """Rows that span what the terms on M depend on, whether or not the points differ there."""
        roots = [loss.named_root(self.spread) for loss in self.losses.values()]
        roots += self.feasible_set.named_roots(self.spread) if self.feasible_set else []
        return np.vstack([self.X[:0], *roots])

    @cached_property
    def face(self) -> Face | None:
        """The face of the cone to which the hard terms confine M, unless that is all of it."""
        face = self.feasible_set.face if self.feasible_set else None
        return face if face and face.size < self.X.shape[1] else None

    @cached_property
    def resolved(self) -> tuple[Floats, int] | None:
        """A basis without the directions of mere rounding, and their number, if M could use any."""
        limited = self.diagonal or self.regularisation.strict or self.names_directions
        return None if limited or self.face else resolved_directions(self._raw, self.X)

    @cached_property
    def repeats(self) -> dict[int, Repeats]:
        """The distinct constraints of each loss that folds, if repeated points leave only a few."""
        found = {}
        for place, loss in self.losses.items():
            most = min(loss.row_count // _LEAST_REPETITION, _MOST_DISTINCT)
            if (repeats := loss.repeats(self._raw, most)) is not None:
                found[place] = repeats
        return found

    def limits(self, place: int, indices: Ints) -> tuple[Floats, Floats]:
        """Return the multipliers' limits, if no others are used. One may stand for its repeats."""
        lower, upper = self.losses[place].limits(indices)
        if (repeats := self.repeats.get(place)) is None:
            return lower, upper
        places = np.minimum(repeats.indices.searchsorted(indices), len(repeats.indices) - 1)
        distinct = (repeats.indices[places] == indices).all()
        return lower, upper * repeats.counts[places] if distinct else upper

    @cached_property
    def margin(self) -> float:
        """A squared distance that is typical of the kinks, or 0."""
        return max((loss.margin for loss in self.losses.values()), default=0.0)

    @cached_property
    def at_zero(self) -> float:
        """The objective at M = 0, which may be infinite."""
        feasible = self.feasible_set is None or self.feasible_set.holds_zero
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

        def value(multiple: float) -> float:
            return sum(self.parts(np.sqrt(multiple) * factor, Workers()))

        # Stopping short of a flat stretch keeps away from M = 0, where no factor can move.
        return np.sqrt(best_multiple(value, 1.0, [4.0], _MULTIPLES, gain=0.99)[1]) * factor

    @cached_property
    def _losses_at_zero(self) -> float:
        return sum(loss.at_zero(len(self.X)) for loss in self.losses.values())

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
        return self.feasible_set.violation(factor, workers)[0] if self.feasible_set else 0.0

    def parts(self, factor: Matrix, workers: Workers) -> list[float]:
        """Return the value of the regularisation, and of each loss. Hard terms are left out."""
        for column in self.wild:
            column.check(float((factor[column.number : column.number + 1, :] ** 2).sum()))
        losses = (loss.evaluate(self.X, factor, workers) for loss in self.losses.values())
        return [self.regularisation.value(factor), *losses]


def centre(X: Floats) -> Floats:
    """Subtract a central point. Unlike the mean, no outlier drags it; dependences stay exact."""
    offsets = np.abs(X - np.partition(X, len(X) // 2, axis=0)[len(X) // 2])
    spread = offsets.mean(axis=0)
    return X - X[(offsets @ (1 / np.where(spread > 0, spread, 1.0))).argmin()]
