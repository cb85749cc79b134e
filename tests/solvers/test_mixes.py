"""Any terms can stand together, on every solver that takes them."""

from itertools import combinations

import numpy as np
import pytest
from scipy.special import logsumexp

import marginratio as mr
from marginratio import problems
from tests.samples import (
    assert_agree,
    blobs,
    bundled,
    drawn_tuples,
    random_psd,
    reference_optimum,
    squared_distances,
)
from tests.test_examples import ROOT, python_blocks

exec(python_blocks(ROOT / "docs/adding-a-term.md")[0], MANUAL := {})

X, y = blobs(14, 3, 2, separation=0.5)
BETWEEN = problems.AllPairs(y, "between", similar=False, margin=1.0)
PULL, HINGE = problems.lmnn(X, y, n_neighbors=1).terms
PAIRS, SIMILAR, *_ = drawn_tuples(y, 12)
INDEFINITE = random_psd(3, 1) - random_psd(3, 2)

KINDS = {
    "linear": PULL,
    "frobenius": problems.Frobenius(0.5, random_psd(3)),
    "logdet": problems.LogDet(0.5),
    "hinge": HINGE,
    "largest": problems.Largest(HINGE.rows, 5.0, 0.2),
    "point-slack": problems.PointSlack(y, margin=1.0),
    "softmax": problems.soft_lmnn(X, y, n_neighbors=2, beta=1.0).terms[-1],
    "listed-smooth": problems.soft_pairs(X, PAIRS, SIMILAR, beta=1.0, threshold=3.0).terms[-1],
    "l1": problems.L1(0.7),
    "projected": problems.GroupLasso(0.7),
    "affine-hinge": problems.Hinge(problems.Affine([-np.eye(3), INDEFINITE], [-2.0, -0.3]), 3.0),
    "hard-margin": problems.Hard(BETWEEN),
    "equality": problems.Hard(problems.Affine([np.eye(3)], [40.0]), equal=True),
}


def assert_certified(problem, solvers, tol=1e-4):
    results = [mr.solve(problem, solver, tol=tol) for solver in solvers]
    assert_agree(results, tol)
    for result in results:
        assert mr.certify(problem, result.metric, result.dual).gap <= 1.01 * tol
    return results


@pytest.mark.parametrize("kinds", list(combinations(KINDS, 2)), ids="+".join)
def test_every_pair_of_kinds_agrees_with_clarabel(kinds):
    # Each kind meets about half of the others on a full matrix, and the rest on a diagonal.
    diagonal = sum(map(list(KINDS).index, kinds)) % 2 == 1
    terms = [KINDS[kind] for kind in kinds]
    # Some pairs alone have an optimum of 0, or none.
    terms += [problems.Linear(0.1 * np.eye(3))]
    terms += [problems.Hinge(problems.Pairs(PAIRS[SIMILAR < 0], similar=False, margin=2.0), 0.3)]
    problem = problems.Problem(X, terms, diagonal=diagonal)
    # With its default of 0.99, Clarabel fails on some exponential cones.
    optimum = reference_optimum(problem, max_step_fraction=0.9)
    for result in assert_certified(problem, ["auto", "admm", "factored"]):
        assert result.objective == pytest.approx(optimum, rel=1e-4)
        assert result.lower_bound <= optimum * (1 + 1e-6)


@pytest.mark.parametrize("diagonal", [False, True], ids=["full", "diagonal"])
@pytest.mark.parametrize("GroupLasso", [problems.GroupLasso, MANUAL["RowLengths"]])
def test_a_group_lasso_from_inside_and_outside_the_package(GroupLasso, diagonal):
    X, y = bundled("wine", 45, 6)
    terms = problems.lmnn(X, y, n_neighbors=1).terms
    problem = problems.Problem(X, [*terms, GroupLasso(20.0)], diagonal=diagonal)
    for result in assert_certified(problem, ["clarabel", "admm", "factored"]):
        penalty = 20.0 * np.linalg.norm(result.metric, axis=1).sum()
        rest = problems.Problem(X, terms).objective(result.metric)
        assert result.objective == pytest.approx(rest + penalty, rel=1e-9)
        assert penalty > 0.1 * rest
    with pytest.raises(ValueError, match=f'"ipm" cannot take a {GroupLasso.__name__}'):
        mr.solve(problem, "ipm")


def test_admm_grows_the_metric_under_a_softmax_over_long_distances():
    rng = np.random.default_rng(59)
    y = rng.integers(3, size=60)
    X = rng.normal(size=(60, 7)) + rng.uniform(0, 2) * rng.normal(size=(3, 7))[y]
    X = X @ (rng.normal(size=(7, 7)) * 10 ** rng.uniform(-1, 1, (7, 1))) * 10 ** rng.uniform(-1, 1)
    rows = problems.lmnn(X, y, n_neighbors=int(rng.integers(1, 4))).terms[1].rows
    problem = mr.Problem(X, [problems.LogDet(1.0), problems.Softmax(rows), problems.Hinge(rows)])
    result = mr.solve(problem, "admm", max_iter=2000)
    assert result.status == "optimal"
    assert mr.certify(problem, result.metric, result.dual).gap <= 1.01e-4
    rho, roots = squared_distances(X, result.metric), np.linalg.eigvalsh(result.metric)
    near = np.take_along_axis(rho, rows.targets, axis=1)
    residuals = rows.margin + near[:, :, None] - np.where(y[:, None] != y, rho, np.inf)[:, None]
    losses = np.logaddexp(0, logsumexp(residuals, axis=2)).mean(axis=1).sum()
    losses += np.maximum(residuals, 0).sum()
    assert result.objective == pytest.approx(losses + (roots - 1 - np.log(roots)).sum(), rel=1e-8)
