"""Hard constraints that leave no interior, or a very thin one."""

from itertools import product

import numpy as np
import pytest
from scipy.linalg import null_space

import marginratio as mr
from benchmarks.random_mixes import without_interior
from benchmarks.stress import outcomes
from marginratio.problems import (
    L1,
    Affine,
    AllPairs,
    Frobenius,
    Hard,
    Linear,
    LogDet,
    Pairs,
    Problem,
    Triplets,
    lmnn,
)
from marginratio.problems.support import clock
from tests.samples import blobs, bundled, random_psd, reference_optimum

SOLVERS = ["auto", "admm", "ipm", "factored", "clarabel", "scs"]
X, y = blobs(21, 4, separation=1.5)
LMNN = lmnn(X, y, n_neighbors=1)
U = np.ones(4)
V = U + np.array([0.01, -0.01, 0, 0])


def must_link(*pairs, **options):
    return Hard(Pairs(pairs, similar=True, margin=0), **options)


def cannot_link(*pairs):
    return Hard(Pairs(pairs, similar=False, margin=1))


THREE_POINTS = Problem(
    [[0, 0], [1, 1], [2, 1]], [Frobenius(1.0), must_link([0, 1]), cannot_link([0, 2])]
)


def thin(most):
    return Problem(
        X, [Linear(np.eye(4)), Hard(Affine([np.outer(U, U), -np.outer(V, V)], [most, -1]))]
    )


def thin_optimum(most):
    """The shortest f with U . f = sqrt(most) and V . f = 1, where V - U is orthogonal to U."""
    return most / 4 + (1 - np.sqrt(most)) ** 2 / 2e-4


def assert_holds(problem, result, optimum):
    for objective, bound, gap in (
        (result.objective, result.lower_bound, result.gap),
        mr.certify(problem, result.metric, result.dual),
    ):
        assert bound * (1 - 1e-7) <= optimum <= objective * (1 + 1e-7) and gap <= 1e-4


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_must_link_beside_a_cannot_link_by_hand(solver):
    result = mr.solve(THREE_POINTS, solver)
    assert_holds(THREE_POINTS, result, 4.0)
    np.testing.assert_allclose(result.metric, [[1, -1], [-1, 1]], atol=1e-4)


FACES = {
    "banned feature": (Hard(Affine([np.diag([0, 0, 0, 1.0])], [0.0])), np.eye(4)[3:]),
    "protected direction": (Hard(Affine(-np.outer(U, U), 0.0), equal=True), [U]),
    "must-links": (must_link([0, 1], [2, 3], [1, 0]), X[[0, 2]] - X[[1, 3]]),
    "equal must-links": (must_link([0, 1], equal=True), X[:1] - X[1]),
    "linked class": (
        Hard(AllPairs(np.maximum(np.arange(21), 2), "within", similar=True, margin=0)),
        X[:2] - X[2],
    ),
    "a second step": (Hard(Triplets([[0, 2, 1], [0, 1, 0]], margin=0)), X[1:3] - X[0]),
}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", FACES)
def test_a_face_has_the_optimum_of_the_projected_points(name, solver):
    term, normals = FACES[name]
    projected = lmnn(X @ null_space(normals), y, targets=LMNN.parameters["targets"])
    problem = Problem(X, [*LMNN.terms, term])
    result = mr.solve(problem, solver)
    assert_holds(problem, result, reference_optimum(projected))
    assert np.abs(normals @ result.metric).max() <= 1e-12 * np.abs(result.metric).max()


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_prior_outside_the_face_is_paid_for(solver, diagonal):
    prior, banned = random_psd(4), FACES["banned feature"][0]
    nearest = np.diag(prior.diagonal()) if diagonal else prior.copy()
    nearest[3] = nearest[:, 3] = 0.0
    problem = Problem(X, [Frobenius(2.0, prior), banned], diagonal=diagonal)
    result = mr.solve(problem, solver)
    assert_holds(problem, result, 2 * np.square(prior - nearest).sum())
    assert not result.metric[3].any()


def test_l1_keeps_its_zeros_on_a_face():
    """Features 0 and 1 may only appear as their difference, and feature 3 costs too much."""
    pair, prior = np.outer([1, 1, 0, 0], [1, 1, 0, 0]), np.diag([3.0, 3, 2, 0.1])
    result = mr.solve(
        Problem(X, [Frobenius(1.0, prior), L1(0.4), Hard(Affine(pair, 0.0))]), tol=1e-7
    )
    expected = np.diag([1.3, 1.3, 1.8, 0])
    expected[0, 1] = expected[1, 0] = -1.3
    np.testing.assert_allclose(result.metric, expected, atol=2e-3)
    np.testing.assert_array_equal(result.metric == 0, expected == 0)


def test_logdet_has_no_optimum_on_a_face():
    with pytest.raises(ValueError, match=r"no optimum.*singular"):
        mr.solve(Problem(X, [LogDet(1.0), must_link([0, 1])]))


