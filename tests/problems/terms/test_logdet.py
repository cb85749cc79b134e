"""The LogDet penalty, with every piecewise-linear loss and on every solver that takes it."""

import numpy as np
import pytest

import marginratio as mr
from marginratio import problems
from marginratio.problems import Frobenius, Hinge, LogDet, Pairs, Problem
from marginratio.solvers import ADMM
from marginratio.solvers.certificate.certify import certificate
from tests.samples import BUILDERS, assert_agree, blobs, bundled, random_psd


def definite(p, seed=0):
    return random_psd(p, seed) + 0.2 * np.eye(p)


def penalised(name, X, y, *penalties, **options):
    terms = BUILDERS[name](X, y).terms
    kept = [term for term in terms if name == "own-terms" or not isinstance(term, Frobenius)]
    return Problem(X, [*penalties, *kept], **options)


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_value_is_the_definition(diagonal):
    M = np.diag([1.0, 2.0, 0.3]) if diagonal else definite(3, 1)
    terms = [LogDet(2.0, definite(3)), LogDet(0.5)]
    ratios = np.linalg.solve(definite(3), M), M
    expected = np.dot([2.0, 0.5], [np.trace(R) - np.log(np.linalg.det(R)) - 3 for R in ratios])
    problem = Problem(blobs()[0], terms, diagonal=diagonal)
    assert problem.objective(M) == pytest.approx(expected, rel=1e-12)
    assert problem.objective(np.diag([1.0, 1.0, 0.0])) == np.inf


@pytest.mark.parametrize("solver", ["admm", "factored", "clarabel"])
def test_by_hand(solver):
    # f(m) = m - log m - 1 + [4 - m]+ / 2 has slope 1/2 - 1/m, so m = 2 and f = 2 - log 2.
    apart = Hinge(Pairs([[0, 1]], similar=False, margin=4.0), 0.5)
    result = mr.solve(Problem([[0], [1]], [LogDet(1.0), apart]), solver, tol=1e-7)
    assert result.objective == pytest.approx(2 - np.log(2), rel=1e-7)
    assert result.metric[0, 0] == pytest.approx(2, rel=2e-3)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize(
    "name",
    ["diameter", "diameter-tail", "diameter-point", "lmml", "lmnn-point", "pairs", "own-terms"],
)
def test_solvers_agree(name, diagonal):
    X, y = bundled("wine", 27, 4)
    problem = penalised(name, X, y, LogDet(2.0, definite(4)), diagonal=diagonal)
    solvers = ["auto", "admm", ADMM(working_set=False), "clarabel"]
    solvers += ["factored"] * (name != "diameter-point")
    results = [mr.solve(problem, solver, tol=1e-5) for solver in solvers]
    assert_agree(results, 1e-5)
    for result in results:
        assert mr.certify(problem, result.metric, result.dual).gap <= 1.01e-5


@pytest.mark.parametrize("weight", [0.01, 100.0])
def test_many_features(weight):
    problem = penalised("lmml", *bundled("breast_cancer", 150), LogDet(weight))
    results = [mr.solve(problem, solver, max_iter=3000) for solver in ("factored", "admm")]
    assert_agree(results, 1e-4)


def test_off_the_span_of_the_points_the_optimum_is_the_prior():
    (X, y), prior = blobs(8, 12, 2, separation=0.0), definite(12) / 100
    problem = penalised("lmml", X, y, LogDet(1.0, prior))
    result = mr.solve(problem, tol=1e-6)
    assert_agree([result, mr.solve(problem, "clarabel", tol=1e-6)], 1e-6)
    unused = np.linalg.svd(X - X[0])[2][7:].T
    assert result.rank == 12 and result.objective > 0.1
    np.testing.assert_allclose(
        np.linalg.solve(result.metric, unused), np.linalg.solve(prior, unused), rtol=1e-3
    )


def test_a_constant_or_repeated_column_keeps_its_weight():
    X, y = blobs(30, 2)
    result = mr.solve(penalised("lmml", np.column_stack([X, X[:, 0], np.ones(30)]), y, LogDet(1.0)))
    assert result.rank == 4 and result.metric[3, 3] == pytest.approx(1, rel=0.05)


def test_the_prior_is_optimal_where_it_breaks_nothing():
    apart = Hinge(Pairs([[0, 1]], similar=False, margin=0.01))
    for terms in ([LogDet(1.0, definite(2))], [LogDet(1.0, definite(2)), apart]):
        result = mr.solve(Problem([[0, 0], [1, 1]], terms))
        np.testing.assert_allclose(result.metric, definite(2), rtol=1e-5)


def test_a_singular_warm_start_is_mended():
    problem = penalised("lmml", *blobs(), LogDet(1.0))
    assert_agree([mr.solve(problem, warm_start=np.diag([1.0, 0, 0])), mr.solve(problem)], 1e-4)


def test_an_infinite_value_at_zero_closes_no_gap():
    problem = penalised("lmml", *blobs(), LogDet(1.0))
    assert mr.certify(problem, np.eye(3), None).gap == 1
    assert mr.certify(problem, np.zeros((3, 3)), mr.solve(problem).dual).gap == np.inf
    for objective in (-1.0, np.nan, np.inf):
        assert certificate(objective, 0.0).gap == np.inf


def test_refusals():
    with pytest.raises(ValueError, match=r"\"ipm\" cannot take a LogDet term.*'admm', 'factored'"):
        mr.solve(penalised("lmml", *blobs(), LogDet(1.0)), "ipm")
    with pytest.raises(ValueError, match="positive definite"):
        LogDet(1.0, random_psd(4, rank=3))
    with pytest.raises(ValueError, match="weight must be positive"):
        problems.LogDet(0.0)
