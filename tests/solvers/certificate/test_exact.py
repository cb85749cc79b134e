"""`optimal` is true of the matrix that users get, in rational arithmetic."""

import itertools
import math
import warnings
from fractions import Fraction

import numpy as np
import pytest
from scipy.linalg import hadamard

import marginratio as mr
from benchmarks.brute_force import brute_force
from marginratio import problems
from marginratio.problems.problem import objective_of
from marginratio.problems.support.workers import Workers
from marginratio.solvers.components import LowRank, canonical_rows
from marginratio.solvers.driver.interval import MetricInterval
from tests.samples import assert_agree, blobs

pytestmark = pytest.mark.filterwarnings("ignore::marginratio.ConvergenceWarning")
rational = np.vectorize(Fraction, otypes=[object])


def exact_objective(problem, y, metric):
    """Return LMNN's, LMML's or margin ratio's objective from its definition, with no rounding."""
    X, M = rational(problem.X), rational(metric)
    # Whole numbers over one denominator are far quicker than fractions.
    units = [math.lcm(*(entry.denominator for entry in each.flat)) for each in (X, M)]
    points, form = (
        np.vectorize(int, otypes=[object])(A * u) for A, u in zip((X, M), units, strict=True)
    )
    gram = points @ form @ points.T
    rho = (np.diag(gram)[:, None] + np.diag(gram) - 2 * gram) * Fraction(
        1, units[0] ** 2 * units[1]
    )
    if "c" in problem.parameters:
        hinges = np.maximum(2 - rho[y[:, None] < y], 0).sum()
        return float(Fraction(problem.parameters["c"]) * rho.max() + hinges)
    pairs = [(i, j) for i, line in enumerate(problem.parameters["targets"]) for j in line]
    hinges = sum(np.maximum(1 + rho[i, j] - rho[i, y != y[i]], 0).sum() for i, j in pairs)
    pulls = isinstance(problem.terms[0], problems.Linear)
    return float(hinges + (sum(rho[pair] for pair in pairs) if pulls else (M * M).sum()))


def assert_confirmed(problem, y, result, folder, tol=1e-4):
    assert result.status == "optimal"
    result.save(folder / "result.npz")
    for each in (result, mr.Result.load(folder / "result.npz")):
        assert mr.certify(problem, each.metric, each.dual).gap <= tol
    exact = exact_objective(problem, y, result.metric)
    assert result.lower_bound <= exact * (1 + 1e-12) and exact - result.lower_bound <= tol * exact


def filled(count, value):
    y = np.arange(60) % 2
    X = np.random.default_rng(0).normal(size=(60, 4))
    X[:, 0] += 5 * y
    X[:count, 0] = value
    return X, y


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize(("count", "value"), [(36, 1e20), (30, -9.97e36), (24, 1e20), (36, 1e13)])
def test_a_fill_value_gives_no_false_bound(count, value, diagonal):
    X, y = filled(count, value)
    problem = problems.lmnn(X, y, diagonal=diagonal)
    # A small fill value leaves the same targets, and an optimum that is a candidate here.
    tame = problems.lmnn(filled(count, 1e3)[0], y, diagonal=True)
    attained = exact_objective(problem, y, mr.solve(tame).metric)
    try:
        result = mr.solve(problem)
        explanation = result.message
        assert result.lower_bound <= attained
    except ValueError as refusal:
        explanation = str(refusal)
    assert "column 0 of X spans" in explanation


def test_a_fill_value_that_erases_distances_is_named():
    X, y = filled(36, 1e20)
    assert "column 0 of X spans 1e+20" in mr.solve(problems.lmnn(X, y)).message
    for use in (
        lambda: mr.solve(problems.lmml(X, y)),
        lambda: mr.solve(problems.transfer(X, y, margins=(1, 4), lam=1, beta=1)),
        lambda: problems.lmnn(X, y).objective(np.eye(4)),
    ):
        with pytest.raises(ValueError, match=r"column 0 of X .* fill value"):
            use()


