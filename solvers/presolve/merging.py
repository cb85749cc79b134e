"""Notice when presolve has merged points that differ, as a metric could still part them."""

import numpy as np

from ...problems.support.arrays import EPSILON, Floats

_NEAR = 1e-9  # In units of each column's size. Presolve keeps what is much larger.
_LOST_SHARE = 0.05  # Of a difference. Rounding in dependent columns accounts for less.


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
    return _pair(order, near[lost.argmax()]) if lost.max() > _LOST_SHARE else None


def snap(
    values: Floats, tolerance: float, condition: float
) -> tuple[Floats, tuple[int, int] | None]:
    """Make the values in each column that differ by at most `tolerance` exactly equal.

    Also return two points, if any, that differ by more than rounding at this condition number.
    """
    snapped, merged = np.empty_like(values), None
    for k, column in enumerate(values.T):
        order = np.argsort(column)
        gaps = np.diff(column[order], prepend=-np.inf)
        starts = gaps > tolerance
        snapped[order, k] = column[order][starts][np.cumsum(starts) - 1]
        if (gaps := np.where(starts, 0.0, gaps)).max() > 16 * EPSILON * condition:
            merged = _pair(order, gaps.argmax() - 1)
    return snapped, merged


def _pair(order: np.ndarray, place: np.intp) -> tuple[int, int]:
    first, second = sorted(order[place : place + 2].tolist())
    return first, second
