"""Each problem on the page of formulations has the optimum of a cvxpy model of its definition."""

from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest

import marginratio as mr
from tests.test_examples import ROOT, python_blocks


@pytest.fixture(scope="module")
def page():
    names = {}
    for block in python_blocks(ROOT / "docs/formulations.md"):
        exec(block, names)
    return SimpleNamespace(**names)


def rho(M, X, first, second):
    steps = X[first] - X[second]
    return cp.sum(cp.multiply(steps @ M, steps), axis=1)


def hinges(M, X, triplets):
    anchor, near, far = np.transpose(triplets)
    return cp.sum(cp.pos(1 + rho(M, X, anchor, near) - rho(M, X, anchor, far)))


def target_pairs(X, y):
    apart = np.linalg.norm(X[:, None] - X, axis=2)
    apart[(y[:, None] != y) | np.eye(len(X), dtype=bool)] = np.inf
    return [(i, j) for i in range(len(X)) for j in np.argsort(apart[i], kind="stable")[:3]]


def lmnn(M, X, y):
    targets = target_pairs(X, y)
    triplets = [(i, j, k) for i, j in targets for k in np.flatnonzero(y != y[i])]
    return cp.sum(rho(M, X, *np.transpose(targets))) + hinges(M, X, triplets)


def least(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL", max_step_fraction=0.9)


def pola(p, M):
    near, far = (p.pairs[p.two & kind][::15].T for kind in (p.same, ~p.same))
    b = cp.Variable()
    return least(cp.sum_squares(M), rho(M, p.X, *near) <= b - 1, rho(M, p.X, *far) >= b + 1)


def dml_eig(p, M):
    total = cp.sum(rho(M, p.X, *p.pairs[p.same].T))
    return -1000 / least(-cp.min(rho(M, p.X, *p.pairs[~p.same].T)), total <= 1000)


def schultz_joachims(p, _):
    w = cp.Variable(4, nonneg=True)
    return least(cp.sum_squares(w) + 2 * hinges(cp.diag(w), p.X, p.triplets))


def scml(p, _):
    w = cp.Variable(12, nonneg=True)
    M = p.bases.T @ cp.diag(w) @ p.bases
    return least(0.1 * cp.sum(w) + hinges(M, p.X, p.triplets) / len(p.triplets))


def mcml(p, M):
    total = 0.1 * cp.trace(M)
    for i in range(len(p.X)):
        others = np.delete(np.arange(len(p.X)), i)
        d = rho(M, p.X, np.full(len(others), i), others)
        total += cp.mean(d[np.flatnonzero(p.y[others] == p.y[i])]) + cp.log_sum_exp(-d)
    return least(total)


def regression(p, M):
    errors = rho(M, p.X, *p.pairs.T) - np.subtract(*p.y[p.pairs.T]) ** 2
    return least(cp.trace(M) - cp.log_det(M) - 4 + cp.sum_squares(errors))


def ordinal(p, _):
    gram = cp.Variable((len(p.X), len(p.X)), PSD=True)
    i, j, k = p.triplets.T
    near, far = (gram[i, i] + gram[other, other] - 2 * gram[i, other] for other in (j, k))
    objective = cp.trace(gram) + cp.sum(cp.pos(1 + near - far))
    # Clarabel ends inaccurate on this model.
    return cp.Problem(cp.Minimize(objective)).solve("SCS", eps=1e-8)


def multi_metric(p, _):
    metrics = [cp.Variable((4, 4), PSD=True) for _ in range(3)]
    # A target shares its point's class, and an impostor is measured by its own class's metric.
    total, targets = 0, np.array(target_pairs(p.X, p.y))
    for own, M in enumerate(metrics):
        pairs = targets[p.y[targets[:, 1]] == own]
        total += cp.sum(rho(M, p.X, *pairs.T))
        for other in {0, 1, 2} - {own}:
            i, j, k = np.transpose([(*two, k) for two in pairs for k in np.where(p.y == other)[0]])
            total += cp.sum(cp.pos(1 + rho(M, p.X, i, j) - rho(metrics[other], p.X, i, k)))
    return least(total)


def multi_task(p, shared):
    total = cp.sum_squares(shared - np.eye(4))
    for task in (0, 1):
        own = cp.Variable((4, 4), PSD=True)
        total += cp.sum_squares(own) + lmnn(shared + own, p.X[task::2], p.y[task::2])
    return least(total)


def soft_pola(p, M):
    b, slacks = cp.Variable(), cp.Variable(len(p.pairs), nonneg=True)
    d = rho(M, p.X, *p.pairs.T)
    near, far = d[p.same] <= b - 1 + slacks[p.same], d[~p.same] >= b + 1 - slacks[~p.same]
    return least(cp.sum_squares(M) + b**2 + cp.sum(slacks), near, far)


MODELS = {
    "bounded": lambda p, M: least(lmnn(M, p.X, p.y), M << np.eye(4)),
    "trace_bounded": lambda p, M: least(lmnn(M, p.X, p.y), cp.trace(M) <= 1),
    "fair": lambda p, M: least(lmnn(M, p.X, p.y), p.u @ M @ p.u <= 0.01),
    "kernel_lmnn": lambda p, _: least(lmnn(cp.Variable((6, 6), PSD=True), p.features, p.y)),
    **{each.__name__: each for each in (pola, dml_eig, schultz_joachims, scml, mcml, regression)},
    **{each.__name__: each for each in (ordinal, multi_metric, multi_task, soft_pola)},
}


@pytest.mark.parametrize("name", MODELS)
def test_the_optimum_is_that_of_its_own_model(page, name):
    expected = MODELS[name](page, cp.Variable((4, 4), PSD=True))
    assert mr.solve(getattr(page, name), tol=1e-6).objective == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["trace_bounded", "fair", "bounded"])
def test_the_added_constraint_binds(page, name):
    free = mr.solve(mr.problems.lmnn(page.X, page.y))
    assert mr.solve(getattr(page, name)).lower_bound > 1.01 * free.objective
