"""Soft LMNN at the sizes that take the sampled and float32 routes, and its ways of stopping."""

import pickle

import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

import marginratio as mr
from marginratio.problems import soft_lmnn
from marginratio.solvers.models.triangular import TriangularChart
from tests.samples import blobs, bundled, random_psd

LARGE = soft_lmnn(*blobs(800, 130, classes=8, separation=0.25))
PRIOR = LARGE.terms[0].prior
SMALL = blobs(60, 4)


@pytest.fixture(scope="module")
def solved():
    return mr.solve(LARGE)


def test_the_sampled_solve_is_certified_against_every_impostor(solved):
    again = mr.certify(LARGE, solved.metric, solved.dual)
    assert again[:2] == pytest.approx((solved.objective, solved.lower_bound), rel=1e-9)
    assert again.gap <= 1e-4
    assert solved.history["rows"].max() < LARGE.terms[1].row_count / 5
    finer = mr.solve(LARGE, tol=1e-9, warm_start=solved)
    assert solved.lower_bound <= finer.lower_bound <= finer.objective <= solved.objective


def test_threads_and_a_cluster_change_nothing(solved):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **options) as cluster,
        Client(cluster) as client,
    ):
        remote = mr.solve(LARGE, executor=client)
    for other in (remote, mr.solve(LARGE, n_jobs=3)):
        assert other.iterations == solved.iterations
        np.testing.assert_allclose(other.metric, solved.metric, atol=1e-12 * solved.metric.max())


def test_a_warm_start_at_the_optimum_takes_almost_no_steps(solved):
    assert mr.solve(LARGE, warm_start=solved).iterations <= 2


@pytest.mark.filterwarnings("ignore::marginratio.ConvergenceWarning")
def test_limits_return_a_useful_metric_with_its_true_objective(solved):
    cold = LARGE.objective(PRIOR)
    for limit in ({"max_iter": 0}, {"time_limit": 0}):
        result = mr.solve(LARGE, **limit)
        np.testing.assert_allclose(result.metric, PRIOR, atol=1e-12 * PRIOR.max())
    early = mr.solve(LARGE, max_iter=5)
    assert (early.status, early.iterations) == ("iteration_limit", 5)
    assert early.objective == pytest.approx(LARGE.objective(early.metric))
    assert early.objective - solved.objective < (cold - solved.objective) / 5


def test_ctrl_c_keeps_the_steps_of_an_unfinished_round(monkeypatch):
    evaluate, calls = TriangularChart.evaluate, iter(range(4))

    def interrupted(chart, x):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return evaluate(chart, x)

    monkeypatch.setattr(TriangularChart, "evaluate", interrupted)
    with pytest.raises(mr.Interrupted) as caught:
        mr.solve(LARGE)
    assert LARGE.objective(caught.value.result.metric) < LARGE.objective(PRIOR)


def test_a_callback_sees_true_objectives_from_the_first_round():
    seen = []
    result = mr.solve(LARGE, callback=lambda line, M: seen.append((line["objective"], M)) or True)
    ((objective, metric),) = seen
    assert result.status == "stopped"
    assert objective == pytest.approx(LARGE.objective(metric))


@pytest.mark.parametrize("prior", [None, random_psd(90) + np.eye(90)], ids=["identity", "dense"])
def test_with_more_features_than_points_the_rest_keeps_the_prior(prior):
    X, y = blobs(24, 90, separation=0.3)
    problem = soft_lmnn(X, y, prior=prior)
    result = mr.solve(problem, tol=1e-7)
    assert mr.certify(problem, result.metric, result.dual).gap <= 1e-6
    unused = np.linalg.svd(X - X[0])[2][23:].T
    change = np.linalg.inv(result.metric) - np.linalg.inv(problem.terms[0].prior)
    assert np.abs(change @ unused).max() < 1e-8 * np.abs(change).max()


def test_a_wide_diagonal_optimum_is_flat_in_every_weight():
    problem = soft_lmnn(*blobs(40, 70, separation=0.3), diagonal=True)
    result = mr.solve(problem, tol=1e-9)
    assert mr.certify(problem, result.metric, result.dual).gap <= 1e-8
    for way in np.random.default_rng(0).normal(size=(4, 70)):
        after, before = (problem.objective(result.metric * (1 + s * way)) for s in (1e-2, -1e-2))
        assert min(after, before) > result.objective


def test_scale_order_names_and_constant_columns_do_not_change_the_optimum():
    X, y = SMALL
    plain, order = mr.solve(soft_lmnn(X, y), tol=1e-8), np.random.default_rng(0).permutation(60)
    changed = np.column_stack([1e-7 * X[order] + 1e-3, np.full(60, 5.0)])
    problem = soft_lmnn(changed, np.array(["z", "b", "a"])[y[order]])
    result = mr.solve(problem, tol=1e-8)
    assert result.objective == pytest.approx(plain.objective, rel=1e-5)
    assert result.metric[4, 4] == pytest.approx(problem.parameters["beta"])
    assert mr.certify(problem, result.metric, result.dual).gap <= 1e-7


