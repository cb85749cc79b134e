"""Which directions the points span, and which of those cost something."""

import numpy as np

from ...problems.resolution import arithmetic_floor
from ...problems.support.arrays import Floats, Ints
from ...problems.support.psd import spanning_axes, triangular_root


def split_directions(
    X: Floats, axes: Floats, constant: Ints, root: Floats, weight: float
) -> tuple[Floats, Floats]:
    """Return whitened directions that cost something, and the free ones that the data spans.

    M may use the (p, k) axes, and the `constant` features that those leave out.
    """
    noise = arithmetic_floor(axes.shape[1])
    inner, scaled = _row_space(X @ axes, noise * np.sqrt(len(X)))[0], root @ axes
    spanned, length = axes @ inner, float(np.linalg.norm(scaled))
    floor = noise * max(np.sqrt(weight), length)
    constant = constant[root[:, constant].any(axis=0)]
    # A few random directions outside the span show, at little cost, that none of them costs.
    probes = np.random.default_rng(0).normal(size=(len(inner), 4))
    if len(constant) or np.linalg.norm(scaled @ (probes - inner @ (inner.T @ probes))) > floor:
        # A caller's cost may couple the data to directions that it does not span: use them.
        lengths = length / np.linalg.norm(root[:, constant], axis=0)
        outside = np.hstack([scaled - (scaled @ inner) @ inner.T, root[:, constant] * lengths])
        coupled, size = _row_space(outside, 1e3 * floor)
        unused, flat = np.split(coupled / size, [len(inner)])
        lever = axes @ (unused - inner @ (inner.T @ unused))
        lever[constant] = lengths[:, None] * flat
        spanned = spanned - lever @ ((root @ lever).T @ (root @ spanned))
    costed, size, free = _right_singular(root @ spanned, floor)
    return spanned @ costed / size, spanned @ free


def _row_space(matrix: Floats, floor: float) -> tuple[Floats, Floats]:
    """Return the right singular vectors above `floor` and their values, and none of the others."""
    if not 0 < len(matrix) < matrix.shape[1]:
        return _right_singular(matrix, floor)[:2]
    span = spanning_axes(matrix, len(matrix))
    vectors, values, _ = _right_singular(matrix @ span, floor)
    return span @ vectors, values


def _right_singular(matrix: Floats, floor: float) -> tuple[Floats, Floats, Floats]:
    """Return the right singular vectors above `floor`, their values, and the other vectors."""
    if len(matrix) > matrix.shape[1] > 0:
        matrix = triangular_root(matrix)
    _, values, vectors = np.linalg.svd(matrix)
    rank = int((values > floor).sum())
    return vectors[:rank].T, values[:rank], vectors[rank:].T
