"""The gap by iteration, which `trace=True` adds to the history when there is no working set."""

import numpy as np
import pytest

import marginratio as mr
from marginratio.problems.support.clock import clock
from marginratio.solvers.driver import monitor
from marginratio.solvers.models.assembly import Assembly
from tests.samples import BUILDERS, blobs

WHOLE = [mr.solvers.InteriorPoint(working_set=False), mr.solvers.ADMM(working_set=False)]


@pytest.mark.parametrize("name", ["diameter", "lmml"])
@pytest.mark.parametrize("solver", WHOLE, ids=lambda solver: solver.name)
def test_the_curve_closes_on_the_optimum_and_leaves_the_solve_alone(solver, name):
    problem, rounds = BUILDERS[name](*blobs()), []
    plain = mr.solve(problem, solver, tol=1e-7)
    traced = mr.solve(problem, solver, tol=1e-7, trace=True, callback=lambda r, _: rounds.append(r))
    np.testing.assert_array_equal(traced.metric, plain.metric)
    assert [record["round"] for record in rounds] == plain.history["round"].tolist()

    history, optimum = traced.history, mr.solve(problem, "clarabel", tol=1e-7)
    steps = np.diff(history["iteration"], prepend=0)
    assert 1 <= steps.min() <= steps.max() <= (1 if solver.name == "ipm" else 20)
    assert history[-1]["gap"] == traced.gap
    assert len(np.unique(history["gap"])) >= len(plain.history) + 2
    assert (np.diff(history["gap"]) <= 0).all() and (np.diff(history["time"]) > 0).all()
    assert history["lower_bound"].max() <= optimum.objective
    assert history["objective"].min() >= optimum.lower_bound


def test_the_curve_is_in_no_timing_and_no_time_limit(monkeypatch):
    interval, hours = Assembly.interval, []

    def taking_an_hour(*arguments):
        hours.append(3600)
        return interval(*arguments)

    monkeypatch.setattr(Assembly, "interval", taking_an_hour)
    monkeypatch.setattr(monitor, "clock", lambda: clock() + sum(hours))
    result = mr.solve(BUILDERS["diameter"](*blobs()), WHOLE[0], trace=True, time_limit=600)
    assert result.status == "optimal" and len(hours) == result.iterations
    assert 0 < result.timings["solve"] < result.timings["total"] < 600
    assert result.history["time"].max() <= result.timings["total"]