def test_coinciding_points_keep_the_prior():
    result = mr.solve(soft_lmnn(np.ones((6, 2)), [0, 0, 0, 1, 1, 1]))
    assert result.objective == pytest.approx(6 * np.log(4))
    np.testing.assert_allclose(result.metric, np.eye(2), atol=1e-12)


def test_a_path_saving_and_pickling(tmp_path):
    path = [pickle.loads(pickle.dumps(soft_lmnn(*SMALL, lam=lam))) for lam in (8, 4, 2, 1)]
    results, cold = mr.solve_path(path, tol=1e-7), [mr.solve(each, tol=1e-7) for each in path]
    assert [r.objective for r in results] == pytest.approx([r.objective for r in cold], rel=2e-7)
    assert sum(r.iterations for r in results) < sum(r.iterations for r in cold)
    results[-1].save(tmp_path / "soft.npz")
    loaded = mr.Result.load(tmp_path / "soft.npz")
    assert mr.certify(path[-1], loaded.metric, loaded.dual).gap <= 1e-7


@pytest.mark.filterwarnings("ignore::marginratio.ConvergenceWarning", "error::RuntimeWarning")
def test_a_softmax_that_falls_forever_gives_a_valid_interval_and_no_overflow_warning():
    # With more features than points, classes can be parted without limit at no cost in the pull.
    pull, hinge = mr.problems.lmnn(*blobs(12, 30)).terms
    problem = mr.Problem(blobs(12, 30)[0], [pull, mr.problems.Softmax(hinge.rows)])
    result = mr.solve(problem)
    assert np.isfinite(result.metric).all()
    assert result.lower_bound <= problem.objective(result.metric) < problem.objective(np.eye(30))


@pytest.mark.parametrize("cell", [(0, 0), (7, 3), (100, 10)])
def test_a_wild_cell_costs_few_more_iterations(cell):
    X, y = bundled("breast_cancer")
    usual = mr.solve(mr.problems.soft_lmnn(X, y)).iterations
    X[cell] = -999
    assert mr.solve(mr.problems.soft_lmnn(X, y), max_iter=15 * usual).status == "optimal"


@pytest.mark.parametrize("diagonal", [False, True], ids=["full", "diagonal"])
def test_a_column_that_parts_distant_groups_keeps_its_prior(diagonal):
    X, y = blobs(2200, 3, separation=0.5)
    parted = np.column_stack([X, 1000.0 * (np.arange(2200) % 2)])
    problem = soft_lmnn(parted, y, lam=0.01, beta=0.002, diagonal=diagonal)
    result = mr.solve(problem, max_iter=60)
    assert result.status == "optimal"
    # No pair across the groups counts, so the loss is the sum of theirs and ignores the column.
    assert result.metric[3, 3] == pytest.approx(0.002, rel=0.1)
    L = np.linalg.cholesky(result.metric[:3, :3])
    total = 0.01 * (np.trace(L @ L.T) / 0.002 - np.log(np.linalg.det(L @ L.T / 0.002)) - 3)
    targets = problem.parameters["targets"] // 2
    for group in (slice(0, None, 2), slice(1, None, 2)):
        rho = cdist(X[group] @ L, X[group] @ L, "sqeuclidean")
        log_sums = logsumexp(-rho, b=y[group, None] != y[group], axis=1, keepdims=True)
        near = np.take_along_axis(rho, targets[group], axis=1)
        total += np.logaddexp(0, near + log_sums).mean(axis=1).sum()
    assert result.objective == pytest.approx(total, rel=1e-5)


@pytest.mark.filterwarnings("ignore::marginratio.ConvergenceWarning")
@pytest.mark.parametrize("interrupt", [False, True])
def test_a_step_that_only_harms_is_never_returned(monkeypatch, interrupt):
    def press(*_):
        raise KeyboardInterrupt

    factor = TriangularChart.variable
    monkeypatch.setattr(TriangularChart, "variable", lambda *given: 1e4 * factor(*given))
    if interrupt:
        monkeypatch.setattr("marginratio.solvers.driver.loop._downhill", press)
    try:
        result = mr.solve(LARGE, max_iter=2)
    except mr.Interrupted as caught:
        result = caught.result
    np.testing.assert_allclose(result.metric, PRIOR, atol=1e-12 * PRIOR.max())


@pytest.mark.parametrize("fill", [1e7, 2147483647])
def test_a_fill_value_that_spoils_the_bound_is_named(fill):
    X, y = bundled("wine")
    X[::10, 4] = fill
    with pytest.warns(mr.ConvergenceWarning, match="column 4 of X"):
        assert "column 4 of X" in mr.solve(soft_lmnn(X, y)).message
