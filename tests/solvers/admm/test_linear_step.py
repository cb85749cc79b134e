"""Both linear steps solve the system as written out, and either brings ADMM to the optimum."""

import numpy as np
import pytest

import marginratio as mr
from marginratio import problems
from marginratio.problems.maps.linear_map import no_matrices
from marginratio.problems.rows.listed import Listed
from marginratio.problems.support.workers import Workers
from marginratio.solvers.admm import method
from marginratio.solvers.admm.linear_step import Cholesky, ConjugateGradients, LinearSystem
from marginratio.solvers.linalg.normal_matrix import NormalMatrix, svec
from marginratio.solvers.linalg.operator import ConstraintOperator
from tests.samples import BUILDERS, assert_agree, blobs, random_psd


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_steps_solve_the_written_out_system(diagonal):
    rng, packing = np.random.default_rng(0), svec(5, diagonal)
    X, (anchor, near, far) = rng.normal(size=(12, 5)), rng.integers(12, size=(3, 60))
    ends, penalties = np.array([[0, 1], [1, 2]]), 10 ** rng.uniform(-4, 0, 60)
    W = np.diag(rng.random(5)) if diagonal else random_psd(5)
    u, v, entries = X[anchor] - X[far], X[anchor] - X[near], len(packing.row)
    A = np.zeros((60, entries + 3))
    A[:, :entries] = [
        packing.pack(np.outer(a, a) - np.outer(b, b)) for a, b in zip(u, v, strict=True)
    ]
    A[-2:, entries:] = [[1, 1, 0], [0, 1, 1]]
    matrix = A.T * penalties @ A + np.eye(entries + 3)
    matrix[:entries, :entries] += [packing.pack(W @ packing.unpack(e) @ W) for e in np.eye(entries)]
    weights, right = rng.normal(size=60), rng.normal(size=entries + 3)
    expected = np.linalg.solve(matrix, A.T @ weights + right)

    operator = ConstraintOperator.of(
        X, Listed(anchor, near, far, weights), no_matrices(X.shape[1], diagonal), diagonal
    )
    system = LinearSystem(operator, np.array([0, 60]), ends, penalties, W, np.ones(entries + 3))
    for step in (Cholesky(system, Workers()), ConjugateGradients(system, np.float64)):
        variables = np.zeros(entries + 3)
        for _ in range(30):
            variables, values = step.solve(weights, right.copy(), step.guess(variables), 0.0)
        np.testing.assert_allclose([*variables, *values], [*expected, *A @ expected], atol=1e-9)


def with_logdet(X, y, **options):
    terms = [problems.LogDet(2.0, random_psd(X.shape[1])), problems.lmnn(X, y).terms[1]]
    return problems.Problem(X, terms, **options)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize(
    "name", ["intra-point-tail", "lmml-point", "transfer", "own-tails", "logdet"]
)
def test_conjugate_gradients_reach_the_optimum(name, diagonal, monkeypatch):
    problem = BUILDERS.get(name, with_logdet)(*blobs(30, 4), diagonal=diagonal)
    reference = mr.solve(problem)
    monkeypatch.setattr(method, "MOST_FACTORISED", 0)
    monkeypatch.delattr(NormalMatrix, "factor")
    assert_agree([reference, mr.solve(problem, "admm")], 1e-4)


@pytest.mark.parametrize(("name", "tol"), [("diameter", 1e-4), ("lmnn", 1e-7)])
def test_many_features_need_no_system(name, tol, monkeypatch):
    problem = BUILDERS.get(name, with_logdet)(*blobs(120, 40, separation=0.2))
    factored = mr.solve(problem, "factored")
    monkeypatch.delattr(NormalMatrix, "factor")
    result = mr.solve(problem, "admm", tol=tol)
    assert result.method == "admm"
    assert_agree([result, factored], 1e-4)
