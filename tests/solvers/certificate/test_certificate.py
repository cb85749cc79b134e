"""No multipliers, however wrong, give a bound above the optimum."""

from dataclasses import replace

import numpy as np
import pytest

import marginratio as mr
from marginratio import problems
from marginratio.solvers import Dual, Multipliers
from tests.samples import BUILDERS, blobs, random_psd


def test_a_triplet_is_never_split():
    with pytest.warns(mr.DataWarning):
        problem = problems.lmnn([[0], [1], [-2]], list("aab"), n_neighbors=1)
    assert mr.solve(problem, tol=1e-9).objective == pytest.approx(2 / 3)
    dual = Dual((None, Multipliers(np.arange(2), np.array([1.0, 0.0]))))
    # Moving the triplet's near pair into the pull would claim 0.75.
    assert mr.certify(problem, [[1.0]], dual).lower_bound == pytest.approx(2 / 3)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("name", BUILDERS)
def test_wrong_multipliers_never_certify(name, diagonal):
    problem, rng = BUILDERS[name](*blobs(), diagonal=diagonal), np.random.default_rng(0)
    best = mr.solve(problem, tol=1e-7)
    worse = 1.5 * best.metric + 0.1 * np.eye(3)
    shortfall = 1 - best.objective / problem.objective(worse)
    assert shortfall > 1e-3

    def spoil(term, given):
        if given is None:
            return None
        count = len(term.rows)
        return rng.choice(
            [
                replace(given, values=given.values * rng.uniform(1, 1.2)),
                replace(given, values=given.values + rng.normal(size=len(given.values))),
                replace(given, level=rng.choice([None, 0.0, 1.0])),
                Multipliers(np.tile(given.indices, 3), np.tile(given.values, 3), given.level),
                Multipliers(np.arange(count), np.full(count, 10 ** rng.uniform(-3, 6))),
                None,
            ]
        )

    for seed in range(25):
        reference = (
            rng.choice([0, 0.9, 1]) * best.dual.reference if seed % 2 else random_psd(3, seed)
        )
        dual = Dual(tuple(map(spoil, problem.terms, best.dual.terms)), reference)
        # With a poor metric, an invalid bound has room to show.
        _, bound, gap = mr.certify(problem, worse, dual)
        assert 0 <= bound <= best.objective * (1 + 1e-12)
        assert gap >= shortfall * (1 - 1e-9)


def test_rows_that_a_free_direction_separates_give_no_bound():
    X, y = blobs(20, 2, classes=2)
    problem = problems.margin_ratio(np.column_stack([X, y]), y, dispersion="intra")
    terms = [Multipliers(np.arange(len(t.rows)), np.ones(len(t.rows)), 0.0) for t in problem.terms]
    assert mr.certify(problem, np.eye(3), Dual(tuple(terms), np.zeros((1, 3)))).lower_bound == 0


def test_a_cost_that_couples_the_data_to_an_unused_direction():
    # The second feature is constant, yet M = [[1, -1], [-1, 1]] makes the first cost nothing.
    rows = problems.Pairs([[0, 1]], similar=False, margin=1)
    terms = [problems.Linear([[1, 1], [1, 1.25]]), problems.Hinge(rows)]
    result = mr.solve(problems.Problem([[0, 0], [1, 0]], terms), tol=1e-8)
    assert result.objective == pytest.approx(1 - 1 / 1.25)


def test_an_indefinite_metric_is_projected_first():
    problem = problems.margin_ratio(*blobs(p=2))
    assert mr.certify(problem, np.diag([1.0, -5.0]), None).objective == pytest.approx(
        problem.objective(np.diag([1.0, 0.0]))
    )


@pytest.mark.parametrize(
    ("dual", "cause"),
    [
        (Dual((None,)), "1 terms"),
        (Dual((None, Multipliers(np.array([10**9]), np.ones(1)))), "out of range"),
        (Dual((None, Multipliers(np.array([-1]), np.ones(1)))), "constraint numbers"),
        (Dual((None, Multipliers(np.array([0]), np.array([np.nan])))), "NaN"),
        (Dual((None, None), np.eye(7)), "reference"),
    ],
)
def test_a_malformed_dual_is_named(dual, cause):
    with pytest.raises(ValueError, match=cause):
        mr.certify(problems.margin_ratio(*blobs()), np.eye(3), dual)


def test_certify_takes_multipliers_in_each_form_that_a_solver_may_yield():
    # f = 9m + max(2 - 4m, 0) + max(2 - 9m, 0) is least at m = 2/9, where it is 28/9. There the
    # pair at 4m is violated, and the one at 9m takes the other 5 of the diameter's pull of 9.
    pairs = mr.problems.Pairs([[1, 2], [0, 2]], similar=False, margin=2)
    problem = mr.Problem([[0], [1], [3]], [mr.problems.Linear([[9]]), mr.problems.Hinge(pairs)])
    listed = mr.solvers.Multipliers(np.array([1, 0]), np.array([5 / 9, 1]))
    for form in (mr.solvers.Dual((None, listed)), (None, listed), [None, [1, 5 / 9]]):
        assert mr.certify(problem, [[2 / 9]], form)[:2] == pytest.approx([28 / 9] * 2)
    assert mr.certify(problem, [[2 / 9]], [None, None]).lower_bound == 0
    for wrong, cause in (([None], "each of the 2 terms"), ([None, [1]], "shape")):
        with pytest.raises(ValueError, match=cause):
            mr.certify(problem, [[2 / 9]], wrong)
    with pytest.raises(TypeError, match="must be a Dual"):
        mr.certify(problem, [[2 / 9]], {1: [1, 5 / 9]})
