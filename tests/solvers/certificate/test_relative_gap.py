"""The gap has no floor, and no direction of exact data is dropped in silence."""

import numpy as np
import pytest

import marginratio as mr
from benchmarks.brute_force import brute_force
from marginratio import problems
from marginratio.problems.problem import objective_of
from tests.samples import assert_agree, blobs, bundled, drawn_tuples, reference_optimum


@pytest.fixture(scope="module")
def hard_margin():
    """Wine, and the least |M|^2 that meets every one of LMML's margins, from Clarabel."""
    X, y = bundled("wine", 40, 7)
    optimum, harder = (reference_optimum(problems.lmml(X, y, loss_weight=w)) for w in (100, 200))
    assert optimum == pytest.approx(harder, rel=1e-6)  # So no margin is broken
    return X, y, optimum


@pytest.mark.parametrize("solver", ["auto", "admm", "factored"])
@pytest.mark.parametrize(("scale", "weight"), [(1e3, 1.0), (1e9, 1.0), (1.0, 1e10)])
def test_a_tiny_optimum_is_found_to_its_own_tolerance(hard_margin, scale, weight, solver):
    X, y, optimum = hard_margin
    problem = problems.lmml(scale * X, y, loss_weight=weight)
    result = mr.solve(problem, solver)
    assert result.status == "optimal" and "rounding" not in result.message
    assert result.lower_bound <= optimum / scale**4 * (1 + 1e-6)
    assert brute_force(problem, result.components) * scale**4 == pytest.approx(optimum, rel=1e-4)
    assert mr.certify(problem, result.metric, result.dual).gap <= 1e-4


def test_a_tiny_objective_without_a_bound_has_an_open_gap(hard_margin):
    X, y, _ = hard_margin
    problem = problems.lmml(1e9 * X, y)
    assert mr.certify(problem, mr.solve(problem).metric, None).gap == 1


def test_admm_meets_a_maximum_that_is_all_but_hard():
    X, y = bundled("wine")
    apart = problems.AllPairs(y, "between", similar=False, margin=1)
    problem = mr.Problem(X, [problems.Linear(np.eye(13)), problems.Largest(apart, 1e6)])
    assert_agree([mr.solve(problem, solver) for solver in ("admm", "ipm")], 1e-4)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_an_optimum_of_zero_passes_and_says_so(solver):
    problem = problems.lmnn(*blobs(9, 12), n_neighbors=2)
    result = mr.solve(problem, solver)
    assert result.status == "optimal" and "0 to within its own rounding" in result.message
    assert brute_force(problem, result.components) < 1e-12
    assert mr.certify(problem, result.metric, result.dual).gap == 0


def _mmc(X, y):
    return problems.mmc(X, *drawn_tuples(y, 200)[:2])


@pytest.mark.filterwarnings("ignore::marginratio.ConvergenceWarning")
@pytest.mark.parametrize("build", [problems.lmnn, problems.margin_ratio, _mmc])
@pytest.mark.parametrize(
    ("first", "span", "status"),
    [
        (1.7e15, 3_600, "optimal"),
        (1.7e15, 3_600_000_000, "inaccurate"),
        (1.7e9, 3_600_000_000, "inaccurate"),
        (1.7e15, 3 * 10**15, "inaccurate"),
    ],
)
def test_the_difference_of_two_timestamps_is_kept(first, span, status, build):
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    starts = first + rng.integers(span, size=200)
    durations = 10.0 + 30 * y + rng.integers(10, size=200)
    problem = build(np.column_stack([starts, starts + durations]), y)
    result = mr.solve(problem)
    # These are exactly the distances under the matrix [[1, -1], [-1, 1]] / 256.
    attained = mr.Problem(np.column_stack([starts, durations]), problem.terms[1:]).objective(
        np.diag([0, 1 / 256])
    )
    if isinstance(cost := problem.terms[0], problems.Linear):
        attained += np.square(cost._root @ [1 / 16, -1 / 16]).sum()
    else:
        attained += cost.weight * np.ptp(durations) ** 2 / 256
    assert result.lower_bound <= attained and result.objective < np.inf
    assert result.status == status and (status == "optimal" or "float64" in result.message)
    assert result.objective <= attained or span > 1e15


@pytest.mark.parametrize(("seed", "n"), [(2, 100), *((seed, 12) for seed in range(10))])
def test_certify_confirms_an_optimum_of_zero_on_many_features(seed, n):
    # With as many features as points, each class can shrink to a point, which costs nothing.
    X = np.random.default_rng(seed).normal(size=(n, 100))
    problem = problems.margin_ratio(X, np.arange(n) % 2, dispersion="intra")
    result = mr.solve(problem)
    assert result.status == "optimal" and brute_force(problem, result.components) < 1e-12
    assert mr.certify(problem, result.metric, result.dual).gap == 0


@pytest.mark.filterwarnings("ignore::marginratio.ConvergenceWarning")
@pytest.mark.parametrize(
    ("largest", "step", "steps"),
    [(5e6, 0.01, 300), (5e5, 0.01, 10), (5e4, 0.01, 5), (4e6, 0.25, 12)],
    ids=["9 digits", "8 digits", "7 digits", "float32"],
)
def test_a_difference_of_several_rounding_steps_is_kept(largest, step, steps):
    y = np.arange(200) % 2
    counts = np.round(np.random.default_rng(0).uniform(0, largest / step, 200))
    X = np.round(step * np.column_stack([counts, counts + steps * y]), 2)
    problem = problems.lmnn(X, y)
    result = mr.solve(problem)
    # The columns' difference is constant in each class, so the optimum is 0.
    assert result.lower_bound == 0 and brute_force(problem, result.components) < 1e-6


def test_one_point_that_is_many_steps_out_keeps_its_direction():
    first = np.round(np.random.default_rng(0).uniform(0, 1e3, 20_000), 2)
    X = np.column_stack([first, first])
    X[first.argmin(), 1] += 0.5
    problem = mr.Problem(X.round(2), [problems.Linear(np.eye(2))])
    assert objective_of(problem).resolved is None
