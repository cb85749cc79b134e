"""Tuples as callers give them, as points or as indices, turned into one table of points."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.utils import _safe_indexing

from marginratio.problems.support import checks
from marginratio.problems.support.arrays import Floats, Ints
from marginratio.problems.support.memory import require_memory

NAMES = {2: "pairs", 3: "triplets", 4: "quadruplets"}


class Tuples(NamedTuple):
    points: Floats  # (n, p)
    indices: Ints  # (m, t), rows of the points

    def distinct(self) -> "Tuples":
        """Keep one copy of each point in use, in an order that depends on their values alone.

        A fit is then the same however the tuples were given.
        """
        used, indices = _renumbered(self.indices)
        points = self.points[used] + 0.0  # -0.0 has other bytes than 0.0.
        rows = points.view(np.dtype((np.void, points[0].nbytes))).ravel()
        _, first, place = np.unique(rows, return_index=True, return_inverse=True)
        return Tuples(points[first], place[indices])


def read_tuples(tuples: Any, size: int, preprocessor: Any) -> Tuples:
    """Read (m, size, p) points, or (m, size) keys of the preprocessor's points."""
    name = NAMES[size]
    try:
        shape = np.shape(tuples)
    except ValueError:
        raise ValueError(f"The {name}, or their points, differ in length.") from None
    if shape[:1] == (0,):
        raise ValueError(f"{name} is empty.")
    if len(shape) == 3 and shape[1] == size and shape[2]:
        points = checks.as_floats(tuples, name).reshape(-1, shape[2])
        return Tuples(points, np.arange(len(points)).reshape(-1, size))
    if shape[1:] != (size,):
        raise ValueError(
            f"{name} must be points of shape (m, {size}, n_features), or indices of shape "
            f"(m, {size}) with preprocessor=X, but have shape {shape}."
        )
    if preprocessor is None:
        raise ValueError(
            f"{name} of shape {shape} are indices, which need preprocessor=X. Or pass the points, "
            f"with shape (m, {size}, n_features)."
        )
    return look_up(tuples, name, preprocessor)


def points_of(X: Any, preprocessor: Any) -> Any:
    """Return X or, if it is a vector of keys, the preprocessor's points. A frame stays a frame."""
    if preprocessor is None or np.ndim(X) != 1:
        return X
    points, indices = look_up(np.reshape(X, (-1, 1)), "X", preprocessor)
    if hasattr(preprocessor, "columns"):
        return _safe_indexing(preprocessor, np.asarray(X, np.int64))
    return points[indices[:, 0]]


def look_up(keys: Any, name: str, preprocessor: Any) -> Tuples:
    """Fetch each point that a table of keys names, once."""
    if callable(preprocessor):
        used, indices = _renumbered(np.asarray(keys))
        points = preprocessor(used)
        if np.ndim(points) != 2 or np.shape(points)[0] != len(used):
            raise ValueError(
                f"For {len(used):,} keys the preprocessor must return shape "
                f"({len(used)}, n_features), not {np.shape(points)}."
            )
    else:
        if np.ndim(preprocessor) != 2:
            raise ValueError(
                "preprocessor must be a function, or points of shape (n_samples, n_features), but "
                f"has shape {np.shape(preprocessor)}."
            )
        table = checks.as_indices(keys, name, None)
        checks.check_range(table, name, np.shape(preprocessor)[0])
        used, indices = _renumbered(table)
        points = (csr_array if issparse(preprocessor) else np.asanyarray)(preprocessor)[used]
    return Tuples(_dense(points, used), indices)


def _renumbered(table: np.ndarray) -> tuple[np.ndarray, Ints]:
    used, indices = np.unique(table, return_inverse=True)
    return used, indices.reshape(table.shape)


def _dense(points: Any, keys: np.ndarray) -> Floats:
    """Return the fetched points as floats. An error names a point by the caller's own key."""
    if issparse(points):
        what = f"Making these sparse points of shape {points.shape} dense"
        advice = "Reduce their columns first, for example with TruncatedSVD."
        require_memory(32.0 * points.shape[0] * points.shape[1], what, advice)
        points = points.toarray()
    points = np.asanyarray(points)
    try:
        return checks.as_floats(points, "The preprocessor")
    except ValueError:
        for key, point in zip(keys.tolist(), points, strict=True):
            checks.as_floats(point, f"The preprocessor's point {key!r}")
        raise
