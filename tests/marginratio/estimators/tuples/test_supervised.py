"""Tuples drawn from class labels."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from marginratio.estimators import ITML, LMNN, LSML, MMC, PairMetric, Supervised, TripletMetric
from marginratio.estimators.tuples.supervised import _Draw
from tests.samples import blobs, bundled


@parametrize_with_checks([Supervised(PairMetric()), Supervised(TripletMetric())])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [PairMetric, ITML, MMC, TripletMetric, LSML])
def test_it_learns_to_ignore_noise(kind):
    X, y = bundled("iris")
    X = np.hstack([X, 3 * np.random.default_rng(0).normal(size=(150, 4))])
    model = make_pipeline(Supervised(kind(), random_state=0), KNeighborsClassifier())
    assert cross_val_score(model, X, y, cv=2).mean() > 0.9
    assert cross_val_score(model[-1], X, y, cv=2).mean() < 0.75


def test_the_tuples_follow_the_labels():
    y = np.array([2, 0, 1, 0, 2, 0, 5])
    draw = _Draw(y, 1000, 0)
    pairs, similar = draw.pairs()
    assert len({frozenset(pair) for pair in pairs}) == len(pairs) == 21
    np.testing.assert_array_equal(y[pairs[:, 0]] == y[pairs[:, 1]], similar == 1)
    everyone = np.indices((7, 7, 7)).reshape(3, -1).T
    valid = {(a, b, c) for a, b, c in everyone if a != b and y[a] == y[b] != y[c]}
    assert set(map(tuple, draw.triplets())) == valid
    a, b, c, d = y[draw.quadruplets().T]
    assert len(a) == 1000 and (a == b).all() and (c != d).all()
    assert _Draw(y, 3, 0).pairs()[1].tolist() == [1, 1, 1, -1, -1, -1]


@pytest.mark.parametrize("text", [False, True])
def test_points_labelled_minus_one_are_left_out(text):
    X, y = blobs()
    labels = [f"class {k}" if text else k for k in y[:20]]
    partly = Supervised(ITML(), random_state=0).fit(X, labels + [-1] * 10)
    only = Supervised(ITML(), random_state=0).fit(X[:20], labels)
    np.testing.assert_array_equal(partly.components_, only.components_)


def test_the_learner_is_searched_and_keeps_no_training_points():
    X, y = blobs(60)
    frame = pd.DataFrame(X, columns=list("abc"))
    steps = make_pipeline(Supervised(PairMetric(), random_state=0), KNeighborsClassifier())
    search = GridSearchCV(steps, {"supervised__estimator__lam": [3.0]}, cv=2).fit(frame, y)
    model = search.best_estimator_[0]
    assert (model.estimator_.lam, model.estimator_.preprocessor) == (3.0, None)
    assert model.result_.feature_names == ("a", "b", "c")
    assert model.set_output(transform="pandas").transform(frame).columns[0] == "supervised0"
    assert model.set_params(estimator__warm_start=True).fit(frame, y).n_iter_ == 0


def test_refusals():
    X, y = blobs()
    with pytest.raises(ValueError, match="reads the label -1 as unlabelled, which leaves 1 class"):
        Supervised(ITML()).fit(X, np.where(y, 1, -1))
    with pytest.raises(ValueError, match="No class has two points"):
        Supervised(ITML()).fit(X[:5], range(5))
    with pytest.raises(ValueError, match="n_constraints must be at least 1"):
        Supervised(ITML(), n_constraints=0).fit(X, y)
    with pytest.raises(TypeError, match=r"estimator must be PairMetric\(\)"):
        Supervised(LMNN()).fit(X, y)
