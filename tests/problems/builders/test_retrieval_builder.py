"""`retrieval`, against its definition written out."""

import pickle

import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import cdist, pdist

import marginratio as mr
from marginratio.problems import retrieval
from marginratio.problems.support.workers import Workers
from tests.corpora import corpus, softmax_loss
from tests.samples import random_psd

Q, D, MATCHES, GRADES = corpus()


def test_one_query_by_hand():
    problem = retrieval([[0]], [[1], [2], [3]], [[0, 0], [0, 2]], grades=[3, 1], lam=2, beta=1)
    loss = 0.75 * np.log1p(np.exp(2 - 8)) + 0.25 * np.log1p(np.exp(18 - 8))
    assert problem.objective([[2.0]]) == pytest.approx(loss + 2 * (2 - np.log(2) - 1), rel=1e-13)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 300.0, 1e9])
def test_the_loss_over_several_tiles(scale):
    (Q, D, matches, grades), M = corpus(700, 600), scale * random_psd(4)
    problem, root = retrieval(Q, D, matches, grades=grades, beta=1), np.linalg.cholesky(M)
    expected = softmax_loss(cdist(Q @ root, D @ root, "sqeuclidean"), matches, grades)
    assert mr.Problem(problem.X, problem.terms[1:]).objective(M) == pytest.approx(
        expected, rel=1e-10
    )


@pytest.mark.parametrize("diagonal", [False, True])
def test_it_agrees_with_clarabel_and_certifies(diagonal):
    problem = retrieval(Q, D, MATCHES, grades=GRADES, diagonal=diagonal)
    result, reference = mr.solve(problem, tol=1e-8), mr.solve(problem, "clarabel")
    assert result.objective == pytest.approx(reference.objective, rel=1e-5)
    assert mr.certify(pickle.loads(pickle.dumps(problem)), result.metric, result.dual).gap < 2e-8


def test_the_rivals_of_a_query_are_its_documents_by_their_odds():
    problem, points = retrieval(Q, D, MATCHES[: len(Q)]), np.vstack([Q, D])
    model = problem.terms[1].model(points, np.eye(4), Workers(), draws=10**6)
    odds = np.exp(-cdist(Q, D, "sqeuclidean"))
    expected = sum(np.cov(D.T, aweights=row, ddof=0) for row in odds)
    assert model.rivals(points) == pytest.approx(expected, rel=1e-6)


def test_beta_has_the_least_loss_whatever_the_outliers():
    rho = cdist(Q, D, "sqeuclidean")
    best = minimize_scalar(lambda s: softmax_loss(s * rho, MATCHES, GRADES), bounds=(0, 100)).x
    assert retrieval(Q, D, MATCHES, grades=GRADES).parameters == {
        "lam": 4,
        "beta": pytest.approx(best, rel=0.01),
    }
    wild = np.vstack([Q, np.full(4, 1e4)]), np.vstack([D, np.full(4, -1e5)])
    problem = retrieval(*wild, [*MATCHES, [40, 0]], grades=[*GRADES, 1])
    assert problem.parameters["beta"] == pytest.approx(best, rel=0.01)


def test_matches_that_the_vectors_contradict_are_warned_of():
    farthest = np.column_stack([np.arange(40), cdist(Q, D).argmax(axis=1)])
    with pytest.warns(mr.DataWarning, match=r"lower limit.*\(query, document\)"):
        problem = retrieval(Q, D, farthest)
    assert problem.parameters["beta"] == pytest.approx(1 / pdist(problem.X, "sqeuclidean").mean())


def test_repeats_zero_grades_and_unmatched_queries_change_nothing():
    plain = retrieval(Q, D, MATCHES, grades=GRADES)
    matches = np.vstack([MATCHES + np.array([2, 0]), [[0, 3]], MATCHES[:5] + np.array([2, 0])])
    grades = np.concatenate([GRADES, [0], [3, 3, 1, 0, 2]])
    with pytest.warns(mr.DataWarning, match="2 of the 42 queries have no match"):
        messy = retrieval(np.vstack([Q[:2] + 1, Q]), D, matches[::-1], grades=grades[::-1])
    assert messy.parameters == plain.parameters
    assert messy.objective(np.eye(4)) == plain.objective(np.eye(4))


def test_a_query_that_matches_everything_adds_nothing():
    matches = [*MATCHES, *([40, document] for document in range(25))]
    more, plain = retrieval(np.vstack([Q, Q[0]]), D, matches), retrieval(Q, D, MATCHES)
    assert mr.solve(more).objective == pytest.approx(mr.solve(plain).objective, rel=2e-4)


def test_threads_and_a_cluster_change_nothing():
    problem = retrieval(*corpus(700, 800, 6)[:3])
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with LocalCluster(2, 1, processes=False, **options) as cluster, Client(cluster) as client:
        one, *others = (
            mr.solve(problem, **way) for way in ({}, {"n_jobs": 2}, {"executor": client})
        )
    assert one.status == "optimal"
    assert all(np.array_equal(one.metric, other.metric) for other in others)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"matches": [[0, 25]]}, "names document 25, which is out of range"),
        ({"matches": [[1, 1], [40, 0]]}, "Row 1 of matches names query 40"),
        ({"matches": [[-1, 0]]}, "index -1"),
        ({"matches": [[0.5, 0]]}, "whole row numbers"),
        ({"matches": [0, 1]}, r"shape \(m, 2\)"),
        ({"matches": []}, "no matches"),
        ({"grades": 0 * GRADES}, "no matches: every grade is 0"),
        ({"grades": -GRADES}, "every grade is 0 or less"),
        ({"grades": GRADES[1:]}, "grades must be one number or 54"),
        ({"grades": np.nan * GRADES}, "grades contains NaN"),
        ({"documents": D[:, :3]}, "differ in width: 4 and 3"),
        ({"documents": np.where(D[2, 1] == D, np.nan, D)}, r"documents contains NaN at \[2, 1\]"),
        ({"queries": np.inf * Q}, "queries contains an infinite value"),
        ({"queries": Q[:1], "documents": D[:1], "matches": [[0, 0]]}, "no order to learn"),
        ({"lam": 0}, "lam must be positive"),
        ({"beta": 0}, "beta must be positive"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        retrieval(**{"queries": Q, "documents": D, "matches": MATCHES, **given})
