"""A problem: data, and terms to minimise over the positive semidefinite matrices."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import stored
from .objective import Objective
from .support import checks, files
from .support.arrays import Floats
from .support.immutable import Immutable
from .support.workers import Workers
from .terms import Term
from .terms.piecewise_linear import PiecewiseLinear

_FILE_VERSION = 1


class Problem(Immutable):
    """Minimise a sum of terms over the PSD matrices M. Problems are immutable and picklable.

    Parameters
    ----------
    X : array_like, shape (n, p)
        The points. rho(i, j) is (x_i - x_j)' M (x_i - x_j).
    terms : iterable of Term
        Regularisers and losses from `marginratio.problems`.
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
            if not isinstance(term, Term):
                raise TypeError(f"A term must be one such as Linear or Hinge, not {term!r}.")
            term.check(*X.shape)
        self._set(X=X, terms=terms, diagonal=checks.as_flag(diagonal, "diagonal"), _parameters={})

    @property
    def parameters(self) -> Mapping[str, Any]:
        """What the builder resolved, such as `c`, `targets` or `beta`."""
        return MappingProxyType(self._parameters)

    def objective(self, metric: ArrayLike) -> float:
        """Return the objective over all constraints.

        Parameters
        ----------
        metric : array_like, shape (p, p)
            Negative eigenvalues are clipped to 0 first.

        Returns
        -------
        float
            Infinite if the metric breaks a `Hard` term.
        """
        return self._objective.value(self._objective.factor(metric), Workers())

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
        at = self._objective.embedding(self._objective.factor(metric))
        for term in self.terms:
            if isinstance(term, PiecewiseLinear) and (slacks := term.slacks(at)) is not None:
                return slacks
        raise ValueError('This problem has no slack per point. Build it with slack="point".')

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the problem to one .npz file, atomically. The file holds X, and no pickle.

        Parameters
        ----------
        path : str or path
            Used as given, with no suffix added.

        Raises
        ------
        ValueError
            If a term holds the caller's code, as `Smooth` and a class of one's own do.
        """
        arrays = {"X": self.X}
        header = {
            "terms": stored.encoded(self.terms, arrays),
            "diagonal": self.diagonal,
            "parameters": {k: stored.encoded(v, arrays) for k, v in self._parameters.items()},
            "fingerprint": fingerprint(self),
        }
        files.write(path, files.PROBLEM, _FILE_VERSION, header, arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Problem":
        """Read a file that `save` wrote, and check it as the constructors do their arguments.

        Parameters
        ----------
        path : str or path

        Returns
        -------
        Problem
            With the same fingerprint and `parameters`.

        Raises
        ------
        ValueError
            If the file is damaged, is no saved problem, or comes from a newer release.
        """

        def build(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Problem:
            terms = stored.decoded(header["terms"], arrays)
            problem = cls(arrays["X"], terms, diagonal=header["diagonal"])
            if fingerprint(problem) != header["fingerprint"]:
                raise ValueError("its points or constraints do not match its fingerprint")
            parameters = {k: stored.decoded(v, arrays) for k, v in header["parameters"].items()}
            return problem._described(**parameters)

        return files.read(path, files.PROBLEM, _FILE_VERSION, build)

    def __repr__(self) -> str:
        n, p = self.X.shape
        terms = " + ".join(type(term).__name__ for term in self.terms)
        count = self._objective.constraint_count
        shape = "diagonal, " if self.diagonal else ""
        return f"<Problem: {terms}; {n:,} points, {p} features, {shape}{count:,} constraints>"

    def _described(self, **parameters: Any) -> "Problem":
        self._parameters.update(parameters)
        return self

    @cached_property
    def _objective(self) -> Objective:
        return Objective(self.X, self.terms, self.diagonal)


def beyond_conic(problem: Problem) -> str | None:
    """Name the first term that a semidefinite programme cannot hold, if there is one."""
    p, diagonal = problem.X.shape[1], problem.diagonal
    return next((type(k).__name__ for k in problem.terms if not k.is_conic(p, diagonal)), None)


def objective_of(problem: Problem) -> Objective:
    """Return a problem as solvers see it."""
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a Problem, not {type(problem).__name__}.")
    return problem._objective


def fingerprint(problem: Problem) -> str:
    """Hash X and the constraint sets, which give a dual's constraint numbers their meaning.

    Weights and margins are left out: rounding makes computed ones differ between machines,
    and multipliers give a valid bound under any of them.
    """
    digest = hashlib.sha256()
    named = (part for term in problem.terms for part in (type(term).__name__, *term.identity()))
    for part in (problem.X, *named):
        if isinstance(part, str):
            digest.update(part.encode())
        else:
            digest.update(np.array(part.shape, "<i8").tobytes())
            digest.update(np.ascontiguousarray(part, "<f8").tobytes())
    return digest.hexdigest()
