"""Exact float64 distances, and sums of outer products, over listed pairs of points."""

import numpy as np

from ..arrays import Floats, Ints
from ..jit import inlined, kernel


@inlined
def distance(Z: Floats, i: int, j: int) -> float:
    """Return the squared distance, with the same bits wherever it is called.

    That is what lets a certificate tell exactly which rows a scan has folded.
    """
    width = Z.shape[1]
    first = second = 0.0
    for half in range(width // 2):
        even = Z[i, 2 * half] - Z[j, 2 * half]
        odd = Z[i, 2 * half + 1] - Z[j, 2 * half + 1]
        first += even * even
        second += odd * odd
    if width % 2:
        even = Z[i, width - 1] - Z[j, width - 1]
        first += even * even
    return first + second


@inlined
def add_pair(forces: Floats, X: Floats, i: int, j: int, weight: float) -> None:
    """Change `forces` so that X' forces gains weight * (x_i - x_j)(x_i - x_j)'."""
    for f in range(X.shape[1]):
        force = weight * (X[i, f] - X[j, f])
        forces[i, f] += force
        forces[j, f] -= force


@kernel
def distances(Z: Floats, first: Ints, second: Ints) -> Floats:
    """Return the squared distance of each listed pair."""
    out = np.empty(len(first))
    for k in range(len(first)):
        out[k] = 0.0 if first[k] == second[k] else distance(Z, first[k], second[k])
    return out


@kernel
def add_pairs(forces: Floats, X: Floats, first: Ints, second: Ints, weights: Floats) -> None:
    """Apply `add_pair` to each listed pair."""
    for k in range(len(first)):
        if weights[k] != 0.0 and first[k] != second[k]:
            add_pair(forces, X, first[k], second[k], weights[k])


def outer_sum(X: Floats, forces: Floats) -> Floats:
    """Return the sum of outer products that `forces` has gathered."""
    total = X.T @ forces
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
