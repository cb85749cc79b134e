"""MetricSelector."""

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import marginratio as mr
from marginratio.estimators import MetricSelector
from marginratio.estimators.votes import vote_brier
from tests.samples import bundled

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.filterwarnings("ignore::marginratio.DataWarning")
@parametrize_with_checks([MetricSelector(lam=2.0, tol=0.01)])  # Choosing lam takes much longer.
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_it_drops_noise_in_any_units_and_names_the_columns_that_it_keeps():
    X, y = bundled("iris")
    noise = np.random.default_rng(0).normal(size=(150, 12)) * np.geomspace(1e-3, 1e3, 12)
    frame = pd.DataFrame(np.hstack([noise, X]), columns=[*"abcdefghijkl", "s1", "s2", "p1", "p2"])
    selector = MetricSelector(lam=60).set_output(transform="pandas").fit(frame, y)
    kept = selector.get_feature_names_out().tolist()
    assert {"p1", "p2"} <= set(kept) <= {"s1", "s2", "p1", "p2"}
    assert frame.columns[selector.get_support()].tolist() == kept
    pd.testing.assert_frame_equal(selector.transform(frame), frame[kept])
    problem = mr.problems.sparse_lmnn(frame, y, lam=selector.lam_)
    assert mr.certify(problem, selector.result_.metric, selector.result_.dual).gap <= 1e-4


def test_the_chosen_lam_keeps_features_that_help_only_together():
    X = np.random.default_rng(0).normal(size=(240, 6))
    selector = MetricSelector().fit(X, y := X[:, 0] * X[:, 1] > 0)
    assert selector.get_support()[:2].all() and not selector.get_support().all()
    problem = mr.problems.sparse_lmnn(X, y, lam=selector.lam_)
    assert mr.certify(problem, selector.result_.metric, selector.result_.dual).gap <= 1e-4


def test_no_selection_wins_where_every_feature_helps_a_little():
    y = np.arange(60) % 2
    X = np.random.default_rng(0).normal(size=(60, 12)) + y[:, None]
    selector = MetricSelector().fit(X, y)
    assert selector.lam_ == 0 and selector.get_support().all()


def test_points_too_few_for_folds_get_the_builders_lam():
    X, y = [[0.0, 1.0], [0.1, 0.0], [3.0, 0.5]], [0, 0, 1]
    assert MetricSelector().fit(X, y).lam_ == mr.problems.sparse_lmnn(X, y).parameters["lam"]


def test_the_brier_score_of_a_vote():
    # The held-out point is of class 0, and its three voters give the shares 2/3 and 1/3.
    X, codes = np.array([[0.0], [1.0], [2.0], [9.0], [0.5]]), np.array([0, 0, 1, 1, 0])
    score = vote_brier(np.eye(1), X, codes, (np.arange(4), np.array([4])), 3)
    assert score == pytest.approx(-2 / 9)


def test_a_lam_that_keeps_nothing_says_which_way_to_move():
    with pytest.warns(mr.DataWarning, match="Lower lam"):
        assert not MetricSelector(lam=1e4).fit(*bundled("iris")).get_support().any()
