"""Data with ties and heavy tails, on which samples of the constraints mislead."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

import marginratio as mr
from marginratio import problems
from marginratio.problems.problem import objective_of
from marginratio.problems.relaxation import Relaxation
from marginratio.solvers.dual import hard_multipliers


def test_one_hot_columns_end_where_thousands_of_pairs_tie():
    random = np.random.default_rng(1)
    y = random.integers(3, size=2000)
    codes = [
        np.where(random.random(2000) < 0.4, y, random.integers(5, size=2000)) for _ in range(5)
    ]
    problem = problems.margin_ratio(np.hstack(np.eye(5)[codes]), y)
    result = mr.solve(problem, max_iter=3000)
    distances = pdist(problem.X @ result.components.T, "sqeuclidean")
    losses = np.maximum(2 - distances[pdist(y[:, None]) > 0], 0)
    assert result.status == "optimal"
    assert np.count_nonzero(distances > 0.999 * distances.max()) > 100_000
    assert result.objective == pytest.approx(1000 * distances.max() + losses.sum(), rel=1e-9)


@pytest.mark.filterwarnings("ignore::marginratio.DataWarning")
def test_steps_uphill_are_not_taken_for_rounding():
    random = np.random.default_rng(1)
    y = random.integers(4, size=2000)
    X = 3 * random.normal(size=(4, 3))[y] + random.standard_cauchy((2000, 3))
    result = mr.solve(problems.soft_lmnn(scale(X), y), callback=lambda *_: False)
    assert result.status == "optimal"


def test_the_first_penalty_on_a_trace_is_high_enough():
    X, y = load_wine(return_X_y=True)
    free = problems.lmnn(scale(X), y)
    bound = problems.Hard(problems.Affine(np.eye(13), 0.02 * np.trace(mr.solve(free).metric)))
    held = problems.Problem(free.X, [*free.terms, bound])
    multipliers = hard_multipliers(objective_of(held), mr.solve(held).dual)
    assert 0 < Relaxation(held).level_of(multipliers) < 0.9
