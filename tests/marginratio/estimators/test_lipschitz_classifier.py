"""The Lipschitz-extension classifier against its definition."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.neighbors import KNeighborsClassifier

from marginratio.estimators import LipschitzClassifier, validation

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

NEW = np.random.default_rng(0).uniform(-3, 6, size=(200, 2))


def overlapping(n_classes):
    centers = [[0, 0], [3, 0], [0, 3], [3, 3]][:n_classes]
    return make_blobs(40, centers=centers, random_state=0)


def rho(first, second, metric):
    differences = first[:, None] - second
    return np.einsum("ijk,kl,ijl->ij", differences, metric, differences)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_scores_are_the_extension_of_each_class_against_the_rest(n_classes, monkeypatch):
    monkeypatch.setattr(validation, "_CELLS_PER_BATCH", 1200)
    X, y = overlapping(n_classes)
    model = LipschitzClassifier().fit(X, y)
    assert model.slacks_.max() > 0.5
    distances, expected = rho(NEW, X, model.result_.metric), []
    for label in range(n_classes):
        a = np.where(y == label, 1, -1) * (1 - model.slacks_)
        expected.append(((a + distances).min(axis=1) + (a - distances).max(axis=1)) / 2)
    scores = expected[1] if n_classes == 2 else np.transpose(expected)
    np.testing.assert_allclose(model.decision_function(NEW), scores, atol=1e-10)
    np.testing.assert_array_equal(model.predict(NEW), np.argmax(expected, axis=0))


def test_the_slacks_are_the_optimal_ones_of_least_norm():
    X, y = overlapping(2)
    model = LipschitzClassifier().fit(X, y)
    first, second = np.nonzero(y[:, None] < y)
    slacks = cp.Variable(len(X), nonneg=True)
    both = slacks[first] + slacks[second]
    feasible = both >= 2 - rho(X, X, model.result_.metric)[first, second]
    least = cp.Problem(cp.Minimize(cp.sum(both)), [feasible]).solve("SCIPY")
    optimal = cp.sum(both) <= least * (1 + 1e-9)
    cp.Problem(cp.Minimize(cp.sum_squares(slacks)), [feasible, optimal]).solve("CLARABEL")
    np.testing.assert_allclose(model.slacks_, slacks.value, atol=1e-3)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_without_point_slacks_it_is_the_nearest_neighbour_rule(n_classes):
    X, y = overlapping(n_classes)
    model = LipschitzClassifier(slack="pair").fit(X, y)
    L = model.components_
    nearest = KNeighborsClassifier(1).fit(X @ L.T, y).predict(NEW @ L.T)
    np.testing.assert_array_equal(model.predict(NEW), nearest)


def test_point_slacks_overrule_a_wrong_label():
    X, y = make_blobs(40, centers=[[0, 0], [8, 0]], random_state=0)
    labels = np.array(["left", "right"])[y]
    noisy = np.append(labels[:-1], "left" if y[-1] else "right")
    assert LipschitzClassifier().fit(X, noisy).predict(X).tolist() == labels.tolist()
    assert LipschitzClassifier(slack="pair").fit(X, noisy).predict(X).tolist() == noisy.tolist()


def test_the_units_of_the_features_do_not_matter():
    X, y = overlapping(4)
    scale, offset = np.array([1e-6, 1e6]), np.array([0, 1e12])
    plain = LipschitzClassifier(tol=1e-7).fit(X, y).decision_function(NEW)
    moved = LipschitzClassifier(tol=1e-7).fit(X * scale + offset, y)
    np.testing.assert_allclose(moved.decision_function(NEW * scale + offset), plain, atol=1e-3)
