"""Many features: diagonal problems work on vectors, and limits hold."""

import numpy as np
import pytest

import marginratio as mr
from marginratio import problems
from marginratio.problems.support import axes
from tests.samples import BUILDERS, assert_agree, blobs, random_psd


def with_logdet(X, y, **options):
    terms = [problems.LogDet(2.0, random_psd(X.shape[1])), problems.LogDet(1.0)]
    return problems.Problem(X, [*terms, problems.lmnn(X, y).terms[1]], **options)


def awkward_points():
    """Return points with a constant column, and one that is constant within each class."""
    X, y = blobs(24, 6)
    X[:, 1], X[:, 3] = 7.0, y == 0
    return X, y


@pytest.mark.filterwarnings("ignore::marginratio.DataWarning")
@pytest.mark.parametrize("name", [*BUILDERS, "logdet"])
def test_vectors_and_matrices_give_one_optimum(name, monkeypatch):
    build = BUILDERS.get(name, with_logdet)
    on_matrices = mr.solve(matrices := build(*awkward_points(), diagonal=True))
    monkeypatch.setattr(axes, "_LARGEST_WRITTEN_OUT", 0)
    problem = build(*awkward_points(), diagonal=True)
    results = [mr.solve(problem), mr.solve(problem, "admm")]
    results.append(mr.solve(problem, warm_start=results[0]))
    if name in ("diameter", "lmml", "logdet"):
        results.append(mr.solve(problem, "factored"))
    assert_agree([on_matrices, *results], 1e-4)
    assert mr.certify(problem, results[0].metric, results[0].dual).gap <= 1e-4
    monkeypatch.undo()
    assert mr.certify(matrices, results[0].metric, results[0].dual).gap <= 1e-4
    assert type(results[0].metric) is type(results[0].dual.reference) is np.ndarray
