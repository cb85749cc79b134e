"""What `solve` reports and accepts: results, warm starts, logs, traces and callers' solvers."""

import logging
import pickle

import numpy as np
import pytest

import marginratio as mr
from marginratio import problems
from marginratio.solvers import ADMM
from tests.samples import BUILDERS, assert_agree, blobs, bundled

IRIS = problems.margin_ratio(*bundled("iris"))
NATIVE = ["admm", "ipm"]


@pytest.mark.parametrize("solver", NATIVE)
def test_result_fields(solver):
    X, y = bundled("wine")
    result = pickle.loads(pickle.dumps(mr.solve(problems.lmnn(X, y), solver, tol=1e-6)))
    L, history = result.components, result.history
    assert 0 < result.rank == np.linalg.matrix_rank(L) < 13
    assert not L[result.rank :].any()
    np.testing.assert_allclose(L.T @ L, result.metric, atol=1e-12)
    assert (np.diff((X @ L.T).var(axis=0)) <= 0).all()
    assert result.gap == (result.objective - result.lower_bound) / result.objective
    assert (np.diff(history["objective"]) <= 0).all()
    assert (np.diff(history["lower_bound"]) >= 0).all()
    assert (history["gap"][-1], history["iteration"][-1]) == (result.gap, result.iterations)
    assert list(result.timings) == ["compile", "setup", "scan", "solve", "certify", "total"]


def test_components_have_fixed_signs():
    first, second = (mr.solve(IRIS, solver, tol=1e-8).components for solver in NATIVE)
    np.testing.assert_allclose(first, second, atol=1e-3)


@pytest.mark.parametrize("solver", NATIVE)
@pytest.mark.parametrize("name", BUILDERS)
def test_a_warm_start_from_the_optimum_stops_at_its_first_check(name, solver):
    problem = BUILDERS[name](*blobs(60))
    again = mr.solve(problem, solver, warm_start=mr.solve(problem, solver, tol=5e-5))
    assert (again.status, again.iterations, len(again.history)) == ("optimal", 0, 1)


@pytest.mark.parametrize("start", [np.zeros((4, 4)), np.eye(4) * 1e6, np.diag([1e-6, 0, 0, 0])])
@pytest.mark.parametrize("solver", NATIVE)
def test_a_poor_warm_start_still_ends_at_the_optimum(solver, start):
    assert_agree([mr.solve(IRIS, solver, warm_start=start), mr.solve(IRIS)], 1e-4)


def test_a_path_gives_the_cold_optima_in_fewer_iterations():
    path = [problems.margin_ratio(*bundled("wine"), c=c) for c in np.geomspace(10, 100, 6)]
    warm, cold = mr.solve_path(path), [mr.solve(problem) for problem in path]
    for pair in zip(warm, cold, strict=True):
        assert_agree(pair, 1e-4)
    assert sum(r.iterations for r in warm) < sum(r.iterations for r in cold)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("values", [np.geomspace(0.3, 3, 6), [3, 1e-3, 1, 1, 200, 0.1]])
@pytest.mark.parametrize(
    "build",
    [
        lambda X, y, value, **more: problems.margin_ratio(X, y, c=30 * value, tail=0.1, **more),
        lambda X, y, value, **more: problems.lmnn(X, y, loss_weight=value, **more),
        lambda X, y, value, **more: problems.transfer(X, y, lam=value, **more),
    ],
)
@pytest.mark.filterwarnings("ignore::marginratio.DataWarning")
def test_a_steady_or_erratic_path_gives_plain_results_at_the_optima(build, values, diagonal):
    path = [build(*bundled("iris", 45), value, diagonal=diagonal) for value in values]
    for problem, result in zip(path, mr.solve_path(path), strict=True):
        assert type(result) is mr.Result
        assert_agree([result, mr.solve(problem)], 1e-4)


