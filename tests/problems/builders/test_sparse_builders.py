"""sparse_lmnn and sdml, against cvxpy, finite differences and scikit-learn's graphical lasso."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.covariance import graphical_lasso

import marginratio as mr
from marginratio.problems import Problem, sdml, sparse_lmnn
from marginratio.problems.builders.soft_lmnn import _slope_at_zero
from tests.samples import blobs, bundled, random_psd

X, y = bundled("wine", 90, 6)
PAIRS = np.random.default_rng(0).integers(90, size=(80, 2))
SIMILAR = np.equal(*y[PAIRS.T])


def with_noise(X, columns):
    return np.hstack([X, np.random.default_rng(7).normal(size=(len(X), columns))])


@pytest.mark.parametrize("diagonal", [False, True])
def test_sparse_lmnn_has_the_optimum_and_the_zeros_of_a_model_of_its_own(diagonal):
    points, labels = with_noise(X[:24, :2], 2) * [1, 5, 0.2, 1], y[:24]
    problem = sparse_lmnn(points, labels, n_neighbors=2, lam=9.0, diagonal=diagonal)
    M, losses = cp.Variable((4, 4), PSD=True), []
    for i, targets in enumerate(problem.parameters["targets"]):
        steps = points - points[i]
        rho = cp.sum(cp.multiply(steps @ M, steps), axis=1)
        far = np.flatnonzero(labels != labels[i])
        losses += [cp.log_sum_exp(cp.hstack([np.zeros(1), rho[j] - rho[far]])) / 2 for j in targets]
    units = np.outer(*[points.std(axis=0)] * 2)
    objective = cp.sum(losses) + 9 * cp.sum(cp.multiply(units, cp.abs(M)))
    model = cp.Problem(cp.Minimize(objective), [cp.diag(cp.diag(M)) == M] if diagonal else [])
    model.solve("CLARABEL")
    result, kept = mr.solve(problem, tol=1e-7), np.diag(M.value * units) > 1e-5
    assert result.objective == pytest.approx(model.value, rel=1e-6)
    assert 0 < kept.sum() < 4
    np.testing.assert_array_equal(np.diag(result.metric) != 0, kept)


def test_the_targets_are_distinct_random_classmates():
    labels = np.repeat([0, 1, 2], [20, 3, 1])
    first, again, other = (
        sparse_lmnn(X[:24], labels, n_neighbors=4, random_state=seed).parameters["targets"]
        for seed in (0, 0, 1)
    )
    assert [len(set(row) - {-1}) for row in first] == [4] * 20 + [2] * 3 + [0]
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_the_slope_at_zero_is_the_losss_derivative():
    labels, M = np.repeat([0, 1, 2, 3], [50, 36, 3, 1]), random_psd(6)
    loss = sparse_lmnn(X, labels).terms[1]
    value = Problem(X, [loss]).objective
    expected = (value(1e-8 * M) - value(0 * M)) / 1e-8
    assert np.vdot(_slope_at_zero(X, loss.rows), M) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_default_lam_falls_until_a_feature_stays(diagonal):
    usual = 3.3 * np.sqrt(90 * np.log(6))
    assert sparse_lmnn(X, y).parameters["lam"] == pytest.approx(usual)
    weak = blobs(90, 6, separation=0.1)
    with pytest.warns(mr.DataWarning, match="Lower lam"):
        assert not mr.solve(sparse_lmnn(*weak, lam=usual, diagonal=diagonal)).metric.any()
    assert mr.solve(sparse_lmnn(*weak, diagonal=diagonal)).metric.any()


def test_units_and_constant_columns_do_not_change_sparse_lmnn():
    units = np.array([1e-6, 1, 1e5, 3, 1, 1])
    plain = mr.solve(sparse_lmnn(X, y, lam=30), tol=1e-7)
    other = mr.solve(sparse_lmnn(np.c_[(X + 9) * units, np.full(90, 0.1)], y, lam=30), tol=1e-7)
    assert other.objective == pytest.approx(plain.objective, rel=1e-6)
    np.testing.assert_array_equal(np.diag(other.metric) > 0, [*(np.diag(plain.metric) > 0), False])


def scatter():
    steps = X[PAIRS[:, 0]] - X[PAIRS[:, 1]]
    return steps.T * np.where(SIMILAR, 1, -1) @ steps


@pytest.mark.parametrize(
    "prior", [np.eye(6), np.diag(np.arange(1.0, 7)), random_psd(6) + np.eye(6)]
)
def test_sdml_is_the_graphical_lasso(prior):
    problem = sdml(X, PAIRS, SIMILAR, sparsity=0.03, prior=prior)
    S = np.linalg.inv(prior) + problem.parameters["balance"] * scatter()
    # At twice the default balance, S would be singular.
    assert np.linalg.eigvalsh(2 * S - np.linalg.inv(prior))[0] == pytest.approx(0, abs=1e-10)
    expected = graphical_lasso(S, 0.03, tol=1e-10, enet_tol=1e-12)[1]
    metric = mr.solve(problem, tol=1e-8).metric
    np.testing.assert_allclose(metric, expected, atol=1e-3)
    assert 0 < (expected == 0).sum() < 30
    np.testing.assert_array_equal(metric == 0, expected == 0)


def test_sdml_without_an_l1_term_has_a_closed_form():
    S = np.eye(6) + 1e-3 * scatter()
    for options, expected in (
        ({"sparsity": 0}, np.linalg.inv(S)),
        ({"diagonal": True}, np.diag(1 / np.diag(S))),
    ):
        result = mr.solve(sdml(X, PAIRS, SIMILAR, balance=1e-3, **options), tol=1e-8)
        np.testing.assert_allclose(result.metric, expected, atol=1e-4)
    assert sdml(X, PAIRS[SIMILAR], True).parameters["balance"] == 0.5


def test_refusals():
    largest = -1 / np.linalg.eigvalsh(scatter())[0]
    with pytest.raises(ValueError, match=f"must be under {largest:.6g}"):
        sdml(X, PAIRS, SIMILAR, balance=0.5)
    with pytest.raises(ValueError, match="sparsity must"):
        sdml(X, PAIRS, SIMILAR, sparsity=-1)
    with pytest.raises(ValueError, match="lam must be positive"):
        sparse_lmnn(X, y, lam=0)
    with pytest.raises(ValueError, match="No class has two points"):
        sparse_lmnn(X, np.arange(90))
