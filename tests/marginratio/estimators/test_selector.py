"""MetricSelector."""

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import marginratio as mr
from marginratio.estimators import MetricSelector
from tests.samples import bundled

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.filterwarnings("ignore::marginratio.DataWarning")
@parametrize_with_checks([MetricSelector()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_it_drops_noise_in_any_units_and_names_the_columns_that_it_keeps():
    X, y = bundled("iris")
    noise = np.random.default_rng(0).normal(size=(150, 12)) * np.geomspace(1e-3, 1e3, 12)
    frame = pd.DataFrame(np.hstack([noise, X]), columns=[*"abcdefghijkl", "s1", "s2", "p1", "p2"])
    selector = MetricSelector().set_output(transform="pandas").fit(frame, y)
    kept = selector.get_feature_names_out().tolist()
    assert {"p1", "p2"} <= set(kept) <= {"s1", "s2", "p1", "p2"}
    assert frame.columns[selector.get_support()].tolist() == kept
    pd.testing.assert_frame_equal(selector.transform(frame), frame[kept])
    problem = mr.problems.sparse_lmnn(frame, y, lam=selector.lam_)
    assert mr.certify(problem, selector.result_.metric, selector.result_.dual).gap <= 1e-4


def test_a_lam_that_keeps_nothing_says_which_way_to_move():
    with pytest.warns(mr.DataWarning, match="Lower lam"):
        assert not MetricSelector(lam=1e4).fit(*bundled("iris")).get_support().any()
