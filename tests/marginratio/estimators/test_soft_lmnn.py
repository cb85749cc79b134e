"""SoftLMNN and SoftLMNNCV."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp
from sklearn import config_context
from sklearn.datasets import load_digits, load_wine
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.model_selection import GroupKFold, StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import marginratio as mr
from marginratio.estimators import MarginRatioCV, SoftLMNN, SoftLMNNCV
from marginratio.problems.builders.soft_lmnn import least_losses
from tests.samples import blobs, bundled, random_psd, squared_distances

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

X, y = bundled("wine", 90, 6)


@pytest.mark.filterwarnings("ignore::marginratio.DataWarning")
@pytest.mark.filterwarnings("ignore:The least populated class")
@parametrize_with_checks(
    [SoftLMNN(), SoftLMNNCV(lams=[1], max_passes=1, cv=2, tol=0.01)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "Copies would be each other's targets."
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_sample_weight_is_the_builders_weights():
    weights = np.random.default_rng(0).integers(1, 4, size=len(y))
    problem = mr.problems.soft_lmnn(X, y, weights=weights)
    fitted = SoftLMNN(prior="identity").fit(X, y, sample_weight=weights)
    assert fitted.beta_ == problem.parameters["beta"] != SoftLMNN().fit(X, y).beta_
    assert mr.certify(problem, fitted.result_.metric, fitted.result_.dual).gap <= 1e-4
    with pytest.raises(ValueError, match="sample_weight must not be negative"):
        SoftLMNN().fit(X, y, sample_weight=-weights)


@pytest.mark.parametrize("model", [SoftLMNN(passes=2), SoftLMNNCV(lams=[1], max_passes=1)])
def test_a_point_of_weight_zero_is_absent(model):
    present = np.arange(90) % 4 > 0
    expected = model.fit(X[present], y[present]).components_
    points, labels = np.where(present[:, None], X, 100 * X), np.where(present, y, 7)
    model.fit(points, labels, sample_weight=1.0 * present)
    np.testing.assert_allclose(model.components_, expected, atol=1e-9)
    with pytest.raises(ValueError, match="leaves only one class"):
        model.fit(X, y, sample_weight=1.0 * (y == y[0]))


def test_given_folds_number_the_absent_points_too():
    present, fold = np.arange(90) % 3 > 0, (np.arange(0, 90, 2), np.arange(1, 90, 2))
    tuned = SoftLMNNCV(lams=[1], max_passes=1, prior="identity", cv=[fold])
    train, test = (side[present[side]] for side in fold)
    expected = KNeighborsClassifier().fit(X[train], y[train]).score(X[test], y[test])
    assert tuned.fit(X, y, sample_weight=1.0 * present).prior_scores_ == pytest.approx([expected])


def test_the_losses_that_choose_the_prior_are_the_least_over_beta():
    def least(Z):
        rho, same = squared_distances(Z, np.eye(6)), y[:, None] == y
        near = np.sort(np.where(same, rho, np.inf))[:, 1:4]

        def loss(log_beta):
            beta = np.exp(log_beta)
            impostors = logsumexp(np.where(same, -np.inf, -beta * rho), axis=1, keepdims=True)
            return np.logaddexp(0, beta * near + impostors).mean(axis=1).sum()

        return minimize_scalar(loss, bounds=(-4, 4)).fun

    units = [np.ones(6), np.geomspace(0.5, 4, 6)]
    expected = [least(X / unit) for unit in units]
    assert least_losses(X, y, None, 3, units) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("model", [SoftLMNN(), SoftLMNNCV(lams=[1], max_passes=1)])
def test_a_raw_table_gives_the_metric_of_its_z_scores(model):
    raw, labels = load_wine(return_X_y=True)
    spread = raw.std(axis=0, ddof=1)
    expected = model.set_params(tol=1e-8).fit(raw / spread, labels).get_mahalanobis_matrix()
    found = model.fit(raw, labels).get_mahalanobis_matrix() * np.outer(spread, spread)
    np.testing.assert_allclose(model.prior_, np.diag(spread**-2))
    np.testing.assert_allclose(found, expected, atol=1e-3 * expected.max())


def test_pixels_keep_their_units_and_lam_grows_with_the_features():
    pixels, labels = (each[:200] for each in load_digits(return_X_y=True))
    model = SoftLMNN().fit(pixels, labels)
    assert model.lam_ == 64 / 50 and np.array_equal(model.prior_, np.eye(64))
    assert SoftLMNN().fit(X, y).lam_ == 1
    tuned, given = (
        SoftLMNNCV(lams=lams, max_passes=1, cv=2).fit(pixels, labels)
        for lams in (None, [10.24, 1.28])
    )
    np.testing.assert_array_equal(tuned.cv_scores_, given.cv_scores_)


@pytest.mark.filterwarnings("ignore:beta ended")
def test_wide_points_keep_a_prior_that_takes_no_room():
    points, labels = blobs(12, 1200, classes=2, separation=0.05)
    points[:, 0] *= 1000
    with pytest.warns(mr.DataWarning, match='prior="variance"'):
        saved = pickle.dumps(SoftLMNN(n_components=2).fit(points, labels))
    assert len(saved) < 1200**2 and np.array_equal(pickle.loads(saved).prior_, np.eye(1200))


def test_sample_weight_reaches_the_folds_fits_and_scores():
    weights, fold = (
        np.random.default_rng(0).random(len(y)),
        (np.arange(0, 90, 2), np.arange(1, 90, 2)),
    )
    tuned = SoftLMNNCV(lams=[1], max_passes=1, cv=[fold]).fit(X, y, sample_weight=weights)
    Z = SoftLMNN().fit(X[::2], y[::2], weights[::2]).transform(X)
    expected = KNeighborsClassifier().fit(Z[::2], y[::2]).score(Z[1::2], y[1::2], weights[1::2])
    assert tuned.cv_scores_.item() == pytest.approx(expected) and expected < 1


def test_a_further_pass_has_the_targets_of_the_metric_before_and_its_own_certificate():
    one, two = (SoftLMNN(n_neighbors=3, passes=passes).fit(X, y) for passes in (1, 2))
    distances = squared_distances(X, one.result_.metric)
    distances[(y[:, None] != y) | np.eye(len(y), dtype=bool)] = np.inf
    np.testing.assert_array_equal(two.targets_, distances.argsort(axis=1)[:, :3])
    assert two.beta_ == one.beta_
    problem = mr.problems.soft_lmnn(X, y, targets=two.targets_, beta=two.beta_)
    assert mr.certify(problem, two.result_.metric, two.result_.dual).gap <= 1e-4


def test_refit_reaches_a_stationary_point_below_the_cut_metric():
    prior = random_psd(6) + np.eye(6)
    cut, refitted = (
        SoftLMNN(n_components=2, lam=2.0, prior=prior, refit=refit).fit(X, y)
        for refit in (False, True)
    )
    softmax = mr.problems.soft_lmnn(X, y, prior=prior).terms[1]
    trace = mr.problems.Linear(2.0 * np.linalg.inv(cut.beta_ * prior))
    objective = mr.Problem(X, [softmax, trace]).objective
    best = refitted.get_mahalanobis_matrix()
    assert refitted.components_.shape == (2, 6)
    assert objective(best) < min(map(objective, (0.9 * best, 1.1 * best)))
    assert objective(best) < objective(cut.get_mahalanobis_matrix())
    np.testing.assert_array_equal(refitted.result_.metric, cut.result_.metric)


def test_float32_stays_float32():
    fitted = SoftLMNN().fit(X.astype(np.float32), y)
    assert fitted.transform(X.astype(np.float32)).dtype == np.float32
    assert fitted.transform(X).dtype == np.float64


def test_the_scores_are_those_of_the_plain_estimator():
    X, y = blobs(90, 4)
    X[:, 0] = 10 * np.random.default_rng(1).normal(size=90)  # Noise that a metric can drop
    chosen = SoftLMNNCV(lams=[4, 0.5], max_passes=2, prior="identity", tol=1e-8).fit(X, y)
    vote, folds = KNeighborsClassifier(5), StratifiedKFold(3)
    np.testing.assert_allclose(chosen.prior_scores_, cross_val_score(vote, X, y, cv=folds))
    plain = make_pipeline(SoftLMNN(lam=0.5, passes=2, prior="identity", tol=1e-8), vote)
    np.testing.assert_allclose(chosen.cv_scores_[1, 1], cross_val_score(plain, X, y, cv=folds))
    assert chosen.cv_scores_.mean(axis=2).max() > chosen.prior_scores_.mean()
    again = SoftLMNN(lam=chosen.lam_, passes=chosen.passes_, prior="identity", tol=1e-8).fit(X, y)
    np.testing.assert_array_equal(chosen.components_, again.components_)


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_prior_wins_where_nothing_beats_it(diagonal):
    prior = np.diag([1.0, 2.0, 3.0])
    chosen = SoftLMNNCV(prior=prior, diagonal=diagonal).fit(*blobs(separation=50))
    assert (chosen.lam_, chosen.passes_, chosen.result_.status) == (np.inf, 0, "optimal")
    np.testing.assert_allclose(chosen.get_mahalanobis_matrix() / chosen.beta_, prior, atol=1e-9)


def test_groups_reach_the_splitter():
    # Each point has a twin and a random label, so only a fold that splits twins can score well.
    points, labels = (np.tile(each.T, 2).T for each in blobs(60, separation=0))
    model = SoftLMNNCV(lams=[8], max_passes=1, n_voters=1)
    assert model.fit(points, labels).prior_scores_.mean() > 0.9
    assert model.fit(points, labels, np.tile(np.arange(60), 2)).prior_scores_.mean() < 0.6


@pytest.mark.parametrize("kind", [SoftLMNNCV, MarginRatioCV])
def test_routed_groups_reach_the_splitter(kind):
    groups, grid = np.arange(90) // 10, {"lams": [8]} if kind is SoftLMNNCV else {"cs": [0.5]}
    direct = kind(cv=GroupKFold(2), **grid).fit(X, y, groups)
    with config_context(enable_metadata_routing=True):
        steps = make_pipeline(kind(cv=GroupKFold(2), **grid), KNeighborsClassifier())
        np.testing.assert_array_equal(
            steps.fit(X, y, groups=groups)[0].cv_scores_, direct.cv_scores_
        )
        with pytest.raises(UnsetMetadataPassedError):
            make_pipeline(kind(), KNeighborsClassifier()).fit(X, y, groups=groups)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("groups", [None, np.arange(120) // 4])
def test_classes_of_two_points_are_scored_by_their_partner(groups):
    random, labels = np.random.default_rng(0), np.arange(120) // 2
    points = random.normal(size=(60, 6))[labels] + random.normal(size=(120, 6)) * [
        0.1,
        0.1,
        0.1,
        0.1,
        2,
        2,
    ]
    chosen = SoftLMNNCV(lams=[1], max_passes=1).fit(points, labels, groups)
    if groups is None:  # Groups keep each class whole, so that no held-out point has a partner.
        assert chosen.cv_scores_.mean() > 0.8 > 0.5 > chosen.prior_scores_.mean()
    assert chosen.result_.status == "optimal"


@pytest.mark.parametrize("refit", [False, True])
def test_a_saved_result_keeps_the_estimators_map(refit, tmp_path):
    model = SoftLMNN(n_components=2, refit=refit).fit(X, y)
    model.result_.save(tmp_path / "metric.npz")
    saved = mr.Result.load(tmp_path / "metric.npz")
    assert saved.n_components == 2 and (saved.refitted is not None) == refit
    np.testing.assert_array_equal(
        saved.refitted if refit else saved.components[:2], model.components_
    )
    np.testing.assert_allclose(saved.components.T @ saved.components, saved.metric, atol=1e-12)
    with pytest.raises(ValueError, match="refitted must have from 1 to 6 rows"):
        replace(saved, refitted=np.ones((2, 5))).save(tmp_path / "wrong.npz")


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (SoftLMNN(lam=0), y, "lam must be positive"),
        (SoftLMNNCV(lams=[1, -1]), y, "lams must be positive"),
        (SoftLMNN(prior=np.diag([1, 1, 1, 1, 1, 0])), y, "positive definite"),
        (SoftLMNNCV(prior=-np.eye(6)), y, "negative eigenvalue"),
        (SoftLMNN(), np.arange(90), "No class has two points"),
        (SoftLMNNCV(), np.arange(90), "No class has two points"),
        (SoftLMNN(prior="units"), y, "Unknown prior"),
        (SoftLMNN(passes=0), y, "passes must be at least 1"),
        (SoftLMNN(refit=True, diagonal=True), y, "needs diagonal=False"),
    ],
)
@pytest.mark.filterwarnings("ignore::marginratio.DataWarning")
def test_bad_input_is_named(model, labels, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, labels)
