"""Degenerate data works, and bad input gets an error that names the cause."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_iris, make_blobs

from marginratio import DataWarning, TooLargeError
from marginratio.estimators import LocalMetricClassifier, MLIEClassifier, SmoothMLIEClassifier

pytestmark = pytest.mark.filterwarnings("error::marginratio.DataWarning")

X, y = make_blobs(60, 3, centers=[[0, 0, 0], [7, 0, 0], [0, 7, 0]], random_state=0)
NOISE = np.random.default_rng(0).normal(size=(202, 50))
RARE = np.arange(202) < 2


@pytest.fixture(params=[LocalMetricClassifier, MLIEClassifier, SmoothMLIEClassifier])
def model(request):
    return request.param()


def scores(model, X, y):
    # Few steps, as descent over kinks magnifies rounding.
    return model.set_params(max_iter=5).fit(X, y).decision_function(X)


def replaced(array, index, value):
    array = array.astype(np.result_type(array, value))
    array[index] = value
    return array


SEPARABLE = {
    "repeated rows": (np.tile(X, (12, 1)), np.tile(y, 12)),
    "constant column": (np.column_stack([X, np.full(60, 0.1)]), y),
    "repeated and dependent columns": (np.column_stack([X, X, X.sum(axis=1) / 3]), y),
    "feature constant within each class": (np.column_stack([X, y]), y),
    "more features than rows": (NOISE[:20] + 2 * (np.arange(20) % 2)[:, None], np.arange(20) % 2),
    "classes far apart": (X + 1e6 * y[:, None], y),
    "one feature": (X[y < 2, :1], y[y < 2]),
    "two rows": (np.array([[0.0, 1.0], [2.0, 5.0]]), np.array([0, 1])),
    "one row per class, repeated": (np.eye(3)[y], y),
    "imbalance": (NOISE[:, :3] + 20 * RARE[:, None], RARE),
}


@pytest.mark.parametrize("case", SEPARABLE)
def test_degenerate_but_separable_data_is_separated(model, case):
    X, y = SEPARABLE[case]
    warnings.filterwarnings("ignore", "Too few rows")
    assert model.fit(X, y).score(X, y) == 1
    assert np.isfinite(model.decision_function(X)).all()


def test_identical_rows_with_different_labels(model):
    model.fit(np.vstack([X, X[:3]]), np.append(y, (y[:3] + 1) % 3))
    assert model.score(X[3:], y[3:]) == 1


def test_all_rows_identical(model):
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        model.fit(np.ones((30, 2)), np.arange(30) % 2)
    assert model.decision_function([[1, 1], [5, 0]]).tolist() == [0, 0]


@pytest.mark.parametrize(
    "changed",
    [X * 1e10, X * 1e-10, X * [1e-6, 1, 1e6], X + np.array([1e9, 0, 0])],
    ids=["large", "small", "mixed", "offset"],
)
def test_units_do_not_matter(model, changed):
    # An offset of 1e9 leaves seven digits.
    np.testing.assert_allclose(scores(model, changed, y), scores(model, X, y), atol=1e-4)


def test_a_column_that_was_constant_is_ignored_later(model):
    rounded = np.where(y == 0, 0.1 + 0.2, 0.3)
    model.set_params(max_iter=5).fit(np.column_stack([X, rounded]), y)
    same, moved = (model.decision_function(np.column_stack([X, [v] * 60])) for v in (0.3, 1e6))
    np.testing.assert_array_equal(moved, same)


@pytest.mark.parametrize("where", [7, (7, 0)], ids=["row", "cell"])
def test_an_outlier_does_not_flatten_the_other_rows(model, where):
    with pytest.warns(DataWarning, match="wild value.*row 7"):
        model.fit(replaced(X, where, 1e6), y)
    assert model.score(X, y) == 1
    assert np.isfinite(model.decision_function(replaced(X, where, 1e50))).all()


def test_a_class_with_one_row_is_named_and_kept(model):
    rows, labels = np.vstack([X, [0, 0, 30]]), [*map(str, y), "lonely"]
    with pytest.warns(DataWarning, match="class 'lonely'") as caught:
        model.fit(rows, labels)
    assert caught[0].filename == __file__
    assert model.predict(rows[-1:]).tolist() == ["lonely"]


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype(np.float32),
        lambda X: X.astype(np.int32),
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        read_only,
        np.ndarray.tolist,
        pd.DataFrame,
        sparse.csr_array,
    ],
)
def test_containers_give_the_result_of_the_float64_copy(model, convert):
    whole = np.round(10 * X)
    np.testing.assert_array_equal(scores(model, convert(whole), y), scores(model, whole, y))
    np.testing.assert_array_equal(whole, np.round(10 * X))


def test_boolean_features_give_the_result_of_the_float64_copy(model):
    flags = X > 1
    np.testing.assert_array_equal(scores(model, flags, y), scores(model, 1.0 * flags, y))


@pytest.mark.parametrize(
    "labels",
    [y.tolist(), y.astype(np.int32), y == 0, y.astype(str), pd.Series(y.astype(str)), 1.0 * y],
    ids=["list", "int32", "boolean", "text", "series", "whole floats"],
)
def test_labels_come_back_as_they_were_given(model, labels):
    names, codes = np.unique(labels, return_inverse=True)
    expected = names[model.set_params(max_iter=5).fit(X, codes).predict(X)]
    predicted = model.fit(X, labels).predict(X)
    np.testing.assert_array_equal(predicted, expected, strict=True)


BAD_DATA = {
    "NaN": (replaced(X, (2, 1), np.nan), y),
    "infinite": (replaced(X, (2, 1), np.inf), y),
    "Complex": (X + 1j, y),
    "masked": (np.ma.masked_greater(X, 8), y),
    "magnitude": (X * 1e200, y),
    "0 sample": (X[:0], y[:0]),
    "missing label": (X, [None, *y[1:]]),
    r"missing label \(nan\)": (X, [np.nan, *map(str, y[1:])]),
    "continuous": (X, y + 0.5),
    "one class": (X, 0 * y),
    "differ in length": (X, y[1:]),
    "y is None": (X, None),
}


@pytest.mark.parametrize("cause", BAD_DATA)
def test_bad_data_is_named(model, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(*BAD_DATA[cause])


@pytest.mark.parametrize("cause", ["NaN", "infinite", "Complex", "masked", "magnitude", "0 sample"])
def test_bad_new_data_is_named(model, cause):
    model.set_params(max_iter=1).fit(X, y)
    with pytest.raises(ValueError, match=cause):
        model.predict(BAD_DATA[cause][0])


def test_a_tiny_value_is_fine_in_new_data(model):
    model.set_params(max_iter=5).fit(X, y)
    assert model.predict([[7, 1e-200, 0]]).tolist() == [1]


def test_feature_names_are_checked(model):
    frame, labels = load_iris(return_X_y=True, as_frame=True)
    model.set_params(max_iter=1).fit(frame, labels)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame.iloc[:, ::-1])


def test_what_cannot_fit_in_memory_is_refused(model):
    with pytest.raises(TooLargeError, match="dense"):
        model.fit(sparse.csr_array((10**6, 10**7)), np.arange(10**6) % 2)
    with pytest.raises(TooLargeError, match="PCA"):
        model.fit(np.eye(2, 10**6), [0, 1])


def test_a_table_of_distances_that_cannot_fit_is_refused():
    model = LocalMetricClassifier(max_iter=1).fit(X, y)
    with pytest.raises(TooLargeError, match="a few rows at a time"):
        model.pairwise_distances(np.zeros((10**6, 3)))


@pytest.mark.parametrize(
    ("kind", "name", "value", "error"),
    [
        (LocalMetricClassifier, "n_regions", 0, ValueError),
        (LocalMetricClassifier, "n_neighbors", 2.5, TypeError),
        (LocalMetricClassifier, "margin", 1.5, ValueError),
        (LocalMetricClassifier, "learning_rate", 0, ValueError),
        (LocalMetricClassifier, "alpha", np.nan, ValueError),
        (LocalMetricClassifier, "standardize", "no", TypeError),
        (MLIEClassifier, "n_prototypes", 0, ValueError),
        (MLIEClassifier, "schedule", "adam", ValueError),
        (SmoothMLIEClassifier, "max_iter", 0, ValueError),
        (SmoothMLIEClassifier, "alpha", "small", TypeError),
    ],
)
def test_a_bad_argument_is_named(kind, name, value, error):
    with pytest.raises(error, match=name):
        kind(**{name: value}).fit(X, y)


def test_a_penalty_on_which_the_published_steps_diverge_is_refused():
    with pytest.raises(ValueError, match="alpha under the published schedule"):
        MLIEClassifier(schedule="published", alpha=1e4).fit(X, y)