def test_a_fill_value_that_the_diameter_makes_harmless_still_solves(tmp_path):
    X, y = filled(36, 1e20)
    problem = problems.margin_ratio(X, y, c=5)
    assert_confirmed(problem, y, mr.solve(problem), tmp_path)


@pytest.mark.parametrize("digits", [12, 15])
@pytest.mark.parametrize(
    "build",
    [
        problems.lmnn,
        lambda X, y: problems.margin_ratio(X, y, dispersion="intra"),
        problems.margin_ratio,
    ],
)
def test_points_that_all_but_coincide_are_not_merged_for_free(build, digits):
    X, y = np.random.default_rng(0).normal(size=(16, 24)), np.arange(16) % 2
    X[5] = [float(f"{value:.{digits}g}") for value in X[4]]
    problem = build(X, y)
    # The points are affinely independent, so some direction puts each class at one value.
    offsets = rational(X[1:, :15]) - rational(X[0, :15])
    direction = np.append(solve_exactly(offsets, rational(y[1:])), [0] * 9)
    attained = exact_objective(problem, y, 2 * np.outer(direction, direction))
    result = mr.solve(problem)
    assert result.lower_bound <= attained
    assert result.status == "inaccurate" and "float64" in result.message


def solve_exactly(matrix, right):
    table = np.column_stack([matrix, right])
    for k in range(len(table)):
        pivot = table[k] / table[k, k]
        table -= np.outer(table[:, k], pivot)
        table[k] = pivot
    return table[:, -1]


def rounded(kind, n=30, rank=4, p=20):
    """Return data of low rank, its copy with rounding errors, and labels."""
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(n, rank)), rng.normal(size=(rank, p))
    y, X = (first[:, 0] + 0.5 * rng.normal(size=n) > 0).astype(int), first @ second
    if kind == "float32":
        return X, (first.astype(np.float32) @ second.astype(np.float32)).astype(float), y
    form = {"8 digits": ".8g", "4 decimals": ".4f", "6 digits, z-scored": ".6g"}[kind]
    copy = np.vectorize(lambda value: float(format(value, form)))(X)
    if "z-scored" in kind:
        return *((each - X.mean(axis=0)) / X.std(axis=0) for each in (X, copy)), y
    return X, copy, y


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize("build", [problems.margin_ratio, problems.lmnn])
@pytest.mark.parametrize("kind", ["float32", "8 digits", "4 decimals", "6 digits, z-scored"])
def test_the_rounding_of_derived_columns_is_not_learned(kind, build, solver, tmp_path):
    clean, X, y = rounded(kind)
    problem = build(X, y)
    with pytest.warns(mr.DataWarning, match="own rounding along 16 "):
        result = mr.solve(problem, solver)
    assert_confirmed(problem, y, result, tmp_path)
    assert result.rank <= 4 and "own rounding along 16 " in result.message
    assert result.objective == pytest.approx(mr.solve(build(clean, y)).objective, rel=1e-3)


def test_rounded_test_points_keep_their_neighbours():
    _, X, y = rounded("float32", 300, 5, 120)
    with pytest.warns(mr.DataWarning, match="own rounding"):
        L = mr.solve(problems.lmnn(X, y)).components
    assert np.abs((X - X.round(4)) @ L.T).max() < 1e-3 * (X @ L.T).std(axis=0).max()


@pytest.mark.parametrize("unit", [1e-7, 1e-20])
def test_a_column_in_small_units_stays(unit):
    X, y = blobs(40, 4)
    X = np.column_stack([X, X[:, 0] + X[:, 1]]).astype(np.float32)
    with pytest.warns(mr.DataWarning, match="along 1 "):
        results = [
            mr.solve(problems.margin_ratio(X * np.float32([1, 1, each, 1, 1]), y))
            for each in (1, unit)
        ]
    assert_agree(results[:1], 1e-4)
    assert results[1].objective == pytest.approx(results[0].objective, rel=2e-4)


