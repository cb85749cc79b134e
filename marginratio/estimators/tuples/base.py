"""What the tuple learners share: reading tuples, one solve, and the distances within tuples."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from marginratio.problems.builders.tuples import as_tuple_weights
from marginratio.problems.rows.distances import distances
from marginratio.problems.support.arrays import Bools, Floats
from marginratio.solvers.backends import AnySolver
from marginratio.solvers.options import DEFAULT_TOLERANCE

from ..learner import ConvexLearner
from ..transformer import MetricMap, check_n_components
from .reading import NAMES, Tuples, points_of, read_tuples


# scikit-learn's wrapping of this class's outputs would bring `fit_transform` back.
class TupleLearner(MetricMap, ConvexLearner, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A map that is learned from tuples of points, by solving one convex problem."""

    _scans = 0.0  # It visits the listed tuples alone.
    _tuple_size: ClassVar[int]

    def __init__(
        self,
        *,
        diagonal: bool = False,
        preprocessor: Any = None,
        solver: AnySolver = "auto",
        tol: float = DEFAULT_TOLERANCE,
        max_iter: int | None = None,
        time_limit: float | None = None,
        n_components: int | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool = False,
    ):
        self.diagonal = diagonal
        self.preprocessor = preprocessor
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.time_limit = time_limit
        self.n_components = n_components
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose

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