def test_a_path_may_change_its_rows_and_its_kind_of_problem():
    X, y = bundled("iris")
    path = [
        problems.margin_ratio(X[::2], y[::2], c=10),
        problems.margin_ratio(X, y, c=12),
        problems.margin_ratio(X[::-1], y[::-1], c=14),
        problems.lmnn(X, y, loss_weight=2),
        problems.lmnn(X, y, loss_weight=3, diagonal=True),
        problems.lmml(X, y, loss_weight=4),
    ]
    for problem, result in zip(path, mr.solve_path(path), strict=True):
        assert_agree([result, mr.solve(problem)], 1e-4)


def test_a_steady_path_takes_under_half_the_rounds():
    path = [problems.margin_ratio(*bundled("wine"), c=c) for c in np.geomspace(30, 300, 10)]
    warm, cold = mr.solve_path(path), [mr.solve(problem) for problem in path]
    assert sum(len(r.history) for r in warm) <= sum(len(r.history) for r in cold) / 2


@pytest.mark.parametrize("solver", NATIVE)
def test_same_bits_with_or_without_a_trace_and_no_global_randomness(solver):
    state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    plain, traced = mr.solve(IRIS, solver), mr.solve(IRIS, solver, trace=True)
    np.testing.assert_array_equal(plain.metric, traced.metric)
    assert len(plain.trace) == 0
    np.testing.assert_array_equal(traced.trace["iteration"], np.arange(traced.iterations) + 1)
    assert (traced.trace["parameter"] > 0).all()
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002


def test_each_admm_setting_does_what_it_says_and_keeps_the_optimum():
    problem = problems.margin_ratio(*bundled("iris", 30))

    def run(**settings):
        return mr.solve(problem, ADMM(working_set=False, **settings), trace=True)

    usual, firm, fixed = run(), run(penalty=5), run(adaptive=False)
    plain, unrelaxed = run(acceleration=0), run(acceleration=0, relaxation=0.5)
    assert_agree([usual, firm, fixed, plain, unrelaxed], 1e-4)
    assert firm.trace["parameter"][0] == pytest.approx(5 * usual.trace["parameter"][0])
    first_rounds = (each.trace[each.trace["round"] == 1]["parameter"] for each in (fixed, usual))
    assert [np.ptp(penalties) > 0 for penalties in first_rounds] == [False, True]
    assert usual.iterations < plain.iterations < unrelaxed.iterations


def test_a_callback_sees_each_round_and_can_stop_without_a_warning():
    seen = []

    def callback(record, metric):
        seen.append(record["round"])
        assert IRIS.objective(metric) == pytest.approx(record["objective"])
        return record["round"] == 2

    assert mr.solve(IRIS, tol=1e-9, callback=callback).status == "stopped"
    assert seen == [1, 2]


def test_the_log(capsys, caplog):
    with caplog.at_level(logging.INFO, "marginratio"):
        result = mr.solve(IRIS)
    assert capsys.readouterr() == ("", "")
    assert len(caplog.messages) == len(result.history) + 3
    mr.solve(IRIS, verbose=True)
    out, err = capsys.readouterr()
    assert out == ""
    assert f"{result.objective:.8e}" in err
    assert err.endswith(result.message + "\n")


class Replay:
    name = "replay"

    def __init__(self, *candidates):
        self.candidates = candidates

    def run(self, problem, options):
        yield from self.candidates


def test_a_callers_solver_is_judged_by_the_certificate():
    problem = problems.margin_ratio([[0], [1], [3]], list("aab"), c=1)
    # At m = 2/9 the outer pair sets the diameter, and the two between-class pairs balance it.
    exact = ([[2 / 9]], [[0, 1, 0], [5 / 9, 1]])
    result = mr.solve(problem, Replay(([[1.0]], None), exact, "never asked for"))
    assert (result.status, result.solver, result.iterations) == ("optimal", "replay", 2)
    with pytest.warns(mr.ConvergenceWarning):
        result = mr.solve(problem, Replay((exact[0], None)))
    assert (result.status, result.lower_bound) == ("inaccurate", 0)
