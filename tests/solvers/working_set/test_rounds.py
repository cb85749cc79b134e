"""How the loop spends its rounds, and which solver it gives them to."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import marginratio as mr
from benchmarks.random_problems import random_case
from marginratio.problems.rows.distances import Embedding
from marginratio.problems.scan.hinge import scan
from marginratio.problems.scan.sampling import Sampling
from marginratio.problems.support.workers import Workers
from marginratio.solvers.driver import loop
from marginratio.solvers.models.choice import NOTHING_KEPT, Choice, Linearisation
from marginratio.solvers.models.subproblem import Subproblem
from marginratio.solvers.presolve.presolve import presolve
from marginratio.solvers.routing import _fastest
from tests.samples import assert_agree, blobs


def test_a_tiny_problem_takes_one_round_on_all_its_constraints():
    problem = mr.problems.margin_ratio(*blobs(20, 3, 2))
    result = mr.solve(problem, tol=1e-6)
    assert result.history["rows"].tolist() == [sum(len(term.rows) for term in problem.terms)]
    assert_agree([result, mr.solve(problem, "clarabel", tol=1e-6)], 1e-6)


@pytest.mark.parametrize(
    ("features", "iterations", "stalled", "gap", "method"),
    [
        (25, 1000, 0, 5e-4, "factored"),
        (25, 1000, 3, 5e-4, "ipm"),
        (25, 1000, 3, 0.3, "factored"),  # It adds only the last digits.
        (60, 1000, 3, 5e-4, "factored"),  # One round would cost many times the solve so far.
        (60, 20_000, 3, 5e-4, "ipm"),
        (60, 1000, 8, 0.3, "ipm"),  # The last resort
        (110, 10**6, 8, 5e-4, "factored"),
    ],
)
def test_interior_point_takes_over_only_when_a_round_is_affordable(
    features, iterations, stalled, gap, method
):
    model = SimpleNamespace(
        presolved=presolve(mr.problems.margin_ratio(*blobs(150, features))),
        interval=SimpleNamespace(tol=1e-4, certificate=SimpleNamespace(gap=gap)),
        monitor=SimpleNamespace(iterations=iterations, method="factored"),
        stalled=stalled,
        most_stalled=stalled,
    )
    assert _fastest(model).name == method


def test_a_step_that_outliers_spoil_is_shortened_and_what_spoiled_it_is_kept(monkeypatch):
    seen, downhill = [], loop._downhill

    def recorded(model, here, step):
        there = downhill(model, here, step)
        if there.point is not step.end:
            crossed = sum(kept.crossed.values.sum() for kept in model._kept.values())
            seen.append((there.value / model.scan(step.end).value, crossed))
        return there

    monkeypatch.setattr(loop, "_downhill", recorded)
    for seed in range(3):
        X, y = blobs(600, 6)
        X = X + np.random.default_rng(seed).standard_t(1.5, X.shape)
        assert mr.solve(mr.problems.lmnn(X, y), "ipm").status == "optimal"
    ratios, added = zip(*seen, strict=True)
    assert min(ratios) < max(ratios) <= 1
    assert max(added) > 0


def test_no_round_drops_a_direction_that_a_weak_divergence_needs(monkeypatch):
    shapes, assess = set(), Subproblem.assess

    def recorded(*given):
        assessed = assess(*given)
        shapes.add(assessed[0].factor.shape)
        return assessed

    monkeypatch.setattr(Subproblem, "assess", recorded)
    problem = random_case(114, ("lmnn with LogDet",), ("unscaled", "none", "outlier")).problem
    assert mr.solve(problem, "factored").status == "optimal"
    assert shapes == {(problem.X.shape[1],) * 2}


def test_a_few_weighted_constraints_stand_for_the_loss_that_a_step_ran_into():
    X, y = blobs(1500, 2, classes=2, separation=0)
    X[:, 0] += 30 * y
    rows = mr.problems.AllPairs(y, "between", similar=False, margin=2)
    start, end = Embedding(X, np.eye(2)), Embedding(X, np.diag([0.04, 1]))
    sampling = Sampling(20_000, half_life=0.07)
    before, after = (scan(rows, 1.0, at, 0.0, sampling, Workers()) for at in (start, end))
    presolved = presolve(mr.Problem(X, [mr.problems.Frobenius(1.0), mr.problems.Hinge(rows)]))
    here, there = (
        Linearisation(at.factor, at, 0.0, {1: k}, 1) for at, k in ((start, before), (end, after))
    )
    crossed = Choice(presolved, here, 1, NOTHING_KEPT).with_crossed(NOTHING_KEPT, there).crossed
    distances = cdist(end.Z[y == 0], end.Z[y == 1], "sqeuclidean")
    assert len(crossed.indices) <= 2000 and before.loss == 0
    loss = crossed.values @ rows.take(crossed.indices).residuals(end.Z)
    assert loss == pytest.approx(np.maximum(2 - distances, 0).sum(), rel=0.15)
