"""Properties that hold for every problem."""

from fractions import Fraction
from itertools import permutations

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import marginratio as mr
from benchmarks.brute_force import brute_force
from benchmarks.random_problems import HINGE_KINDS, PLAIN_FAULTS, ROUNDING_FAULTS, random_case
from benchmarks.stress import FAULTS, outcomes
from marginratio import problems
from tests.samples import assert_agree, blobs

pytestmark = pytest.mark.filterwarnings("ignore::marginratio.DataWarning")
quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 10**6)
solvers = st.sampled_from(["admm", "ipm"])


@quick
@given(seeds, st.floats(0, 1))
@example(1269, 0.0)  # A faint direction that matters, with point slacks
@example(1642, 0.0)  # Rows that are far from their kinks until one weight reaches 0
@example(1315, 0.0)  # More free directions than costed ones
def test_the_bound_is_under_every_feasible_objective(seed, distance):
    problem = random_case(seed, HINGE_KINDS, PLAIN_FAULTS).problem
    result = mr.solve(problem)
    noise = np.random.default_rng(seed).normal(size=result.components.shape)
    other = result.components * (1 + distance**4 * noise)
    rounding = 1e-12 * brute_force(problem, 0 * other)
    assert result.lower_bound <= brute_force(problem, other) * (1 + 1e-8) + rounding


@pytest.mark.filterwarnings("ignore::marginratio.ConvergenceWarning")
@quick
@given(seeds, solvers, st.integers(0, 60))
def test_a_stop_at_any_iteration_leaves_a_valid_interval(seed, solver, limit):
    problem = random_case(seed, HINGE_KINDS, PLAIN_FAULTS).problem
    stopped, best = mr.solve(problem, solver, tol=0, max_iter=limit), mr.solve(problem)
    rounding = 1e-12 * brute_force(problem, 0 * best.components)
    assert stopped.iterations <= limit
    assert stopped.lower_bound <= best.objective * (1 + 1e-9) + rounding
    true = brute_force(problem, stopped.components)
    assert stopped.objective == pytest.approx(true, rel=1e-7, abs=rounding)


@pytest.mark.filterwarnings("ignore::marginratio.ConvergenceWarning")
def test_the_first_stress_cases_are_sound():
    found = [outcomes(seed, ["auto"], 1e-4) for seed in range(60)]
    assert not [name for name, kinds in found if kinds["auto"] in FAULTS]
    assert sum(kinds["auto"] == "optimal" for _, kinds in found) >= 55


@pytest.mark.filterwarnings("ignore::marginratio.ConvergenceWarning")
def test_points_that_nearly_agree_in_one_free_direction_keep_their_difference_there():
    case = random_case(13515, faults=ROUNDING_FAULTS)  # Two of four points all but coincide.
    result = mr.solve(case.problem)
    assert case.objective(case.problem, result.components) <= result.objective < 1e-9


@pytest.mark.filterwarnings("ignore::marginratio.ConvergenceWarning")
@pytest.mark.parametrize("columns", list(permutations(range(4))))
def test_an_inaccurate_result_allows_for_its_own_rounding_and_says_so(columns):
    # Parting two of its four points takes weights of 3e10.
    source = random_case(200686, faults=ROUNDING_FAULTS).problem
    X, weight = source.X[:, columns], source.parameters["loss_weight"]
    result = mr.solve(problems.lmnn(X, [0, 1, 0, 1], **source.parameters))
    rational = np.vectorize(Fraction, otypes=[object])
    Z = rational(X) @ rational(result.components).T
    rho = np.square(Z[:, None] - Z).sum(axis=2)
    exact = sum(
        rho[i, j] + weight * sum(max(1 + rho[i, j] - rho[i, k], 0) for k in {0, 1, 2, 3} - {i, j})
        for i, j in enumerate(source.parameters["targets"][:, 0])
    )
    # The optimum is 0. Each of 8 hinges squares a distance of 1 between two rounded points.
    error = np.finfo(float).eps * (np.abs(X) @ np.abs(result.components).T).max()
    assert exact <= result.objective < 8 * weight * 4 * error
    assert result.status == "inaccurate" and "as a float64 matrix it loses" in result.message


@quick
@given(seeds, solvers, st.permutations(range(24)), st.permutations(["x", "y", "z"]))
def test_row_order_and_label_names_do_not_matter(seed, solver, order, names):
    X, y = blobs(24, seed=seed)
    order, renamed = np.array(order), np.array(names)[y]
    lmnn = problems.lmnn(X, y)
    targets = np.argsort(order)[lmnn.parameters["targets"][order]]
    for pair in (
        (problems.margin_ratio(X, y), problems.margin_ratio(X[order], renamed[order])),
        (lmnn, problems.lmnn(X[order], renamed[order], targets=targets)),
    ):
        assert_agree([mr.solve(problem, solver) for problem in pair], 1e-4)


@quick
@given(seeds, solvers, st.floats(0, 5), st.sampled_from(["diameter", "intra"]))
def test_margin_ratio_is_invariant_under_linear_maps(seed, solver, digits, dispersion):
    X, y = blobs(24, 4, seed=seed)
    left, _, right = np.linalg.svd(np.random.default_rng(seed).normal(size=(4, 4)))
    mapped = X @ (left * np.logspace(0, digits, 4)) @ right
    pair = [problems.margin_ratio(points, y, dispersion=dispersion) for points in (X, mapped)]
    assert_agree([mr.solve(problem, solver) for problem in pair], 1e-4)
