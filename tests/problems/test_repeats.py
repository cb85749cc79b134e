"""The distinct constraints of repeated points stand for exactly all of them."""

from collections import Counter

import numpy as np
import pytest

import marginratio as mr
from marginratio import problems
from marginratio.solvers import Dual, Multipliers
from tests.samples import assert_agree

rng = np.random.default_rng(0)
X, y = rng.integers(2, size=(70, 2)).astype(float), rng.integers(3, size=70)
X[0] = 5
SETS = [problems.AllPairs(y, kind, similar=True, margin=1) for kind in ("all", "within", "between")]


@pytest.mark.parametrize("rows", [*SETS, problems.lmnn(X, y).terms[1].rows])
def test_the_counts_match_a_tally_of_every_constraint(rows):
    def tally(indices, counts):
        anchor, near, far, _ = rows.take(indices)
        kinds, total = np.abs(np.hstack([X[anchor] - X[near], X[anchor] - X[far]])), Counter()
        for kind, count in zip(kinds, counts, strict=True):
            total[tuple(kind)] += count
        return total

    assert tally(*rows.repeats(X, 1000)) == tally(np.arange(len(rows)), np.ones(len(rows)))
    assert rows.repeats(X, 10) is None


@pytest.mark.parametrize(
    "problem",
    [
        problems.transfer(X, y),
        problems.lmnn(X, y, loss_weight=3),
        problems.margin_ratio(X, y, tail=0.3, c=5),
    ],
)
def test_the_optimum_is_that_of_all_constraints_and_no_dual_overshoots_it(problem):
    result, reference = mr.solve(problem), mr.solve(problem, "clarabel")
    assert_agree([result, reference], 1e-4)
    assert result.history["rows"].max() < 400
    assert mr.certify(problem, result.metric, result.dual).gap <= 1e-4
    for level in (None, 0.0):
        greedy = [m and Multipliers(m.indices, 1e3 * m.values, level) for m in result.dual.terms]
        dual = Dual(tuple(greedy), result.dual.reference)
        assert mr.certify(problem, 50 * np.eye(2), dual).lower_bound <= reference.objective
