"""The index's bounds, and the scans that skip by them, against brute force."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from marginratio.problems.rows.implicit import ClassOrder
from marginratio.problems.scan.boxes import BoxIndex
from marginratio.problems.support.workers import Workers

SHAPES = ["clustered", "tied", "heavy-tailed", "off-centre", "wild"]


def points(shape, n=1500, p=3, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    y, cluster = rng.integers(classes, size=n), rng.integers(6, size=n)
    X = 6 * rng.normal(size=(6, p))[cluster] + rng.normal(size=(n, p)) * 2.0 ** -cluster[:, None]
    if shape == "tied":
        X = np.round(X)
    elif shape == "heavy-tailed":
        X = rng.standard_cauchy(size=(n, p)) * 3.0 ** -np.arange(p)
    elif shape == "off-centre":  # No origin is near both halves.
        X += 1e7 * (cluster[:, None] % 2) + 3e7
    elif shape == "wild":
        X[5, 0] = 1e25
    return X, y


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("p", "size"), [(1, 1.0), (3, 1e-40), (3, 1e40), (20, 1.0)])
def test_boxes_bound_every_distance(shape, p, size):
    Z, y = points(shape, 700, p)
    Z *= size
    index = BoxIndex(Z, ClassOrder.of(y), Workers())
    np.testing.assert_array_equal(np.sort(index.order), np.arange(700))
    np.testing.assert_array_equal(y[index.order], np.sort(y))
    leaves, Z = np.arange(len(index)), Z[np.pad(index.order, (0, 4), "edge")]
    true = cdist(Z, Z, "sqeuclidean").reshape(11, 64, 11, 64)
    for leaf in leaves:
        least, most = true[leaf].min(axis=2).T, true[leaf].max(axis=2).T
        assert (index.point_bounds(leaf, leaves) <= least).all()
        assert (index.point_bounds(leaf, leaves, farthest=True) >= most).all()
        assert (index.leaf_bounds(leaf) <= least.min(axis=1)).all()
        assert (index.leaf_bounds(leaf, farthest=True) >= most.max(axis=1)).all()


def test_on_a_line_the_bounds_are_tight():
    along = np.random.default_rng(0).permutation(640).astype(float)
    index = BoxIndex(np.outer(along, [0.6, 0.8]), ClassOrder.of(np.zeros(640, int)), Workers())
    apart = 64.0 * np.arange(10)
    np.testing.assert_allclose(index.leaf_bounds(0), np.maximum(apart - 63, 0) ** 2, rtol=2e-3)
    np.testing.assert_allclose(index.leaf_bounds(0, farthest=True), (apart + 63) ** 2, rtol=1e-3)
