"""The three classifiers as a user sees them."""

import itertools
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.datasets import load_iris, load_wine, make_blobs, make_moons
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from marginratio import DataWarning
from marginratio.estimators import LocalMetricClassifier, MLIEClassifier, SmoothMLIEClassifier

PROTOTYPE_MODELS = [MLIEClassifier, SmoothMLIEClassifier]
MODELS = [LocalMetricClassifier, *PROTOTYPE_MODELS]
IRIS = load_iris(return_X_y=True)
WINE = load_wine(return_X_y=True)
MOONS = make_moons(200, noise=0.15, random_state=0)


@pytest.mark.filterwarnings("ignore::marginratio.DataWarning")
@parametrize_with_checks([model(max_iter=30) for model in MODELS])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", MODELS)
def test_defaults_work_on_raw_features(model):
    # Nearest neighbours score about 0.7 on raw wine.
    assert cross_val_score(model(), *WINE, cv=3).mean() > 0.93


@pytest.mark.parametrize("model", MODELS)
def test_training_lowers_the_objective_and_the_error(model):
    X, y = make_blobs(200, centers=[[0] * 12, [3] + [0] * 11], random_state=0)
    early, late = model(max_iter=1).fit(X, y), model().fit(X, y)
    assert late.objective_ < early.objective_
    assert late.score(X, y) > 0.9


@pytest.mark.parametrize("model", MODELS)
def test_a_seed_fixes_every_bit(model):
    first, again, other = (
        model(max_iter=20, **seed).fit(*WINE).decision_function(WINE[0])
        for seed in ({}, {}, {"random_state": 1})
    )
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("seed", [0, None, np.random.RandomState(3)])
@pytest.mark.parametrize("model", MODELS)
def test_the_global_random_state_is_untouched(model, seed):
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    model(max_iter=2, random_state=seed).fit(*IRIS)
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


@pytest.mark.parametrize("model", MODELS)
def test_progress_goes_to_standard_error_on_request(model, capsys):
    model(max_iter=3).fit(*IRIS)
    assert capsys.readouterr() == ("", "")
    model(max_iter=3, verbose=True).fit(*IRIS)
    out, err = capsys.readouterr()
    assert out == ""
    assert "3/3" in err


@pytest.mark.parametrize("model", MODELS)
def test_memory_grows_linearly(model):
    def peak(n):
        X, y = make_blobs(n, centers=2, random_state=0)
        tracemalloc.start()
        try:
            model(max_iter=2).fit(X, y).predict(X)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    model(max_iter=2).fit(*MOONS).predict(MOONS[0])  # Compiling takes memory too.
    assert peak(6000) < 4 * peak(2000)


@pytest.mark.parametrize("model", MODELS)
def test_a_failed_refit_leaves_no_mixture_of_two_models(model):
    fitted = model(max_iter=2).fit(*IRIS)
    with pytest.raises(ValueError, match="alpha"):
        fitted.set_params(alpha=-1).fit(10 * IRIS[0], IRIS[1])
    with pytest.raises(NotFittedError):
        fitted.predict(IRIS[0])


@pytest.mark.parametrize("model", MODELS)
def test_a_penalty_that_erases_the_model_is_reported(model):
    with pytest.warns(DataWarning, match="Lower alpha"):
        fitted = model(alpha=100).fit(*IRIS)
    assert np.isfinite(fitted.decision_function(IRIS[0])).all()


def test_local_scores_are_mean_distances_to_the_nearest_of_each_class():
    X, y = IRIS
    model = LocalMetricClassifier(n_neighbors=4, max_iter=30).fit(X, y)
    new = np.random.default_rng(0).normal(X.mean(axis=0), 1, (20_000, 4))  # Several blocks
    distances = model.pairwise_distances(new, X)
    expected = [-np.sort(distances[:, y == c])[:, :4].mean(axis=1) for c in range(3)]
    np.testing.assert_allclose(model.decision_function(new).T, expected, rtol=1e-9)


def test_pairwise_distances_follow_the_published_attributes():
    X, y = MOONS
    model = LocalMetricClassifier(max_iter=30).fit(X * [100, 1], y)
    distances = model.pairwise_distances(X[:8] * [100, 1])
    scaled = (X - X.mean(axis=0)) / X.std(axis=0) / np.sqrt(2)
    metrics = np.array([*model.metrics_, model.background_metric_])
    assert np.linalg.eigvalsh(metrics).min() > -1e-12
    for i, j in itertools.product(range(8), repeat=2):
        path, step = np.linspace(scaled[i], scaled[j], 20_001), scaled[j] - scaled[i]
        inside = np.linalg.norm(path[:, None] - model.centers_, axis=2) < model.radii_
        shares = [*inside.mean(axis=0), max(1 - inside.mean(axis=0).sum(), 0)]
        assert distances[i, j] == pytest.approx(shares @ np.sqrt(step @ metrics @ step), rel=1e-3)


