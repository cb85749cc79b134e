"""Every builder and option on every backend, with overlapping certified intervals."""

import numpy as np
import pytest

import marginratio as mr
from marginratio import problems
from marginratio.solvers import ADMM, Cvxpy, InteriorPoint
from marginratio.solvers.models.settings import ThinningSettings
from tests.samples import BUILDERS, assert_agree, blobs, bundled

TOL = 1e-5


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("name", BUILDERS)
def test_matrix(name, diagonal):
    problem = BUILDERS[name](*bundled("wine", 36, 4), diagonal=diagonal)
    solvers = ["admm", "ipm", "clarabel", Cvxpy("CLARABEL", working_set=True)]
    solvers += [ADMM(working_set=False), InteriorPoint(working_set=False)]
    results = [mr.solve(problem, solver, tol=TOL) for solver in solvers]
    assert_agree(results, TOL)
    for result in results:
        assert mr.certify(problem, result.metric, result.dual).gap <= 1.01 * TOL
        assert not diagonal or np.array_equal(result.metric, np.diag(np.diag(result.metric)))


# OSQP needs millions of iterations on the three stacked tails, which no builder emits.
@pytest.mark.parametrize("name", [name for name in BUILDERS if name != "own-tails"])
def test_osqp_on_diagonal_problems(name):
    problem = BUILDERS[name](*blobs(15, 3, separation=1.5), diagonal=True)
    assert_agree([mr.solve(problem, solver) for solver in ("osqp", "ipm")], 1e-4)


@pytest.mark.parametrize("dispersion", ["diameter", "intra"])
@pytest.mark.parametrize("c", [0.1, 1, None])
@pytest.mark.parametrize("data", [bundled("iris", 40), blobs(24, 2, 2, 1), blobs(30, 3, 5, 2)])
def test_admm_against_clarabel_and_scs(data, c, dispersion):
    problem = problems.margin_ratio(*data, c=c, dispersion=dispersion)
    assert_agree([mr.solve(problem, solver) for solver in ("admm", "clarabel", "scs")], 1e-4)


@pytest.mark.parametrize("name", ["lmnn", "lmml-point", "transfer", "diameter-point"])
def test_scs(name):
    problem = BUILDERS[name](*blobs(24))
    assert_agree([mr.solve(problem, solver) for solver in ("scs", "ipm")], 1e-4)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize(
    "name", [name for name in BUILDERS if "-point" not in name or "lm" in name]
)
def test_the_factored_method_alone(name, diagonal):
    problem = BUILDERS[name](*bundled("wine", 60), diagonal=diagonal)
    reference = mr.solve(problem, "ipm", tol=1e-6)
    assert_agree([mr.solve(problem, "factored"), reference], 1e-4)


@pytest.mark.parametrize("name", ["diameter", "lmnn"])
def test_the_factored_method_passes_single_precision(name):
    problem = BUILDERS[name](*bundled("iris"))
    reference = mr.solve(problem, "ipm", tol=1e-8)
    assert_agree([mr.solve(problem, "factored", tol=1e-8), reference], 1e-8)


@pytest.mark.parametrize("name", ["diameter", "lmnn", "transfer"])
def test_many_features_to_a_tight_tolerance(name):
    problem = BUILDERS[name](*bundled("breast_cancer", 150, 22))
    assert_agree([mr.solve(problem, solver, tol=1e-6) for solver in ("auto", "ipm")], 1e-6)


@pytest.mark.parametrize("name", ["diameter", "lmnn", "lmml", "transfer"])
@pytest.mark.parametrize(("n", "p"), [(150, 64), (50, 130)])
def test_scores_of_features_keep_the_optimum_of_the_few_that_they_span(name, n, p):
    X, y = blobs(n, 20, separation=0.3)
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(p, 20)))[0]
    options = {"lam": 0.01, "beta": 0.1} if name == "transfer" else {}
    wide = mr.solve(BUILDERS[name](X @ rotation.T, y, **options))
    assert wide.method == "factored"
    assert_agree([wide, mr.solve(BUILDERS[name](X, y, **options), "ipm")], 1e-4)


def test_all_features_of_digits():
    problem = problems.lmnn(*bundled("digits", 300))
    result = mr.solve(problem)
    assert (result.solver, result.method) == ("auto", "factored")
    assert mr.certify(problem, result.metric, result.dual).gap <= 1.01e-4


def test_a_solver_names_the_term_that_it_cannot_take():
    with pytest.raises(ValueError, match=r"\"ipm\" cannot take a LogDet.*'admm', 'factored'"):
        mr.solve(mr.problems.soft_lmnn(*blobs()), "ipm")


@pytest.mark.parametrize("name", ["diameter", "diameter-tail", "lmnn", "transfer"])
def test_sampled_folded_and_thinned_rounds_end_at_the_optimum_of_all_rows(name, monkeypatch):
    problem = BUILDERS[name](*blobs(330, 3))
    monkeypatch.setattr(
        "marginratio.solvers.models.control.THINNING", ThinningSettings(pairs=15_000)
    )
    results = [mr.solve(problem, solver, tol=1e-6) for solver in ("admm", "ipm")]
    assert max(result.history["rows"].max() for result in results) < 20_000
    assert_agree([*results, mr.solve(problem, InteriorPoint(working_set=False), tol=1e-6)], 1e-6)


def test_the_published_iteration_approaches_the_optimum_of_a_tiny_problem():
    problem = problems.margin_ratio(*blobs(8, 2, 2, separation=2), c=1)
    # It is slow even here: two digits take thousands of iterations.
    assert_agree(
        [mr.solve(problem, "admm-published", tol=1e-2), mr.solve(problem, "clarabel")], 1e-2
    )


@pytest.mark.parametrize("solver", ["admm", "ipm", "clarabel", "scs", "admm-published"])
def test_by_hand(solver):
    # f(m) = 9 c m + [2 - 9 m]+ + [2 - 4 m]+ falls until m = 2/9 when c = 1, and is 28/9 there.
    result = mr.solve(problems.margin_ratio([[0], [1], [3]], list("aab"), c=1), solver, tol=1e-7)
    assert result.objective == pytest.approx(28 / 9, rel=1e-7)
    assert result.metric[0, 0] == pytest.approx(2 / 9, rel=1e-5)