@pytest.mark.parametrize("seed", range(8))
def test_random_must_links_on_iris_are_feasible(seed):
    iris, order = bundled("iris")[0], np.random.default_rng(seed).permutation(150)
    linked, apart = order[:4].reshape(2, 2), order[4:10].reshape(3, 2)
    axes = null_space(iris[linked[:, 0]] - iris[linked[:, 1]])
    problem = Problem(iris, [Frobenius(1.0), must_link(*linked), cannot_link(*apart)])
    expected = reference_optimum(Problem(iris @ axes, [Frobenius(1.0), cannot_link(*apart)]))
    assert_holds(problem, mr.solve(problem), expected)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "terms",
    [
        [must_link([0, 1], [1, 2]), cannot_link([3, 4], [0, 2])],
        [Hard(Affine(np.eye(4), 0.0)), cannot_link([0, 1])],
        [FACES["banned feature"][0], Hard(Affine(np.fliplr(np.diag([1, 0, 0, 1])), 1), equal=True)],
    ],
    ids=["linked through a third", "M is 0", "an entry beside a zero"],
)
def test_a_contradiction_on_a_face_is_proved(terms, solver):
    problem = Problem(X, [Frobenius(1.0), *terms])
    with pytest.warns(mr.ConvergenceWarning, match="infeasible"):
        result = mr.solve(problem, solver)
    assert mr.certify(problem, result.metric, result.dual).lower_bound == np.inf


@pytest.mark.parametrize("most", [0.0, 1e-30, 1e-8])
def test_no_dual_proves_a_feasible_problem_infeasible(most):
    """The third and fourth constraints cancel, so their multipliers cost nothing."""
    pair, first, swap = (
        np.outer([1, -1, 0, 0], [1, -1, 0, 0]),
        np.diag([-1, 0, 1, 0]),
        np.eye(4)[::-1],
    )
    rows = Affine([pair, first, swap, -swap], [most, -1, 0, 0])
    near = Pairs([[0, 1], [0, 2]], similar=[True, False], margin=[most, 1])
    cases = [
        (Problem(X, [Linear(np.eye(4)), Hard(rows)]), 2.0),
        (Problem(THREE_POINTS.X, [Frobenius(1.0), Hard(near)]), 4.0),
        (thin(most), thin_optimum(most)),
    ]
    for (problem, attained), first, rest in product(cases, 10.0 ** np.arange(0, 33, 2), [0, 1e20]):
        dual = [None, np.array([first, 1, rest, rest])[: len(problem.terms[1].rows)]]
        nothing = np.zeros((problem.X.shape[1],) * 2)
        assert mr.certify(problem, nothing, dual).lower_bound <= attained * (1 + 1e-9)


@pytest.mark.parametrize("solver", SOLVERS[:4])
@pytest.mark.parametrize("most", [0.0, 1e-8])
def test_the_tolerance_of_feasibility_gains_nothing(most, solver):
    assert_holds(thin(most), mr.solve(thin(most), solver), thin_optimum(most))


@pytest.mark.parametrize("most", [0.0, 1e-8])
def test_certify_counts_what_a_callers_matrix_gains_by_the_tolerance(most):
    loose = mr.solve(thin(5e-7), tol=1e-6)
    assert thin(most).objective(loose.metric) < 4995
    objective, _, gap = mr.certify(thin(most), loose.metric, loose.dual)
    assert objective >= thin_optimum(most) * (1 - 1e-7) and (gap > 1e-4 or not most)


@pytest.mark.parametrize("solver", SOLVERS[:4])
def test_equalities_that_make_two_blocks(solver):
    points, labels = blobs(60, 20, seed=3, separation=2.0)
    beside = np.eye(400)[[20 * i + j for i in range(10) for j in range(10, 20)]].reshape(-1, 20, 20)
    blocks = Hard(Affine(beside + beside.transpose(0, 2, 1), 0.0), equal=True)
    result = mr.solve(Problem(points, [*lmnn(points, labels).terms, blocks]), solver, max_iter=2500)
    assert result.status == "optimal" and not result.metric[:10, 10:].any()


def test_restoring_feasibility_looks_at_the_clock(monkeypatch):
    """The clock jumps past the limit as the restoration begins, which must then end."""
    from marginratio.solvers.certificate import restoration

    steps, step = [], restoration._step

    def late(*arguments):
        monkeypatch.setattr(clock, "_offset", clock._offset + 100.0)
        steps.append(step(*arguments))
        return steps[-1]

    monkeypatch.setattr(restoration, "_step", late)
    chain = Hard(Pairs(np.c_[:59, 1:60], similar=True, margin=1.0), equal=True)
    with pytest.warns(mr.ConvergenceWarning, match="time_limit"):
        mr.solve(Problem(blobs(60, 30)[0], [Frobenius(1.0), chain]), time_limit=50)
    assert not steps


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_first_random_faces_are_certified():
    found = [outcomes(seed, ["auto"], 1e-4, without_interior)[1]["auto"] for seed in range(12)]
    assert set(found) == {"optimal"}
