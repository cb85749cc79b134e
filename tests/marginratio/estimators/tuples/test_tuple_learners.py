"""The tuple learners: metric-learn's conventions, scikit-learn's tools, and bad input."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import coo_matrix
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine
from sklearn.exceptions import NotFittedError
from sklearn.metrics import fbeta_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score

import marginratio as mr
from marginratio.estimators import ITML, LSML, MMC, SDML, PairMetric, TripletMetric
from tests.samples import blobs, bundled, drawn_tuples

X, y = bundled("wine")
PAIRS, SIMILAR, TRIPLETS, QUADRUPLETS = TRAINING = drawn_tuples(y[:120], 200)
BUILDERS = {
    PairMetric: mr.problems.soft_pairs,
    ITML: mr.problems.itml,
    MMC: mr.problems.mmc,
    SDML: mr.problems.sdml,
    TripletMetric: mr.problems.soft_triplets,
    LSML: mr.problems.lsml,
}
every_learner = pytest.mark.parametrize("kind", BUILDERS)


def given(kind, tuples=TRAINING):
    return {TripletMetric: tuples[2:3], LSML: tuples[3:]}.get(kind, tuples[:2])


@every_learner
def test_it_solves_its_builders_problem(kind):
    table, *labels = given(kind)
    used, renumbered = np.unique(table, return_inverse=True)
    problem = BUILDERS[kind](X[used], renumbered.reshape(table.shape), *labels)
    model = kind(preprocessor=X, tol=1e-6).fit(table, *labels)
    optimum = mr.solve(problem, tol=1e-6).objective
    assert problem.objective(model.get_mahalanobis_matrix()) == pytest.approx(optimum, rel=2e-6)


@every_learner
def test_every_way_to_give_tuples_gives_the_same_fit(kind):
    table, *labels = given(kind)
    plain = kind().fit(X[table], *labels)
    names = np.array([f"wine {k}" for k in range(len(X))])
    frame = pd.DataFrame(X, index=names).add_prefix("x")
    for preprocessor, keys in [
        (X, table.tolist()),
        (X.tolist(), pd.DataFrame(table)),
        (frame, table),
        (coo_matrix(X), table),
        (lambda keys: frame.loc[keys], names[table]),
        (X[:5], X[table].tolist()),
    ]:
        model = kind(preprocessor=preprocessor).fit(keys, *labels)
        np.testing.assert_array_equal(model.components_, plain.components_)
        np.testing.assert_allclose(
            model.decision_function(keys), plain.decision_function(X[table]), atol=1e-9
        )


@pytest.mark.parametrize("kind", [PairMetric, ITML, TripletMetric, LSML])
def test_the_defaults_beat_euclidean_distance_on_new_points(kind):
    pairs, similar, *_ = drawn_tuples(y[120:], 300)
    model, new = kind(preprocessor=X).fit(*given(kind)), X[120:][pairs]
    euclidean = roc_auc_score(similar, -np.linalg.norm(new[:, 0] - new[:, 1], axis=1))
    assert roc_auc_score(similar, model.pair_score(new)) > euclidean + 0.02


@pytest.mark.parametrize("kind", [PairMetric, ITML, MMC, TripletMetric])
def test_predictions_do_not_depend_on_the_overall_scale(kind):
    plain, scaled = (kind(preprocessor=s * X, tol=1e-8).fit(*given(kind)) for s in (1, 1e-5))
    table = given(kind, drawn_tuples(y, 100, seed=1))[0]
    np.testing.assert_array_equal(scaled.predict(table), plain.predict(table))


@pytest.mark.parametrize("kind", [PairMetric, TripletMetric, LSML])
def test_a_weight_is_a_number_of_copies(kind):
    arguments = given(kind)
    copies = np.random.default_rng(0).integers(3, size=len(arguments[0]))
    weighted = kind(preprocessor=X, tol=1e-9).fit(*arguments, sample_weight=copies)
    repeated_arguments = [each.repeat(copies, axis=0) for each in arguments]
    repeated = clone(weighted).fit(*repeated_arguments)
    assert weighted.result_.objective == pytest.approx(repeated.result_.objective, rel=1e-7)
    assert getattr(weighted, "threshold_", 0) == pytest.approx(
        getattr(repeated, "threshold_", 0), rel=1e-3
    )
    score = weighted.score(*arguments, sample_weight=copies)
    assert score == pytest.approx(weighted.score(*repeated_arguments))


@every_learner
def test_search_and_pickle(kind):
    search = GridSearchCV(kind(preprocessor=X), {"diagonal": [False, True]}, cv=2)
    model = search.set_params(error_score="raise").fit(*given(kind)).best_estimator_
    assert search.best_score_ > 0.85
    table = given(kind)[0]
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict(table), model.predict(table)
    )
    assert model.set_params(warm_start=True).fit(*given(kind)).n_iter_ == 0


@pytest.mark.parametrize("labels", [SIMILAR, SIMILAR > 0, (SIMILAR + 1) // 2, SIMILAR * 1.0])
def test_scorers_see_the_callers_labels_and_folds_are_stratified(labels):
    model = PairMetric(preprocessor=X)
    assert set(model.fit(PAIRS, labels).predict(PAIRS)) == set(labels)
    scores = {
        scoring: cross_val_score(model, PAIRS, labels, cv=2, scoring=scoring, error_score="raise")
        for scoring in (None, "roc_auc", "accuracy", "f1")
    }
    assert scores[None] == pytest.approx(scores["roc_auc"]) and np.min([*scores.values()]) > 0.9


def test_ordered_tuples_can_be_scored_against_ones():
    model, ones = TripletMetric(preprocessor=X), np.ones(len(TRIPLETS))
    scores = cross_val_score(model, TRIPLETS, ones, cv=2, scoring="accuracy", error_score="raise")
    assert scores == pytest.approx(cross_val_score(model, TRIPLETS, cv=2))


def test_the_methods_are_their_definitions():
    model = PairMetric(preprocessor=X, n_components=3).fit(PAIRS, SIMILAR)
    Z = model.transform(X)
    lengths = np.linalg.norm(Z[PAIRS[:, 0]] - Z[PAIRS[:, 1]], axis=1)
    assert Z.shape == (178, 3) and not hasattr(model, "fit_transform")
    np.testing.assert_allclose(model.transform([5, 2, 5]), Z[[5, 2, 5]])
    np.testing.assert_allclose(model.pair_distance(PAIRS), lengths)
    np.testing.assert_allclose(model.decision_function(PAIRS), -lengths)
    expected = np.where(lengths <= 2.5, 1, -1)
    np.testing.assert_array_equal(model.set_threshold(2.5).predict(PAIRS), expected)

    model = LSML(preprocessor=X).fit(QUADRUPLETS)
    near, far = (model.pair_distance(half) for half in np.hsplit(QUADRUPLETS, 2))
    np.testing.assert_allclose(model.decision_function(QUADRUPLETS), far - near)
    assert model.score(QUADRUPLETS) == np.mean(near < far)
    assert model.predict([[0, 1, 1, 0]]) == [-1]


@pytest.mark.parametrize(
    ("strategy", "options"),
    [("accuracy", {}), ("f_beta", {"beta": 0.3}), ("f_beta", {"beta": 3})]
    + [(name, {"min_rate": rate}) for name in ("max_tpr", "max_tnr") for rate in (0, 0.7, 1)],
)
def test_no_threshold_beats_the_calibrated_one(strategy, options):
    rng = np.random.default_rng(0)
    points, pairs = np.arange(8.0)[:, None], rng.integers(8, size=(60, 2))  # Many distances tie.
    labels = np.where(np.ptp(pairs, axis=1) + rng.normal(0, 2, 60) < 3, 1, -1)
    model = PairMetric(preprocessor=points).fit(pairs, labels)
    model.components_ = np.eye(1)

    def merit():
        right = model.predict(pairs) == labels
        tpr, tnr = right[labels == 1].mean(), right[labels == -1].mean()
        rate = options.get("min_rate", 0)
        return {
            "accuracy": right.mean(),
            "f_beta": fbeta_score(labels, model.predict(pairs), beta=options.get("beta", 1)),
            "max_tpr": tpr if tnr >= rate else -1,
            "max_tnr": tnr if tpr >= rate else -1,
        }[strategy]

    best = max(model.set_threshold(level) and merit() for level in range(-1, 8))
    assert model.calibrate_threshold(pairs, labels, strategy, **options) and merit() == best


def test_fit_calibrates_as_it_is_told():
    wanted = {"strategy": "max_tnr", "min_rate": 1.0}
    model = MMC(preprocessor=X).fit(PAIRS, SIMILAR, calibration_params=wanted)
    assert (model.predict(PAIRS)[SIMILAR == 1] == 1).all()
    assert model.threshold_ > model.calibrate_threshold(PAIRS, SIMILAR).threshold_


@pytest.mark.parametrize("kind", [PairMetric, TripletMetric])
def test_the_default_prior_standardises_only_mixed_units(kind):
    points, labels = load_wine(return_X_y=True)
    model = kind(preprocessor=points[::2]).fit(*given(kind, drawn_tuples(labels[::2], 200)))
    held = given(kind, drawn_tuples(labels[1::2], 200))
    assert model.set_params(preprocessor=points[1::2]).score(*held) > 0.95
    pixels, labels = load_digits(return_X_y=True)
    model = kind(preprocessor=pixels).fit(*given(kind, drawn_tuples(labels, 50)))
    np.testing.assert_array_equal(model.prior_, np.eye(64))


def test_mixed_units_get_a_warning_unless_the_prior_is_chosen(recwarn):
    raw = X * np.append(np.ones(12), 300)
    for prior, points in ((None, X), ("identity", raw), ("variance", raw)):
        ITML(prior=prior, preprocessor=points).fit(PAIRS, SIMILAR)
    assert not recwarn
    with pytest.warns(mr.DataWarning, match='Feature 12 has 100.0% .* prior="variance"'):
        ITML(preprocessor=raw).fit(PAIRS, SIMILAR)


@pytest.mark.parametrize("prior", ["variance", "covariance"])
def test_these_priors_ignore_the_features_units(prior):
    plain, scaled = (
        PairMetric(prior=prior, preprocessor=points).fit(PAIRS, SIMILAR).pair_distance(PAIRS)
        for points in (X, X * np.logspace(-6, 6, 13))
    )
    np.testing.assert_allclose(scaled, plain, rtol=1e-2)


def test_a_frames_columns_are_remembered():
    frame = pd.DataFrame(X).add_prefix("x")
    model = ITML(preprocessor=frame).fit(PAIRS, SIMILAR)
    assert model.result_.feature_names == tuple(frame.columns)
    with pytest.raises(ValueError, match="same order"):
        model.transform(frame.iloc[:, ::-1])
    with pytest.raises(ValueError, match="same order"):
        model.set_params(preprocessor=frame.iloc[:, ::-1]).predict(PAIRS)


HOLED = np.where(np.arange(178)[:, None] == 9, np.nan, X)
TWO = [[0, 1], [0, 9]]


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (ITML(preprocessor=X), ([[0, 178]], [1]), "pairs has the index 178, which is out of range"),
        (ITML(preprocessor=X), ([[0, -1]], [1]), "pairs has the index -1"),
        (ITML(preprocessor=X), ([[0, 0.5]], [1]), "whole row numbers"),
        (ITML(), (TWO, [1, -1]), "are indices, which need preprocessor=X"),
        (ITML(), ([], []), "pairs is empty"),
        (ITML(), ([[[0], [1]], [[0]]], [1, -1]), "differ in length"),
        (MMC(), (X[TRIPLETS], SIMILAR), r"shape \(m, 2, n_features\).* \(200, 3, 13\)"),
        (LSML(preprocessor=X), (TRIPLETS,), r"quadruplets must be .*\(m, 4\)"),
        (PairMetric(), (X[TWO], [1, 2]), r"1 for similar and -1 for dissimilar.*\[1, 2\]"),
        (PairMetric(), (X[TWO], ["same", "other"]), r"but holds \['other', 'same'\]"),
        (PairMetric(), (X[TWO], [1, np.nan]), "but holds .*nan"),
        (PairMetric(), (X[TWO], None), "need their labels"),
        (PairMetric(), (X[TWO], [1, -1, 1]), "there are 2 pairs"),
        (PairMetric(), (X[TWO], [1, 1]), "PairMetric needs both .* all 2 are similar"),
        (PairMetric(), (X[TWO], [1, -1], [1, -1]), "sample_weight must not be negative"),
        (PairMetric(preprocessor=HOLED), (TWO, [1, -1]), "point 9 contains NaN"),
        (PairMetric(preprocessor=len), (TWO, [1, -1]), r"must return shape \(3, n_features\)"),
        (PairMetric(prior="random"), (X[TWO], [1, -1]), "Unknown prior 'random'"),
        (PairMetric(prior="covariance"), (X[TWO], [1, -1]), "3 points in 13 features is singular"),
        (PairMetric(n_components=14), (X[TWO], [1, -1]), "more than the 13 feature"),
        (MMC(), (X[TWO], [1, -1]), "MMC has no optimum"),
        (LSML(preprocessor=X), (QUADRUPLETS, np.arange(200)), "takes no labels.*sample_weight="),
    ],
)
def test_bad_input(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)
    with pytest.raises(NotFittedError):
        model.predict(arguments[0])


def test_bad_input_after_a_fit():
    model = ITML().fit(X[PAIRS], SIMILAR)
    for call, message in [
        (lambda: model.predict(blobs()[0][TWO]), "have 3 features, but ITML was fitted on 13"),
        (lambda: model.set_threshold("far"), "threshold must hold real numbers"),
        (lambda: model.score(X[TWO], [1, 1]), "The AUC needs both"),
        (lambda: model.calibrate_threshold(X[TWO], [1, -1], "best"), "Unknown strategy"),
        (lambda: model.calibrate_threshold(X[TWO], [1, -1], "max_tpr"), "needs a min_rate"),
        (lambda: model.calibrate_threshold(X[TWO], [1, -1], "max_tnr", 2), "at most 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
