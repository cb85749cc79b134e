"""What the transformers share: the learned map, and the distances that it defines."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from marginratio.learned import Distance
from marginratio.problems.support.arrays import Floats
from marginratio.problems.support.checks import as_count, as_floats
from marginratio.problems.support.memory import require_memory
from marginratio.solvers.result import Status, low_rank_of

from .arguments import estimator
from .learner import ConvexLearner, Solved, Training
from .validation import FromLabels, batches_of, validate_new_points
from .votes import warn_if_worse


class MetricMap(ClassNamePrefixFeaturesOutMixin, TransformerMixin, FromLabels):
    """A linear map under which the Euclidean distance is the learned one."""

    components_: Floats

    def transform(self, X: ArrayLike) -> NDArray[np.floating]:
        """Return ``X @ components_.T``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            A sparse matrix is never made dense.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            It is float32 if X is, and otherwise float64.
        """
        points = validate_new_points(self, X)
        return mapped(points, self.components_, points.dtype)

    def get_mahalanobis_matrix(self) -> Floats:
        """Return ``components_.T @ components_``, which is M unless `n_components` cuts it.

        Returns
        -------
        ndarray of shape (n_features, n_features)
        """
        check_is_fitted(self)
        return self.components_.T @ self.components_

    def get_metric(self) -> Callable[..., float]:
        """Return the learned distance as a function, which a later `fit` does not change.

        Returns
        -------
        callable
            ``metric(u, v, squared=False)``, for two points of shape (n_features,). It can be
            pickled, and passed as the `metric` of scikit-learn's estimators.
        """
        check_is_fitted(self)
        return partial(Distance(), self.components_.copy())

    def pair_distance(self, pairs: ArrayLike) -> Floats:
        """Return the learned distance, not squared, within each pair of points.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features)
            For a table of row numbers, pass ``X[table]``.

        Returns
        -------
        ndarray of shape (n_pairs,)
        """
        check_is_fitted(self)
        pairs = as_floats(pairs, "pairs")
        if pairs.shape[1:] != (2, self.n_features_in_):
            raise ValueError(
                f"pairs must have shape (n_pairs, 2, {self.n_features_in_}), not {pairs.shape}. "
                "For a table of row numbers, pass X[table]."
            )
        return np.linalg.norm((pairs[:, 0] - pairs[:, 1]) @ self.components_.T, axis=1)

    def pair_score(self, pairs: ArrayLike) -> Floats:
        """Return minus `pair_distance`, so that a more similar pair scores higher.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features)

        Returns
        -------
        ndarray of shape (n_pairs,)
        """
        return -self.pair_distance(pairs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)


@estimator
class MetricTransformer(MetricMap, ConvexLearner):
    """A map that is learned from class labels, by solving one convex problem."""

    # Whether the problem looks past each point's nearest classmates, and so can spoil them.
    _pulls_whole_classes: ClassVar[bool] = True

    n_components: int | None = None

    def _read_labelled(self, X: ArrayLike, y: ArrayLike) -> Training:
        data = super()._read_labelled(X, y)
        check_n_components(self.n_components, data.X)
        return data

    def _fit(self, data: Training) -> Solved:
        solved = super()._fit(data)
        if self._pulls_whole_classes and solved.result.status != Status.TIME_LIMIT:
            warn_if_worse(type(self).__name__, data.X, data.y, low_rank_of(solved.result).rows)
        return solved

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the metric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows, which are not scaled. A sparse matrix is made dense.
        y : array-like of shape (n_samples,)
            Their labels, from two or more classes.

        Returns
        -------
        self
        """
        self._fit(self._read_labelled(X, y))
        return self


def mapped(points: Any, components: Floats, dtype: np.dtype) -> NDArray[np.floating]:
    """Return ``points @ components.T``, a batch at a time, so that sparse points stay sparse."""
    shape = points.shape[0], len(components)
    require_memory(
        float(dtype.itemsize) * shape[0] * shape[1],
        f"The output, of shape {shape},",
        "Lower n_components, or transform fewer points at a time.",
    )
    output, factor = np.empty(shape, dtype), np.ascontiguousarray(components.T)
    for batch in batches_of(points):
        output[batch] = points[batch] @ factor
    return output


def check_n_components(n_components: int | None, X: Floats) -> None:
    """Raise unless a map of the (n, p) points can have this many rows."""
    if n_components is not None and as_count(n_components, "n_components") > X.shape[1]:
        raise ValueError(
            f"n_components={n_components} is more than the {X.shape[1]} feature(s) of X."
        )
