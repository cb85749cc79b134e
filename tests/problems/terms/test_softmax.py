"""The softmax scan and `soft_lmnn`, against the definition written out."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from marginratio import solve
from marginratio.problems import AllPairs, Impostors, Problem, Softmax, soft_lmnn
from marginratio.problems.rows.distances import distances
from marginratio.problems.support.workers import Workers
from tests.samples import blobs, random_psd, squared_distances


def written_out(rho, y, targets, margin=0.0, weights=1.0):
    log_sums = logsumexp(-rho, b=y[:, None] != y, axis=1)
    losses = np.logaddexp(0, margin + np.take_along_axis(rho, targets, 1) + log_sums[:, None])
    present = targets >= 0
    return (weights * (losses * present).sum(axis=1) / np.maximum(present.sum(axis=1), 1)).sum()


def uneven(n):
    """Return points with a class of one and a class of two, and a softmax with a margin."""
    X, y = blobs(n, 4)
    y[[0, 1, 2]] = 3, 4, 4
    return (
        X,
        y,
        Softmax(Impostors(y, soft_lmnn(X, y, n_neighbors=3).parameters["targets"], margin=0.5)),
    )


def test_three_points_by_hand():
    problem = soft_lmnn([[0], [1], [3]], ["a", "a", "b"], lam=3.0, beta=1.0)
    loss = np.log1p(np.exp(2 - 18)) + np.log1p(np.exp(2 - 8))
    assert problem.objective([[2.0]]) == pytest.approx(loss + 3 * (2 - np.log(2) - 1), rel=1e-13)


@pytest.mark.parametrize("scale", [0.0, 1e-6, 1.0, 300.0, 1e9])
def test_the_value_over_several_tiles(scale):
    (X, y, term), M = uneven(700), scale * random_psd(4)
    expected = written_out(squared_distances(X, M), y, term.rows.targets, 0.5)
    assert Problem(X, [term]).objective(M) == pytest.approx(expected, rel=1e-11)


def test_weights_multiply_each_points_own_loss():
    (X, y, term), M, way = uneven(300), random_psd(4) + np.eye(4), random_psd(4, 1)
    weights = np.random.default_rng(0).integers(3, size=300) * 1.5
    weighted = Softmax(term.rows, weights=weights)
    zero, here, after, before = (
        written_out(squared_distances(X, each), y, term.rows.targets, 0.5, weights)
        for each in (0 * M, M, M + 1e-5 * way, M - 1e-5 * way)
    )
    tangent, model = weighted.tangent(X, factor := np.linalg.cholesky(M), Workers(), False, 32)
    assert (weighted.at_zero(len(X)), tangent.value) == pytest.approx((zero, here), rel=1e-11)
    assert np.vdot(tangent.gradient, way) == pytest.approx((after - before) / 2e-5, rel=1e-7)
    assert model.function(distances(X @ factor, *model[:2]))[0] == pytest.approx(here, rel=1e-6)


def test_a_weighted_problem_agrees_with_clarabel_and_has_the_best_beta():
    X, y = blobs(24, 2)
    weights = np.arange(24) % 4
    problem = soft_lmnn(X, y, n_neighbors=2, weights=weights)
    assert solve(problem, tol=1e-7).objective == pytest.approx(
        solve(problem, "clarabel").objective, rel=1e-5
    )
    rho, targets = squared_distances(X, np.eye(2)), problem.parameters["targets"]
    best = minimize_scalar(
        lambda s: written_out(s * rho, y, targets, 0, weights), bounds=(0, 100)
    ).x
    assert problem.parameters["beta"] == pytest.approx(best, rel=0.01)


def test_remote_clusters_lose_no_digits():
    X, y, term = uneven(60)
    X[y == 0] += 1e6
    X[y == 1] += 1e6
    expected = written_out(squared_distances(X, np.eye(4)), y, term.rows.targets, 0.5)
    assert Problem(X, [term]).objective(np.eye(4)) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(("rough", "accuracy"), [(False, 1e-8), (True, 1e-4)])
def test_the_gradient_is_the_slope_of_the_definition(rough, accuracy):
    (X, y, term), M, way = uneven(700), random_psd(4) + np.eye(4), random_psd(4, 1)
    tangent, _ = term.tangent(X, np.linalg.cholesky(M), Workers(), False, rough=rough)
    after, before = (
        written_out(squared_distances(X, M + step * way), y, term.rows.targets, 0.5)
        for step in (1e-5, -1e-5)
    )
    assert np.vdot(tangent.gradient, way) == pytest.approx((after - before) / 2e-5, rel=accuracy)


def test_a_sample_has_the_loss_at_its_metric_and_nearly_so_around_it():
    X, y, term = uneven(700)
    first, second, function, _ = term.model(X, np.eye(4), Workers(), 32)
    assert len(first) < term.row_count / 10
    for stretch, accuracy in ((1.0, 1e-6), (1.1, 3e-3)):
        Z = X * [stretch, 1, 1, 1 / stretch]
        expected = written_out(squared_distances(Z, np.eye(4)), y, term.rows.targets, 0.5)
        assert function(distances(Z, first, second))[0] == pytest.approx(expected, rel=accuracy)


def test_a_wide_sample_lists_each_pair_once_and_keeps_its_slopes():
    (X, _, term), factor = uneven(100), np.eye(4, 64)
    first, second, function, _ = term.model(X, factor, Workers(), 32)
    assert len({frozenset(pair) for pair in zip(first, second, strict=True)}) == len(first)
    rho, way = distances(X, first, second), np.random.default_rng(0).normal(size=len(first))
    (value, slopes), after, before = (function(rho + step * way) for step in (0, 1e-5, -1e-5))
    assert value == pytest.approx(term.evaluate(X, factor, Workers()), rel=1e-6)
    assert slopes @ way == pytest.approx((after[0] - before[0]) / 2e-5, rel=1e-6)


@pytest.mark.parametrize("prior", [None, 50 * random_psd(3)])
@pytest.mark.parametrize(("separation", "limit"), [(0, 1), (1, None), (3, None), (100, 1000)])
def test_beta_has_the_least_loss_within_its_limits(separation, limit, prior):
    X, y = blobs(80, separation=separation)
    # Targets chosen blindly make noise unlearnable, which the nearest would not.
    blind = np.array([np.flatnonzero((y == y[i]) & (np.arange(80) != i))[:5] for i in range(80)])
    given = soft_lmnn(1e3 * X + 1e6, y, targets=blind, prior=prior).parameters
    rho = squared_distances(1e3 * X, np.eye(3) if prior is None else prior)
    mean = rho.sum() / (80 * 79)
    if limit is None:
        limit = np.exp(
            minimize_scalar(
                lambda s: written_out(np.exp(s) * rho / mean, y, blind), bounds=(0, np.log(1000))
            ).x
        )
    assert given["beta"] * mean == pytest.approx(limit, rel=0.01)


@pytest.mark.filterwarnings("error")
def test_small_classes_use_what_they_have_without_a_warning():
    X, y = np.arange(6.0)[:, None] ** 2, [0, 0, 0, 1, 1, 2]
    targets = soft_lmnn(X, y).parameters["targets"]
    assert targets.tolist() == [[1, 2], [0, 2], [1, 0], [4, -1], [3, -1], [-1, -1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lam": 0}, "lam must be positive"),
        ({"beta": -1}, "beta must be positive"),
        ({"prior": np.diag([1.0, 1, 0])}, "must be positive definite"),
        ({"prior": np.eye(2)}, r"shape \(3, 3\)"),
        ({"weights": np.zeros(30)}, "weights are zero"),
        ({"weights": np.ones(29)}, "weights must be one number or 30"),
        ({"n_neighbors": 0}, "n_neighbors must be at least 1"),
        ({"targets": np.full((30, 2), -1)}, "no point has a target"),
        ({"y": np.arange(30)}, "No class has two points"),
        ({"y": np.zeros(30)}, "single class"),
    ],
)
def test_bad_input_is_named(options, message):
    X, y = blobs()
    with pytest.raises(ValueError, match=message):
        soft_lmnn(**{"X": X, "y": y, **options})


def test_softmax_takes_only_impostors():
    with pytest.raises(TypeError, match="takes Impostors"):
        Softmax(AllPairs([0, 1], "between", similar=False, margin=1))
