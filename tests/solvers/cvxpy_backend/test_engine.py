"""A mistake in choosing or configuring a cvxpy solver is an error that names it."""

import time

import cvxpy as cp
import pytest

import marginratio as mr
from marginratio.problems.support.clock import timed_by
from marginratio.solvers import Cvxpy
from tests.samples import blobs

X, y = blobs(30, 3)
DIAGONAL = mr.problems.margin_ratio(X, y, diagonal=True)
LINEAR = [name for name in ("HIGHS", "SCIPY") if name in cp.installed_solvers()]


@pytest.mark.parametrize("name", LINEAR)
def test_linear_programming_solvers_agree_with_clarabel(name):
    result = mr.solve(DIAGONAL, Cvxpy(name), tol=1e-6)
    assert result.status == "optimal"
    expected = mr.solve(DIAGONAL, "clarabel", tol=1e-7).objective
    assert result.objective == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    "solver",
    [*map(Cvxpy, LINEAR), Cvxpy("SCIPY", options={"scipy_options": {"method": "highs-ds"}})],
)
def test_linear_programming_solvers_keep_the_time_limit(solver):
    with pytest.warns(mr.ConvergenceWarning):
        assert mr.solve(DIAGONAL, solver, time_limit=1e-4).status == "time_limit"


def share_the_processor(monkeypatch, programs):
    """Make CPU seconds pass as they would among this many busy programs."""
    path = "marginratio.solvers.reports.comparison.cpu_seconds"
    monkeypatch.setattr(path, lambda: time.perf_counter() / programs)


@pytest.mark.parametrize(
    ("name", "working_set"),
    [*((name, False) for name in ("CLARABEL", "SCS", "OSQP", *LINEAR)), ("CLARABEL", True)],
)
def test_a_busy_machine_takes_no_cpu_seconds_from_a_solver(name, working_set, monkeypatch):
    solvers = {"it": Cvxpy(name, working_set=working_set)}
    unlimited = mr.compare(DIAGONAL, solvers, tol=1e-2)["it"]
    share_the_processor(monkeypatch, 1e6)
    busy = mr.compare(DIAGONAL, solvers, tol=1e-2, cpu_time=True, time_limit=1e-4)["it"]
    assert busy.status == unlimited.status == "optimal"
    assert busy.history["iteration"][0] == unlimited.history["iteration"][0]


def test_a_limit_in_cpu_seconds_is_used_up_and_holds():
    endless = Cvxpy("SCS", options={"eps_abs": 0.0, "eps_rel": 0.0, "max_iters": 10**9})
    with timed_by(lambda: time.perf_counter() / 4), pytest.warns(mr.ConvergenceWarning):
        result = mr.solve(DIAGONAL, endless, tol=0, time_limit=0.05)
    assert result.status == "time_limit"
    assert result.timings["total"] >= 0.05


@pytest.mark.parametrize("name", LINEAR)
def test_a_solver_without_the_cone_is_refused(name):
    with pytest.raises(ValueError, match=f"{name} lacks a cone.*diagonal=True"):
        mr.solve(mr.problems.margin_ratio(X, y), Cvxpy(name))


@pytest.mark.parametrize("working_set", [False, True])
@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        ("CLARABEL", {"max_itre": 5}, TypeError),
        ("CLARABEL", {"max_iter": -3}, ValueError),
        ("SCS", {"max_itre": 5}, TypeError),
        ("SCS", {"max_iters": -3}, ValueError),
        ("OSQP", {"max_itre": 5}, ValueError),
        ("OSQP", {"max_iter": "many"}, ValueError),
        *[(name, {"max_itre": 5}, ValueError) for name in LINEAR],
    ],
)
def test_a_bad_option_is_named(name, options, error, working_set):
    with pytest.raises(error, match=f"{name} refuses the options .*{next(iter(options))}"):
        mr.solve(DIAGONAL, Cvxpy(name, options=options, working_set=working_set))


def test_good_options_reach_the_solver_and_are_left_as_they_were(capfd):
    options = {"scipy_options": {"method": "highs-ds"}, "verbose": True}
    assert mr.solve(DIAGONAL, Cvxpy("SCIPY", options=options)).status == "optimal"
    assert options == {"scipy_options": {"method": "highs-ds"}, "verbose": True}
    assert capfd.readouterr().out.count("Solver terminated") == 1


def test_a_missing_solver_comes_with_its_install_command(monkeypatch):
    monkeypatch.setattr("marginratio.solvers.cvxpy_backend.engine._installed", lambda: ["CLARABEL"])
    with pytest.raises(ImportError, match="pip install osqp"):
        mr.solve(DIAGONAL, "osqp")