@pytest.mark.parametrize("size", [1e-3, 1e-5, 1e-6, 1e-7, 1e-9])
def test_a_small_real_difference_is_used_and_optimal_holds_of_the_matrix(size, tmp_path):
    X, y = blobs(30, 3, 2, separation=0.2)
    signal = y + 0.3 * np.random.default_rng(1).normal(size=30)
    problem = problems.margin_ratio(np.column_stack([X, X[:, 0] + size * signal]), y)
    with warnings.catch_warnings():
        warnings.simplefilter("error", mr.DataWarning)
        result = mr.solve(problem)
    optimum = mr.solve(problems.margin_ratio(np.column_stack([X, signal]), y)).objective
    assert result.objective == pytest.approx(optimum, rel=2e-4)
    if size > 1e-4 or result.status == "optimal":
        assert_confirmed(problem, y, result, tmp_path)
    else:
        assert "float64" in result.message


def test_log_det_keeps_its_digits_at_a_nearly_singular_metric():
    problem = mr.Problem(np.eye(2), [problems.LogDet(1.0)])
    factor = np.array([[1.0, 1e-6], [1.0, -1e-6]])  # Its matrix has the eigenvalues 2 and 2e-12.
    expected = 2e-12 - math.log(4e-12)
    assert objective_of(problem).value(factor, Workers()) == pytest.approx(expected, rel=1e-10)


def balance():
    X = np.array(list(itertools.product(range(1, 6), repeat=4)), float)
    return (X - X.mean(axis=0)) / X.std(axis=0), np.sign(X[:, 0] * X[:, 1] - X[:, 2] * X[:, 3])


@pytest.mark.parametrize(("solver", "tol"), [("admm", 1e-4), ("admm", 1e-6), ("auto", 1e-10)])
def test_certify_confirms_a_grid_whose_constraints_tie(solver, tol):
    X, y = balance()
    for seed in range(4):
        order = np.random.default_rng(seed).permutation(len(X)) if seed else slice(None)
        problem = problems.lmnn(X[order], y[order])
        result = mr.solve(problem, solver, tol=tol)
        assert result.status == "optimal"
        for nudge in (1, 1 + 1e-14, 1 - 1e-14):  # As another machine might round
            dual = mr.solvers.Dual(result.dual.terms, nudge * result.dual.reference)
            assert mr.certify(problem, result.metric, dual).gap <= tol


def test_the_matrix_keeps_many_faint_components_beside_a_strong_one():
    # Each faint square is under half an ulp of 1, and together they make 14 ulps.
    p = 128
    factor = hadamard(p) * np.r_[1, np.full(p - 1, 5e-9)]
    X = np.random.default_rng(0).normal(size=(200, p))
    held = LowRank(canonical_rows(factor, X))
    metric, components = held.metric(), held.components()
    exact = [float(sum(Fraction(entry) ** 2 for entry in column)) for column in components.T]
    assert np.abs(np.diag(metric) - exact).max() <= 3 * np.finfo(float).eps
    assert np.array_equal(metric, metric.T)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="needs extended precision")
def test_brute_force_keeps_a_residual_between_two_long_distances():
    X = np.array([[1e4 / 3, 0], [0, 1 / 3], [0, np.sqrt(1 + 1 / 9 - 1e-5)]])
    problem = mr.Problem(
        X, [problems.Frobenius(1e-30), problems.Hinge(problems.Triplets([[0, 1, 2]]))]
    )
    exact = 1 + Fraction(X[1, 1]) ** 2 - Fraction(X[2, 1]) ** 2
    assert brute_force(problem, np.eye(2)) == pytest.approx(float(exact), rel=1e-6)


def test_a_gap_that_rounding_all_but_fills_does_not_close():
    X, y = blobs(12, 2)
    interval = MetricInterval(problems.lmnn(X, y), 1e-4, 1)
    interval.offer_factor(1.0, np.eye(2))
    # The matrix's objective is 1 +- rounding, and the lowered bound is 1 - rounding.
    interval.bound, interval._rounding = 1.0, 0.9e-4
    assert not interval.closed
    interval._rounding = 0.4e-4
    assert interval.closed
