"""The transformers solve their builders' problems, and their distances are the metric's."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import mahalanobis, pdist, squareform
from sklearn.base import clone
from sklearn.datasets import load_iris, make_blobs
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, GroupKFold, StratifiedGroupKFold, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis
from sklearn.pipeline import make_pipeline

import marginratio as mr
from marginratio.estimators import LMML, LMNN, MarginRatio, MarginRatioCV, MetricTransfer

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

X, y = (part[::4] for part in load_iris(return_X_y=True))
PRIOR = np.diag([1.0, 2.0, 3.0, 4.0])
# Classes that overlap, so that the settings of a grid score differently.
BLOBS = make_blobs(90, 4, centers=3, cluster_std=5.0, random_state=2)


@pytest.mark.parametrize(
    ("model", "builder", "arguments"),
    [
        (MarginRatio, "margin_ratio", {}),
        (MarginRatio, "margin_ratio", {"dispersion": "intra", "c": 30, "tail": 0.2}),
        (MarginRatio, "margin_ratio", {"slack": "point", "diagonal": True}),
        (LMNN, "lmnn", {}),
        (LMNN, "lmnn", {"n_neighbors": 2, "loss_weight": 5, "slack": "point", "diagonal": True}),
        (LMML, "lmml", {}),
        (MetricTransfer, "transfer", {}),
        (MetricTransfer, "transfer", {"prior": PRIOR, "rule": "published", "diagonal": True}),
        (MetricTransfer, "transfer", {"beta": 0.5, "lam": 0.1, "margins": (1, 9)}),
    ],
)
def test_the_metric_is_optimal_for_the_builders_problem(model, builder, arguments):
    problem = getattr(mr.problems, builder)(X, y, **arguments)
    optimum = mr.solve(problem, "clarabel", tol=1e-6).objective
    fitted = model(**arguments, tol=1e-6).fit(X, y)
    assert fitted.result_.objective == pytest.approx(optimum, rel=2e-6)
    assert problem.objective(fitted.get_mahalanobis_matrix()) == pytest.approx(optimum, rel=2e-6)


def test_every_distance_is_the_mahalanobis_distance():
    fitted = LMNN().fit(X, y)
    table = np.random.default_rng(0).integers(len(X), size=(20, 2))
    expected = np.array([mahalanobis(u, v, fitted.result_.metric) for u, v in X[table]])
    metric, Z = pickle.loads(pickle.dumps(fitted.get_metric())), fitted.transform(X)
    np.testing.assert_allclose(fitted.pair_distance(X[table]), expected)
    np.testing.assert_allclose(fitted.pair_score(X[table]), -expected)
    np.testing.assert_allclose([metric(u, v) for u, v in X[table]], expected)
    np.testing.assert_allclose([metric(u, v, squared=True) for u, v in X[table]], expected**2)
    np.testing.assert_allclose([np.linalg.norm(u - v) for u, v in Z[table]], expected)


def test_the_metric_function_serves_scikit_learn_and_outlives_the_fit():
    fitted = LMNN().fit(X, y)
    metric, Z = fitted.get_metric(), fitted.transform(X)
    fitted.components_ *= 2
    direct = KNeighborsClassifier(metric=metric).fit(X, y).kneighbors()[0]
    np.testing.assert_allclose(direct, KNeighborsClassifier().fit(Z, y).kneighbors()[0])


def test_distances_refuse_points_of_another_shape():
    with pytest.raises(NotFittedError):
        LMNN().get_metric()
    fitted = LMNN().fit(X, y)
    with pytest.raises(ValueError, match=r"\(n_pairs, 2, 4\).*X\[table\]"):
        fitted.pair_distance([[0, 1], [2, 3]])
    with pytest.raises(ValueError, match="4 features"):
        fitted.get_metric()(X[0], [1.0])


def test_n_components_keeps_the_directions_of_most_variance():
    whole, cut = LMML().fit(X, y), LMML(n_components=2).fit(X, y)
    principal = np.linalg.eigvalsh(np.cov(whole.transform(X).T))[::-1]
    np.testing.assert_allclose(cut.transform(X).var(axis=0, ddof=1), principal[:2])
    np.testing.assert_array_equal(cut.result_.metric, whole.result_.metric)
    assert np.linalg.matrix_rank(cut.get_mahalanobis_matrix()) == 2


def test_transfer_on_three_points_worked_by_hand():
    fitted = MetricTransfer(lam=3, margins=(1, 4), tol=1e-9).fit([[0], [1], [3]], list("aab"))
    assert (fitted.beta_, fitted.lam_, fitted.margins_) == (pytest.approx(4 / 9), 3, (1, 4))
    assert fitted.get_mahalanobis_matrix().item() == pytest.approx(2 / 3, abs=1e-4)


@pytest.mark.parametrize("source", [LMNN(), NeighborhoodComponentsAnalysis(max_iter=3)])
def test_a_fitted_prior_is_its_matrix_also_through_clone(source):
    L = source.fit(*BLOBS).components_
    expected = MetricTransfer(prior=L.T @ L).fit_transform(X, y)
    pipeline = make_pipeline(MetricTransfer(prior=source))
    np.testing.assert_array_equal(clone(clone(pipeline)).fit_transform(X, y), expected)
    assert not np.allclose(MetricTransfer().fit_transform(X, y), expected)


def test_a_prior_in_a_grid_must_be_frozen():
    source = LMNN().fit(X, y)
    pipeline = make_pipeline(MetricTransfer(), KNeighborsClassifier(1))

    def search(prior):
        grid = {"metrictransfer__prior": [prior]}
        return GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, y).best_score_

    assert search(FrozenEstimator(source)) == search(source.get_mahalanobis_matrix())
    with pytest.raises(ValueError, match=r"not fitted.*FrozenEstimator"):
        search(source)


def test_a_prior_on_reordered_columns_is_refused():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = MetricTransfer(prior=LMNN().fit(frame, y)).fit(frame, y)
    with pytest.raises(ValueError, match="another order"):
        model.fit(frame[list("dcba")], y)


def between_class_pairs(labels):
    return (labels[:, None] != labels).sum() / 2


@pytest.mark.parametrize("n_components", [None, 1])
def test_cross_validation_agrees_with_separate_cold_fits(n_components):
    X, y = BLOBS
    cs, tails = (0.03, 0.3, 0.8), (1.0, 0.3)
    # A gap fixes the metric only to about its square root, and some votes here are close.
    shared = {"dispersion": "intra", "tol": 1e-8, "n_components": n_components}
    expected = np.empty((2, 3, 3))
    for fold, (train, test) in enumerate(StratifiedKFold(3).split(X, y)):
        for row, column in np.ndindex(2, 3):
            c = cs[column] * between_class_pairs(y[train])
            metric = MarginRatio(c=c, tail=tails[row], **shared)
            model = make_pipeline(metric, KNeighborsClassifier(3)).fit(X[train], y[train])
            expected[row, column, fold] = model.score(X[test], y[test])
    fitted = MarginRatioCV(cs=cs, tails=tails, n_neighbors=3, **shared).fit(X, y)
    np.testing.assert_array_equal(fitted.cv_scores_, expected)

    means = expected.mean(axis=2).round(9)
    assert means.max() > means[0, 0]
    row, column = np.argwhere(means == means.max())[0]
    assert (fitted.tail_, fitted.c_) == (tails[row], cs[column] * between_class_pairs(y))
    refit = MarginRatio(c=fitted.c_, tail=fitted.tail_, **shared).fit(X, y)
    np.testing.assert_array_equal(fitted.components_, refit.components_)


def test_cross_validation_never_prefers_a_zero_metric():
    # The labels are noise, so a constant vote for the large class would win.
    noise, labels = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 5 == 4
    fitted = MarginRatioCV(cs=[100, 0.1], tails=[1], n_neighbors=1).fit(noise, labels)
    assert not fitted.cv_scores_[0, 0].any()
    assert fitted.result_.rank > 0


def test_folds_that_fall_short_are_counted_in_the_warning():
    with pytest.warns(ConvergenceWarning, match="6 of 6 solves"):
        MarginRatioCV(tails=[1], cv=2, max_iter=1, tol=1e-12).fit(*BLOBS)


def test_a_fold_with_one_class_is_skipped():
    folds = [(np.flatnonzero(y == 0), [20]), (np.arange(0, len(y), 2), np.arange(1, len(y), 2))]
    assert MarginRatioCV(cv=folds).fit(X, y).cv_scores_.shape == (2, 3, 1)


@pytest.mark.parametrize(("cv", "splitter"), [(GroupKFold(3),) * 2, (3, StratifiedGroupKFold(3))])
def test_groups_reach_the_splitter(cv, splitter):
    groups, grid = np.arange(90) // 6, {"cs": [0.3, 0.6], "tails": [1]}
    expected = MarginRatioCV(cv=list(splitter.split(*BLOBS, groups)), **grid).fit(*BLOBS)
    pipeline = make_pipeline(MarginRatioCV(cv=cv, **grid), KNeighborsClassifier())
    pipeline.fit(*BLOBS, marginratiocv__groups=groups)
    np.testing.assert_array_equal(pipeline[0].cv_scores_, expected.cv_scores_)
    assert (expected.cv_scores_ != MarginRatioCV(**grid).fit(*BLOBS).cv_scores_).any()
    with pytest.raises(ValueError, match="groups must have one entry for each of the 90"):
        pipeline[0].fit(*BLOBS, groups[:5])


def test_each_pass_takes_its_targets_from_the_metric_before():
    X, y = BLOBS
    for passes in (2, 3):
        before, fitted = (LMNN(passes=k, tol=1e-7).fit(X, y) for k in (passes - 1, passes))
        distances = squareform(pdist(before.transform(X)))
        distances[(y[:, None] != y) | np.eye(len(y), dtype=bool)] = np.inf
        targets = distances.argsort(axis=1)[:, :3]
        np.testing.assert_array_equal(fitted.targets_, targets)
        assert (np.sort(targets) != np.sort(before.targets_)).any()
        problem, result = mr.problems.lmnn(X, y, targets=targets), fitted.result_
        assert mr.certify(problem, result.metric, result.dual).gap < 1e-6
        assert result.objective < before.result_.objective


def test_passes_end_when_the_targets_stay(capsys):
    # Each point's targets are the whole of its class.
    LMNN(passes=5, verbose=True).fit(BLOBS[0][:12, :2], np.arange(12) % 3)
    assert capsys.readouterr().err.count("Optimal") == 1


def test_passes_that_fall_short_are_counted_in_the_warning():
    with pytest.warns(ConvergenceWarning, match="1 of 1 solves"):
        LMNN(passes=2, max_iter=8, tol=1e-12).fit(*BLOBS)
