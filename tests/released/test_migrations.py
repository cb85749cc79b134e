"""Old pickles open whatever has become of their modules, also those that no recording holds."""

import importlib
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import marginratio as mr
from marginratio import estimators
from marginratio.migrations import OLD_NAMES
from tests.released.record import CORPUS, X, y

ROOT = Path(__file__).parents[2]


def named(module, name):
    return pickle.GLOBAL + f"marginratio.{module}\n{name}\n".encode()


def pushed(value):
    """Return the opcodes that put a value on the stack. Bytes are such opcodes already."""
    return value if isinstance(value, bytes) else pickle.dumps(value, 2)[2:-1]


def old(module, name, **state):
    """Return the opcodes with which an earlier release pickled an object with these attributes."""
    items = b"".join(pushed(key) + pushed(value) for key, value in state.items())
    made = named(module, name) + pickle.EMPTY_TUPLE + pickle.NEWOBJ
    return made + pickle.MARK + items + pickle.DICT + pickle.BUILD


def loaded(opcodes):
    return pickle.loads(opcodes + pickle.STOP)


@pytest.mark.parametrize("module", OLD_NAMES)
def test_every_old_name_loads(module):
    for entry in OLD_NAMES[module]:
        name = entry if isinstance(entry, str) else entry[0]
        assert callable(loaded(named(module, name)))
        # What stands in for the name must also exist while the module still has its own.
        assert callable(sys.modules[f"marginratio.{module}"].__getattr__(name))


@pytest.mark.parametrize("load", ["pickle", "joblib"])
def test_a_fresh_interpreter_opens_an_old_pickle(load, tmp_path):
    comparison = old(
        "solvers.comparison", "Comparison", _labels=["a"], _results={}, refusals={"a": "No"}
    )
    (path := tmp_path / "old.pickle").write_bytes(comparison + pickle.STOP)
    code = f"import sys, {load}; c = {load}.load(open(sys.argv[1], 'rb')); print(vars(c))"
    done = subprocess.run(
        [sys.executable, "-c", code, path], cwd=ROOT, capture_output=True, text=True
    )
    assert "'refusals': {'a': 'No'}, 'errors': {}" in done.stdout, done.stderr


def test_a_name_loads_from_a_package_that_is_gone_and_a_module_that_has_lost_it(monkeypatch):
    monkeypatch.setitem(OLD_NAMES, "solvers.gone.away", [("Outcome", "Result")])
    monkeypatch.setitem(OLD_NAMES, "ranking", ["LMNN"])
    monkeypatch.setattr(mr, "ranking", importlib.import_module("marginratio.ranking"))
    monkeypatch.delitem(sys.modules, "marginratio.ranking")
    assert loaded(named("solvers.gone.away", "Outcome")) is mr.Result
    assert loaded(named("ranking", "LMNN")) is estimators.LMNN
    assert sys.modules["marginratio.ranking"].__file__.endswith("ranking.py")


def test_other_names_are_still_missing():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("marginratio.solvers.never")
    with pytest.raises(AttributeError, match="Never"):
        loaded(named("problems.listed", "Never"))


def test_a_dual_that_held_a_factor_gets_its_reference():
    diagonal = old(
        "problems.support.diagonal", "Diagonal", values=np.array([2.0]), rows=[1], shape=(3, 1)
    )
    slots = diagonal.replace(pickle.NEWOBJ, pickle.NEWOBJ + pickle.NONE, 1)[:-1]
    for factor in (np.array([[0.0], [2.0], [0.0]]), slots + pickle.TUPLE2 + pickle.BUILD):
        dual = loaded(old("solvers.dual", "DualAt", terms=(None,), _factor=factor))
        assert type(dual) is mr.solvers.Dual and dual.reference.tolist() == [[0.0, 2.0, 0.0]]


@pytest.mark.parametrize(
    "path", [("solvers.forecast", "Forecast"), ("solvers.working_set.predictor", "PredictedStart")]
)
def test_a_predicted_start_becomes_a_result(path):
    result = mr.solve(mr.problems.lmnn(X, y))
    start = loaded(old(*path, **vars(result), distance=0.1))
    assert type(start) is mr.Result and start.objective == result.objective


def test_an_estimator_gains_the_arguments_that_it_lacked():
    assert loaded(old("estimators.large_margin", "LMNN", n_neighbors=2)).passes == 1
    assert loaded(old("estimators.tuples.supervised", "Supervised", n_iter_=1)).preprocessor is None


def test_the_result_of_a_query_map_becomes_a_result_like_a_new_one(tmp_path):
    objects = pickle.loads((ROOT / "tests/released/0.1.0-retrieval/objects.pickle").read_bytes())
    adapter = next(each for each, _ in objects["fitted"] if getattr(each, "side", "") == "queries")
    adapter.result_.save(tmp_path / "map.npz")
    then = mr.Result.load(tmp_path / "map.npz")
    np.testing.assert_array_equal(then.components, adapter.query_map_)
    now = adapter.set_params(warm_start=True).fit(*CORPUS).result_
    for name in ("rank", "solver", "fingerprint", "status"):
        assert getattr(then, name) == getattr(now, name), name
    assert then.trace.dtype == now.trace.dtype and then.dual.terms == now.dual.terms == ()
