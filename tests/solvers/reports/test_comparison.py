"""`compare` and its table."""

import dataclasses
import pickle
import time

import numpy as np
import pytest

import marginratio as mr
from marginratio.solvers.driver.monitor import Monitor
from marginratio.solvers.reports import comparison


@pytest.fixture(scope="module")
def problem():
    # rho is m, 4m and 9m, so f = 9m + max(2 - 4m, 0) + max(2 - 9m, 0).
    # Its least value, at m = 2/9, is 28/9.
    return mr.problems.margin_ratio([[0.0], [1.0], [3.0]], [0, 0, 1], c=1)


@pytest.fixture(scope="module")
def result(problem):
    return mr.solve(problem)


def timed(result, seconds, status="optimal"):
    return dataclasses.replace(result, timings={"total": seconds}, status=mr.Status(status))


def test_solvers_reach_the_optimum_and_a_refusal_is_a_row(problem):
    table = mr.compare(problem, ["admm", "osqp", "ipm", "clarabel"])
    assert list(table) == ["admm", "ipm", "clarabel"]
    assert [r.objective for r in table.values()] == pytest.approx([28 / 9] * 3, rel=1e-4)
    assert "diagonal" in table.refusals["osqp"]
    assert table.to_frame()["status"].to_dict() == {
        "admm": "optimal",
        "osqp": "refused",
        "ipm": "optimal",
        "clarabel": "optimal",
    }
    assert str(table).splitlines()[2].split() == ["osqp", "refused"]
    assert "osqp" not in table
    with pytest.raises(KeyError, match="refused"):
        table["osqp"]


def test_labels_are_the_callers_or_numbered(problem):
    assert list(mr.compare(problem, {"mine": mr.solvers.ADMM(), 2: "ipm"})) == ["mine", "2"]
    assert list(mr.compare(problem, ["ipm", "IPM", "ipm"])) == ["ipm", "ipm (2)", "ipm (3)"]


@pytest.mark.parametrize(
    ("solvers", "options", "cause"),
    [
        ([], {}, "empty"),
        (["admm", "simplex"], {}, "Unknown solver"),
        (["admm"], {"tol": -1}, "tol"),
        (["admm"], {"repeats": 0}, "repeats"),
    ],
)
def test_the_callers_errors_are_not_refusals(problem, solvers, options, cause):
    with pytest.raises(ValueError, match=cause):
        mr.compare(problem, solvers, **options)


def test_falling_short_is_a_status_and_no_warning(problem, recwarn):
    assert mr.compare(problem, ["admm"], tol=0, max_iter=0)["admm"].status == "iteration_limit"
    assert not recwarn.list


def test_only_optimal_solvers_have_a_slowdown(result):
    runs = {"a": timed(result, 6.0), "b": timed(result, 2.0), "c": timed(result, 1.0, "inaccurate")}
    slowdown = comparison.Comparison(runs).to_frame()["slowdown"]
    np.testing.assert_array_equal(slowdown, [3.0, 1.0, np.nan])


def test_repeats_keep_the_fastest_optimal_run_and_every_time(problem, result, monkeypatch):
    warm_up = timed(result, 0.1)
    runs = [warm_up, timed(result, 3.0), timed(result, 1.0, "time_limit"), timed(result, 2.0)]
    monkeypatch.setattr(comparison, "solve_quietly", lambda *_, **__: runs.pop(0))
    table = mr.compare(problem, ["admm"], repeats=3)
    assert table["admm"].timings["total"] == 2.0
    for each in (table, pickle.loads(pickle.dumps(table))):
        frame = each.to_frame(repeats=True)
        assert frame["seconds"].to_dict() == {("admm", 0): 3.0, ("admm", 1): 1.0, ("admm", 2): 2.0}
        assert frame["status"].tolist() == ["optimal", "time_limit", "optimal"]


def test_ctrl_c_while_warming_up_does_not_pass_off_the_toy_result(problem, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Monitor, "_end_round", interrupt)
    with pytest.raises(KeyboardInterrupt) as raised:
        mr.compare(problem, ["admm"])
    assert not isinstance(raised.value, mr.Interrupted)


class Own:
    name = "own"

    def __init__(self, candidates):
        self.candidates = candidates

    def run(self, problem, options):
        yield from self.candidates()


def test_a_solver_without_multipliers_is_judged_by_the_best_bound(problem):
    # At m = 0.23 the objective is 2.07 + 1.08.
    solvers = {name: Own(lambda m=m: [([[m]], None)]) for name, m in (("at", 2 / 9), ("off", 0.23))}
    table = mr.compare(problem, solvers | {"ipm": "ipm"}, tol=1e-9)
    frame = table.to_frame()
    assert frame["gap"].tolist()[:2] == [1, 1]
    assert frame["best_gap"].tolist() == pytest.approx([0, 1 - 28 / 9 / 3.15, 0], abs=1e-8)
    timings = table["ipm"].timings
    assert frame.loc["ipm", ["inner", "scan"]].tolist() == [timings["solve"], timings["scan"]]
    assert str(table).splitlines()[2].split()[-3] == "1.2e-02"


def test_an_exception_in_a_callers_solver_is_an_error_with_its_traceback(problem):
    def misshapen():
        return np.ones(2) + np.ones(3)

    def too_large():
        raise mr.TooLargeError("no room")

    solvers = {"a": Own(misshapen), "b": Own(lambda: 1 / 0), "c": Own(too_large), "d": "ipm"}
    table = mr.compare(problem, solvers)
    assert table.to_frame()["status"].tolist() == ["error", "error", "refused", "optimal"]
    assert (list(table), table.refusals) == (["d"], {"c": "no room"})
    assert "in misshapen" in table.errors["a"] and table.errors["a"] in str(table)
    with pytest.raises(KeyError, match="b failed: ZeroDivisionError"):
        table["b"]


def test_cpu_time_counts_work_and_not_waiting(problem, result):
    class Dawdling:
        name = "dawdling"

        def run(self, problem, options):
            time.sleep(0.3)
            end = time.process_time() + 0.05
            while time.process_time() < end:
                pass
            yield result.metric, result.dual

    began = time.process_time()
    cpu = mr.profile({"a": problem}, [Dawdling()], cpu_time=True)["a"]["dawdling"]
    assert 0.05 <= cpu.timings["solve"] <= cpu.timings["total"] <= time.process_time() - began
    assert mr.compare(problem, [Dawdling()])["dawdling"].timings["solve"] >= 0.35
