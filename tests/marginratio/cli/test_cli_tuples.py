"""Learning from a file of pairs or triplets, and scoring on held-out ones."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

import marginratio as mr
from marginratio.cli.evaluate.splits import _tuple_folds
from marginratio.cli.reading.links import Links
from marginratio.estimators import PairMetric, TripletMetric
from tests.samples import bundled, drawn_tuples

X, y = bundled("wine", 40, 4)
PAIRS, SIMILAR, TRIPLETS, _ = drawn_tuples(y, 60)
IDS = np.array([f"w{k}" for k in range(40)])
POINTS = pd.DataFrame(X, columns=list("abcd"))
TABLE = pd.DataFrame({"one": PAIRS[:, 0], "two": PAIRS[:, 1], "label": SIMILAR})
BY_ID = TABLE.assign(one=IDS[TABLE.one], two=IDS[TABLE.two])
WEIGHTS = np.arange(120) % 3 / 2


@pytest.fixture
def answer(run):
    POINTS.to_csv("points.csv", index=False)
    POINTS.assign(name=IDS).iloc[::-1].to_csv("named.csv", index=False)
    TABLE.to_csv("pairs.csv", index=False)
    pd.DataFrame(TRIPLETS).to_csv("triplets.csv", index=False, header=False)

    def answer(line):
        code, out, err = run(f"{line} --json --tol 1e-8")
        assert code == 0, err
        return json.loads(out)

    return answer


def optimum(problem):
    return pytest.approx(mr.solve(problem, tol=1e-8).objective, rel=1e-7)


def csv(table, **options):
    return lambda: table.to_csv("given.csv", **{"index": False} | options)


WORDS = np.where(SIMILAR > 0, "Yes", " no")
SAME_PAIRS = {
    "from 1": (csv(TABLE + np.array([1, 1, 0]), header=False), "points.csv"),
    "row index": (csv(TABLE, index=True), "points.csv"),
    "floats": (csv(TABLE * 1.0, sep=";", decimal=","), "points.csv"),
    "label first": (csv(TABLE[["label", "one", "two"]].assign(label=SIMILAR > 0)), "points.csv"),
    "remarks": (csv(TABLE.assign(remarks="checked", score=0.5)), "points.csv"),
    "zeros": (csv(TABLE.replace({"label": {-1: 0}}), sep="\t"), "points.csv"),
    "ids": (csv(BY_ID.assign(label=WORDS)), "named.csv --id name"),
    "ids, no header": (csv(BY_ID.assign(label=WORDS), header=False), "named.csv --id 5"),
    "numbered pairs": (csv(TABLE.rename_axis("pair_id"), index=True), "points.csv"),
    "edges": (csv(TABLE.set_axis(["source", "target", "linked"], axis=1)), "points.csv"),
    "VoxCeleb's trials": (
        csv(BY_ID[["label", "one", "two"]].replace({"label": {-1: 0}}), sep=" ", header=False),
        "named.csv --id name",
    ),
    "Kaldi's trials": (
        csv(
            BY_ID.assign(label=np.where(SIMILAR > 0, "target", "nontarget")), sep=" ", header=False
        ),
        "named.csv --id name",
    ),
    "utf-16": (csv(TABLE, encoding="utf-16"), "points.npy --encoding utf-16"),
}


@pytest.mark.parametrize("form", SAME_PAIRS)
def test_every_form_of_the_pairs_gives_the_builders_optimum(answer, form):
    write, data = SAME_PAIRS[form]
    write()
    np.save("points.npy", X)
    expected = optimum(mr.problems.soft_pairs(X, PAIRS, SIMILAR))
    assert answer(f"solve {data} --pairs given.csv")["objective"] == expected


def test_numpys_files_and_named_roles(answer):
    np.save("given.npy", TRIPLETS)
    np.savetxt("given.txt", TRIPLETS)
    csv(pd.DataFrame(TRIPLETS[:, ::-1], columns=["Negative", "positive", "anchor"]))()
    np.savez("labelled.npz", X=X, y=y)
    expected = optimum(mr.problems.soft_triplets(X, TRIPLETS, lam=2))
    for name in ("given.npy", "given.txt", "given.csv"):
        assert answer(f"solve labelled.npz --triplets {name} --lam 2")["objective"] == expected


@pytest.mark.parametrize(
    "header",
    [
        "anchor_id,negative_id,positive_id",
        "query,queryNeg,queryPos",
        "a,n,p",
        "image,less similar,more similar",
        "first,FAR_IDX,other",
    ],
)
def test_the_words_of_a_triplets_header_give_the_roles(answer, header):
    np.savetxt("given.csv", TRIPLETS[:, [0, 2, 1]], "%d", ",", header=header, comments="")
    expected = optimum(mr.problems.soft_triplets(X, TRIPLETS))
    assert answer("solve points.csv --triplets given.csv")["objective"] == expected


def test_the_problems_take_their_flags_and_weights(answer):
    found = answer("solve points.csv --pairs pairs.csv --problem itml --gamma 2 --bounds 1 9")
    assert found["objective"] == optimum(
        mr.problems.itml(X, PAIRS, SIMILAR, bounds=(1, 9), gamma=2)
    )
    found = answer("solve points.csv --pairs pairs.csv --problem mmc --diagonal")
    assert found["objective"] == optimum(mr.problems.mmc(X, PAIRS, SIMILAR, diagonal=True))
    csv(TABLE.assign(Weight=WEIGHTS))()
    found = answer("solve points.csv --pairs given.csv")
    assert found["objective"] == optimum(mr.problems.soft_pairs(X, PAIRS, SIMILAR, weights=WEIGHTS))


def test_ids_survive_a_spreadsheet_and_the_result_maps_the_same_file(answer, run):
    POINTS.assign(id=[f"{k + 100:05}" for k in range(40)]).to_csv("padded.csv", index=False)
    csv(TABLE + np.array([100.0, 100.0, 0]))()
    found = answer("solve padded.csv --pairs given.csv --id id --output m.npz")
    assert found["objective"] == optimum(mr.problems.soft_pairs(X, PAIRS, SIMILAR))
    assert mr.Result.load("m.npz").feature_names == tuple("abcd")
    assert run("transform m.npz padded.csv").code == 0


def test_an_incomplete_row_takes_its_pairs_along_and_shifts_no_number(answer):
    POINTS.assign(a=POINTS.a.mask(POINTS.index == 7)).to_csv("holed.csv", index=False)
    whole = (PAIRS != 7).all(axis=1)
    rest = np.delete(X, 7, 0), (PAIRS - (PAIRS > 7))[whole], SIMILAR[whole]
    found = answer("solve holed.csv --pairs pairs.csv --drop-incomplete")
    assert not whole.all() and found["objective"] == optimum(mr.problems.soft_pairs(*rest))


def test_evaluate_gives_the_estimators_auc_on_other_points(answer):
    new, labels = (each[40:] for each in bundled("wine", 90, 4))
    pairs, similar, *_ = drawn_tuples(labels, 100)
    pd.DataFrame(new, columns=list("abcd")).iloc[:, ::-1].to_csv("new.csv", index=False)
    np.save("held.npy", np.column_stack([pairs, similar]))
    rows = answer(
        "evaluate points.csv --pairs pairs.csv --test new.csv --test-pairs held.npy --standardize"
    )
    scale = StandardScaler().fit(X[np.unique(PAIRS)]).transform
    model, held = PairMetric(tol=1e-8).fit(scale(X)[PAIRS], SIMILAR), scale(new)[pairs]
    before = roc_auc_score(similar, -np.linalg.norm(held[:, 0] - held[:, 1], axis=1))
    assert list(rows) == ["euclidean", "soft-pairs", "itml"]
    assert rows["euclidean"]["auc"]["mean"] == pytest.approx(before)
    assert rows["soft-pairs"]["auc"]["mean"] == pytest.approx(model.score(held, similar), abs=2e-4)


def test_evaluate_triplets_and_folds(answer, run):
    held = drawn_tuples(y, 200, seed=1)[2]
    np.save("held.npy", held)
    rows = answer("evaluate points.csv --triplets triplets.csv --test-triplets held.npy")
    expected = TripletMetric(preprocessor=X, tol=1e-8).fit(TRIPLETS).score(held)
    assert rows["soft-triplets"]["auc"]["mean"] == pytest.approx(expected)
    out = run("evaluate points.csv --pairs pairs.csv --folds 3").out
    assert "120 pairs (60 similar), numbered from 0" in out and "3 folds of the pairs" in out
    assert "does not measure retrieval" in out and "--matches" in out


def test_mixed_units_get_advice(answer, run):
    POINTS.assign(a=1000 * POINTS.a).to_csv("raw.csv", index=False)
    assert "--standardize" in run("solve raw.csv --pairs pairs.csv").err
    assert run("solve raw.csv --pairs pairs.csv --standardize").err == ""


def test_no_pair_is_both_learned_and_scored():
    twice = Links("pair", np.vstack([PAIRS, PAIRS[:, ::-1]]), np.ones(240), np.tile(SIMILAR > 0, 2))
    folds = _tuple_folds(twice, 4, 0)
    assert sorted(np.concatenate([np.flatnonzero(test) for _, test in folds])) == list(range(240))
    for fold in folds:
        learned, scored = (set(map(frozenset, twice.indices[part])) for part in fold)
        assert not learned & scored


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("1,2,1\n3,4,0", "points.csv", "Pass --numbered-from 0 or --numbered-from 1"),
        ("0,2,1\n3,40,0", "points.csv", "line 2, column 2 has '40', which is out of range"),
        ("0,2,1\n3,4,0", "points.csv --numbered-from 1", "'0', which is out of range"),
        ("0,2,1\n3,,0", "points.csv", "line 2, column 2 has '', which names no point"),
        ("0,2,1\n3,4,2", "points.csv", "line 2, column 3 has '2', but a pair's label is"),
        ("0,2,1\n3,4,0\n5,6,-1", "points.csv", "Use just one of them"),
        ("0,2,1\n3,4,1", "points.csv", "all 2 are similar. To learn from matches alone"),
        ("Report,,,\na,b,y,weight\n0,2,1,1", "points.csv", "above them and no title"),
        (
            "a,b,y,weight\n0,2,1,1\n1,2,0,few",
            "points.csv",
            "leave it out with --links-skip-lines 3",
        ),
        ("k,a,b,y\n0,0,2,1\n1,3,4,0", "points.csv", "4 columns: 'k', 'a', 'b', 'y'"),
        ("0,2,1\n1,3,2", "points.csv", "line 2, column 3 has '2', but a pair's label is"),
        ("0,2\n3,4", "points.csv", "pairs need 3 columns"),
        ("0,2,1\n3,4,0\n5,6\n", "points.csv", "most lines have 3. Correct it, or"),
        ("a,b,label,weight\n0,2,1,-1", "points.csv", "a weight is a number from 0 up"),
        ("a,b,y,weight\n0,2,1,2\n1,2,0,1", "points.csv --problem itml", "itml takes no weights"),
        ("w0,w2,1\nw3,w4,0", "points.csv", "ids in points.csv with --id"),
        ("w0,w2,1\nw3,w4,0", "named.csv", "name the points by it with --id name"),
        ("x0,x2,yes\nw3,w4,no", "named.csv --id name", "line 1, column 1 has 'x0', which is not"),
        ("0,2,1\n3,4,0", "data.csv --id 1 --skip-lines 99", "has the id"),
        ("0,2,1\n3,4,0", "points.csv --skip-lines 9", "would change the numbers"),
        ("0,2,1\n3,4,0", "points.csv --problem margin-ratio", "learns from class labels"),
        ("0,2,1\n3,4,0", "points.csv --gamma 2", "--gamma does not apply"),
        ("0,2,1\n3,4,0", "points.csv --output given.csv", "would overwrite given.csv"),
    ],
)
def test_bad_input(answer, run, text, flags, message):
    Path("given.csv").write_text(text)
    POINTS.assign(a=POINTS.a.round()).to_csv("data.csv", index=False)
    code, out, err = run(f"solve {flags} --pairs given.csv")
    assert (code, out) == (2, "") and message in err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solve data.csv --problem itml", "itml learns from --pairs FILE"),
        ("solve data.csv --id 1", "--id needs --pairs or --triplets"),
        ("evaluate points.csv --pairs pairs.csv --test points.csv", "--test needs --test-pairs"),
        ("evaluate points.csv --pairs pairs.csv --folds 99", "distinct pairs of each kind"),
    ],
)
def test_flags_that_do_not_fit(answer, run, line, message):
    code, _, err = run(line)
    assert code == 2 and message in err
