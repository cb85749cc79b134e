"""Limits, interruptions and failures end in a plain status, with the best result so far."""

import itertools
import pickle
import time
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import marginratio as mr
from marginratio import problems
from marginratio.problems import Hinge
from marginratio.problems.scan.hinge import TileScanner
from marginratio.solvers import ADMM, Cvxpy
from marginratio.solvers.linalg.normal_matrix import NormalMatrix
from tests.samples import blobs, bundled

WINE = problems.margin_ratio(*bundled("wine", 60, 5))
ALL = ["auto", "admm", "ipm", "clarabel", "scs", "admm-published"]


def falling_short(problem, solver, **options):
    with pytest.warns(mr.ConvergenceWarning) as caught:
        result = mr.solve(problem, solver, **options)
    assert [w.filename for w in caught] == [__file__]
    assert result.objective == pytest.approx(problem.objective(result.metric))
    return result


@pytest.mark.parametrize("solver", ALL)
@pytest.mark.parametrize("limit", [0, 5])
def test_iteration_limit(solver, limit):
    result = falling_short(WINE, solver, tol=0, max_iter=limit)
    assert (result.status, result.iterations) == ("iteration_limit", limit)


@pytest.mark.parametrize("solver", ALL)
def test_no_time_at_all(solver):
    assert falling_short(WINE, solver, time_limit=0).status == "time_limit"


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_the_time_limit_cuts_a_scan_short(n_jobs, monkeypatch):
    problem, scanned, scan = problems.margin_ratio(*blobs(6000, 2)), [], TileScanner.scan
    for module in ("problems.support.workers", "solvers.driver.monitor"):
        monkeypatch.setattr(f"marginratio.{module}.clock", lambda: 100.0 * len(scanned))
    monkeypatch.setattr(TileScanner, "scan", lambda *args: scanned.append(1) or scan(*args))
    with pytest.warns(mr.ConvergenceWarning, match="time_limit"):
        result = mr.solve(problem, time_limit=10, n_jobs=n_jobs)
    assert len(result.history) == 0
    assert (result.rank, result.objective, result.gap) == (2, np.inf, np.inf)
    assert "no full scan" in result.message


@pytest.mark.parametrize(("n", "limit"), [(20_000, 16), (1000, 2)])
def test_a_solve_uses_its_time_though_a_scan_may_not_fit(n, limit, monkeypatch):
    """Each scan takes a second, thinned or not, which the solver cannot know."""
    scans, scan = [], Hinge.scan
    for module in ("problems.support.workers", "solvers.driver.monitor"):
        monkeypatch.setattr(f"marginratio.{module}.clock", lambda: float(len(scans)))
    monkeypatch.setattr("marginratio.solvers.models.working_set.clock", lambda: float(len(scans)))
    monkeypatch.setattr(Hinge, "scan", lambda *args: (scan(*args), scans.append(1))[0])
    with warnings.catch_warnings(action="ignore"):
        result = mr.solve(problems.lmnn(*blobs(n, 3, separation=3)), tol=1e-9, time_limit=limit)
    assert result.status == "optimal" or len(scans) > limit


def test_a_callers_solver_that_overruns_and_yields_nothing():
    def run(problem, options):
        time.sleep(options.time_limit + 0.05)
        return []

    with pytest.warns(mr.ConvergenceWarning, match="time_limit"):
        result = mr.solve(WINE, SimpleNamespace(name="slow", run=run), time_limit=0.2)
    assert (result.status, result.rank) == ("time_limit", 5)


@pytest.mark.parametrize("solver", ["auto", "admm", "clarabel"])
def test_an_impossible_tolerance_ends_inaccurate(solver):
    result = falling_short(WINE, solver, tol=1e-17)
    assert result.status == "inaccurate"
    assert result.gap < 1e-8
    assert len(result.history) < 40


@pytest.mark.parametrize(
    ("shape", "solver", "advice"),
    [
        ((20_000, 16), "clarabel", '"auto"'),
        ((20_000, 16), "admm-published", '"admm"'),
        ((20_000, 16), ADMM(working_set=False), "working set"),
        ((900, 800), "ipm", '"auto"'),
    ],
)
def test_too_large_is_refused_with_the_estimate_and_advice(shape, solver, advice, monkeypatch):
    monkeypatch.setattr("marginratio.problems.support.memory.usable_memory", lambda: 32e9)
    with pytest.raises(mr.TooLargeError, match=rf"needs about [\d,.]+ GB.*{advice}"):
        mr.solve(problems.margin_ratio(*blobs(*shape)), solver)


def fail_at_call(monkeypatch, owner, name, number, error):
    calls, original = itertools.count(1), getattr(owner, name)

    def failing(*args, **options):
        if next(calls) >= number:
            raise error
        return original(*args, **options)

    monkeypatch.setattr(owner, name, failing)


@pytest.mark.parametrize("solver", ["admm", "ipm"])
def test_ctrl_c_keeps_the_work(solver, monkeypatch):
    fail_at_call(monkeypatch, TileScanner, "scan", 4, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        mr.solve(WINE, solver, tol=1e-9)
    monkeypatch.undo()
    result = pickle.loads(pickle.dumps(caught.value)).result
    assert isinstance(caught.value, mr.Interrupted)
    assert result.status == "stopped"
    assert 0 < result.lower_bound < result.objective < WINE.objective(np.zeros((5, 5)))
    assert mr.solve(WINE, warm_start=result).status == "optimal"


@pytest.mark.parametrize("solver", ["admm", "ipm"])
def test_a_lapack_failure_is_a_status(solver, monkeypatch):
    fail_at_call(monkeypatch, NormalMatrix, "factor", 2, np.linalg.LinAlgError("no convergence"))
    result = falling_short(WINE, solver)
    assert result.status == "inaccurate"
    assert "no convergence" in result.message


def test_a_cvxpy_failure_is_a_status(monkeypatch):
    import cvxpy as cp

    chain = cp.reductions.solvers.solving_chain.SolvingChain
    fail_at_call(monkeypatch, chain, "solve_via_data", 1, cp.SolverError("it broke"))
    assert "it broke" in falling_short(WINE, "clarabel").message


def test_an_unknown_cvxpy_solver_is_named():
    with pytest.raises(ValueError, match=r"'NOPE'.*'CLARABEL'"):
        mr.solve(WINE, Cvxpy("nope"))
