"""The nearest-neighbour classifier with a metric for each influential region."""

from collections.abc import Iterator
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted

from ...problems.support.arrays import Floats, Ints
from ...problems.support.checks import as_count, as_number
from ...problems.support.errors import DataWarning, warn
from ...problems.support.memory import require_memory
from ...solvers.reports.comparison import require_matplotlib
from ..arguments import estimator
from .base import ScaledClassifier, progress_bar
from .regions import Regions, descend, fill_distances, locate, neighbor_pairs, starting_regions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Bounds both the memory for distances and the wait for Ctrl-C.
_WORK_PER_BLOCK = 2**24
_MARKERS = "os^Dv"
_LONGEST_ARM = 0.25  # In scaled units, where a typical row has norm 1


@estimator
class LocalMetricClassifier(ScaledClassifier):
    """Nearest neighbours under local metrics with influential regions (Dong 2018, chapter 3).

    Each region is a ball with its own Mahalanobis metric. The distance between two rows is the
    length of the segment that joins them, each stretch measured by the balls that it crosses or
    else by a background metric. A class scores minus the mean distance to its `n_neighbors`
    nearest training rows. Training is a local search, with no certificate of optimality.

    Parameters
    ----------
    n_regions : int, default=4
        The number of balls. There are fewer if the data has too few distinct rows.
    n_neighbors : int, default=10
        The neighbours per class in prediction, and of each kind in training.
    alpha : float, default=0.1
        The weight on the sum of the metrics' Frobenius norms.
    margin : float, default=0.5
        From 0 to 1. Training pulls neighbours of the same class to within ``1 - margin``, and
        pushes those of other classes beyond ``1 + margin``.
    learning_rate : float, default=0.1
        The size of a gradient step. Larger ones can drive the metrics to zero.
    max_iter : int, default=300
        The number of gradient steps, all of which are taken.
    standardize : bool, default=True
        Whether to standardise the columns and bring the mean squared row norm to 1. The other
        defaults assume rows of about that norm.
    random_state : int, RandomState or None, default=0
        Seeds the k-means start. None draws a fresh seed.
    verbose : bool, default=False
        Whether to show progress on standard error.

    Attributes
    ----------
    mean_, inverse_scale_ : ndarray of shape (n_features,)
        The regions and metrics apply to the rows ``(X - mean_) * inverse_scale_``.
    centers_ : ndarray of shape (n_regions, n_features)
    radii_ : ndarray of shape (n_regions,)
    metrics_ : ndarray of shape (n_regions, n_features, n_features)
        The positive semidefinite metric of each ball.
    background_metric_ : ndarray of shape (n_features, n_features)
    objective_ : float
        The training objective of the fitted model.
    n_iter_ : int
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Set if X has column names that are all strings.
    """

    n_regions: int = 4
    n_neighbors: int = 10
    alpha: float = 0.1
    margin: float = 0.5
    learning_rate: float = 0.1
    max_iter: int = 300

    def pairwise_distances(self, X: ArrayLike, Y: ArrayLike | None = None) -> Floats:
        """Return the learned distances, which are symmetric but can break the triangle inequality.

        Parameters
        ----------
        X : array-like of shape (n_samples_X, n_features)
        Y : array-like of shape (n_samples_Y, n_features), optional
            By default, X. Both are in the units of the training data.

        Returns
        -------
        ndarray of shape (n_samples_X, n_samples_Y)
        """
        rows = self._scale(X)
        others = rows if Y is None else self._scale(Y)
        require_memory(
            8.0 * len(rows) * len(others),
            f"A table of {len(rows):,} by {len(others):,} distances",
            "Pass X a few rows at a time.",
        )
        distances = np.empty((len(rows), len(others)))
        for block, values in self._distance_blocks(rows, others):
            distances[block] = values
        return distances

    def plot_regions(self, ax: "Axes | None" = None) -> "Axes":
        """Draw two-dimensional training data with the regions and their metrics, in its units.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        check_is_fitted(self)
        if self.n_features_in_ != 2 or not self.inverse_scale_.all():
            raise ValueError(
                "Regions can be drawn only for data with exactly two features, neither constant."
            )
        if ax is None:
            require_matplotlib()
            from matplotlib import pyplot

            ax = pyplot.subplots(layout="constrained")[1]

        def unscale(rows: Floats) -> Floats:
            return rows / self.inverse_scale_ + self.mean_

        for label, rows, marker in zip(self.classes_, self._rows_by_class, cycle(_MARKERS)):
            x, y = unscale(rows).T
            ax.scatter(x, y, s=14, marker=marker, alpha=0.4, linewidths=0, label=f"class {label}")

        # Each ball gets its outline, and at its centre the principal axes of its metric.
        angles = np.linspace(0, 2 * np.pi, 200)
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        values, vectors = np.linalg.eigh(self.metrics_)
        stretches = np.sqrt(np.maximum(values, 0))
        arms = vectors * stretches[:, None] * _LONGEST_ARM / (stretches.max() or 1.0)
        for s, (center, radius) in enumerate(zip(self.centers_, self.radii_, strict=True)):
            color = f"C{len(self.classes_) + s}"
            ax.plot(*unscale(center + radius * circle).T, color=color, lw=1, label=f"region {s}")
            for arm in arms[s].T:
                ax.plot(*unscale(np.array([center - arm, center + arm])).T, color=color, lw=2)
        xlabel, ylabel = getattr(self, "feature_names_in_", ("feature 0", "feature 1"))
        ax.set(xlabel=xlabel, ylabel=ylabel)
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        return ax

    def _fit_scaled(self, X: Floats, codes: Ints, random: np.random.RandomState) -> None:
        n_regions = as_count(self.n_regions, "n_regions")
        n_neighbors = as_count(self.n_neighbors, "n_neighbors")
        alpha = as_number(self.alpha, "alpha")
        margin = as_number(self.margin, "margin", most=1.0)
        learning_rate = as_number(self.learning_rate, "learning_rate", positive=True)
        steps = as_count(self.max_iter, "max_iter")
        n, width = X.shape
        require_memory(
            64.0 * (min(n_regions, n) + 1) * width * (n + width) + 200.0 * n * min(n_neighbors, n),
            f"Fitting {n_regions} regions to {n:,} rows of {width:,} features",
            "Reduce the features first, for example with PCA, or lower n_regions or n_neighbors.",
        )
        self._warn_of_small_classes(
            np.bincount(codes) <= n_neighbors,
            f"each row gets fewer than n_neighbors={n_neighbors} neighbours of its own class",
        )
        with progress_bar(type(self).__name__, steps, show=self.verbose) as report:
            pairs = neighbor_pairs(X, codes, n_neighbors, margin)
            start = starting_regions(X, pairs, n_regions, random)
            regions, self.objective_ = descend(X, pairs, start, alpha, learning_rate, steps, report)
        self.centers_, self.radii_ = regions.centers, regions.radii
        self.metrics_, self.background_metric_ = regions.metrics[:-1], regions.metrics[-1]
        self._rows_by_class = [X[codes == code] for code in range(len(self.classes_))]
        self._n_neighbors = n_neighbors
        self.n_iter_ = steps
        if not regions.metrics.any():
            warn("Every metric has shrunk to zero. Lower alpha or learning_rate.", DataWarning)

    def _class_scores(self, X: Floats) -> Floats:
        scores = np.empty((len(X), len(self.classes_)))
        for code, members in enumerate(self._rows_by_class):
            count = min(self._n_neighbors, len(members))
            for block, distances in self._distance_blocks(X, members):
                distances.partition(count - 1, axis=1)
                scores[block, code] = -distances[:, :count].mean(axis=1)
        return scores

    def _regions(self) -> Regions:
        metrics = np.concatenate([self.metrics_, [self.background_metric_]])
        return Regions(self.centers_, self.radii_, metrics)

    def _distance_blocks(self, X: Floats, Y: Floats) -> Iterator[tuple[slice, Floats]]:
        regions = self._regions()
        others = locate(Y, regions)
        for block in gen_batches(len(X), max(1, _WORK_PER_BLOCK // others.images.size)):
            distances = np.empty((len(X[block]), len(Y)))
            fill_distances(locate(X[block], regions), others, distances)
            yield block, distances
