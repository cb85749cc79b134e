"""What each release saved still opens, and what it offered is still there."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import marginratio as mr
from marginratio.problems.terms.term import Term
from tests.released.record import (
    EVERY_BUILDER,
    WIDE_X,
    X,
    fit,
    flags,
    output,
    signatures,
    transformed,
    y,
)
from tests.samples import assert_agree

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/interface.json"))
# The defaults that were changed on purpose, each with its new value. The changelog has the reasons.
NEW_DEFAULTS = {
    ("marginratio.estimators.SoftLMNN.__init__", "lam"): "None",
    ("marginratio.estimators.SoftLMNN.__init__", "prior"): "'auto'",
    ("marginratio.estimators.SoftLMNNCV.__init__", "lams"): "None",
    ("marginratio.estimators.SoftLMNNCV.__init__", "prior"): "'auto'",
}
pytestmark = [
    pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
]


def saved(release, name):
    if name not in (objects := pickle.loads((release / "objects.pickle").read_bytes())):
        pytest.skip(f"This release had no {name}.")
    return objects[name]


def promised(name):
    """A term's methods are for the solvers: the manual shows only how to build one."""
    *_, owner, member = name.split(".")
    cls = getattr(mr.problems, owner, None)
    return member == "__init__" or not (isinstance(cls, type) and issubclass(cls, Term))


def test_every_signature_takes_the_same_calls(release):
    then, now = json.loads((release / "interface.json").read_text()), signatures()
    for name in (name for name in then if name.startswith("marginratio.") and promised(name)):
        for parameter in then[name]:
            parameter[2] = NEW_DEFAULTS.get((name, parameter[0]), parameter[2])
        kept = [parameter for parameter in now[name] if parameter in then[name]]
        assert kept == then[name], name
        for place, (parameter, kind, default) in enumerate(now[name]):
            if [parameter, kind, default] not in kept and not kind.startswith("VAR"):
                assert default is not None, (name, parameter)
                assert kind == "KEYWORD_ONLY" or place >= len(kept), (name, parameter)


def test_every_flag_keeps_its_default_and_choices(release):
    then, now = json.loads((release / "interface.json").read_text()), flags()
    for name in (name for name in then if " " in name):
        assert now[name][0] == then[name][0], name
        assert set(now[name][1]) >= set(then[name][1]), name


def test_problems_and_results_open_whole_and_still_certify(release):
    for name, (problem, pickled) in saved(release, "solved").items():
        loaded = mr.Result.load(release / f"{name}.npz")
        np.testing.assert_array_equal(loaded.metric, pickled.metric)
        np.testing.assert_array_equal(loaded.history, pickled.history)
        rebuilt = EVERY_BUILDER[name](problem.X, y, diagonal=problem.diagonal)
        assert rebuilt.parameters.keys() >= problem.parameters.keys()
        for each, result in ((problem, pickled), (rebuilt, loaded)):
            objective, _, gap = mr.certify(each, result.metric, result.dual)
            assert objective == pytest.approx(result.objective, rel=1e-9), name
            assert gap <= 1e-4, name
            again = mr.solve(each, warm_start=result)
            assert again.fingerprint == result.fingerprint, name
            assert_agree([again, result], 1e-4)


def test_estimators_give_the_same_output_and_fit_again(release):
    for estimator, expected in saved(release, "fitted"):
        np.testing.assert_allclose(output(estimator), expected, rtol=1e-10, atol=1e-12)
        assert repr(clone(estimator)) == repr(estimator)
        assert output(fit(estimator)).shape == expected.shape


def test_the_smaller_objects_open(release):
    Z = saved(release, "fitted")[-1][1]
    assert saved(release, "distance")(X[0], X[1]) == pytest.approx(np.linalg.norm(Z[0] - Z[1]))
    assert saved(release, "comparison").to_frame()["status"].tolist() == [
        *("optimal", "optimal", "refused")
    ]
    assert saved(release, "certificate").gap <= 1e-6
    assert saved(release, "diagnostics").diameter > saved(release, "diagnostics").margin


def test_files_of_maps_give_the_same_vectors(release):
    for side, by_role in saved(release, "maps").items():
        for role, expected in by_role.items():
            found = transformed(release / f"maps-{side}.npz", role)
            np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


def test_a_wide_estimator_gives_the_same_output(release):
    estimator, expected = saved(release, "wide")
    np.testing.assert_allclose(estimator.transform(WIDE_X), expected, rtol=1e-10, atol=1e-12)


def test_a_restricted_problem_and_a_profile_open(release):
    whole = saved(release, "solved")["diameter-point"][1]
    assert mr.solve(saved(release, "restricted")).objective == pytest.approx(whole.objective, 1e-4)
    assert set(saved(release, "profile").to_frame()["status"]) == {"optimal"}
