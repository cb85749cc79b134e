"""Smooth losses with every regulariser, against cvxpy, and the certificate that they share."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import load_wine

import marginratio as mr
from marginratio.problems import (
    Frobenius,
    Hinge,
    Impostors,
    Linear,
    LogDet,
    Pairs,
    Problem,
    Softmax,
    soft_lmnn,
)
from marginratio.problems.terms.smooth_loss import ListedLoss
from marginratio.solvers import Dual
from tests.samples import reference_optimum

X, Y = (each[::5] for each in load_wine(return_X_y=True))
X = (X / X.std(axis=0))[:, :5] * [1, 3, 0.5, 1, 2]
PAIRS = np.transpose(np.triu_indices(len(X), 1))[::3]
SIMILAR = Y[PAIRS[:, 0]] == Y[PAIRS[:, 1]]
SOFTMAX = Softmax(Impostors(Y, soft_lmnn(X, Y, n_neighbors=3).parameters["targets"], margin=0.5))


class Logistic(ListedLoss):
    def __init__(self, pairs, similar):
        self._list(*pairs.T)
        self._set(signs=np.where(similar, 1.0, -1.0))

    def of_distances(self, distances):
        excess = self.signs * (distances - 2)
        return float(np.logaddexp(0, excess).sum()), self.signs * expit(excess)

    def expression_of(self, distances):
        return cp.sum(cp.logistic(cp.multiply(self.signs, distances - 2))), []


class Reciprocal(ListedLoss):
    """Infinite at M = 0."""

    def __init__(self, pairs):
        self._list(*pairs.T)

    def of_distances(self, distances):
        if not distances.all():
            return np.inf, distances
        return float((1 / distances).sum()), -(distances**-2)

    def expression_of(self, distances):
        return cp.sum(cp.inv_pos(distances)), []


LOGISTIC, RECIPROCAL = Logistic(PAIRS, SIMILAR), Reciprocal(PAIRS[~SIMILAR])
TERMS = {
    "softmax, LogDet": [SOFTMAX, LogDet(0.5, np.cov(X.T))],
    "softmax, linear": [SOFTMAX, Linear(np.cov(X.T))],
    "no regulariser": [LOGISTIC],
    "Frobenius": [LOGISTIC, Frobenius(3.0, np.eye(5))],
    "infinite at 0, linear": [RECIPROCAL, Linear(np.eye(5))],
    "infinite at 0, LogDet": [RECIPROCAL, LogDet(2.0)],
    "everything": [LOGISTIC, RECIPROCAL, LogDet(1.0), Frobenius(2.0), Linear(np.eye(5))],
}


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("name", TERMS)
def test_the_optimum_is_that_of_cvxpy(name, diagonal):
    problem = Problem(X, TERMS[name], diagonal=diagonal)
    result = mr.solve(problem, tol=1e-8)
    assert (result.status, result.method) == ("optimal", "factored")
    assert result.objective == pytest.approx(reference_optimum(problem), rel=1e-6)
    again = mr.certify(problem, result.metric, result.dual)
    assert again[:2] == pytest.approx((result.objective, result.lower_bound), rel=1e-9)


@pytest.mark.parametrize("name", TERMS)
def test_no_reference_gives_a_bound_above_the_optimum(name):
    problem, random = Problem(X, TERMS[name]), np.random.default_rng(0)
    best = mr.solve(problem, tol=1e-8)
    near = [best.components * (1 + 0.02 * random.normal(size=(5, 5))) for _ in range(5)]
    wild = [scale * random.normal(size=(3, 5)) for scale in (0, 1e-9, 1, 1e4, 1e9, 1e200)]
    for reference in near + wild:
        dual = Dual((None,) * len(problem.terms), reference)
        assert 0 <= mr.certify(problem, best.metric, dual).lower_bound <= best.objective
        # `certify` gives 0 for a bound that is too high, which must not be what passes here.
        assert mr.certify(problem, 50 * np.eye(5), dual).lower_bound <= best.objective


def test_a_loss_that_is_infinite_at_zero_does_not_hide_the_gap():
    problem = Problem(X, TERMS["infinite at 0, linear"])
    useless = Dual((None,) * len(problem.terms), np.zeros((1, 5)))
    assert mr.certify(problem, np.eye(5), useless).gap == 1
    assert 0.1 < mr.certify(problem, np.eye(5), None).gap < 1  # The tangent at the metric itself


def test_a_mix_with_hinges_is_certified_through_cvxpy_and_natively():
    hinge = Hinge(Pairs(PAIRS, similar=SIMILAR, margin=2.0), 0.2)
    problem = Problem(X, [LogDet(1.0), SOFTMAX, hinge])
    result = mr.solve(problem, "clarabel")
    assert result.status == "optimal"
    assert result.lower_bound <= reference_optimum(problem) * (1 + 1e-7)
    parts = (Problem(X, [term]).objective(result.metric) for term in problem.terms)
    assert result.objective == pytest.approx(sum(parts), rel=1e-10)
    assert mr.certify(problem, result.metric, result.dual).gap <= 1e-4
    assert mr.solve(problem).objective == pytest.approx(result.objective, rel=1e-4)


@pytest.mark.parametrize("solver", ["ipm", "osqp"])
def test_the_other_solvers_refuse_a_smooth_loss_by_name(solver):
    with pytest.raises(ValueError, match=r"cannot take a Softmax term.*'factored'"):
        mr.solve(Problem(X, TERMS["softmax, linear"], diagonal=True), solver)


@pytest.mark.parametrize("name", ["softmax, LogDet", "softmax, linear", "no regulariser"])
def test_a_singular_warm_start_regains_its_rank(name):
    problem = Problem(X, TERMS[name])
    for start in (np.zeros((5, 5)), np.diag([1.0, 0, 0, 0, 0])):
        assert mr.solve(problem, warm_start=start).status == "optimal"


def test_a_tolerance_of_zero_ends():
    with pytest.warns(mr.ConvergenceWarning, match="rounding"):
        result = mr.solve(Problem(X, TERMS["softmax, LogDet"]), tol=0)
    assert result.gap < 1e-10
