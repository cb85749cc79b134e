"""Metric transfer's rules, its exact beta, and the diagnostics."""

import numpy as np
import pytest

import marginratio as mr
from marginratio import problems
from tests.samples import blobs, random_psd, squared_distances

LINE = ([[0.0], [1.0], [3.0]], list("aab"))


def pair_data(X, y, prior):
    upper = np.triu_indices(len(X), 1)
    return squared_distances(X, prior)[upper], (y[:, None] == y)[upper]


def loss(d, same, margins):
    return np.maximum(np.where(same, d - margins[0], margins[1] - d), 0).mean(axis=-1)


@pytest.mark.parametrize(("lam", "beta"), [(1, 1), (3, 4 / 9), (4, 0)])
def test_beta_by_hand(lam, beta):
    assert problems.transfer(*LINE, margins=(1, 4), lam=lam).parameters["beta"] == pytest.approx(
        beta
    )


def test_optimum_by_hand():
    result = mr.solve(problems.transfer(*LINE, margins=(1, 4), lam=3), tol=1e-10)
    assert result.objective == pytest.approx(16 / 27)
    assert result.metric[0, 0] == pytest.approx(2 / 3, rel=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_beta_is_the_best_breakpoint(seed):
    X, y = blobs(70, 3, seed=seed, separation=2)
    X = np.round(X) if seed % 3 == 0 else X
    prior, lam = random_psd(3, seed, rank=2), 10.0 ** (seed % 4 - 3)
    margins = (0.0 if seed % 5 == 0 else 1.0, 6.0)
    d, same = pair_data(X, y, prior)
    breakpoints = np.append(0, np.where(same, *margins)[d > 1e-12] / d[d > 1e-12])

    def cost(beta):
        losses = loss(np.multiply.outer(beta, d), same, margins)
        return np.sqrt(losses / lam) + beta * np.linalg.norm(prior)

    beta = problems.transfer(X, y, prior=prior, lam=lam, margins=margins).parameters["beta"]
    assert cost(beta) == pytest.approx(cost(breakpoints).min(), rel=1e-11)
    assert np.abs(breakpoints - beta).min() <= 1e-10 * beta


@pytest.mark.parametrize("n", [40, 700])
def test_both_rules(n):
    (X, y), prior = blobs(n), random_psd(3)
    (d, same), size = pair_data(X, y, prior), np.square(prior).sum()
    default = problems.transfer(X, y, prior=prior).parameters
    np.testing.assert_allclose(default["margins"], np.percentile(d, [5, 95]), rtol=1e-10)
    assert default["lam"] == pytest.approx(0.01 * d.mean() / size)
    published = problems.transfer(X, y, prior=prior, rule="published").parameters
    np.testing.assert_allclose(published["margins"], np.percentile(np.sqrt(d), [5, 95]), rtol=1e-10)
    assert published["lam"] == pytest.approx(loss(d, same, published["margins"]) / size)


def test_bounds_by_hand():
    problem = problems.transfer(*LINE, margins=(1, 4), lam=3)
    bounds = problems.transfer_bounds(problem, [[2 / 3]])
    # k = 9, K = 108, the source's loss is 20/27, and C = 0.941348.
    assert bounds.source_loss == pytest.approx(20 / 27)
    assert bounds.norm == pytest.approx(0.941348, rel=1e-6)
    assert (bounds.stability, bounds.expected_excess) == pytest.approx((36, 72))
    spread = 216 + 16 + 36 * 0.941348
    assert bounds.generalization == pytest.approx(4 / 9 + 72 + spread * np.sqrt(np.log(40) / 6))
    assert "i.i.d." in bounds.assumptions


def test_diagnostics_by_hand():
    X, y = [[0, 7], [1, 0], [4, 3], [7, 0], [20, 1]], list("aabbc")
    found = problems.diagnostics(X, y, np.diag([4.0, 0.0]))
    assert (found.margin, found.diameter) == pytest.approx((6, 40))
    assert found.class_diameters == pytest.approx({"a": 2, "b": 6, "c": 0})
    assert (found.diameter_ratio, found.intra_ratio) == pytest.approx((6 / 40, 6 / 8))
    for subset in ([0, 2, 3], [True, False, True, True, False]):
        local = problems.diagnostics(X, y, np.diag([1.0, 0.0]), subset=subset, squared=True)
        assert (local.diameter_ratio, local.intra_ratio) == pytest.approx((16 / 49, 16 / 9))
