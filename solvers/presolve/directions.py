"""Which directions the points span, which of those cost something, and what dropping one loses."""

import numpy as np

from ...problems.resolution import arithmetic_floor, whole_columns
from ...problems.support.arrays import EPSILON, Floats, Ints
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


_NEAR = 1e-9  # In units of each column's size. Presolve keeps what is much larger.
_LOST_SHARE = 0.05  # Of a difference. Rounding in dependent columns accounts for less.
_FAINTEST_WHOLE = 1e-3  # A least singular value that independent whole numbers rarely go under
_PRIME = 2**31 - 1  # Products of two residues fit in int64.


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


def loses_whole_units(raw: Floats, scale: Floats) -> bool:
    """Whether the columns of whole numbers have an exact rank above their numerical one."""
    whole, floor = whole_columns(raw), arithmetic_floor(raw.shape[1]) * np.sqrt(len(raw))
    if not (floor * scale[whole] > _FAINTEST_WHOLE).any():
        return False
    steps = raw[:, whole].astype(np.int64) - raw[0, whole].astype(np.int64)
    residues, rank = steps % _PRIME, 0
    for k in range(steps.shape[1]):  # Elimination modulo a prime, which has no rounding
        if (pivot := residues[residues[:, k].argmax()])[k]:
            residues, rank = (residues * pivot[k] - residues[:, k, None] * pivot) % _PRIME, rank + 1
    return rank > np.linalg.matrix_rank(steps / scale[whole], tol=floor)


def merged_points(X: Floats, kept: Floats) -> tuple[int, int] | None:
    """Return two points that all but coincide, and differ outside the (p, k) `kept` directions.

    The columns of the (n, p) points X have size 1, and exact duplicates are equal in them.
    """
    order = np.argsort(X @ np.random.default_rng(0).normal(size=X.shape[1]))
    steps = X[order[1:]] - X[order[:-1]]
    sizes = np.linalg.norm(steps, axis=1)
    if not len(near := np.flatnonzero((sizes > 0) & (sizes < _NEAR))):
        return None
    axes = np.linalg.qr(kept)[0]
    lost = np.linalg.norm(steps[near] - steps[near] @ axes @ axes.T, axis=1) / sizes[near]
    first, second = sorted(order[near[lost.argmax()] :][:2].tolist())
    return (first, second) if lost.max() > _LOST_SHARE else None


def islands_of(
    values: Floats, tolerance: float, condition: float
) -> tuple[Ints, Floats, tuple[int, int] | None]:
    """Group the points whose (n, k) values differ by at most `tolerance` in every column.

    Return each point's island, and the values that it shares with it, which are 0 in a column that
    parts no islands. Also return two points of one island, if any, that differ by more than
    rounding at this condition number.
    """
    levels = np.empty(values.shape, np.int64)
    for k, column in enumerate(values.T):
        order = np.argsort(column)
        levels[order, k] = np.cumsum(np.diff(column[order], prepend=column.min()) > tolerance)
    _, first, islands = np.unique(levels, axis=0, return_index=True, return_inverse=True)
    leaders = first[islands.ravel()]
    lost = np.abs(values - values[leaders]).max(axis=1)
    worst = int(lost.argmax())
    merged = (int(leaders[worst]), worst) if lost[worst] > 16 * EPSILON * condition else None
    return islands.ravel(), values[leaders] * levels.any(axis=0), merged
