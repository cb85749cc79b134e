"""Sparse metric learning by an L1-penalised log-determinant (Qi and others, 2009)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ..problem import Problem
from ..rows.distances import add_pairs
from ..support import checks
from ..support.arrays import Bools, Floats, Ints
from ..support.memory import require_copies
from ..terms import Term
from ..terms.l1 import L1
from ..terms.logdet import LogDet
from .tuples import as_labelled_pairs, as_prior, under_prior

_USUAL_BALANCE = 0.5  # metric-learn's default
_SHARE_OF_LARGEST = 0.5  # Then the optimum is at most twice the prior along any direction.
_COPIES_OF_X = 3


def sdml(
    X: ArrayLike,
    pairs: ArrayLike,
    similar: ArrayLike,
    *,
    balance: float | None = None,
    sparsity: float = 0.01,
    prior: ArrayLike | None = None,
    diagonal: bool = False,
) -> Problem:
    """Minimise LogDet(M, S^-1) + sparsity * the sum of |M_ij| off the diagonal.

    S is prior^-1 + balance * the sum over pairs of t (x - x')(x - x')', where t is 1 if the pair
    is similar and -1 if not. This is SDML (Qi and others, 2009), and the graphical lasso of S.

    Parameters
    ----------
    X : array_like, shape (n, p)
    pairs : array_like of int, shape (m, 2)
        Rows of X.
    similar : array_like, shape (m,)
        Boolean, 0/1 or -1/+1.
    balance : float, optional
        The weight of the pairs. The default is 0.5 or, if that is smaller, half of the largest
        that keeps S positive definite.
    sparsity : float, default 0.01
        A larger one makes more entries of M exactly 0.
    prior : array_like of shape (p, p), optional
        Symmetric and positive definite. The default is the identity.
    diagonal : bool, default False

    Returns
    -------
    Problem

    Raises
    ------
    ValueError
        If `balance` is so large that S is not positive definite. The message gives the limit.
    """
    X, sparsity = checks.as_features(X), checks.as_number(sparsity, "sparsity")
    (pairs, similar), prior = as_labelled_pairs(pairs, similar, X), as_prior(prior, X)
    require_copies(X, _COPIES_OF_X)
    # In the prior's coordinates, S is the identity plus balance times this scatter.
    values, vectors = np.linalg.eigh(_signed_scatter(under_prior(X, prior), pairs, similar))
    largest = -1 / values[0] if values[0] < 0 else math.inf
    if balance is None:
        balance = min(_USUAL_BALANCE, _SHARE_OF_LARGEST * largest)
    elif (balance := checks.as_number(balance, "balance", positive=True)) >= largest:
        raise ValueError(
            f"balance={balance:g} lets the dissimilar pairs outweigh the prior, so S is not "
            f"positive definite. It must be under {largest:.6g}; leave it out to get half of that."
        )
    factor = np.linalg.cholesky(prior) @ vectors / np.sqrt(1 + balance * values)
    terms: list[Term] = [LogDet(1.0, factor @ factor.T)]
    if sparsity and len(prior) > 1 and not checks.as_flag(diagonal, "diagonal"):
        terms.append(L1(sparsity * (1 - np.eye(len(prior)))))
    problem = Problem(X, terms, diagonal=diagonal)
    return problem._described(balance=float(balance), sparsity=sparsity, prior=prior)


def _signed_scatter(Z: Floats, pairs: Ints, similar: Bools) -> Floats:
    laplacian = np.zeros_like(Z)
    first, second = np.ascontiguousarray(pairs.T)
    add_pairs(laplacian, Z, first, second, np.where(similar, 1.0, -1.0))
    scatter = Z.T @ laplacian
    return (scatter + scatter.T) / 2
