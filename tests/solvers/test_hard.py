"""Hard constraints, given matrices, proofs of infeasibility, and L1's exact zeros."""

import pickle

import numpy as np
import pytest
from scipy import sparse

import marginratio as mr
from benchmarks.random_mixes import random_mix
from benchmarks.stress import FAULTS, outcomes
from marginratio.estimators import LMNN
from marginratio.problems import (
    L1,
    Affine,
    AllPairs,
    Frobenius,
    Hard,
    Hinge,
    Largest,
    Linear,
    Pairs,
    Problem,
    Triplets,
    lmnn,
)
from tests.samples import blobs, bundled, drawn_tuples, reference_optimum, squared_distances
from tests.sdpa import solve_file

SOLVERS = ["auto", "admm", "ipm", "factored", "clarabel", "scs"]
X, y = blobs(24, 3, separation=1.5)
LMNN_TERMS, EYE = lmnn(X, y, n_neighbors=1).terms, np.eye(3)
APART = AllPairs(y, "between", similar=False, margin=1.0)
both_forms = pytest.mark.parametrize("diagonal", [False, True], ids=["full", "diagonal"])


def bounded(most, **options):
    return Problem(X, [*LMNN_TERMS, Hard(Affine([EYE], [most]))], **options)


@both_forms
@pytest.mark.parametrize("solver", SOLVERS)
def test_the_nearest_matrix_with_a_given_trace_by_hand(solver, diagonal):
    """Projecting diag(3, 2, 0) onto trace 2 lowers both weights by 1.5, at a cost of 4.5."""
    terms = [Frobenius(1.0, np.diag([3.0, 2, 0])), Hard(Affine([EYE], [2.0]), equal=True)]
    result = mr.solve(Problem(X, terms, diagonal=diagonal), solver, tol=1e-6)
    assert result.lower_bound <= 4.5 <= result.objective * (1 + 1e-8)
    assert abs(np.trace(result.metric) - 2) <= 4e-9
    np.testing.assert_allclose(result.metric, np.diag([1.5, 0.5, 0]), atol=3e-3)


@both_forms
@pytest.mark.parametrize("solver", SOLVERS)
def test_the_matrix_meets_every_one_of_a_hard_margins_pairs(solver, diagonal):
    problem = Problem(X, [Linear(EYE), Hard(APART)], diagonal=diagonal)
    result = mr.solve(problem, solver)
    assert result.objective == pytest.approx(reference_optimum(problem), rel=1e-4)
    assert squared_distances(X, result.metric)[y[:, None] != y].min() >= 1 - 1e-8
    assert problem.objective(0.999 * result.metric) == np.inf


def test_implicit_and_listed_triplets_can_be_hard():
    points, labels = blobs(24, 3, separation=4.0)
    pull, hinge = lmnn(points, labels, n_neighbors=1).terms
    listed = Triplets(np.column_stack(hinge.rows.take(np.arange(len(hinge.rows)))[:3]))
    found = [mr.solve(Problem(points, [pull, Hard(rows)])) for rows in (hinge.rows, listed)]
    expected = reference_optimum(Problem(points, [pull, Hard(listed)]))
    assert [each.objective for each in found] == pytest.approx([expected] * 2, rel=1e-4)


def test_repeated_and_dependent_equalities_solve_as_one():
    A, B = np.diag([1.0, 0, 0]), np.diag([0, 1.0, 1])
    once, often = (
        mr.solve(Problem(X, [*LMNN_TERMS, Hard(rows, equal=True)]), tol=1e-6)
        for rows in (Affine([A, B], [1, 2]), Affine([A, A, B, A + B], [1, 1, 2, 3]))
    )
    assert often.objective == pytest.approx(once.objective, rel=2e-6)


