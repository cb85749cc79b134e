"""Exact float64 distances, and sums of outer products, over listed pairs of points."""

import numpy as np

from ..support.arrays import Floats, Ints
from ..support.jit import kernel
from .pair_ops import add_pair, cross_distance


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


@kernel
def embed(X: Floats, factor: Floats) -> Floats:
    """Return X @ factor with the same bits on any machine, which BLAS does not promise."""
    Z = np.zeros((len(X), factor.shape[1]))
    for i in range(len(X)):
        for f in range(X.shape[1]):
            value = X[i, f]
            for k in range(factor.shape[1]):
                Z[i, k] += value * factor[f, k]
    return Z
