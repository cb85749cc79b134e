"""Features' shares of the learned distances."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_selection import VarianceThreshold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import marginratio as mr
from marginratio.estimators import LMML

Y = np.arange(40) % 2
X = np.random.default_rng(0).normal(size=(40, 3)) + np.outer(Y, [0, 3, 1])
FRAME = pd.DataFrame(X, columns=["noise", "signal", "hint"])


def test_shares_split_the_sum_over_all_pairs():
    fitted = LMML(n_components=2).fit(FRAME, Y)
    steps = (X[:, None] - X).reshape(-1, 3)
    parts = (steps * (steps @ fitted.get_mahalanobis_matrix())).sum(axis=0)
    shares = mr.feature_shares(fitted, FRAME.iloc[:, ::-1].assign(label="a"))
    assert shares.index[0] == "signal"
    assert_allclose(shares[FRAME.columns], parts / parts.sum())


def test_a_rare_feature_with_a_large_weight_has_a_small_share():
    # The variances are 400 / 1600 and 39 / 1600, and the weights 1 and 4.
    points, L = np.c_[Y, np.arange(40) == 0], np.diag([1.0, 2.0])
    result = replace(mr.solve(mr.problems.lmml(X[:, :2], Y)), components=L, metric=L @ L)
    assert mr.feature_shares(result, points).to_dict() == pytest.approx(
        {0: 400 / 556, 1: 156 / 556}
    )
    scaled = replace(result, scale=np.array([1.0, 1e3]))
    assert_allclose(mr.feature_shares(scaled, points * [1, 1e3]), [400 / 556, 156 / 556])
    assert not mr.feature_shares(replace(result, components=0 * L), points).any()


def test_a_pipeline_passes_on_the_points_and_their_names():
    frame = FRAME.assign(constant=1.0).iloc[:, ::-1]
    steps = VarianceThreshold(), StandardScaler(), "passthrough", LMML(), KNeighborsClassifier()
    pipeline = make_pipeline(*steps).fit(frame, Y)
    alone = mr.feature_shares(pipeline[3], pipeline[:2].transform(frame)).sort_index()
    assert_allclose(mr.feature_shares(pipeline, frame)[["hint", "signal", "noise"]], alone)


def test_what_holds_no_metric_or_lacks_a_column_is_refused():
    with pytest.raises(TypeError, match=r"not this LMML.*fitted first"):
        mr.feature_shares(LMML(), X)
    with pytest.raises(ValueError, match="no column 'hint'"):
        mr.feature_shares(LMML().fit(FRAME, Y), FRAME.iloc[:, :2])
