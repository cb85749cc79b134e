"""Each builder against a cvxpy model typed straight from its equation."""

import pickle
from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest

import marginratio as mr
from marginratio import problems
from marginratio.problems.problem import objective_of
from tests.samples import BUILDERS, blobs, random_psd, squared_distances

X, y = blobs(13, 2, separation=1.5)
N = len(X)
PAIRS = list(combinations(range(N), 2))
BETWEEN = [(i, j) for i, j in PAIRS if y[i] != y[j]]
WITHIN = [(i, j) for i, j in PAIRS if y[i] == y[j]]


def rho(M, pairs):
    differences = np.array([X[i] - X[j] for i, j in pairs])
    return cp.sum(cp.multiply(differences @ M, differences), axis=1)


def assert_optimum(problem, M, objective, constraints=()):
    diagonal = [M[0, 1] == 0] if problem.diagonal else []
    wanted = cp.Problem(cp.Minimize(objective), [*constraints, *diagonal]).solve("CLARABEL")
    result = mr.solve(problem, tol=1e-7)
    assert result.objective == pytest.approx(wanted, rel=1e-6)
    assert problem.objective(M.value * (np.eye(2) if diagonal else 1)) == pytest.approx(
        wanted, rel=1e-6
    )


def targets_of(k):
    distances = squared_distances(X, np.eye(2))
    return [
        sorted((j for j in range(N) if j != i and y[j] == y[i]), key=distances[i].__getitem__)[:k]
        for i in range(N)
    ]


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("slack", ["pair", "point"])
@pytest.mark.parametrize("tail", [0, 0.17, 1])
@pytest.mark.parametrize("dispersion", ["diameter", "intra"])
def test_margin_ratio(dispersion, tail, slack, diagonal):
    M, t, xi = cp.Variable((2, 2), PSD=True), cp.Variable(), cp.Variable(N, nonneg=True)
    spread = rho(M, PAIRS if dispersion == "diameter" else WITHIN)
    D = t + cp.sum(cp.pos(spread - t)) / (tail * spread.size) if tail else cp.max(spread)
    if slack == "pair":
        loss, constraints = cp.sum(cp.pos(2 - rho(M, BETWEEN))), []
    else:
        shared = cp.hstack([xi[i] + xi[j] for i, j in BETWEEN])
        loss, constraints = cp.sum(shared), [rho(M, BETWEEN) >= 2 - shared]
    options = {"dispersion": dispersion, "tail": tail, "slack": slack, "diagonal": diagonal}
    assert_optimum(problems.margin_ratio(X, y, **options), M, N / 2 * D + loss, constraints)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize(("k", "slack"), [(2, "triplet"), (2, "point"), (1, "point")])
@pytest.mark.parametrize("builder", ["lmnn", "lmml"])
def test_lmnn_and_lmml(builder, k, slack, diagonal):
    M, targets, loss = cp.Variable((2, 2), PSD=True), targets_of(k), 0
    for i in range(N):
        rows = [(j, other) for j in targets[i] for other in range(N) if y[other] != y[i]]
        hinges = cp.pos(1 + rho(M, [(i, j) for j, _ in rows]) - rho(M, [(i, o) for _, o in rows]))
        loss += cp.sum(hinges) if slack == "triplet" else cp.max(hinges)
    pull = cp.sum(rho(M, [(i, j) for i in range(N) for j in targets[i]]))
    problem = getattr(problems, builder)(
        X, y, n_neighbors=k, loss_weight=2.5, slack=slack, diagonal=diagonal
    )
    assert_optimum(problem, M, (pull if builder == "lmnn" else cp.sum_squares(M)) + 2.5 * loss)
    np.testing.assert_array_equal(problem.parameters["targets"], targets)


@pytest.mark.parametrize("diagonal", [False, True])
def test_transfer(diagonal):
    M, prior = cp.Variable((2, 2), PSD=True), random_psd(2)
    loss = cp.sum(cp.pos(rho(M, WITHIN) - 1)) + cp.sum(cp.pos(6 - rho(M, BETWEEN)))
    problem = problems.transfer(
        X, y, prior=prior, beta=0.7, lam=0.1, margins=(1, 6), diagonal=diagonal
    )
    assert_optimum(problem, M, loss / len(PAIRS) + 0.1 * cp.sum_squares(M - 0.7 * prior))


