"""The ranking scores, against scikit-learn and a sort."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import ndcg_score

from marginratio.problems.rows.matches import Matches
from marginratio.ranking import ranking_scores
from tests.corpora import corpus, grade_table


def test_the_scores_over_several_tiles():
    Q, D, matches, grades = corpus(500, 900, noise=1.0)
    # One query with more matches than nDCG looks at, and one with none.
    matches = np.vstack([matches[matches[:, 0] > 1], [[1, k] for k in range(0, 900, 30)]])
    grades = np.random.default_rng(0).integers(1, 4, len(matches))
    scores = ranking_scores(Q + 1e6, D + 1e6, Matches.checked(matches, grades, 500, 900))
    table, distances = grade_table((500, 900), matches, grades)[1:], cdist(Q[1:], D)
    assert scores["nDCG@10"].mean() == pytest.approx(ndcg_score(table, -distances, k=10))
    assert scores["nDCG@10"][0] == pytest.approx(ndcg_score(table[:1], -distances[:1], k=10))
    hits = np.take_along_axis(table > 0, distances.argsort(axis=1), axis=1)
    for depth in (1, 10, 100):
        np.testing.assert_allclose(scores[f"recall@{depth}"], hits[:, :depth].sum(1) / hits.sum(1))
    np.testing.assert_allclose(scores["MRR"], 1 / (1 + hits.argmax(axis=1)))


def test_equal_documents_share_their_places():
    random = np.random.default_rng(0)
    D = np.vstack([random.normal(size=(40, 37)) + 9, np.tile(random.normal(size=37), (19, 1))])
    matches = Matches.checked([[k, 40 + k] for k in range(19)], None, 19, 59)
    scores = ranking_scores(random.normal(size=(19, 37)), D, matches)
    np.testing.assert_allclose(scores["MRR"], np.mean(1 / np.arange(1, 20)))
    np.testing.assert_allclose(scores["recall@10"], 10 / 19)


def test_constant_vectors_score_the_mean_over_every_order():
    matches = Matches.checked([[0, 0], [0, 1]], [2, 1], 1, 4)
    scores = ranking_scores(np.ones((1, 2)), np.ones((4, 2)), matches)
    assert scores["nDCG@10"] == pytest.approx(ndcg_score([[2, 1, 0, 0]], [[0] * 4]))
    assert scores["MRR"] == pytest.approx(3 / 6 + 2 / 6 / 2 + 1 / 6 / 3)
