"""What the convex estimators make of sparse, float32, named, scarce and measured data."""

import pickle
import tracemalloc
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_diabetes, load_iris
from sklearn.utils import get_tags

import marginratio as mr
from marginratio.advice import warn_of_regression_target
from marginratio.estimators import (
    LMML,
    LMNN,
    LipschitzClassifier,
    MarginRatio,
    MarginRatioCV,
    MetricTransfer,
)

X, y = (part[::4] for part in load_iris(return_X_y=True))
FRAME = pd.DataFrame(X, columns=list("abcd"))
WIDE = np.random.default_rng(0).normal(size=(24, 8)), np.arange(24) % 2


def data_warnings(action):
    with warnings.catch_warnings(record=True, action="always") as caught:
        action()
    return [str(each.message) for each in caught if each.category is mr.DataWarning]


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8, bool])
def test_sparse_points_give_the_output_of_dense_ones(layout, dtype):
    points = np.where(X > 3, X, 0).astype(dtype)
    fitted, classifier = LMNN().fit(X, y), LipschitzClassifier(slack="pair").fit(X, y)
    output = fitted.transform(layout(points))
    assert type(output) is np.ndarray
    assert output.dtype == (np.float32 if dtype is np.float32 else np.float64)
    np.testing.assert_allclose(output, points.astype(float) @ fitted.components_.T, atol=1e-12)
    np.testing.assert_array_equal(
        classifier.decision_function(layout(points)), classifier.decision_function(points)
    )


def test_sparse_points_are_never_dense_all_at_once():
    rng = np.random.default_rng(0)
    fitted = LMML(diagonal=True, n_components=2).fit(rng.normal(size=(12, 200)), np.arange(12) % 2)
    n = 200_000
    columns = rng.integers(200, size=n)
    points = sparse.csr_array((np.ones(n), columns, np.arange(n + 1)), (n, 200))
    tracemalloc.start()
    output = fitted.transform(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(output, fitted.components_.T[columns])
    assert peak < 8 * n * 200 / 20


def test_an_output_that_cannot_fit_is_refused():
    fitted = LMNN().fit(X, y)
    fitted.components_ = np.ones((10**6, 4))
    with pytest.raises(mr.TooLargeError, match="Lower n_components"):
        fitted.transform(sparse.csr_array((10**6, 4)))


@pytest.mark.parametrize("layout", [np.array, np.float32, sparse.csc_array])
@pytest.mark.parametrize(("value", "kind"), [(np.nan, "NaN"), (-np.inf, "an infinite value")])
def test_a_missing_value_in_new_points_is_located(layout, value, kind):
    points = X.copy()
    points[7, 2] = value
    with pytest.raises(ValueError, match=rf"{kind} at \[7, 2\]"):
        LMNN().fit(X, y).transform(layout(points))


@pytest.mark.parametrize("model", [LMNN, LMML, MarginRatio, MetricTransfer])
def test_float32_is_kept(model):
    singles, fitted = X.astype(np.float32), model().fit(X, y)
    expected = fitted.transform(singles.astype(float))
    assert expected.dtype == fitted.transform(X).dtype == np.float64
    for points in (singles, sparse.csr_array(singles)):
        assert fitted.transform(points).dtype == np.float32
        np.testing.assert_allclose(fitted.transform(points), expected, rtol=1e-7)
    assert "float32" in get_tags(fitted).transformer_tags.preserves_dtype


@pytest.mark.parametrize(
    "model", [LMNN, LMML, MarginRatio, MarginRatioCV, MetricTransfer, LipschitzClassifier]
)
def test_a_saved_result_keeps_the_frames_names(model, tmp_path):
    fitted = model().fit(FRAME, y)
    fitted.result_.save(tmp_path / "r.npz")
    assert mr.Result.load(tmp_path / "r.npz").feature_names == ("a", "b", "c", "d")
    assert fitted.fit(X, y).result_.feature_names is None


def test_a_pickle_whose_result_has_no_names_gains_them():
    fitted = LMNN().fit(FRAME, y)
    fitted.result_ = replace(fitted.result_, feature_names=None)
    assert pickle.loads(pickle.dumps(fitted)).result_.feature_names == ("a", "b", "c", "d")


@pytest.mark.parametrize("model", [LMNN, MarginRatio, MarginRatioCV, LipschitzClassifier])
def test_few_points_per_feature_get_one_warning_that_names_the_remedy(model):
    (message,) = data_warnings(lambda: model().fit(*WIDE))
    assert f"24 points for 8 features, {model.__name__} " in message
    assert "SoftLMNN" in message


def test_a_penalty_a_diagonal_or_constant_columns_need_no_warning():
    assert not data_warnings(lambda: LMML().fit(*WIDE))
    assert not data_warnings(lambda: LMNN(diagonal=True).fit(*WIDE))
    assert not any(
        "overfit" in text
        for text in data_warnings(lambda: LMNN().fit(np.pad(X, [(0, 0), (0, 20)]), y))
    )


def test_a_regression_target_is_pointed_out():
    points, progression = load_diabetes(return_X_y=True)
    messages = data_warnings(lambda: LMNN(diagonal=True).fit(points[:80, :2], progression[:80]))
    assert "y looks like a regression target" in messages[0]
    assert "'A continuous target' in docs/estimators.md" in messages[0]
    assert data_warnings(lambda: warn_of_regression_target(progression))


@pytest.mark.parametrize(
    "labels", [np.arange(200) // 2, np.arange(12), np.arange(50).astype(str), np.arange(500) % 77]
)
def test_few_shot_and_text_classes_are_no_regression_target(labels):
    assert not data_warnings(lambda: warn_of_regression_target(labels))
