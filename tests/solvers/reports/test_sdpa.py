"""`to_sdpa`, read back by a reader that shares nothing with it."""

import numpy as np
import pytest

import marginratio as mr
from marginratio.problems import Frobenius, Linear, LogDet
from tests.samples import BUILDERS, blobs, random_psd
from tests.sdpa import solve_file

X, Y = blobs(18)


def only_regularisers(X, y, **options):
    terms = [Frobenius(2.0, random_psd(3)), Frobenius(1.0, random_psd(3, 1)), Linear(np.eye(3))]
    return mr.Problem(X, terms, **options)


def frozen(X, y, **options):
    problem = BUILDERS["diameter-point"](X, y, **options)
    return mr.restrict(problem, mr.solve(problem, tol=1e-8))


CASES = BUILDERS | {"only-regularisers": only_regularisers, "frozen": frozen}


@pytest.mark.parametrize("diagonal", [False, True], ids=["full", "diagonal"])
@pytest.mark.parametrize("name", CASES)
def test_the_files_optimum_is_the_problems_and_its_first_variables_are_m(name, diagonal, tmp_path):
    problem = CASES[name](X, Y, diagonal=diagonal)
    mr.to_sdpa(problem, tmp_path / "model.dat-s")
    optimum, x, block = solve_file(tmp_path / "model.dat-s")
    assert optimum == pytest.approx(mr.solve(problem, tol=1e-7).objective, rel=1e-6)
    row, column = np.diag_indices(3) if diagonal else np.triu_indices(3)
    M = np.zeros((3, 3))
    M[row, column] = M[column, row] = x[: len(row)]
    np.testing.assert_allclose(np.diag(block) if diagonal else block, M)
    assert problem.objective(M) == pytest.approx(optimum, rel=1e-6)


def test_a_wide_diagonal_problem(tmp_path):
    problem = BUILDERS["own-terms"](*blobs(12, 200), diagonal=True)
    result = mr.solve(problem, tol=1e-7)
    mr.to_sdpa(mr.restrict(problem, result), tmp_path / "model.dat-s")
    assert solve_file(tmp_path / "model.dat-s")[0] == pytest.approx(result.objective, rel=1e-6)


@pytest.mark.parametrize(
    ("build", "error", "cause"),
    [
        (lambda: mr.Problem(X, [LogDet(1.0)]), ValueError, "LogDet"),
        (lambda: mr.problems.soft_lmnn(X, Y, n_neighbors=2), ValueError, "Softmax|LogDet"),
        (lambda: mr.problems.margin_ratio(*blobs(100_000)), mr.TooLargeError, "20,000,000"),
        (lambda: X, TypeError, "must be a Problem"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_the_old_file(build, error, cause, tmp_path):
    (path := tmp_path / "model.dat-s").write_text("old")
    with pytest.raises(error, match=cause):
        mr.to_sdpa(build(), path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