def test_local_training_is_stable_on_gridded_data():
    X = np.array(list(itertools.product(range(1, 6), repeat=4)))[::2]
    y = np.sign(X[:, 0] * X[:, 1] - X[:, 2] * X[:, 3])
    early = LocalMetricClassifier(max_iter=1).fit(X, y)
    assert LocalMetricClassifier().fit(X, y).objective_ < early.objective_


def test_regions_are_drawn_in_the_units_of_the_data():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    X, y = MOONS[0] * [100, 1] + 7, MOONS[1]
    model = LocalMetricClassifier(max_iter=5).fit(X, y)
    ax = model.plot_regions(figure.subplots())
    np.testing.assert_allclose(np.asarray(ax.collections[1].get_offsets()), X[y == 1])
    lines = {line.get_label(): line.get_xydata() for line in ax.lines}
    for s, (center, radius) in enumerate(zip(model.centers_, model.radii_, strict=True)):
        outline = (lines[f"region {s}"] - model.mean_) * model.inverse_scale_
        np.testing.assert_allclose(np.linalg.norm(outline - center, axis=1), radius)


def test_regions_are_drawn_only_in_the_plane():
    with pytest.raises(ValueError, match="two features"):
        LocalMetricClassifier(max_iter=1).fit(*IRIS).plot_regions()


def test_matplotlib_is_needed_only_for_drawing():
    script = """
import sys
sys.modules["matplotlib"] = None
from marginratio.estimators import LocalMetricClassifier
LocalMetricClassifier(max_iter=1).fit([[0, 1], [1, 0]], [0, 1]).plot_regions()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install matplotlib" in run.stderr.splitlines()[-1]


@pytest.mark.parametrize("schedule", ["lbfgs", "published"])
@pytest.mark.parametrize(
    ("model", "pool"), [(MLIEClassifier, np.max), (SmoothMLIEClassifier, logsumexp)]
)
def test_prototypes_explain_the_scores(model, pool, schedule):
    X, y = IRIS[0], np.array(["c", "a", "b"])[IRIS[1]]
    fitted = model(n_prototypes=3, schedule=schedule, max_iter=50).fit(X, y)
    assert fitted.prototype_labels_.tolist() == list("aaabbbccc")
    new = np.vstack([X, 1e3 * X])  # Far away, every kernel underflows.
    mapped = (new - fitted.mean_) * fitted.inverse_scale_ @ fitted.components_.T
    np.testing.assert_allclose(fitted.transform(new), mapped)
    squared = ((mapped[:, None] - fitted.prototypes_) ** 2).sum(axis=2)
    expected = pool(-squared.reshape(-1, 3, 3), axis=2)
    np.testing.assert_allclose(fitted.decision_function(new), expected, atol=1e-12)


@pytest.mark.parametrize("model", PROTOTYPE_MODELS)
def test_a_prototype_model_does_not_grow_with_the_training_set(model):
    small, large = (model(max_iter=3).fit(*make_blobs(n, random_state=0)) for n in (60, 6000))
    assert len(pickle.dumps(large)) == len(pickle.dumps(small))


@pytest.mark.parametrize("model", PROTOTYPE_MODELS)
def test_the_published_schedule_keeps_its_best_iterate(model):
    X, y = IRIS
    fits = [model(schedule="published", max_iter=n).fit(X, y) for n in (1, 2000, None)]
    first, middle, last = (fitted.score(X, y) for fitted in fits)
    assert first < middle <= last
    assert fits[-1].n_iter_ == 5000


@pytest.mark.parametrize(("model", "norm"), [(MLIEClassifier, 1), (SmoothMLIEClassifier, 20)])
def test_the_published_schedule_keeps_a_start_that_makes_no_errors(model, norm):
    X, y = make_blobs(40, centers=[[0, 0], [20, 20]], random_state=0)
    fitted = model(schedule="published", max_iter=20).fit(X, y)
    np.testing.assert_array_equal(fitted.components_, norm * np.eye(2))
