"""The full model keeps the data's zeros, and changes coordinates only where a solver needs it."""

import cvxpy as cp
import numpy as np
import pytest

import marginratio as mr
from marginratio.problems import Hinge, Linear, Triplets
from marginratio.solvers.cvxpy_backend.model import scaling, write_model
from tests.samples import blobs


def items(n, count, unit=1.0):
    triplets = np.random.default_rng(0).random((count, n)).argsort()[:, :3]
    return mr.Problem(unit * np.eye(n), [Linear(2 * np.eye(n)), Hinge(Triplets(triplets))])


@pytest.mark.parametrize("unit", [1.0, 1e4])
def test_a_triplet_of_items_touches_four_entries(unit):
    problem = items(200, 8000, unit)
    model = write_model(problem, scaling(problem))
    data = cp.Problem(model.objective, model.constraints).get_problem_data("SCS")[0]
    # A slack is in its triplet and in its own bound, and the cone holds each entry of M once.
    assert data["A"].nnz == 8000 * (4 + 2) + 200 * 201 // 2


def test_the_exports_take_many_items(tmp_path):
    problem = items(200, 8000)
    assert mr.to_cvxpy(problem)[0].shape == (200, 200)
    mr.to_sdpa(problem, path := tmp_path / "model.dat-s")
    entries = path.read_text().splitlines()[5:]
    assert len(entries) == 8000 * (4 + 2 + 1) + 200 * 201 // 2


def test_dense_constraints_are_refused_before_they_are_written(tmp_path):
    X = np.random.default_rng(0).normal(size=(1000, 1000))
    problem = mr.problems.margin_ratio(X, np.arange(1000) % 2)
    with pytest.raises(mr.TooLargeError, match="full cvxpy model"):
        mr.to_cvxpy(problem)
    with pytest.raises(mr.TooLargeError, match="SDPA file"):
        mr.to_sdpa(problem, tmp_path / "model.dat-s")


def test_clarabel_is_refused_a_cone_that_it_cannot_hold():
    with pytest.raises(mr.TooLargeError, match="CLARABEL's semidefinite cone"):
        mr.solve(items(600, 100), "clarabel")


@pytest.mark.parametrize("solver", ["clarabel", "scs"])
@pytest.mark.parametrize(
    "mixing",
    [
        np.diag([1e-5, 1.0, 1e6]),
        [[1, 1, 0], [0, 1e-4, 0], [0, 0, 1]],
        [[1, 0, 0, 1, 0], [0, 1, 0, 1, 0], [0, 0, 1, 0, 0]],
    ],
    ids=["raw units", "nearly dependent", "dependent and constant"],
)
def test_the_optimum_is_the_same_in_any_coordinates(mixing, solver):
    X, y = blobs(24, 3)
    expected = mr.solve(mr.problems.margin_ratio(X, y), "ipm", tol=1e-8).objective
    result = mr.solve(mr.problems.margin_ratio(X @ mixing, y), solver, tol=1e-5)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(expected, rel=1e-5)
