"""`RetrievalAdapter`, and the solver of its query map."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import ndcg_score
from sklearn.model_selection import KFold

import marginratio as mr
from marginratio.estimators import RetrievalAdapter
from marginratio.solvers.models.query_map import KroneckerChart
from tests.corpora import corpus, grade_table, query_objective

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def all_named(Q, D, matches, grades):
    """Name every document at grade 0 as well, so that all of them compete."""
    extra = np.column_stack([np.zeros(len(D), int), np.arange(len(D))])
    return Q, D, np.vstack([extra, matches]), np.append(np.zeros(len(D)), grades)


Q, D, MATCHES, GRADES = SMALL = corpus()
LARGE = all_named(*corpus(1200, 1500, 64, noise=2.0))  # Large enough to be sampled
SIDES = pytest.mark.parametrize("side", ["queries", "both"])


def objective(model, task, query_map=None):
    query_map = model.query_map_ if query_map is None else query_map
    return query_objective(query_map, *task, model.beta_, model.lam_)


def optimum_by_cvxpy(Q, D, matches, grades, beta, lam):
    W, table = cp.Variable((Q.shape[1],) * 2), grade_table((len(Q), len(D)), matches, grades)
    # Minus the distances, without the query's own length
    scores = beta * (2 * (Q + Q @ W.T) @ D.T - np.tile(np.square(D).sum(axis=1), (len(Q), 1)))
    loss = sum(
        table[q, d]
        / table[q].sum()
        * (cp.log_sum_exp(scores[q][np.append(np.flatnonzero(table[q] == 0), d)]) - scores[q, d])
        for q, d in matches[grades > 0]
    )
    return cp.Problem(cp.Minimize(loss + lam * cp.sum_squares(W) / 2)).solve("CLARABEL")


@pytest.mark.parametrize("shape", [(15, 10, 3), (4, 12, 6), (12, 4, 6)], ids=str)
def test_the_query_map_agrees_with_cvxpy(shape):
    task = all_named(*corpus(*shape))
    model = RetrievalAdapter(lam=0.5, beta=2.0, tol=1e-9).fit(*task)
    assert model.result_.objective == pytest.approx(optimum_by_cvxpy(*task, 2.0, 0.5), rel=1e-6)
    assert model.result_.objective == pytest.approx(objective(model, task), rel=1e-12)


@pytest.fixture(scope="module")
def large():
    return RetrievalAdapter().fit(*LARGE)


def test_a_sampled_solve_is_certified_against_every_document(large):
    result, finer = large.result_, RetrievalAdapter(tol=1e-10).fit(*LARGE).result_
    assert result.history["rows"].max() < 1200 * 1500 / 10
    assert result.objective == pytest.approx(objective(large, LARGE), rel=1e-12)
    assert result.lower_bound <= finer.lower_bound <= finer.objective <= result.objective
    assert (
        result.gap
        == pytest.approx(1 - result.lower_bound / result.objective)
        == result.history["gap"][-1]
    )


def test_threads_change_nothing_and_a_warm_start_needs_no_step(large):
    again = RetrievalAdapter(n_jobs=2, warm_start=True).fit(*LARGE)
    np.testing.assert_array_equal(again.query_map_, large.query_map_)
    assert again.fit(*LARGE).n_iter_ == 0
    with pytest.raises(ValueError, match="64 features of the last fit"):
        again.fit(*SMALL)


@pytest.mark.parametrize(
    ("limit", "status"),
    [
        ({"max_iter": 0}, "iteration_limit"),
        ({"max_iter": 2}, "iteration_limit"),
        ({"time_limit": 0}, "time_limit"),
    ],
)
def test_a_limit_leaves_a_true_interval(large, limit, status):
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        model = RetrievalAdapter(**limit).fit(*LARGE)
    result = model.result_
    assert (result.status, model.n_iter_) == (status, limit.get("max_iter", 0))
    assert result.objective == pytest.approx(objective(model, LARGE), rel=1e-12)
    assert result.lower_bound <= large.result_.objective <= result.objective


def test_a_tolerance_of_zero_ends():
    with pytest.warns(ConvergenceWarning, match="rounding stops"):
        assert 0 < RetrievalAdapter(tol=0).fit(*SMALL).result_.gap < 1e-12


def test_ctrl_c_keeps_the_steps_so_far(large, monkeypatch):
    evaluate, calls = KroneckerChart.evaluate, iter(range(4))

    def pressing(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return evaluate(*arguments)

    monkeypatch.setattr(KroneckerChart, "evaluate", pressing)
    with pytest.raises(mr.Interrupted) as caught:
        RetrievalAdapter().fit(*LARGE)
    result = caught.value.result
    assert result.status == "stopped"
    assert result.objective == pytest.approx(objective(large, LARGE, result.components))
    assert result.objective < objective(large, LARGE, np.eye(64))


@pytest.mark.filterwarnings("ignore::marginratio.DataWarning")
def test_queries_far_from_the_documents_are_brought_to_them():
    far = all_named(Q + 1e5, D, MATCHES, GRADES)
    model = RetrievalAdapter(lam=0.5, beta=2.0).fit(*far)
    assert model.result_.objective == pytest.approx(optimum_by_cvxpy(*far, 2.0, 0.5), rel=1e-4)


@pytest.mark.parametrize("task", [all_named(*SMALL), LARGE], ids=["whole", "sampled"])
def test_a_step_that_only_harms_is_never_returned(task, monkeypatch):
    variable = KroneckerChart.variable
    monkeypatch.setattr(KroneckerChart, "variable", lambda *given: -1e4 * variable(*given))
    with pytest.warns(ConvergenceWarning):
        model = RetrievalAdapter(max_iter=2).fit(*task)
    np.testing.assert_array_equal(model.query_map_, np.eye(task[0].shape[1]))
    assert model.result_.objective == pytest.approx(objective(model, task), rel=1e-12)


@pytest.mark.filterwarnings("ignore:The documents' lengths differ")
@pytest.mark.parametrize("change", ["tiny", "huge", "far", "outlier", "twins"])
def test_hard_data_is_certified(change):
    Q, D, matches, grades = (each.copy() for each in corpus(300, 500, 8))
    scale, offset = {"tiny": 1e-20, "huge": 1e20}.get(change, 1), 1e3 * (change == "far")
    Q, D = scale * Q + offset, scale * D + offset
    if change == "outlier":
        Q[0], D[np.setdiff1d(np.arange(500), matches[:, 1])[0]] = 100 * Q[0], 1e6
    if change == "twins":
        Q[1::2], D[1::2] = Q[::2], D[::2]
    task = all_named(Q, D, matches, grades)
    model = RetrievalAdapter().fit(*task)
    assert model.result_.objective == pytest.approx(objective(model, task), rel=1e-9)


@SIDES
@pytest.mark.filterwarnings("ignore:1 of the 41 queries")
def test_only_named_documents_compete_and_a_grade_of_zero_names_one(side):
    Q, D, MATCHES, GRADES = corpus(40, 60)
    spare = np.setdiff1d(np.arange(60), MATCHES[:, 1])
    # The second is named by a query that has no match.
    matches, grades = np.vstack([MATCHES, [0, spare[0]], [40, spare[1]]]), np.r_[GRADES, 0, 0]
    named = np.delete(np.arange(60), spare[2:])
    task = Q, D[named], np.c_[MATCHES[:, 0], named.searchsorted(MATCHES[:, 1])], GRADES
    problem = mr.problems.retrieval(*task[:3], grades=GRADES)
    documents = D.copy()
    documents[spare[2:]] *= 3
    with pytest.warns(mr.DataWarning, match="1 of the 41|lengths differ"):
        model = RetrievalAdapter(side).fit(np.vstack([Q, Q[0]]), documents, matches, grades)
    assert model.needs_length_ and model.beta_ == problem.parameters["beta"]
    best = (
        optimum_by_cvxpy(*task, model.beta_, 20)
        if side == "queries"
        else mr.solve(problem).objective
    )
    assert model.result_.objective == pytest.approx(best, rel=2e-4)


@SIDES
@pytest.mark.parametrize("lam", [None, "auto"])
@pytest.mark.parametrize("named", [[7], [3, 7], range(25)], ids=["one", "two", "all"])
def test_with_no_rival_the_map_is_the_identity(side, lam, named):
    model = RetrievalAdapter(side, warm_start=True).fit(*SMALL)
    first = model.result_.objective
    with pytest.warns(mr.DataWarning, match="none compete and the map is the identity"):
        model.set_params(lam=lam).fit(Q, D, [(q, d) for q in range(40) for d in named])
    np.testing.assert_allclose([model.query_map_, model.document_map_], [np.eye(4)] * 2)
    assert (model.lam_, model.result_.status, model.result_.gap) == (np.inf, "optimal", 0)
    again = model.set_params(lam=None).fit(*SMALL).result_
    assert again.objective == pytest.approx(first, rel=2e-4)


@pytest.mark.parametrize("diagonal", [False, True])
def test_components_are_in_order_of_the_whole_corpus_variance(diagonal):
    Q, D, matches, _ = corpus(3, 60, 12)
    model = RetrievalAdapter("both", beta=2.0, diagonal=diagonal).fit(Q, D, matches)
    L, M, spread = model.document_map_, model.result_.metric, np.cov(np.vstack([Q, D]).T)
    variances = (M * spread).diagonal() if diagonal else np.linalg.eigvals(M @ spread).real
    np.testing.assert_allclose(L.T @ L, M, atol=1e-12)
    np.testing.assert_allclose((L @ spread @ L.T).diagonal(), np.sort(variances)[::-1])


@SIDES
def test_a_warm_start_may_have_had_other_documents(side):
    model = RetrievalAdapter(side, beta=2.0, warm_start=True)
    cold = clone(model).fit(*SMALL).result_.objective
    model.fit(Q[:3], D, MATCHES[:3]).fit(*SMALL)
    assert model.result_.objective == pytest.approx(cold, rel=2e-4)


@pytest.mark.filterwarnings("ignore:.* no match", "ignore:Every query matches")
@pytest.mark.parametrize("rivals", ["many", "none in one fold"])
def test_autos_folds_fit_their_own_documents_and_rank_the_corpus(rivals):
    Q, D, matches, grades = corpus(24, 80, 4)
    if rivals != "many":
        matches, grades = np.c_[0:24, [5] + [9] * 23], np.ones(24)
    model = RetrievalAdapter(lam="auto", beta=5.0, tol=1e-3).fit(Q, D, matches, grades)
    table, scores = grade_table((24, 80), matches, grades), []
    for training, held in KFold(4, shuffle=True, random_state=0).split(Q):
        kept = np.isin(matches[:, 0], training)
        fold = RetrievalAdapter(lam=5, beta=5.0).fit(Q, D, matches[kept], grades[kept])
        scores.append(ndcg_score(table[held], -cdist(fold.transform_queries(Q[held]), D), k=10))
    assert model.cv_scores_[5] == pytest.approx(np.mean(scores), abs=2e-3)


def test_both_solves_the_builders_problem_and_can_be_cut():
    model = RetrievalAdapter("both", n_components=2).fit(*all_named(*SMALL))
    problem = mr.problems.retrieval(Q, D, MATCHES, grades=GRADES)
    assert mr.certify(problem, model.result_.metric, model.result_.dual).gap <= 1e-4
    assert (model.lam_, model.beta_) == (4, problem.parameters["beta"])
    for each in (model.query_map_, model.document_map_):
        np.testing.assert_array_equal(each, model.result_.components[:2])


@SIDES
def test_it_ranks_new_queries_better_and_scores_as_scikit_learn_does(side):
    Q, D, matches, grades = corpus(900, 100, 8)
    seen = matches[:, 0] < 600
    model = RetrievalAdapter(side).fit(Q[:600], D, matches[seen], grades[seen])
    table = grade_table((900, 100), matches, grades)[600:]
    learned = ndcg_score(
        table, -cdist(model.transform_queries(Q[600:]), model.transform_documents(D)), k=10
    )
    with pytest.warns(mr.DataWarning, match="600 of the 900 queries"):
        assert model.score(Q, D, matches[~seen], grades[~seen]) == pytest.approx(learned)
    assert learned > ndcg_score(table, -cdist(Q[600:], D), k=10) + 0.01


@pytest.mark.filterwarnings("ignore:The documents' lengths differ")
@pytest.mark.parametrize(
    ("side", "unit", "width"), [("both", True, 5), ("queries", True, 4), ("queries", False, 5)]
)
def test_inner_products_give_the_learned_order(side, unit, width):
    documents = D if unit else D * np.linspace(0.5, 2, 25)[:, None]
    model = RetrievalAdapter(side, index="dot").fit(Q, documents, MATCHES)
    left, right = model.transform_queries(Q), model.transform_documents(documents)
    distances = cdist(Q @ model.query_map_.T, documents @ model.document_map_.T)
    np.testing.assert_array_equal((-left @ right.T).argsort(axis=1), distances.argsort(axis=1))
    assert left.shape[1] == width
    for transform in (model.transform_queries, model.transform_documents):
        singles = transform(documents.astype(np.float32))
        assert singles.dtype == np.float32 and singles.flags.c_contiguous
        np.testing.assert_allclose(singles, transform(csr_array(documents)), atol=1e-5)


def test_documents_stay_as_they_are_and_differing_lengths_are_warned_of():
    model = RetrievalAdapter(index="dot").fit(Q, D.astype(np.float16), MATCHES)
    np.testing.assert_array_equal(model.transform_documents(D), D)
    uneven = D * np.linspace(1, 1.1, 25)[:, None]
    with pytest.warns(mr.DataWarning, match="inner products will not give"):
        model.transform_documents(uneven)
    with pytest.warns(mr.DataWarning, match="only an L2 index"):
        model.fit(Q, uneven, MATCHES)


@SIDES
def test_auto_learns_when_that_helps_and_not_otherwise(side):
    task = corpus(400, 60, 8)
    model = RetrievalAdapter(side, lam="auto").fit(*task)
    assert model.lam_ == max(model.cv_scores_, key=model.cv_scores_.get) < np.inf
    table = grade_table((400, 60), *task[2:])
    assert model.cv_scores_[np.inf] == pytest.approx(ndcg_score(table, -cdist(*task[:2]), k=10))
    plain = RetrievalAdapter(side, lam=model.lam_).fit(*task)
    np.testing.assert_array_equal(model.query_map_, plain.query_map_)

    model.set_params(beta=2.0).fit(D, D, np.column_stack([np.arange(25)] * 2))
    assert (model.lam_, model.result_.status) == (np.inf, "optimal")
    stretch = 1 if side == "queries" else np.sqrt(2)
    np.testing.assert_allclose(
        cdist(model.transform_queries(Q), model.transform_documents(D)), stretch * cdist(Q, D)
    )


@SIDES
def test_clones_pickles_and_frames(side):
    frames = [pd.DataFrame(each, columns=list("abcd")) for each in (Q, D)]
    model = pickle.loads(pickle.dumps(RetrievalAdapter(side).fit(*frames, pd.DataFrame(MATCHES))))
    with pytest.raises(NotFittedError):
        clone(model).transform_queries(Q)
    expected = clone(model).fit(Q, D, MATCHES).transform_queries(Q)
    np.testing.assert_allclose(model.transform_queries(frames[0]), expected)
    with pytest.raises(ValueError, match="feature names"):
        model.transform_documents(frames[1][list("dcba")])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 2}, 'n_components needs side="both"'),
        ({"diagonal": True}, 'diagonal needs side="both"'),
        ({"solver": "scs"}, 'solver needs side="both"'),
        ({"side": "both", "n_components": 5}, "more than the 4 feature"),
        ({"side": "documents"}, "Unknown side"),
        ({"index": "cosine"}, "Unknown index"),
        ({"lam": "best"}, "Unknown lam"),
        ({"lam": -1}, "lam must be positive"),
        ({"lam": "auto", "beta": 1}, "at least 4 queries"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        RetrievalAdapter(**settings).fit(Q[:3], D, MATCHES[:3])
