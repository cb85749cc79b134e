"""Tuples drawn from class labels."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import marginratio as mr
from marginratio.estimators import ITML, LMNN, LSML, MMC, PairMetric, Supervised, TripletMetric
from marginratio.estimators.tuples.supervised import Draw
from tests.samples import blobs, bundled, squared_distances


@parametrize_with_checks([Supervised(PairMetric()), Supervised(TripletMetric())])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [PairMetric, ITML, MMC, TripletMetric])
def test_it_learns_to_ignore_noise(kind):
    X, y = bundled("iris")
    X = np.hstack([X, 3 * np.random.default_rng(0).normal(size=(150, 4))])
    model = make_pipeline(Supervised(kind(), random_state=0), KNeighborsClassifier())
    assert cross_val_score(model, X, y, cv=2).mean() > 0.9
    assert cross_val_score(model[-1], X, y, cv=2).mean() < 0.75


def test_the_tuples_follow_the_labels():
    y = np.array([2, 0, 1, 0, 2, 0, 5])
    draw = Draw(y, 1000, 0)
    pairs, similar = draw.pairs()
    # Class 2 repeats its one pair to match class 0's three, and 17 pairs lie between classes.
    assert sorted(np.sort(pairs[similar == 1]).tolist()) == [[0, 4]] * 3 + [[1, 3], [1, 5], [3, 5]]
    assert (similar == -1).sum() == 17
    np.testing.assert_array_equal(y[pairs[:, 0]] == y[pairs[:, 1]], similar == 1)
    everyone = np.indices((7, 7, 7)).reshape(3, -1).T
    valid = {(a, b, c) for a, b, c in everyone if a != b and y[a] == y[b] != y[c]}
    assert set(map(tuple, draw.triplets())) == valid
    a, b, c, d = y[draw.quadruplets().T]
    assert len(a) == 1000 and (a == b).all() and (c != d).all()
    assert Draw(y, 3, 0).pairs()[1].tolist() == [1, 1, 1, -1, -1, -1]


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


@pytest.mark.parametrize("kind", [PairMetric, TripletMetric, LSML])
def test_small_classes_get_as_many_tuples_as_a_large_one(kind, monkeypatch):
    y, seen, fit = np.repeat([0, 1, 2, 3], [300, 15, 15, 2]), [], kind.fit

    def spy(self, tuples, *arguments, **named):
        seen.append(tuples[y[tuples[:, 0]] == y[tuples[:, 1]]])
        return fit(self, tuples, *arguments, **named)

    monkeypatch.setattr(kind, "fit", spy)
    Supervised(kind(), n_constraints=910, random_state=0).fit(np.eye(4)[y] + blobs(332, 4)[0], y)
    assert np.bincount(y[seen[0][:, 0]]).tolist() == [300, 300, 300, 10]
    # The large class repeats no pair, and the others use all that they have: 105, 105 and 1.
    assert len(np.unique(np.sort(seen[0][:, :2]), axis=0)) == 300 + 105 + 105 + 1


def test_worse_neighbours_get_a_warning_with_both_scores():
    X, y = make_classification(
        300, 6, n_informative=6, n_redundant=0, n_clusters_per_class=8, class_sep=2, random_state=0
    )
    with pytest.warns(mr.DataWarning, match="worse neighbours than Euclidean") as caught:
        model = Supervised(MMC(), random_state=0).fit(X, y)
    before, after = (
        np.mean((y[squared_distances(Z, np.eye(6)).argsort()[:, 1:6]].sum(axis=1) > 2) == y)
        for Z in (X, model.transform(X))
    )
    assert f"from {before:.1%} to {after:.1%}" in str(caught[-1].message)


@pytest.mark.filterwarnings("error")
def test_a_cut_map_is_no_cause_for_a_warning():
    Supervised(ITML(n_components=1), random_state=0).fit(*bundled("wine"))


def test_mmc_warns_of_too_few_points_for_its_features():
    with pytest.warns(mr.DataWarning, match="30 points for 8 features, MMC is likely to overfit"):
        Supervised(MMC(), random_state=0).fit(*blobs(30, 8))


def test_lsml_takes_the_mean_of_its_losses():
    X, y = blobs(separation=1)
    quadruplets = Draw(y, 200, 0).quadruplets()
    mean = mr.problems.lsml(X, quadruplets, weights=np.full(200, 1 / 200))
    found = Supervised(LSML(tol=1e-8), n_constraints=200, random_state=0).fit(X, y).result_
    assert found.objective == pytest.approx(mr.solve(mean, tol=1e-8).objective, rel=1e-7)


def test_lsml_certifies_on_a_wide_raw_table():
    X, y = load_digits(return_X_y=True)
    model = Supervised(LSML(max_iter=5000), random_state=0).fit(16 * X[:60], y[:60])
    assert model.result_.status == "optimal"


def test_numpys_global_seed_repeats_a_fit():
    def fitted():
        np.random.seed(3)  # noqa: NPY002
        return Supervised(ITML(), n_constraints=20).fit(*blobs()).components_

    np.testing.assert_array_equal(fitted(), fitted())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("inner", [False, True])
def test_a_preprocessor_takes_row_numbers_and_set_output_applies(inner):
    X, y = blobs(60, separation=1.5)
    frame, rows = pd.DataFrame(X, np.arange(100, 160), list("abc")), np.arange(59, 9, -1)
    model = (
        Supervised(ITML(preprocessor=frame)) if inner else Supervised(ITML(), preprocessor=frame)
    )
    model.set_params(random_state=0).set_output(transform="pandas")
    plain = Supervised(ITML(), random_state=0).fit(X[rows], y[rows])
    mapped = model.fit_transform(rows, y[rows])
    assert mapped.index.tolist() == (100 + rows).tolist()
    np.testing.assert_allclose(mapped, plain.transform(X[rows]))
    np.testing.assert_allclose(model.pair_distance([[0, 1]]), plain.pair_distance([X[:2]]))


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, lambda X: X.__getitem__])
def test_a_tuple_learners_set_output_applies_to_row_numbers(form):
    X, y = blobs(separation=1.5)
    model = ITML(preprocessor=form(X)).fit(*Draw(y, 50, 0).pairs()).set_output(transform="pandas")
    mapped = model.transform([4, 2, 4])
    assert mapped.columns.tolist() == ["itml0", "itml1", "itml2"]
    np.testing.assert_allclose(mapped, X[[4, 2, 4]] @ model.components_.T)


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
