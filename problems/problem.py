"""A problem: data, and terms to minimise over the positive semidefinite matrices."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .scan.embedding import Embedding
from .scan.maxima import largest_per_anchor
from .scan.sampling import Sampling
from .support import checks
from .support.arrays import Floats
from .support.immutable import Immutable
from .support.psd import diagonal_factor, scaled_factor
from .support.workers import Workers
from .survey import loss_at_zero, survey
from .terms import Frobenius, Largest, Linear, Loss, PointSlack, Term, is_void
from .terms.slack_programme import least_norm_slacks


class Problem(Immutable):
    """Minimise a sum of terms over the PSD matrices M. Problems are immutable and picklable.

    Parameters
    ----------
    X : array_like, shape (n, p)
        The points. rho(i, j) is (x_i - x_j)' M (x_i - x_j).
    terms : iterable of Linear, Frobenius, Hinge, Largest or PointSlack
    diagonal : bool, default False
        Restrict M to diagonal matrices.

    Attributes
    ----------
    X : ndarray, shape (n, p)
        A read-only float64 copy.
    terms : tuple
    diagonal : bool
    """

    X: Floats
    terms: tuple[Term, ...]
    diagonal: bool
    _parameters: dict[str, Any]

    def __init__(self, X: ArrayLike, terms: Iterable[Term], *, diagonal: bool = False):
        X, terms = checks.as_features(X), tuple(terms)
        if not terms:
            raise ValueError("A problem needs at least one term.")
        for term in terms:
            _check_term(term, *X.shape)
        self._set(X=X, terms=terms, diagonal=checks.as_flag(diagonal, "diagonal"), _parameters={})

    @property
    def parameters(self) -> Mapping[str, Any]:
        """What the builder resolved, such as `c`, `targets` or `beta`."""
        return MappingProxyType(self._parameters)

    def objective(self, metric: ArrayLike) -> float:
        """Return the objective over all rows.

        Parameters
        ----------
        metric : array_like, shape (p, p)
            Negative eigenvalues are clipped to 0 first.

        Returns
        -------
        float
        """
        return self._objective(self._factor(metric), Workers())

    def slacks(self, metric: ArrayLike) -> Floats:
        """Return the optimal slack of each point, for a problem with one slack per point.

        Where several are optimal, this is the one of least Euclidean norm.

        Parameters
        ----------
        metric : array_like, shape (p, p)

        Returns
        -------
        ndarray, shape (n,)
        """
        at = self._embedding(self._factor(metric))
        for term in self.terms:
            if isinstance(term, PointSlack):
                return least_norm_slacks(term, at.Z)
            if isinstance(term, Largest) and term.per_anchor:
                return largest_per_anchor(term.rows, at, Workers())[0]
        raise ValueError('This problem has no slack per point. Build it with slack="point".')

    def __repr__(self) -> str:
        n, p = self.X.shape
        terms = " + ".join(type(term).__name__ for term in self.terms)
        rows = sum(len(term.rows) for term in self._losses.values())
        shape = "diagonal, " if self.diagonal else ""
        return f"<Problem: {terms}; {n:,} points, {p} features, {shape}{rows:,} rows>"

    def _described(self, **parameters: Any) -> "Problem":
        self._parameters.update(parameters)
        return self

    @cached_property
    def _losses(self) -> dict[int, Loss]:
        """The loss terms that are not void, by their place among the terms."""
        numbered = enumerate(self.terms)
        return {k: term for k, term in numbered if isinstance(term, Loss) and not is_void(term)}

    @cached_property
    def _centred(self) -> Floats:
        return centre(self.X)

    @cached_property
    def _cost_root(self) -> Floats:
        """R such that the linear terms add up to <R'R, M>."""
        roots = [term._root for term in self.terms if isinstance(term, Linear)]
        return np.vstack([np.empty((0, self.X.shape[1])), *roots])

    @cached_property
    def _penalty(self) -> tuple[float, Floats, float]:
        """The Frobenius terms as one: weight * |M - prior|^2 + constant."""
        zero = np.zeros((self.X.shape[1],) * 2)
        parts = [
            (term.weight, zero if term.prior is None else term.prior)
            for term in self.terms
            if isinstance(term, Frobenius) and term.weight > 0
        ]
        weight = sum(part for part, _ in parts)
        prior = sum((part / weight * centre for part, centre in parts), zero)
        if self.diagonal:
            prior = np.diag(np.diag(prior))
        constant = sum(part * float(np.square(centre - prior).sum()) for part, centre in parts)
        return weight, prior, constant

    @cached_property
    def _objective_at_zero(self) -> float:
        losses = sum(loss_at_zero(term, len(self.X)) for term in self._losses.values())
        return self._regulariser(np.zeros((self.X.shape[1], 0))) + losses

    def _factor(self, metric: ArrayLike) -> Floats:
        """Return a factor of a caller's matrix, with its negative part clipped."""
        metric = checks.as_square(metric, "metric", self.X.shape[1])
        if not self.diagonal:
            spread = np.abs(self._centred).max(axis=0)
            return scaled_factor(metric, np.where(spread > 0, spread, 1.0))
        if np.count_nonzero(metric) > np.count_nonzero(np.diag(metric)):
            raise ValueError("This problem has diagonal=True, but the metric is not diagonal.")
        return diagonal_factor(np.diag(metric))

    def _embedding(self, factor: Floats) -> Embedding:
        return Embedding(self._centred @ factor, np.eye(factor.shape[1]))

    def _regulariser(self, factor: Floats) -> float:
        """Return the linear and Frobenius terms at M = factor factor'."""
        weight, prior, value = self._penalty
        if weight:
            value += weight * float(np.square(factor @ factor.T - prior).sum())
        return value + float(np.square(self._cost_root @ factor).sum())

    def _objective(self, factor: Floats, workers: Workers) -> float:
        at = self._embedding(factor)
        losses = (survey(term, at, Sampling(), workers).loss for term in self._losses.values())
        return self._regulariser(factor) + sum(losses)


def centre(X: Floats) -> Floats:
    """Subtract a central row. Unlike the mean, no outlier drags it, and dependences stay exact."""
    offsets = np.abs(X - np.partition(X, len(X) // 2, axis=0)[len(X) // 2])
    spread = offsets.mean(axis=0)
    return X - X[(offsets @ (1 / np.where(spread > 0, spread, 1.0))).argmin()]


def _check_term(term: Term, n: int, p: int) -> None:
    if isinstance(term, Linear):
        checks.as_square(term.C, "C", p)
    elif isinstance(term, Frobenius):
        if term.prior is not None:
            checks.as_square(term.prior, "prior", p)
    elif isinstance(term, Loss):
        term.rows._check_size(n)
    else:
        raise TypeError(
            f"A term must be Linear, Frobenius, Hinge, Largest or PointSlack, not {term!r}."
        )
