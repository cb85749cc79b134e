"""What the tuple learners share: reading tuples, one solve, and the distances within tuples."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, issparse
from sklearn.utils import Tags, _safe_indexing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from marginratio.problems.builders.tuples import as_tuple_weights
from marginratio.problems.rows.distances import distances
from marginratio.problems.support import checks
from marginratio.problems.support.arrays import Bools, Floats, Ints
from marginratio.problems.support.memory import require_memory

from ..arguments import estimator
from ..learner import ConvexLearner
from ..transformer import MetricMap, check_n_components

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


# scikit-learn's wrapping of this class's outputs would bring `fit_transform` back.
@estimator
class TupleLearner(MetricMap, ConvexLearner, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A map that is learned from tuples of points, by solving one convex problem."""

    preprocessor: Any = None
    n_components: int | None = None

    _scans = 0.0  # It visits the listed tuples alone.
    _tuple_size: ClassVar[int]

    def _read_training(
        self, tuples: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[Tuples, Floats, Bools]:
        """Return the tuples that have weight, their weights, and which of those given they are."""
        self.__dict__.pop("components_", None)
        points, indices = read_tuples(tuples, self._tuple_size, self.preprocessor)
        named = hasattr(self.preprocessor, "columns") and np.ndim(tuples) == 2
        validate_data(self, self.preprocessor if named else points, skip_check_array=True)
        self._require_room(len(points), points.shape[1])
        check_n_components(self.n_components, points)
        weights = as_tuple_weights(sample_weight, len(indices), "sample_weight")
        kept = weights > 0
        return Tuples(points, indices[kept]).distinct(), weights[kept], kept

    def _lengths(self, tuples: Tuples, *pairs: tuple[int, int]) -> list[Floats]:
        """Return the learned distance between the points at each pair of places in the tuples."""
        Z = (tuples.points - tuples.points[0]) @ self.components_.T
        columns = np.ascontiguousarray(tuples.indices.T)
        return [np.sqrt(distances(Z, columns[i], columns[j])) for i, j in pairs]

    def _read_new(self, tuples: ArrayLike, size: int) -> Tuples:
        check_is_fitted(self)
        found = read_tuples(tuples, size, self.preprocessor)
        if hasattr(self.preprocessor, "columns") and np.ndim(tuples) == 2:
            validate_data(self, self.preprocessor, reset=False, skip_check_array=True)
        if found.points.shape[1] != self.n_features_in_:
            raise ValueError(
                f"The {NAMES[size]}' points have {found.points.shape[1]} features, but "
                f"{type(self).__name__} was fitted on {self.n_features_in_}."
            )
        return found

    def transform(self, X: ArrayLike) -> NDArray[np.floating]:
        """Return ``X @ components_.T``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            With a preprocessor, it may also be indices of shape (n_samples,).

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        check_is_fitted(self)
        return super().transform(points_of(X, self.preprocessor))

    @available_if(lambda _: False)
    def fit_transform(self) -> None:
        """There is none, as `fit` takes tuples and `transform` takes points."""

    def pair_distance(self, pairs: ArrayLike) -> Floats:
        """Return the learned distance, not squared, within each pair.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features), or (n_pairs, 2) with a preprocessor

        Returns
        -------
        ndarray of shape (n_pairs,)
        """
        return self._lengths(self._read_new(pairs, 2), (0, 1))[0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = self.preprocessor is not None
        tags.input_tags.three_d_array = True
        tags.input_tags.sparse = False
        tags.target_tags.required = self._tuple_size == 2
        return tags