@pytest.mark.parametrize("loss", [Hinge, Largest])
def test_losses_take_dense_and_sparse_matrices(loss):
    matrices = [-EYE, np.outer([1, -1, 0], [1, -1, 0])]
    for given in (matrices, list(map(sparse.csr_array, matrices))):
        problem = Problem(X, [loss(Affine(given, [-5.0, 1.0]), 2.0)])
        # The residuals at I are 2 and 1.
        assert problem.objective(EYE) == pytest.approx({Hinge: 6, Largest: 4}[loss])


CONTRADICTIONS = {
    "negative trace": [Hard(Affine([EYE], [-1.0]))],
    "two values": [Hard(Affine([EYE, EYE], [1.0, 2.0]), equal=True)],
    "margin and trace": [Hard(APART), Hard(Affine([EYE], [1e-3]))],
    "near and far": [Hard(Pairs([[0, 1], [0, 1]], similar=[True, False], margin=[1.0, 2.0]))],
}


@both_forms
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", CONTRADICTIONS)
def test_infeasibility_is_proved_and_the_proof_is_saved(name, solver, diagonal, tmp_path):
    problem = Problem(X, [*LMNN_TERMS, *CONTRADICTIONS[name]], diagonal=diagonal)
    with pytest.warns(mr.ConvergenceWarning, match="infeasible"):
        mr.solve(problem, solver).save(tmp_path / "proof.npz")
    result = mr.Result.load(tmp_path / "proof.npz")
    assert result.status == mr.Status.INFEASIBLE
    assert mr.certify(problem, result.metric, result.dual).lower_bound == np.inf


def test_a_proof_fails_on_a_feasible_problem():
    with pytest.warns(mr.ConvergenceWarning):
        proof = mr.solve(bounded(-1.0)).dual
    feasible = bounded(1.0)
    assert mr.certify(feasible, 5 * EYE, proof).lower_bound <= reference_optimum(feasible)


def test_infeasible_only_in_the_limit_is_inaccurate():
    """With M_00 = 0, M_01 cannot be 1. Only the first two constraints together say M_00 = 0."""
    beside = np.array([[0, 0.5, 0], [0.5, 0, 0], [0, 0, 0]])
    rows = Affine([np.diag([1.0, 0, 1]), np.diag([0, 0, 1.0]), beside], [1, 1, 1])
    problem = Problem(X, [Linear(EYE), Hard(rows, equal=True)])
    with pytest.warns(mr.ConvergenceWarning, match="misses a Hard term by"):
        assert mr.solve(problem).status == "inaccurate"


def test_an_estimator_raises_if_its_problem_is_infeasible():
    class Impossible(LMNN):
        def _problem(self, data):
            return bounded(-1.0)

    with pytest.raises(ValueError, match="infeasible"):
        Impossible().fit(X, y)


def test_a_solve_that_stops_early_says_how_far_from_feasible_it_is():
    problem = Problem(X, [*LMNN_TERMS, Hard(APART), Hard(Affine([EYE], [1e-3]))])
    with pytest.warns(mr.ConvergenceWarning, match=r"misses a Hard term by \d\.\de.\d+ of its"):
        assert mr.solve(problem, max_iter=0).objective == np.inf


def test_paths_pickles_and_saved_results(tmp_path):
    path = [bounded(most) for most in (2.0, 1.0, 0.5)]
    for problem, result in zip(path, mr.solve_path(path), strict=True):
        assert result.objective == pytest.approx(reference_optimum(problem), rel=1e-4)
    result.save(tmp_path / "bounded.npz")
    problem, loaded = pickle.loads(pickle.dumps(problem)), mr.Result.load(tmp_path / "bounded.npz")
    assert mr.certify(problem, loaded.metric, loaded.dual).gap <= 1e-4


