"""Exact float64 distances, and sums of outer products, over listed pairs of points."""

import numpy as np

from ..support.arrays import Floats, Ints
from ..support.diagonal import Matrix, column_products
from ..support.jit import kernel
from ..support.psd import rows_per_block, triangular_root
from .pair_ops import add_pair, cross_distance

_FEATURES_IN_CACHE = 64  # Rows of a factor that all points pass before the next are read


@kernel
def distances(Z: Floats, first: Ints, second: Ints) -> Floats:
    """Return the squared distance of each listed pair."""
    out = np.empty(len(first))
    for k in range(len(first)):
        i, j = first[k], second[k]
        out[k] = 0.0 if i == j else cross_distance(Z, Z, i, j)
    return out


@kernel
def add_constraints(
    laplacian: Floats, X: Floats, anchor: Ints, near: Ints, far: Ints, weights: Floats
) -> None:
    """Apply `add_pair` to each far pair at its weight, and to each near pair at minus that."""
    for k in range(len(anchor)):
        if weights[k] != 0.0 and far[k] != anchor[k]:
            add_pair(laplacian, X, anchor[k], far[k], weights[k])
        if weights[k] != 0.0 and near[k] != anchor[k]:
            add_pair(laplacian, X, anchor[k], near[k], -weights[k])


def add_pairs(laplacian: Floats, X: Floats, first: Ints, second: Ints, weights: Floats) -> None:
    """Apply `add_pair` to each listed pair."""
    add_constraints(laplacian, X, first, first, second, weights)


def outer_sum(X: Floats, laplacian: Floats) -> Floats:
    """Return the sum of outer products that `laplacian` has gathered."""
    total = X.T @ laplacian
    return (total + total.T) / 2


def scatter_of(X: Floats, laplacian: Floats, diagonal: bool) -> Matrix:
    """Return that sum, or only its diagonal."""
    return column_products(X, laplacian, True) if diagonal else outer_sum(X, laplacian)


def difference_root(X: Floats, first: Ints, second: Ints) -> Floats:
    """Return R whose R'R is the listed pairs' scatter, with no more rows than columns."""
    block, roots = rows_per_block(X.shape[1]), [X[:0]]
    for k in range(0, len(first), block):
        rows = X.take(first[k : k + block], axis=0) - X.take(second[k : k + block], axis=0)
        roots.append(triangular_root(rows) if len(rows) > X.shape[1] else rows)
    root = np.vstack(roots)
    return triangular_root(root) if len(roots) > 2 else root


def embed(X: Floats, factor: Matrix) -> Floats:
    """Return X @ factor with the same bits on any machine and any number of threads."""
    return _ordered_product(X, factor) if isinstance(factor, np.ndarray) else X @ factor


@kernel
def _ordered_product(X: Floats, factor: Floats) -> Floats:
    """Add the features up in order, which BLAS does not promise.

    A step covers two points and four features, so that arithmetic sets the pace and not memory.
    """
    (n, p), width = X.shape, factor.shape[1]
    Z, spare = np.zeros((n, width)), np.zeros(width)
    for start in range(0, p - p % 4, _FEATURES_IN_CACHE):
        for i in range(0, n, 2):
            j = min(i + 1, n - 1)
            first, second = Z[i], Z[j] if j > i else spare
            for f in range(start, min(start + _FEATURES_IN_CACHE, p - p % 4), 4):
                a0, a1, a2, a3 = X[i, f], X[i, f + 1], X[i, f + 2], X[i, f + 3]
                b0, b1, b2, b3 = X[j, f], X[j, f + 1], X[j, f + 2], X[j, f + 3]
                for k in range(width):
                    w0, w1 = factor[f, k], factor[f + 1, k]
                    w2, w3 = factor[f + 2, k], factor[f + 3, k]
                    first[k] = first[k] + a0 * w0 + a1 * w1 + a2 * w2 + a3 * w3
                    second[k] = second[k] + b0 * w0 + b1 * w1 + b2 * w2 + b3 * w3
    for i in range(n):
        for f in range(p - p % 4, p):
            value = X[i, f]
            for k in range(width):
                Z[i, k] += value * factor[f, k]
    return Z
