"""Few points of many features: no (p, p) matrix is formed, saved or pickled until one is read."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest

import marginratio as mr
from marginratio import problems
from marginratio.estimators import LMNN, SoftLMNN, SoftLMNNCV
from marginratio.problems.support import memory
from marginratio.solvers import components
from tests.samples import assert_agree, blobs
from tests.solvers.test_wide import traced_peak

NAMES = ["margin_ratio", "lmnn", "lmml", "transfer", "soft_lmnn"]
pytestmark = pytest.mark.filterwarnings("ignore::marginratio.DataWarning")


@pytest.fixture
def forty_features_are_wide(monkeypatch):
    monkeypatch.setattr(components, "_MOST_NARROW", 30)


@pytest.mark.parametrize("name", ["lmml", "transfer", "soft_lmnn"])
def test_it_is_the_metric_of_the_written_out_solve(name, request, tmp_path):
    problem, seen = getattr(problems, name)(*blobs(15, 40, separation=0.2)), []
    written_out = mr.solve(problem, tol=1e-8)
    request.getfixturevalue("forty_features_are_wide")
    result = mr.solve(problem, tol=1e-8, callback=lambda _, metric: seen.append(metric))
    assert "metric" not in vars(result) and result.rank == written_out.rank
    result.save(tmp_path / "wide.npz")
    assert_agree([result, written_out], 1e-8)
    for each in (result, mr.Result.load(tmp_path / "wide.npz"), pickle.loads(pickle.dumps(result))):
        assert mr.certify(problem, each.metric, each.dual).gap <= 2e-8
        np.testing.assert_allclose(each.components.T @ each.components, seen[-1], atol=1e-12)
        np.testing.assert_allclose(each.metric, written_out.metric, atol=1e-3 * each.metric.max())
        assert each.fingerprint == written_out.fingerprint
    assert (np.diff((problem.X @ result.components.T).var(axis=0)) <= 1e-12).all()
    assert dataclasses.replace(result, n_components=3).metric is result.metric
    for start in (result, result.metric):
        assert mr.solve(problem, warm_start=start).iterations <= result.iterations


def test_a_saved_file_holds_the_rows_that_transform_applies(forty_features_are_wide, tmp_path):
    model = SoftLMNN(n_components=20).fit(*blobs(15, 40, separation=0.2))
    model.result_.save(tmp_path / "wide.npz")
    with np.load(tmp_path / "wide.npz") as saved:
        assert saved["format_version"] == 2 and "metric" not in saved
        np.testing.assert_array_equal(saved["components"], model.components_)
    loaded = mr.Result.load(tmp_path / "wide.npz")
    np.testing.assert_allclose(loaded.metric, model.result_.metric, atol=1e-14)


@pytest.mark.parametrize("name", NAMES)
def test_a_solve_needs_no_square_matrix_and_reading_one_is_refused(name, monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "usable_memory", lambda: 2e9)
    build, (X, y), found = getattr(problems, name), blobs(12, 20_000, separation=0.02), []
    mr.solve(build(X[:, :20], y))  # Compiling allocates too.
    assert traced_peak(lambda: found.append(mr.solve(build(X, y)))) < 40 * X.nbytes
    found[0].save(tmp_path / "wide.npz")
    assert (tmp_path / "wide.npz").stat().st_size < 4 * X.nbytes
    assert len(pickle.dumps([found[0], copy.copy(build(X, y))])) < 8 * X.nbytes
    assert "of 20000" in repr(mr.Result.load(tmp_path / "wide.npz"))
    with pytest.raises(mr.TooLargeError, match="Writing out a metric on 20,000 features"):
        found[0].metric.sum()


@pytest.mark.parametrize(
    "model",
    [SoftLMNN(passes=2, refit=True), SoftLMNN(warm_start=True), SoftLMNNCV(max_passes=1), LMNN()],
    ids=repr,
)
def test_an_estimator_with_few_components_needs_no_square_matrix(model):
    X, y = blobs(18, 5000, separation=0.05)
    model.set_params(n_components=2).fit(X, y)
    assert traced_peak(lambda: model.fit(X, y)) < 60 * X.nbytes
    stored = pickle.dumps(model)
    assert len(stored) < 4 * X.nbytes
    np.testing.assert_array_equal(pickle.loads(stored).transform(X), model.transform(X))
