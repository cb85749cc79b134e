"""An estimator's limits, log and estimate cover its builder."""

import itertools

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import marginratio as mr
from marginratio import advice
from marginratio.estimators import LMNN, MarginRatioCV, SoftLMNN, learner
from marginratio.problems.builders import budget
from marginratio.problems.builders.budget import Budget, within
from marginratio.problems.support.workers import OutOfTime
from marginratio.solvers.driver import log
from tests.samples import blobs

X, y = blobs(1500, 4, separation=1.5)
PAIRS = np.arange(40).reshape(20, 2)
BUILDERS = {
    "lmnn": (lambda: mr.problems.lmnn(X, y), []),
    "soft_lmnn": (lambda: mr.problems.soft_lmnn(X, y), ["beta"]),
    "itml": (lambda: mr.problems.itml(X, PAIRS, np.equal(*y[PAIRS.T])), ["bounds"]),
    "transfer": (lambda: mr.problems.transfer(X, y), ["margins", "lam"]),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_a_builder_that_is_out_of_time_uses_a_sample_and_says_so(name):
    build, estimated = BUILDERS[name]
    with pytest.warns(mr.DataWarning, match="too little time"), within(Budget(deadline=-np.inf)):
        rough = build().parameters
    for each in estimated:
        assert rough[each] == pytest.approx(build().parameters[each], rel=0.5)
    if "targets" in rough:
        assert (rough["targets"] >= 0).all()
        assert not np.array_equal(rough["targets"], build().parameters["targets"])


@pytest.mark.parametrize("name", BUILDERS)
def test_ctrl_c_ends_a_builder_between_its_tasks(name):
    def interrupt(step, share):
        if share:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), within(Budget(2, report=interrupt)):
        BUILDERS[name][0]()


def test_a_scan_that_will_miss_the_deadline_is_given_up_early(monkeypatch):
    monkeypatch.setattr(budget, "clock", itertools.count(1e12).__next__)  # A second for each task
    assert len(list(Budget(deadline=1e12 + 101).map(abs, range(100)))) == 100
    done = []
    with pytest.raises(OutOfTime):
        Budget(deadline=1e12 + 151).run(done.append, range(100))
    assert len(done) == 6


@pytest.mark.parametrize("kind", [SoftLMNN, LMNN])
def test_the_solve_gets_the_time_that_the_builder_leaves(kind, monkeypatch):
    monkeypatch.setattr(learner, "clock", itertools.count(step=1000).__next__)
    with pytest.warns(ConvergenceWarning, match="reached time_limit=600"):
        assert kind(time_limit=600).fit(X, y).result_.status == "time_limit"


def test_verbose_shows_the_builders_progress(capsys, monkeypatch):
    monkeypatch.setattr(log, "_SECONDS_BETWEEN_LINES", -1)
    SoftLMNN(verbose=True).fit(X[:60], y[:60])
    assert capsys.readouterr().err.splitlines()[:4] == [
        "Finding the targets",
        "Finding the targets: 100%",
        "Choosing beta",
        "Choosing beta: 100%",
    ]


@pytest.mark.filterwarnings("error")
def test_a_long_fit_says_so_before_it_builds_anything(monkeypatch):
    monkeypatch.setattr(advice, "_multiplications_per_second", lambda: 1e10)
    points, labels = np.arange(1e6)[:, None], np.arange(10**6) % 2
    # 9 scans of 1e12 pairs, each of 1 + 8 multiplications, take 8,100 s.
    with pytest.raises(mr.DataWarning, match=r"1,000,000 points .* roughly 4\.5 hours"):
        SoftLMNN(passes=2).fit(points, labels)
    # 4 scans a solve, and 1 + 6 * 3 * (2/3)^2 = 9 solves
    with pytest.raises(mr.DataWarning, match=r"roughly 9\.0 hours"):
        MarginRatioCV().fit(points, labels)
    advice.warn_of_long_fit(points.shape, 9, 2, threads=1, time_limit=60)
    advice.warn_of_long_fit(points.shape, 9, 2, threads=8, time_limit=None)
