"""Learning from query-document matches: their files, and solve, evaluate and transform."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import ndcg_score
from sklearn.model_selection import KFold
from sklearn.preprocessing import normalize

from marginratio.cli.arguments import parser
from marginratio.cli.task import load
from marginratio.estimators import RetrievalAdapter
from marginratio.solvers.driver.monitor import Monitor
from tests.marginratio.cli.manual import recipe

RNG = np.random.default_rng(0)
D = normalize(RNG.normal(size=(120, 5)))
BEST = RNG.permutation(120)[:40]
Q = D[BEST] @ (np.eye(5) + 0.4 * RNG.normal(size=(5, 5))) + 0.1 * RNG.normal(size=(40, 5))
SECOND = cdist(D[BEST[:10]], D).argsort(axis=1)[:, 1]
MATCHES = np.c_[np.r_[0:40, 0:10], np.r_[BEST, SECOND]]
GRADES = np.repeat([2, 1], [40, 10])
NUMBERED = pd.DataFrame({"q": MATCHES[:, 0], "d": MATCHES[:, 1], "g": GRADES})
NAMED = NUMBERED.assign(q=[f"q{k}" for k in NUMBERED.q], d=[f"d,{k}" for k in NUMBERED.d])
ARRAYS = "q.npy --documents d.npy --matches"
TABLES = "q.csv --documents d.csv --id _id --drop title --matches"


@pytest.fixture(autouse=True)
def files(run):
    np.save("q.npy", Q)
    np.save("d.npy", D)
    queries, documents = (pd.DataFrame(each, columns=list("abcde")) for each in (Q, D))
    queries.assign(_id=[f"q{k}" for k in range(40)]).to_csv("q.csv", index=False)
    documents = documents.assign(_id=[f"d,{k}" for k in range(120)], title="A text")
    documents.iloc[:, ::-1].to_csv("d.csv", index=False)
    Path("m.txt").write_text(text(NUMBERED))


def text(table, header=False, sep=" ", index=False):
    return table.to_csv(sep=sep, header=header, index=index)


def trec(table, iteration="0"):
    return "".join(f"{q} {iteration} {d}\t{g}\n" for q, d, g in table.to_numpy())


def read(line):
    return load(parser().parse_args(["solve", *line.split()]))


def answer(run, line):
    code, out, err = run(f"{line} --json")
    assert (code, err) == (0, "")
    return json.loads(out)


SAME = {
    "BEIR": (text(NAMED, ["query-id", "corpus-id", "score"], "\t"), TABLES),
    "BEIR by number": (text(NUMBERED, ["query-id", "corpus-id", "score"], "\t"), ARRAYS),
    "TREC": (trec(NAMED), TABLES),
    "TREC with Q0, from 1": (trec(NUMBERED + np.array([1, 1, 0]), "Q0"), ARRAYS),
    "TREC with rounds": (trec(NUMBERED, "4.5").replace("\t", " "), ARRAYS),
    "TREC with names": ("topic iter docno rel\n" + trec(NAMED), TABLES),
    "other order": (text(NAMED.iloc[:, ::-1], ["Relevance", "docId", "qid"], ";"), TABLES),
    "unknown names": (text(NAMED, ["from", "to", "how"], ",", index=True), TABLES),
    "title": ("Our judgements\n" + trec(NAMED), f"--links-skip-lines 1 {TABLES}"),
    "NumPy's header": ("# By us\n# score doc query\n" + text(NUMBERED.iloc[:, ::-1]), ARRAYS),
    "ids and numbers": (
        text(NUMBERED.assign(q=NAMED.q)),
        "q.csv --id _id --documents d.npy --numbered-from 0 --matches",
    ),
}


@pytest.mark.parametrize(("content", "flags"), SAME.values(), ids=SAME)
def test_every_form_of_the_matches_is_the_same(content, flags):
    Path("given").write_text(content)
    corpus = read(f"{flags} given")
    for found, expected in zip(
        (corpus.X, corpus.documents.X, corpus.links.indices, corpus.links.weights),
        (Q, D, MATCHES, GRADES),
        strict=True,
    ):
        assert_array_equal(found, expected)


def test_two_columns_and_parquet_with_other_names():
    pytest.importorskip("pyarrow")
    pd.DataFrame({"qid": range(500, 540), "embedding": list(Q)}).to_parquet("q.parquet")
    documents = pd.DataFrame({"vector": list(D), "text": "?"}).rename_axis("doc")
    documents[::-1].to_parquet("d.parquet")
    Path("m.csv").write_text(text(NUMBERED[["q", "d"]] + np.array([500, 0]), sep=","))
    corpus = read(
        "q.parquet --documents d.parquet --matches m.csv --id qid --document-id doc --drop text"
    )
    assert_array_equal(corpus.X[corpus.links.indices[:, 0]], Q[MATCHES[:, 0]])
    assert_array_equal(corpus.documents.X[corpus.links.indices[:, 1]], D[MATCHES[:, 1]])
    assert (corpus.links.weights == 1).all()


def test_pandas_default_header_is_asked_about():
    pd.DataFrame(MATCHES).to_csv("m.csv", index=False)
    with pytest.raises(ValueError, match="--no-links-header or --links-header"):
        read(f"{ARRAYS} m.csv")
    assert_array_equal(read(f"{ARRAYS} m.csv --links-header").links.indices, MATCHES)
    assert_array_equal(read(f"{ARRAYS} m.csv --no-links-header").links.indices, [[0, 1], *MATCHES])


@pytest.mark.parametrize("count", [50, 10])
@pytest.mark.parametrize(("table", "flags"), [(NAMED, TABLES), (NUMBERED, ARRAYS)])
def test_lists_in_parquet_are_several_matches(table, flags, count):
    pytest.importorskip("pyarrow")
    kept = MATCHES[:, 0] < count
    lists = table[kept].groupby("q").agg(list).reset_index()
    lists.set_axis(["qid", "doc_ids", "score"], axis=1).to_parquet("m.parquet")
    links = read(f"{flags} m.parquet").links
    found = np.c_[links.indices, links.weights].tolist()
    assert sorted(found) == sorted(np.c_[MATCHES, GRADES][kept].tolist())


def small(run, queries, documents, test, train="t a 1\nt b 0\n"):
    """Return the rows of `evaluate` for vectors by id, with the query `t` to train on."""
    for name, vectors in {"q": {"t": [1, 1]} | queries, "d": documents}.items():
        np.save(f"{name}.npy", np.array(list(vectors.values()), float))
        Path(f"{name}.ids").write_text("\n".join(vectors))
    Path("train").write_text(train)
    Path("test").write_text(test)
    ids = "--query-ids q.ids --document-ids d.ids"
    code, out, err = run(f"evaluate {ARRAYS} train --test-matches test {ids} --side queries --json")
    assert code == 0, err
    return json.loads(out), err


LINE = {"a": [1, 0], "b": [2, 0], "c": [3, 0]}


def test_absent_ids_negative_grades_and_comments(run):
    test = "# Round 1\nx 0 a -2\nx 0 b 1\nx 0 c 1\nx 0 gone 2\nx 0 lost 0\ny 0 a 1\nx 0 b 1\n"
    rows, err = small(run, {"x": [0, 0]}, LINE, test)
    assert "2 documents that d.npy lacks" in err and "1 query that q.npy lacks" in err
    third = 1 / np.log2(3)
    assert rows["untouched"]["ndcg_at_10"]["mean"] == pytest.approx((third + 0.5) / (2.5 + third))
    assert rows["untouched"]["recall_at_100"]["mean"] == pytest.approx(2 / 3)


def test_a_query_does_not_retrieve_itself_unless_that_is_its_match(run):
    rows, _ = small(run, {"a": [1, 0], "c": [3, 0]}, LINE, "a b 1\nc c 1\n")
    assert rows["untouched"]["recall_at_1"]["mean"] == 1


@pytest.mark.parametrize("side", ["queries", "both"])
def test_a_query_does_not_compete_with_itself_in_training(run, side):
    Path("ids").write_text("\n".join(f"n{k}" for k in range(120)))
    Path("m.txt").write_text("".join(f"n{k} n{(k + 1) % 120}\n" for k in range(120)))
    line = "solve d.npy --documents d.npy --matches m.txt --query-ids ids --document-ids ids"
    found = answer(run, f"{line} --side {side} --beta 1 --lam 1e9")["objective"]
    distances = cdist(D, D, "sqeuclidean") + np.diag([np.inf] * 120)
    matched = np.roll(distances, -1, axis=1).diagonal()
    assert found == pytest.approx((matched + np.log(np.exp(-distances).sum(axis=1))).sum(), 1e-4)


def test_a_zero_vector_has_a_cosine_of_zero(run):
    rows, _ = small(run, {"x": [1, 0]}, {"a": [1, 3], "b": [0, 0], "c": [-1, 1]}, "x a 1\n")
    assert rows["cosine"]["mrr"]["mean"] == 1


def test_an_incomplete_document_takes_its_matches_along_and_shifts_no_number():
    np.save("d.npy", np.where(np.arange(120)[:, None] == BEST[20], np.nan, D))
    with pytest.warns(UserWarning, match="1 (match with an )?incomplete row"):
        corpus = read(f"{ARRAYS} m.txt --drop-incomplete")
    kept = MATCHES[MATCHES[:, 1] != BEST[20]]
    assert_array_equal(corpus.documents.X[corpus.links.indices[:, 1]], D[kept[:, 1]])


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("", {}),
        ("--lam auto", {"lam": "auto"}),
        ("--side both --n-components 3 --lam 2", {"side": "both", "n_components": 3, "lam": 2}),
    ],
)
def test_solve_and_transform_give_the_adapters_vectors(run, flags, settings):
    Path("m.tsv").write_text(SAME["BEIR"][0])
    fields = answer(run, f"solve {TABLES} m.tsv --output maps.npz {flags}")
    adapter = RetrievalAdapter(**settings).fit(Q, D, MATCHES, GRADES)
    assert (fields["status"], fields["lam"]) == ("optimal", adapter.lam_)
    assert fields["objective"] == pytest.approx(adapter.result_.objective)
    for index in ("l2", "dot"):
        adapter.set_params(index=index)
        expected = adapter.transform_queries(Q), adapter.transform_documents(D)
        by_recipe = recipe("transform_for_search")("maps.npz", Q, D, index)
        for role, wanted, made in zip(("queries", "documents"), expected, by_recipe, strict=True):
            line = f"transform maps.npz {role[0]}.csv --as {role} --index {index} --output o.npy"
            assert run(line) == (0, "", "")
            assert_allclose([np.load("o.npy"), made], [wanted] * 2, atol=1e-6)


def test_a_grade_of_zero_makes_a_rival_and_without_one_the_map_is_the_identity(run):
    Path("m.txt").write_text("0 5 1\n1 5 1\n")
    for side in ("queries", "both"):
        code, out, err = run(f"solve {ARRAYS} m.txt --side {side} --output o.npz --json")
        assert code == 0 and "none compete" in err and json.loads(out)["lam"] is None
        assert_allclose(np.load("o.npz")["query_map"], np.eye(5))
    assert run(f"evaluate {ARRAYS} m.txt --folds 2").code == 0
    Path("m.txt").write_text("0 5 1\n1 5 1\n2 9 0\n")
    out = run(f"solve {ARRAYS} m.txt --beta 1 --lam 1e9 --json").out
    distances = cdist(Q[:2], D[[5, 9]], "sqeuclidean")
    assert json.loads(out)["objective"] == pytest.approx(np.logaddexp(0, distances @ [1, -1]).sum())


def test_inner_products_keep_the_order_of_any_saved_metric(run, mapped):
    for role in ("queries", "documents"):
        run(f"transform saved.npz data.csv --as {role} --index dot --output {role}.npy")
    products = np.load("queries.npy") @ np.load("documents.npy").T
    assert_array_equal((-products).argsort(), cdist(mapped, mapped).argsort())


def test_the_report_the_warnings_and_the_pictures(run):
    pytest.importorskip("matplotlib")
    Path("m.txt").write_text(text(NUMBERED[NUMBERED.q < 37]) * 2)
    code, out, err = run(f"solve {ARRAYS} m.txt --plot a.svg")
    assert code == 0 and "3 of the 40 queries have no match" in err
    assert "40 queries, 120 documents, 5 features, 47 matches of grades 1 to 2, numbered" in out
    assert "<!-- recall@10 -->" in Path("a.svg").read_text()
    np.save("d.npy", D * np.linspace(1, 2, 120)[:, None])
    code, out, err = run(f"evaluate {ARRAYS} m.txt --folds 2 --plot b.svg")
    assert code == 0 and err.count("no match") == 1 and "lengths differ" in err
    rows = [line.split()[0] for line in out.splitlines()[3:]]
    assert rows[1::2] == ["untouched", "cosine", "queries", "both"]
    assert rows[2::2] == ["unseen"] * 4
    assert "<!-- held-out MRR (%) -->" in Path("b.svg").read_text()


def test_ctrl_c_still_saves_the_maps(run, monkeypatch):
    def interrupting(progress):
        if progress.iterations:
            raise KeyboardInterrupt

    monkeypatch.setattr(Monitor, "check_limits", interrupting)
    assert run(f"solve {ARRAYS} m.txt --lam auto --output maps.npz").code == 1
    assert not Path("maps.npz").exists()
    code, _, err = run(f"solve {ARRAYS} m.txt --tol 1e-9 --output maps.npz")
    assert code == 1 and "interrupted" in err
    assert np.abs(np.load("maps.npz")["query_map"] - np.eye(5)).max() > 0.01


def reference_scores(queries, documents, held):
    """Return each held-out query's scores, by scikit-learn's nDCG and by sorting."""
    gains = np.zeros((40, 120))
    gains[tuple(MATCHES.T)] = GRADES
    gains, distances = gains[held], cdist(queries[held], documents)
    hits = np.take_along_axis(gains > 0, distances.argsort(), axis=1)
    ndcg = [ndcg_score([g], [-d], k=10) for g, d in zip(gains, distances, strict=True)]
    recalls = {f"recall_at_{k}": hits[:, :k].sum(1) / hits.sum(1) for k in (1, 10, 100)}
    return {"ndcg_at_10": np.array(ndcg), **recalls, "mrr": 1 / (1 + hits.argmax(axis=1))}


def learned_scores(side, train, held):
    kept = np.isin(MATCHES[:, 0], train)
    matches = np.c_[train.searchsorted(MATCHES[kept, 0]), MATCHES[kept, 1]]
    adapter = RetrievalAdapter(side).fit(Q[train], D, matches, GRADES[kept])
    return reference_scores(adapter.transform_queries(Q), adapter.transform_documents(D), held)


def test_evaluate_holds_out_folds_of_the_queries(run):
    rows = answer(run, f"evaluate {ARRAYS} m.txt --folds 3 --seed 2")
    assert list(rows) == ["untouched", "queries", "both"]
    for fold, (train, held) in enumerate(KFold(3, shuffle=True, random_state=2).split(Q)):
        expected = {side: learned_scores(side, train, held) for side in ("queries", "both")}
        for method, scores in (expected | {"untouched": reference_scores(Q, D, held)}).items():
            for name, values in scores.items():
                assert rows[method][name]["folds"][fold] == pytest.approx(values.mean())
        seen = MATCHES[np.isin(MATCHES[:, 0], train), 1]
        unseen = np.array([not np.isin(MATCHES[MATCHES[:, 0] == q, 1], seen).any() for q in held])
        found = rows["both"]["unseen"]["mrr"]["folds"][fold]
        assert found == pytest.approx(expected["both"]["mrr"][unseen].mean())
    assert rows["queries"]["ndcg_at_10"]["gain"] > 0.05


@pytest.mark.filterwarnings("ignore:20 of the 40 queries")
def test_evaluate_holds_out_documents_if_only_they_show_the_unseen(run):
    matches = np.c_[0:40, np.arange(40) % 4]
    np.savetxt("m.txt", matches, "%d")
    line = f"evaluate {ARRAYS} m.txt --folds 2 --side queries --beta 2"
    found = answer(run, line)["queries"]["unseen"]
    for fold, documents in enumerate(np.random.default_rng(0).permutation(4).reshape(2, 2)):
        held = np.isin(matches[:, 1], documents)
        adapter = RetrievalAdapter(beta=2).fit(Q, D, matches[~held])
        distances = cdist(adapter.transform_queries(Q[held]), D)
        ranks = (distances <= distances[range(20), matches[held, 1], None]).sum(axis=1)
        assert found["mrr"]["folds"][fold] == pytest.approx(np.mean(1 / ranks))
    np.save("d.npy", D[:4])
    assert "unseen" not in answer(run, line)["queries"]


@pytest.mark.parametrize("own_file", [False, True])
def test_evaluate_scores_given_matches_with_standard_errors(run, own_file):
    train, held = np.arange(25), np.arange(25, 40)
    Path("train").write_text(text(NUMBERED[NUMBERED.q < 25]))
    Path("test").write_text(text(NUMBERED[NUMBERED.q >= 25] - np.array([25 * own_file, 0, 0])))
    if own_file:
        np.save("q.npy", Q[train])
        np.save("new.npy", Q[held])
    line = f"evaluate {ARRAYS} train --test-matches test --side queries"
    found = answer(run, line + " --test new.npy" * own_file)["queries"]["mrr"]
    after, before = (
        learned_scores("queries", train, held)["mrr"],
        reference_scores(Q, D, held)["mrr"],
    )
    assert [found[key] for key in ("mean", "sem", "gain_sem")] == pytest.approx(
        [after.mean(), *(each.std(ddof=1) / 15**0.5 for each in (after, after - before))]
    )


def test_held_out_matches_of_training_queries_are_left_out(run):
    code, _, err = run(f"evaluate {ARRAYS} m.txt --test-matches m.txt --test q.npy")
    assert code == 2 and "shares 40 queries" in err
    rows, err = small(run, {"x": [0, 0]}, LINE, "t a 1\nx c 1\n")
    assert "shares 1 query" in err and rows["untouched"]["mrr"]["mean"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (
            "q1\td,2\nq2\td,999",
            TABLES,
            "line 2, column 2 has 'd,999', which is not among the ids of d",
        ),
        ("d,2\tq1", TABLES, "column 1 has 'd,2', which is not among the ids of q.csv"),
        ("q1 d2\nq2 d3", ARRAYS, "not a query's number. If it is an id, name the column of ids"),
        ("0 2\n1 120", ARRAYS, "out of range for 120 documents numbered from 0"),
        ("1 2\n3 4", ARRAYS, "Pass --numbered-from 0 or --numbered-from 1"),
        ("0 1 0\n1 2 0", ARRAYS, "no matches, as each line has the grade 0"),
        ("query-id\tcorpus-id\tscore", ARRAYS, "there are no matches"),
        ("", ARRAYS, "given: there are no data rows"),
        ("0 Q0 1 1 9.5 bm25\n0 Q0 2 2 9.1 bm25", ARRAYS, "There are 6 columns"),
        ("0 1", "q.npy --documents wide.npy --matches", "q.npy has 5 features, and wide.npy has 6"),
        ("0 1", "q.npy --documents nan.npy --matches", "nan.npy: row 2, column 1 has no value"),
        ("0 1", "q.npy --matches", "--matches needs --documents"),
        ("0 1", f"--n-components 2 {ARRAYS}", "--n-components needs --side both"),
        ("0 1", f"--side both --n-components 6 {ARRAYS}", "more than the 5 features"),
        ("0 1", f"--standardize {ARRAYS}", "--standardize does not apply with --matches"),
        ("0 1", f"--problem lmnn {ARRAYS}", "--problem does not apply"),
        ("0 1", f"--tail 0 {ARRAYS}", "--tail does not apply"),
        ("0 1", f"--drop titel {TABLES}", "--drop 'titel' matches no column of either file"),
        ("0 1", f"--output d.npy {ARRAYS}", "would overwrite d.npy"),
        ("0 1", "data.csv --side both --labels", "--side needs --matches"),
        ("0 1", "data.csv --lam auto --labels", "--lam auto needs --matches"),
    ],
)
def test_bad_input(run, content, flags, cause):
    Path("given").write_text(content)
    np.save("wide.npy", np.c_[D, D[:, 0]])
    np.save("nan.npy", np.where(D[1, 0] == D, np.nan, D))
    code, out, err = run(f"solve {flags} given")
    assert (code, out) == (2, "") and cause in err


def test_bad_input_to_evaluate_and_transform(run):
    run(f"solve {ARRAYS} m.txt --output maps.npz")
    with np.load("maps.npz") as saved:
        np.savez("newer.npz", **{**saved, "retrieval_version": 2})
        np.savez("cut.npz", **{**saved, "query_map": saved["query_map"][1:]})
    for line, cause in {
        f"evaluate {ARRAYS} m.txt --folds 41": "41 folds need as many queries with a match",
        f"evaluate {ARRAYS} m.txt --test q.npy": "--test needs --test-matches",
        "transform maps.npz q.npy": "Pass --as queries or --as documents",
        "transform maps.npz q.npy --as queries --n-components 2": "learned with --side both",
        "transform maps.npz data.csv --as queries": "has 5 features, and the data has 4",
        "transform newer.npz q.npy --as queries": "upgrade",
        "transform cut.npz q.npy --as queries": "cut.npz is damaged",
    }.items():
        code, out, err = run(line)
        assert (code, out) == (2, "") and cause in err
    assert "lengths differ" in run("transform maps.npz q.npy --as documents --index dot").err


def test_fit_takes_a_negative_grade_for_zero():
    maps = [RetrievalAdapter().fit(Q, D, MATCHES, np.where(GRADES == 1, low, 2)) for low in (0, -2)]
    assert_array_equal(maps[0].query_map_, maps[1].query_map_)


@pytest.mark.parametrize("side", ["queries", "both"])
def test_a_warm_start_from_maps_follows_the_names_of_the_features(run, side):
    Path("m.csv").write_text(text(NAMED, sep=","))
    line = f"solve {TABLES} m.csv --side {side} --lam 1"
    cold = answer(run, f"{line} --tol 1e-8 --output maps.npz")
    pd.read_csv("q.csv").iloc[:, ::-1].to_csv("q.csv", index=False)
    warm = answer(run, f"{line} --warm-start maps.npz")
    assert warm["iterations"] == 0 < cold["iterations"]
    assert warm["objective"] == pytest.approx(cold["objective"], rel=1e-6)
    other = "both" if side == "queries" else "queries"
    code, _, err = run(f"solve {TABLES} m.csv --side {other} --warm-start maps.npz")
    assert code == 2 and f"--side {side}" in err


@pytest.mark.parametrize("settings", [{}, {"side": "both", "n_components": 3, "index": "dot"}])
def test_the_adapter_and_the_command_line_share_a_file(run, settings):
    frame = pd.DataFrame(Q, columns=list("abcde"))
    fitted = RetrievalAdapter(**settings).fit(frame, D, MATCHES, GRADES)
    fitted.save("maps.npz")
    loaded, expected = RetrievalAdapter.load("maps.npz"), fitted.transform_queries(frame)
    assert_array_equal(loaded.transform_queries(frame), expected)
    assert (loaded.lam_, loaded.header_["gap"]) == (fitted.lam_, fitted.result_.gap)
    with pytest.raises(ValueError, match="feature names"):
        loaded.transform_queries(frame.iloc[:, ::-1])
    flags = f"--drop _id --as queries --index {fitted.index} --output z.npy"
    assert run(f"transform maps.npz q.csv {flags}").code == 0
    assert_allclose(np.load("z.npy"), expected, atol=1e-12)
    again = loaded.set_params(warm_start=True).fit(frame, D, MATCHES, GRADES)
    assert again.result_.objective == pytest.approx(fitted.result_.objective, rel=2e-4)
    assert not hasattr(again, "header_")
