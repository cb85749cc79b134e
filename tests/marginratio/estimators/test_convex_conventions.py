"""The convex estimators behave as scikit-learn's own do."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from threadpoolctl import threadpool_info, threadpool_limits

from marginratio import DataWarning
from marginratio.estimators import (
    LMML,
    LMNN,
    LipschitzClassifier,
    MarginRatio,
    MarginRatioCV,
    MetricTransfer,
    MLIEClassifier,
)

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

TRANSFORMERS = [MarginRatio, MarginRatioCV, LMNN, LMML, MetricTransfer]
MODELS = [*TRANSFORMERS, LipschitzClassifier]

IRIS = load_iris(as_frame=True)
FRAME = IRIS.data[::2]
NAMES = pd.Series(IRIS.target_names[IRIS.target[::2]], index=FRAME.index)
X, y = FRAME.to_numpy(), IRIS.target.to_numpy()[::2]


@pytest.mark.filterwarnings("ignore::marginratio.DataWarning")
@pytest.mark.filterwarnings("ignore:The least populated class")
@estimator_checks.parametrize_with_checks(
    # These checks are of the interface, for which a rough optimum will do.
    [MarginRatioCV(cs=[0.3], tails=[0.5], cv=2, tol=0.01)]
    + [model(tol=0.01) for model in MODELS if model is not MarginRatioCV]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::marginratio.DataWarning")
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
    ],
)
def test_the_checks_that_scikit_learn_keeps_for_its_own_transformers(check):
    check("LMNN", LMNN())


@pytest.mark.parametrize("model", TRANSFORMERS)
def test_frames_and_text_labels_give_the_result_of_arrays(model):
    fitted = model(n_components=2).set_output(transform="pandas").fit(FRAME, NAMES)
    output = pickle.loads(pickle.dumps(fitted)).transform(FRAME)
    name = model.__name__.lower()
    assert list(output.columns) == [f"{name}0", f"{name}1"]
    assert output.index.equals(FRAME.index)
    np.testing.assert_array_equal(output, model(n_components=2).fit_transform(X, y))


def test_a_search_in_two_processes_over_every_estimator():
    steps = [("scale", StandardScaler()), ("metric", LMNN()), ("vote", KNeighborsClassifier(3))]
    grid = [
        {"metric": [model() for model in TRANSFORMERS]},
        {"metric": ["passthrough"], "vote": [LipschitzClassifier()]},
    ]
    search = GridSearchCV(Pipeline(steps), grid, cv=2, n_jobs=2, error_score="raise")
    search.fit(FRAME, NAMES)
    assert search.cv_results_["mean_test_score"].min() > 0.85
    assert set(search.predict(FRAME)) == set(IRIS.target_names)


@pytest.mark.parametrize("model", MODELS)
def test_falling_short_gives_one_warning_with_the_gap(model):
    with warnings.catch_warnings(record=True, action="always") as caught:
        fitted = model(max_iter=2, tol=1e-9).fit(X, y)
    assert [warning.category for warning in caught] == [ConvergenceWarning]
    assert f"gap is {fitted.result_.gap:.1e}" in str(caught[0].message)
    assert caught[0].filename == __file__
    assert (fitted.result_.status, fitted.n_iter_) == ("iteration_limit", 2)


@pytest.mark.parametrize("model", [MarginRatio, LMNN, LMML, MetricTransfer])
def test_a_warm_start_resumes_from_the_last_fit(model):
    fitted = model(solver="admm", tol=1e-5).fit(X, y)
    first = fitted.n_iter_
    assert fitted.fit(X, y).n_iter_ == first
    assert fitted.set_params(warm_start=True).fit(X, y).n_iter_ < first / 2


def test_a_zero_metric_is_reported():
    with pytest.warns(DataWarning, match="M = 0.*Lower c"):
        assert not MarginRatio(c=1e6).fit_transform(X, y).any()


def test_a_small_class_is_named_by_its_label():
    with pytest.warns(DataWarning, match="'virginica' has 2"):
        LMNN().fit(FRAME[:52], NAMES[:52])


@pytest.mark.parametrize(
    ("estimator", "error", "message"),
    [
        (LMNN(n_components=5), ValueError, "n_components=5 is more than the 4"),
        (LMNN(n_components=0), ValueError, "n_components must be at least 1"),
        (LMNN(passes=0), ValueError, "passes must be at least 1"),
        (LMML(warm_start="no"), TypeError, "warm_start must be True or False"),
        (MarginRatio(solver="newton"), ValueError, "Unknown solver.*'admm'"),
        (MarginRatioCV(cs=0.3), ValueError, "cs must be a sequence"),
        (MarginRatioCV(cs=[-1]), ValueError, "cs must be positive"),
        (MarginRatioCV(tails=[]), ValueError, "tails must be a sequence"),
        (MarginRatioCV(tails=[2]), ValueError, "tails must be .* at most 1"),
        (MarginRatioCV(cv=[([0, 1], [70])]), ValueError, "No fold"),
        (MetricTransfer(prior=-np.eye(4)), ValueError, "positive semidefinite"),
        (LipschitzClassifier(tol=-1), ValueError, "tol must be"),
    ],
)
def test_a_bad_argument_is_named(estimator, error, message):
    with pytest.raises(error, match=message):
        estimator.fit(X, y)


def test_a_failed_fit_does_not_leave_the_last_model_in_use():
    fitted = LMNN(warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="warm_start must have shape"):
        fitted.fit(X[:, :3], y)
    with pytest.raises(NotFittedError):
        fitted.transform(X[:, :3])


def test_overlapping_fits_leave_the_blas_limits_as_they_were():
    first_began, second_began, first_ended = Event(), Event(), Event()

    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def fit(began, wait_for):
        class Paused(MLIEClassifier):
            def _fit_scaled(self, *arguments):
                began.set()
                assert wait_for.wait(30)
                self.threads_ = blas_threads()

        return Paused().fit(X, y).threads_

    with threadpool_limits(2, user_api="blas"), ThreadPoolExecutor(2) as pool:
        before = blas_threads()
        first = pool.submit(fit, first_began, second_began)
        first.add_done_callback(lambda _: first_ended.set())
        assert first_began.wait(30)
        assert pool.submit(fit, second_began, first_ended).result() == {1}
        assert blas_threads() == before