@both_forms
def test_restricting_and_exporting_keep_the_optimum(diagonal, tmp_path):
    ratio = Hard(Affine([np.diag([1.0, -2, 0])], [0.0]), equal=True)
    problem = Problem(X, [*LMNN_TERMS, L1(0.5), Hard(APART), ratio], diagonal=diagonal)
    result = mr.solve(problem, tol=1e-6)
    small = mr.restrict(problem, result)
    assert len(small.terms[3].rows) < len(APART)
    mr.to_sdpa(small, tmp_path / "small.dat-s")
    assert solve_file(tmp_path / "small.dat-s")[0] == pytest.approx(result.objective, rel=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_l1_gives_the_exact_zeros_of_soft_thresholding(solver):
    """Off the cone's boundary, each entry of the prior moves towards 0 by half of its weight."""
    prior = np.array([[3.0, 0.9, 0.2], [0.9, 3.0, -0.1], [0.2, -0.1, 0.3]])
    result = mr.solve(Problem(X, [Frobenius(1.0, prior), L1(0.8)]), solver, tol=1e-6)
    expected = np.sign(prior) * np.maximum(np.abs(prior) - 0.4, 0)
    np.testing.assert_allclose(result.metric, expected, atol=5e-3)
    np.testing.assert_array_equal(result.metric == 0, expected == 0)


def test_l1_names_coordinates_so_a_constant_column_is_not_free():
    points, labels = bundled("iris", 30)
    points = np.column_stack([points, points[:, 2], np.ones(30)])
    pairs = drawn_tuples(labels, 20)[0][20:]
    problem = Problem(points, [L1(1.0), Hinge(Pairs(pairs, similar=False, margin=1.0))])
    result = mr.solve(problem)
    assert result.objective == pytest.approx(reference_optimum(problem), rel=1e-4)
    assert not result.metric[5].any()


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Affine([np.ones((2, 3))], [1]), r"matrices\[0\] must"),
        (lambda: Affine([EYE, np.eye(2)], [1, 1]), "one shape"),
        (lambda: Affine([EYE], [1, 2]), "one for each matrix"),
        (lambda: Affine([np.triu(np.ones((3, 3)))], [1]), "not symmetric"),
        (lambda: Affine([EYE * np.nan], [1]), "NaN"),
        (lambda: Affine([EYE], [np.nan]), "offsets.*NaN"),
        (lambda: Problem(X, [Hard(Affine([np.eye(2)], [1]))]), "X has 3 features"),
        (lambda: Hinge(Affine([EYE], [1]), -1.0), "negative|at least"),
        (lambda: L1(-1.0), "negative"),
        (lambda: L1(np.nan), "NaN"),
        (lambda: L1(np.triu(np.ones((3, 3)))), "symmetric"),
        (lambda: Problem(X, [L1(np.ones((2, 2)))]), "weights must"),
    ],
)
def test_bad_input_names_its_cause(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()


@pytest.mark.filterwarnings("ignore::marginratio.ConvergenceWarning", "ignore::UserWarning")
@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(200605, id="a group whose weights underflow"),
        pytest.param(200921, id="an objective of 1e-219"),
        pytest.param(204382, id="a smooth loss with no curvature left"),
        pytest.param(200666, id="a small share of even multipliers"),
        pytest.param(200813, id="a singular pull and a negative push"),
        pytest.param(202693, id="a singular pull beside equalities"),
    ],
)
def test_degenerate_mixes_are_certified_and_confirmed(seed):
    assert outcomes(seed, ["auto"], 1e-4, random_mix)[1] == {"auto": "optimal"}


@pytest.mark.parametrize("seed", [200789, 203375, 302567])
@pytest.mark.filterwarnings("ignore::marginratio.ConvergenceWarning", "ignore::UserWarning")
def test_a_metric_that_grows_without_bound_claims_no_more_than_it_attains(seed):
    case = random_mix(seed)
    result = mr.solve(case.problem)
    assert result.objective >= case.objective(case.problem, result.components) * (1 - 1e-7)


@pytest.mark.filterwarnings("ignore::marginratio.ConvergenceWarning", "ignore::UserWarning")
def test_the_first_random_mixes_are_sound():
    found = [outcomes(seed, ["auto"], 1e-4, random_mix)[1]["auto"] for seed in range(15)]
    assert not set(found) & set(FAULTS) and {"optimal", "infeasible"} <= set(found)