def test_weighted_pairs():
    M, weights = cp.Variable((2, 2), PSD=True), np.arange(len(PAIRS)) % 4
    signs = np.array([1 if y[i] == y[j] else -1 for i, j in PAIRS])
    hinges = cp.pos(cp.multiply(signs, rho(M, PAIRS) - np.where(signs > 0, 1, 6)))
    objective = weights @ hinges / weights.sum() + 0.1 * cp.sum_squares(M - np.eye(2))
    for similar in (signs, signs > 0, (signs > 0).astype(np.int32)):
        problem = problems.from_pairs(X, PAIRS, similar, margins=(1, 6), lam=0.1, weights=weights)
        assert_optimum(problem, M, objective)


def test_weighted_triplets_pull_each_distinct_pair_once():
    M, weights = cp.Variable((2, 2), PSD=True), np.array([5.0, 2, 0, 9])
    triplets = np.array([[0, 1, 2], [0, 1, 3], [1, 0, 4], [5, 6, 0]])
    hinges = cp.pos(1 + rho(M, triplets[:, :2]) - rho(M, triplets[:, ::2]))
    problem = problems.from_triplets(
        X, triplets, regularizer="pull", loss_weight=3, weights=weights
    )
    assert_optimum(problem, M, cp.sum(rho(M, [(0, 1), (1, 0), (5, 6)])) + 3 * weights @ hinges)


def test_all_comparisons_give_the_labelled_problems():
    targets, prior = targets_of(3), random_psd(2)
    triplets = [(i, j, k) for i in range(N) for j in targets[i] for k in range(N) if y[k] != y[i]]
    shared = {"margins": (1, 6), "lam": 0.1, "prior": prior}
    for listed, labelled in (
        (problems.from_triplets(X, triplets, regularizer="pull"), problems.lmnn(X, y)),
        (problems.from_triplets(X, triplets), problems.lmml(X, y)),
        (
            problems.from_pairs(X, PAIRS, [y[i] == y[j] for i, j in PAIRS], **shared),
            problems.transfer(X, y, beta=1, **shared),
        ),
    ):
        assert listed.objective(prior) == pytest.approx(labelled.objective(prior), rel=1e-12)
        first, second = (mr.solve(problem, tol=1e-8).objective for problem in (listed, labelled))
        assert first == pytest.approx(second, rel=2e-8)


def test_point_slacks_are_the_optimal_ones_of_least_norm():
    # The cost is 2 xi_0 + 2 xi_1 + 2 xi_2 + 2 xi_3, and only rows 1 and 2 are short, by 1.
    problem = problems.margin_ratio([[-9], [0], [1], [9]], list("aabb"), slack="point")
    np.testing.assert_allclose(problem.slacks([[1.0]]), [0, 0.5, 0.5, 0], atol=1e-7)
    # Row 0 is in one pair and row 2 in two, so the cheaper slack takes it all.
    problem = problems.margin_ratio([[0], [-9], [1]], list("aab"), slack="point")
    np.testing.assert_allclose(problem.slacks([[1.0]]), [1, 0, 0], atol=1e-7)


def test_lmnn_point_slacks():
    problem = problems.lmnn([[0], [2], [1], [5]], list("aabb"), n_neighbors=1, slack="point")
    np.testing.assert_allclose(problem.slacks([[1.0]]), [4, 4, 16, 8])


def test_to_cvxpy_is_in_the_callers_coordinates():
    problem = problems.margin_ratio(X * [1, 5], y, c=2)
    M, objective, constraints = mr.to_cvxpy(problem)
    value = cp.Problem(objective, constraints).solve("CLARABEL")
    assert problem.objective(M.value) == pytest.approx(value, rel=1e-6)
    assert value == pytest.approx(mr.solve(problem, tol=1e-7).objective, rel=1e-6)


@pytest.mark.parametrize("name", BUILDERS)
def test_problems_pickle_and_cannot_change(name):
    points, labels = blobs()
    problem = BUILDERS[name](points, labels)
    before = problem.objective(np.eye(3))
    points[:] = 0
    copy = pickle.loads(pickle.dumps(problem))
    assert problem.objective(np.eye(3)) == copy.objective(np.eye(3)) == before
    assert problem.objective(np.zeros((3, 3))) == pytest.approx(objective_of(problem).at_zero)
    with pytest.raises(AttributeError):
        copy.diagonal = True
    with pytest.raises(ValueError, match="read-only"):
        copy.X[0, 0] = 1
