"""Saved problems, and the files that are mistaken for them."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import marginratio as mr
from marginratio import problems
from marginratio.estimators import RetrievalAdapter
from marginratio.problems.problem import fingerprint
from marginratio.problems.restriction import restricted
from tests.released.record import EVERY_BUILDER, X, lmnn_with, y

RELEASED = Path(__file__).parents[1] / "released/0.1.0-retrieval"
BUILDERS = EVERY_BUILDER | {
    "group-lasso": lmnn_with(problems.GroupLasso(0.5), problems.Linear(np.ones((3, 3)))),
    "affine": lmnn_with(problems.Hinge(problems.Affine([np.eye(3), 1 - np.eye(3)], [1, -2]))),
}
del BUILDERS["own-loss"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "problem.npz"


def assert_survives(problem, path):
    problem.save(path)
    loaded = mr.Problem.load(path)
    assert (fingerprint(loaded), loaded.diagonal) == (fingerprint(problem), problem.diagonal)
    assert_equal(dict(loaded.parameters), dict(problem.parameters))
    if problem.X.shape[1] == 3:
        for metric in (np.diag([0.1, 0.2, 0.3]), np.eye(3) + 1 - problem.diagonal):
            assert loaded.objective(metric) == problem.objective(metric)
    else:  # An identity prior is not written out.
        assert path.stat().st_size < 3 * problem.X.nbytes


@pytest.mark.parametrize("name", BUILDERS)
def test_a_problem_is_the_same_after_loading(name, path):
    assert_survives(BUILDERS[name](X, y, diagonal=name.endswith("mean")), path)


@pytest.mark.parametrize("name", ["diameter-point", "diameter-tail", "lmnn-point", "hard-margin"])
def test_a_restricted_problem_is_the_same_after_loading(name, path):
    assert_survives(restricted(BUILDERS[name](X, y), np.eye(3), 0.0, 0.0), path)


def test_a_callers_code_is_refused_by_name(path):
    class Hinge(problems.Hinge):
        pass

    pairs = problems.Pairs([[0, 1]], similar=True, margin=1.0)
    for term in (problems.Smooth([[0, 1]], print), Hinge(pairs)):
        with pytest.raises(ValueError, match=f"{type(term).__name__} holds your own code"):
            mr.Problem(X, [term]).save(path)
    assert not path.exists()


@pytest.mark.parametrize("name", [name for name in BUILDERS if "wide" not in name])
def test_every_array_of_a_term_is_checked(name, path, monkeypatch):
    # Whoever writes a file can also compute its fingerprint, so that must not be the only check.
    monkeypatch.setattr(mr.problems.problem, "fingerprint", lambda problem: "")
    BUILDERS[name](X, y).save(path)
    with np.load(path) as file:
        saved = dict(file)
    terms = json.loads(str(saved["header"]))["terms"]
    for entry in (entry for entry in saved if f'"{entry}"' in json.dumps(terms)):
        values = saved[entry]
        wrong = [np.full(values.shape, np.nan), np.ones((2, 2, 2))]
        if values.dtype.kind == "i" and f'"y": {{"array": "{entry}"' not in json.dumps(terms):
            wrong += [values + 1000, values - 1000]
        for each in wrong:
            np.savez(path, **saved | {entry: each})
            with pytest.raises(ValueError, match="is damaged"):
                mr.Problem.load(path)


def test_a_damaged_or_newer_file_is_named(path):
    problems.lmnn(X, y).save(path)
    with np.load(path) as file:
        saved = dict(file)
    for change, cause in [
        ({"problem_version": 2}, "upgrade"),
        ({"X": X + 1}, "fingerprint"),
        ({"X": X.astype(object)}, "pickle"),
        ({"header": "[]"}, "is damaged"),
        ({"header": str(saved["header"]).replace("Hinge", "Novel")}, "'Novel'.*newer"),
    ]:
        np.savez(path, **saved | change)
        with pytest.raises(ValueError, match=cause):
            mr.Problem.load(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match="is not a saved marginratio problem"):
        mr.Problem.load(path)


def test_a_file_of_another_kind_names_what_opens_it(path):
    problems.lmnn(X, y).save(path)
    files = {
        mr.Problem: path,
        mr.Result: RELEASED / "lmnn.npz",
        RetrievalAdapter: RELEASED / "maps-both.npz",
    }
    for owner, file in files.items():
        for other in files.keys() - {owner}:
            with pytest.raises(ValueError, match=rf"is a saved .* {owner.__name__}\.load"):
                other.load(file)


@pytest.mark.parametrize("side", ["queries", "both"])
def test_released_maps_open_whole(side, path):
    adapter = RetrievalAdapter.load(RELEASED / f"maps-{side}.npz")
    adapter.save(path)
    with np.load(RELEASED / f"maps-{side}.npz") as old, np.load(path) as new:
        assert_array_equal(adapter.transform_queries(X), X @ old["query_map"].T)
        assert_array_equal(new["document_map"], old["document_map"])
        assert json.loads(str(new["header"])).items() >= json.loads(str(old["header"])).items()


def test_a_loaded_group_lasso_of_no_weight_changes_nothing(path):
    lmnn_with(problems.GroupLasso(0.0))(X, y).save(path)
    expected = mr.solve(problems.lmnn(X, y)).objective
    assert mr.solve(mr.Problem.load(path)).objective == pytest.approx(expected, rel=2e-4)
