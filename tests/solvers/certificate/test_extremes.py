"""Optima that are far from the data's usual scale, or that M can leave at no cost."""

import numpy as np
import pytest

import marginratio as mr
from benchmarks.random_mixes import random_mix
from marginratio.problems import AllPairs, Frobenius, Hard, Linear, Problem


def hard_margin(X, regulariser):
    y = np.arange(len(X)) % 2
    problem = Problem(X, [regulariser, Hard(AllPairs(y, "between", similar=False, margin=1.0))])
    result = mr.solve(problem)
    assert result.status == "optimal"
    assert mr.certify(problem, result.metric, result.dual).gap <= 1e-4
    return result, (X[::2, None] - X[1::2]).reshape(-1, X.shape[1])


@pytest.mark.parametrize(("regulariser", "power"), [(Frobenius(1.0), 4), (Linear(np.eye(1)), 2)])
def test_a_hard_margin_is_set_by_the_nearest_pair(regulariser, power):
    X = np.random.default_rng(0).standard_cauchy((2000, 1))
    result, differences = hard_margin(X, regulariser)
    assert result.objective == pytest.approx(np.abs(differences).min() ** -power, rel=1e-4)


def test_a_hard_margin_on_heavy_tails():
    import cvxpy as cp

    X = np.random.default_rng(2).standard_cauchy((2000, 3))
    result, differences = hard_margin(X, Frobenius(1.0))
    # Leaving constraints out can only lower the optimum, and the result meets them all.
    rho = (differences @ result.metric * differences).sum(axis=1)
    near, M = 30 * differences[rho < 10], cp.Variable((3, 3), PSD=True)
    few = cp.Problem(cp.Minimize(cp.sum_squares(M)), [cp.diag(near @ M @ near.T) >= 1])
    assert rho.min() >= 1 - 1e-8
    assert result.objective == pytest.approx(30**4 * few.solve("CLARABEL"), rel=1e-4)


@pytest.mark.filterwarnings("ignore::marginratio.ConvergenceWarning", "ignore::UserWarning")
@pytest.mark.parametrize("seed", [203375, 304116])
def test_m_does_not_drift_past_float64_along_a_direction_that_costs_nothing(seed):
    case = random_mix(seed)
    result = mr.solve(case.problem, max_iter=400)
    attained = case.objective(case.problem, result.components)
    assert result.objective == pytest.approx(attained, rel=1e-5)
