"""Degenerate data ends optimal at the right value, or says plainly that it cannot."""

import pickle
import warnings
from functools import cache

import numpy as np
import pytest

import marginratio as mr
from benchmarks.brute_force import brute_force
from marginratio import problems
from tests.samples import BUILDERS, blobs

X, y = blobs(30, 3, separation=1.5)
TARGETS = problems.lmnn(X, y).parameters["targets"]
INVARIANT = {
    "diameter": lambda X: problems.margin_ratio(X, y),
    "intra": lambda X: problems.margin_ratio(X, y, dispersion="intra"),
    "tail": lambda X: problems.margin_ratio(X, y, tail=0.3),
    "point": lambda X: problems.margin_ratio(X, y, slack="point", c=5),
    "lmnn": lambda X: problems.lmnn(X, y, targets=TARGETS),
}
pytestmark = pytest.mark.parametrize("solver", ["auto", "admm", "ipm"])


@cache
def by_clarabel(pickled):
    return mr.solve(pickle.loads(pickled), "clarabel", tol=1e-5)


def assert_optimum(problem, solver, equivalent=None):
    reference = by_clarabel(pickle.dumps(equivalent or problem))
    result = mr.solve(problem, solver)
    assert result.status == "optimal"
    assert result.lower_bound <= reference.objective * (1 + 1e-6)
    assert result.objective == pytest.approx(reference.objective, rel=1e-4)
    assert result.objective == pytest.approx(brute_force(problem, result.components), rel=1e-6)


@pytest.mark.parametrize("name", INVARIANT)
@pytest.mark.parametrize(
    "changed",
    [
        X * 1e10,
        X * 1e-10,
        X * [1e-6, 1, 1e6],
        X + np.array([1e9, 0, 0]),
        np.column_stack([X, np.full(30, 0.1), X[:, 0], np.zeros(30)]),
        np.column_stack([X, X @ [0.1, 0.7, -1.3]]),
        np.column_stack([X[:, 0] + 1e5, X[:, 1:], X[:, 0] + 1e5 + X[:, 1] / 3]),
    ],
    ids=["large", "small", "mixed", "offset", "repeated", "dependent", "dependent with an offset"],
)
def test_units_and_redundant_columns_leave_the_optimum(name, changed, solver):
    assert_optimum(INVARIANT[name](changed), solver, INVARIANT[name](X))


@pytest.mark.parametrize("name", BUILDERS)
def test_repeated_rows_and_a_constant_column(name, solver):
    points = np.column_stack([np.vstack([X[:18], X[:6]]), np.ones(24)])
    assert_optimum(BUILDERS[name](points, np.concatenate([y[:21], (y[3:6] + 1) % 3])), solver)


def test_identical_rows_of_different_classes_cost_exactly_two(solver):
    result = mr.solve(problems.margin_ratio([[0], [0], [1]], [0, 1, 2], c=1), solver, tol=1e-8)
    assert result.objective == pytest.approx(2 + 2, rel=1e-8)


@pytest.mark.parametrize(
    "name", ["diameter", "diameter-tail", "diameter-point", "lmnn-point", "lmml"]
)
def test_all_rows_identical(name, solver):
    problem = BUILDERS[name](np.ones((30, 2)), y)
    with pytest.warns(mr.DataWarning, match="M = 0"):
        result = mr.solve(problem, solver)
    assert result.objective == pytest.approx(brute_force(problem, np.eye(2) * 0))
    assert mr.certify(problem, result.metric, result.dual).gap <= 1e-4


def test_raw_digits(solver):
    from sklearn.datasets import load_digits

    digits, labels = load_digits(return_X_y=True)
    digits, labels = digits[:45, :10], labels[:45] % 3
    varying = digits[:, digits.std(axis=0) > 0]
    assert varying.shape[1] < 10
    assert_optimum(
        problems.margin_ratio(digits, labels), solver, problems.margin_ratio(varying, labels)
    )


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("name", ["intra", "lmnn"])
def test_a_feature_that_is_constant_within_classes(name, diagonal, solver):
    # It separates class 0 for free, which leaves the problem between the other two.
    assert_optimum(BUILDERS[name](np.column_stack([X, y == 0]), y, diagonal=diagonal), solver)
    problem = BUILDERS[name](np.column_stack([X, 0.1 * y]), y, diagonal=diagonal)
    result = mr.solve(problem, solver)
    assert result.objective == pytest.approx(0, abs=1e-12)
    assert brute_force(problem, result.components) == pytest.approx(0, abs=1e-12)


def test_one_costed_direction_beside_free_ones(solver):
    # The only pull is along the first axis, and each of the other rows has an axis of its own.
    with pytest.warns(mr.DataWarning):
        problem = problems.lmnn(np.eye(4)[:, 1:], [0, 0, 1, 2], n_neighbors=1)
    assert mr.solve(problem, solver).objective == pytest.approx(0, abs=1e-12)


def test_more_features_than_rows(solver):
    points, labels = blobs(20, 50, classes=2)
    # Each class can shrink to a point: the diameter is 2, and nothing is left to pull.
    for name, optimum in {"diameter": 20, "intra": 0, "lmnn": 0}.items():
        problem = BUILDERS[name](points, labels)
        result = mr.solve(problem, solver)
        assert brute_force(problem, result.components) == pytest.approx(optimum, rel=1e-4, abs=1e-9)
    for name in ("lmml", "transfer"):
        problem = BUILDERS[name](points, labels)
        result = mr.solve(problem, solver)
        assert result.objective == pytest.approx(brute_force(problem, result.components))
        assert_optimum(BUILDERS[name](points[:8, :11], np.arange(8) % 2), solver)


@pytest.mark.parametrize("name", INVARIANT)
@pytest.mark.parametrize("direction", [[1, 0, 0], [0.6, -0.48, 0.64]])
@pytest.mark.parametrize("size", [1e3, 1e6])
def test_an_outlier(name, direction, size, solver):
    points = X.copy()
    points[0] += size * np.array(direction)
    whitened = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[0]
    assert_optimum(INVARIANT[name](points), solver, INVARIANT[name](whitened))


def test_far_classes_one_feature_two_rows_and_imbalance(solver):
    assert_optimum(problems.lmnn(X + 30 * np.eye(3)[y], y), solver)
    assert_optimum(problems.margin_ratio(X[:, :1], y, c=3), solver)
    assert mr.solve(problems.margin_ratio([[0, 1], [3, 5]], [0, 1], c=0.5), solver).objective == (
        pytest.approx(1, rel=1e-4)
    )
    points = np.vstack([blobs(100, 2)[0], [[4, 4]]])
    assert_optimum(problems.margin_ratio(points, np.arange(101) == 100, c=5), solver)


def test_small_classes_keep_the_targets_that_they_have(solver):
    labels = np.array(["big"] * 27 + ["duo", "duo", "solo"])
    with pytest.warns(mr.DataWarning, match="'duo' has 2, 'solo' has 1"):
        problem = problems.lmnn(X, labels, loss_weight=3)
    assert problem.parameters["targets"][27:].tolist() == [[28, -1, -1], [27, -1, -1], [-1] * 3]
    assert_optimum(problem, solver)


@pytest.mark.parametrize(
    ("build", "advice"),
    [
        (lambda: problems.margin_ratio(X, y, c=1e4), "Lower c"),
        (lambda: problems.lmnn(X, y, loss_weight=1e-5), "Raise loss_weight"),
    ],
)
def test_zero_is_optimal(build, advice, solver):
    with pytest.warns(mr.DataWarning, match=advice):
        result = mr.solve(build(), solver)
    assert (result.status, result.rank, result.metric.any()) == ("optimal", 0, False)


def beyond_float64():
    noise = np.random.default_rng(1).normal(size=30)
    for size in (1e-9, 1e-11, 1e-12):
        close = np.column_stack([X, X[:, 0] + size * noise])
        apart = np.column_stack([X, (close[:, 3] - X[:, 0]) / size])
        yield problems.margin_ratio(close, y), problems.margin_ratio(apart, y)
    for size in (1e10, 1e14, 1e18):
        wild = X.copy()
        wild[0] = size
        # An exact shear: the outlier then lies along one axis, which can be rescaled.
        tame = np.column_stack([wild[:, 0] / size, wild[:, 1:] - wild[:, :1]])
        yield problems.margin_ratio(wild, y), problems.margin_ratio(tame, y)


@pytest.mark.parametrize(("problem", "equivalent"), list(beyond_float64()))
def test_beyond_float64_there_is_no_false_optimal(problem, equivalent, solver):
    optimum = mr.solve(equivalent, "clarabel", tol=1e-6).objective
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", mr.ConvergenceWarning)
        result = mr.solve(problem, solver)
    assert result.lower_bound <= optimum
    if result.status == "optimal":
        assert result.objective == pytest.approx(optimum, rel=1e-4)
    else:
        assert result.status == "inaccurate"
        assert "float64" in str(caught[0].message)
