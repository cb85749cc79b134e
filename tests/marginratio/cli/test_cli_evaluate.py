"""`evaluate` gives the scores that scikit-learn's own cross-validation does."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes, load_wine
from sklearn.decomposition import PCA
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import marginratio as mr
from marginratio.cli import task
from marginratio.cli.evaluate.trials import neighbour_scores
from marginratio.estimators import LMML, LMNN

X, y = load_wine(return_X_y=True)
X = X[:, [0, 1, 2, 3, 4, 12]]
WINE = pd.DataFrame(X, columns=list("abcdef")).assign(kind=y)
TRAIN, TEST = slice(0, None, 2), slice(1, None, 2)


@pytest.fixture
def evaluate(run):
    WINE.to_csv("wine.csv", index=False)
    WINE[TRAIN].to_csv("train.csv", index=False)

    def evaluate(flags):
        code, out, err = run(f"evaluate --json {flags}")
        assert (code, err) == (0, "")
        return json.loads(out)

    return evaluate


def fail_at(monkeypatch, call, error):
    solve, calls = task.solve_quietly, iter(range(1, 99))

    def failing(*arguments, **options):
        if next(calls) == call:
            raise error
        return solve(*arguments, **options)

    monkeypatch.setattr(task, "solve_quietly", failing)


def test_scores_worked_by_hand():
    # The query of class a (R = 3) finds a, b, a. That of b (R = 2) finds a, b. No point is a c.
    train, labels = np.c_[[0.0, 1, 2, 3, 9]] + 1e9, np.array(list("ababa"))
    test, wanted = np.c_[[-1.0, 8, 5]] + 1e9, np.array(list("abc"))
    scores = neighbour_scores(train, labels, test, wanted, voters=1)
    assert scores == pytest.approx({"accuracy": 1 / 3, "map_at_r": (5 / 9 + 1 / 4 + 0) / 3})


def test_folds_agree_with_pipelines_that_scale_inside_them(evaluate):
    rows = evaluate(
        "wine.csv --problems lmnn,LMML --standardize --folds 3 --seed 4 --voters 3 "
        "--n-components 2 --loss-weight 2 --tol 1e-7"
    )
    shared = {"n_components": 2, "loss_weight": 2, "tol": 1e-7}
    steps = {"euclidean": None, "pca": PCA(2), "lmnn": LMNN(**shared), "lmml": LMML(**shared)}
    assert list(rows) == list(steps)
    folds, expected = StratifiedKFold(3, shuffle=True, random_state=4), {}
    for name, step in steps.items():
        model = make_pipeline(StandardScaler(), step, KNeighborsClassifier(3))
        scores = expected[name] = cross_val_score(model, X, y, cv=folds)
        gains, found = scores - expected["euclidean"], rows[name]["accuracy"]
        assert_allclose(found.pop("folds"), scores)
        spreads = {"std": scores.std(ddof=1), "gain_std": gains.std(ddof=1)}
        assert found == pytest.approx({"mean": scores.mean(), "gain": gains.mean(), **spreads})
    assert rows["lmnn"]["gap"] <= 1e-7 and rows["lmnn"]["seconds"] > 0


@pytest.mark.parametrize(
    "flags",
    [
        "train.csv --test test.csv --test-skip-lines 1",
        "both.npz",
        "x.npy --labels y.npy --test x_test.npy --test-labels y_test.txt",
    ],
)
def test_given_test_rows_in_each_format(evaluate, flags):
    Path("test.csv").write_text("Held out\n" + WINE[TEST].iloc[:, ::-1].to_csv(index=False))
    np.savez("both.npz", X=X[TRAIN], y=y[TRAIN], X_test=X[TEST], y_test=y[TEST])
    for name, array in {"x": X[TRAIN], "y": y[TRAIN], "x_test": X[TEST]}.items():
        np.save(name, array)
    np.savetxt("y_test.txt", y[TEST])
    rows = evaluate(f"{flags} --problems lmnn --tol 1e-7")
    for name, step in {
        "euclidean": None,
        "z-scored": StandardScaler(),
        "lmnn": LMNN(tol=1e-7),
    }.items():
        model = make_pipeline(step, KNeighborsClassifier()).fit(X[TRAIN], y[TRAIN])
        assert rows[name]["accuracy"]["folds"] == [model.score(X[TEST], y[TEST])]
        assert rows[name]["accuracy"]["std"] is None


def test_by_default_each_problem_gets_the_flags_that_it_takes(evaluate):
    rows = evaluate("train.csv --test wine.csv --standardize --lam 1e9 --tail 0.5")
    assert list(rows) == ["euclidean", "soft-lmnn", "lmnn", "lmml", "margin-ratio"]
    # So heavy a penalty leaves a multiple of the identity.
    assert rows["soft-lmnn"]["map_at_r"]["gain"] == pytest.approx(0, abs=1e-4)
    assert rows["lmnn"]["map_at_r"]["gain"] > 0.01


def test_libsvm_test_rows_may_leave_out_a_feature(evaluate):
    Path("a.svm").write_text("".join(f"{k % 2} 1:{k % 2 + k / 99} 2:{k % 3}\n" for k in range(20)))
    Path("b.svm").write_text("0 1:0.1\n1 1:1.1\n1 1:0.1\n")
    assert evaluate("a.svm --test b.svm --problems lmnn")["lmnn"]["accuracy"]["mean"] == 2 / 3


def test_the_table_and_the_picture(run, evaluate):
    pytest.importorskip("matplotlib")
    flags = "wine.csv --problems lmnn --folds 2"
    row, (code, out, _) = evaluate(flags)["lmnn"], run(f"evaluate {flags} --plot a.svg")
    assert code == 0 and "2 stratified folds" in out
    accuracy, cells = row["accuracy"], out.splitlines()[-1].split()
    assert cells[:3] == ["lmnn", f"{100 * accuracy['mean']:.1f}", f"({100 * accuracy['std']:.1f})"]
    assert (cells[3], cells[-1]) == (f"{100 * accuracy['gain']:+.1f}", "optimal")
    assert "<!-- z-scored -->" in Path("a.svg").read_text()


def test_a_solve_that_falls_short_is_scored_and_marked(run):
    code, out, _ = run("evaluate data.csv --problems lmnn --max-iter 1 --tol 0 --json")
    assert (code, json.loads(out)["lmnn"]["status"]) == (1, "iteration_limit")


def test_a_problem_that_is_too_large_leaves_the_others(run, monkeypatch):
    fail_at(monkeypatch, 3, mr.TooLargeError("It needs 9 TB."))
    code, out, _ = run("evaluate data.csv --problems lmnn,lmml --folds 3")
    *_, refused, scored = out.splitlines()
    assert (code, scored.split()[-1]) == (1, "optimal")
    assert refused == "lmnn       refused: It needs 9 TB."


@pytest.mark.parametrize(("call", "last"), [(2, "z-scored"), (7, "lmnn")])
def test_ctrl_c_keeps_the_methods_that_have_finished(run, monkeypatch, call, last):
    fail_at(monkeypatch, call, KeyboardInterrupt())
    code, out, _ = run("evaluate data.csv --problems lmnn,lmml --json")
    rows = json.loads(out)
    assert (code, list(rows)[-1]) == (1, last)
    assert {len(row["accuracy"]["folds"]) for row in rows.values()} == {5}


def test_classes_that_only_the_test_rows_have_are_named(run, evaluate):
    WINE[TEST].astype({"kind": str}).replace({"kind": {"2": "new"}}).to_csv("t.csv", index=False)
    code, _, err = run("evaluate train.csv --test t.csv --problems lmnn")
    assert code == 0 and "no training row, so score 0: 'new'." in err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--problems lmnn,nca", "unknown problem 'nca'"),
        ("--problems lmnn,lmml --tail 0", "--tail does not apply to --problems lmnn,lmml"),
        ("--folds 1", "--folds must be at least 2"),
        ("--folds 25", "24 rows are too few for 25 folds"),
        ("--voters 0", "--voters must be at least 1"),
        ("--n-components 4", "more than the 3 features"),
        ("--test data.csv --folds 2", "--folds does not apply with --test"),
        ("--test-labels data.csv", "needs --test"),
        ("--test wine.csv", "wine.csv: there is no column 'width'"),
        ("--test other.csv", "shares no class"),
        ("--test titled.csv", "--test-skip-lines 1"),
        ("--test unlabelled.csv", "no label, as column 'age' is a feature"),
        ("--warm-start saved.npz", "unrecognized"),
    ],
)
def test_bad_input(run, evaluate, flags, cause):
    text = Path("data.csv").read_text()
    Path("other.csv").write_text(text.replace("oak", "0").replace("elm", "1"))
    Path("titled.csv").write_text("Trees\n" + text)
    pd.read_csv("data.csv").iloc[:, :3].to_csv("unlabelled.csv", index=False)
    code, out, err = run(f"evaluate data.csv {flags}")
    assert (code, out) == (2, "")
    assert cause in err


def test_each_line_is_shown_before_the_next_method_starts(run, monkeypatch, capfd):
    solve, shown = task.solve_quietly, []

    def watching(*arguments, **options):
        shown.append([line.split()[0] for line in capfd.readouterr().out.splitlines()])
        return solve(*arguments, **options)

    monkeypatch.setattr(task, "solve_quietly", watching)
    last = run("evaluate data.csv --problems lmnn,lmml --folds 2").out
    first = ["data.csv:", "Percent", "method", "euclidean", "z-scored"]
    assert shown == [first, [], ["lmnn"], []] and last.startswith("lmml")


@pytest.mark.parametrize(
    ("data", "order"),
    [
        ("wine.csv", ["soft-lmnn", "lmnn", "lmml", "margin-ratio"]),
        ("few.csv --standardize", ["soft-lmnn", "lmml", "lmnn", "margin-ratio"]),
    ],
)
def test_the_most_suitable_problem_runs_first(run, evaluate, data, order):
    WINE[::8].to_csv("few.csv", index=False)
    assert list(json.loads(run(f"evaluate {data} --test train.csv --json").out))[-4:] == order


def test_classes_of_two_are_scored_by_the_nearest_neighbour(run):
    # The two points of a class agree on the first feature, and the second is noise.
    labels = np.arange(120) // 2
    noise = np.random.default_rng(0).normal(size=(120, 2)) * [0.01, 30]
    np.savez("twos.npz", X=np.c_[labels, 0 * labels] + noise, y=labels)
    code, out, err = run("evaluate twos.npz --problems soft-lmnn,lmnn")
    scores = {line.split()[0]: float(line.split()[1]) for line in out.splitlines()[3:]}
    assert code == 0 and "1-NN accuracy" in out and "regression" not in err
    assert scores["euclidean"] < 50 and scores["lmnn"] == 100
    assert "no two of a class to learn from" in run("evaluate twos.npz --folds 2").err


def test_thousands_of_small_classes_are_not_called_a_regression_target(recwarn):
    points, labels = np.c_[np.arange(3000.0)], np.arange(3000)
    assert neighbour_scores(points, labels, points + 0.1, labels, 1)["accuracy"] == 1
    assert not recwarn.list


def test_a_regression_target_is_refused(run):
    points, target = load_diabetes(return_X_y=True)
    np.savez("diabetes.npz", X=points, y=target)
    code, out, err = run("evaluate diabetes.npz")
    assert (code, out) == (2, "") and "take 214 values" in err and "scores classes" in err


def test_copies_of_a_row_stay_in_one_fold(run):
    pd.concat([WINE] * 3).to_csv("copies.csv", index=False)
    line = "evaluate copies.csv --problems lmnn --voters 1 --max-iter 1 --json"
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    expected = cross_val_score(KNeighborsClassifier(1), X, y, cv=folds)
    assert_allclose(json.loads(run(line).out)["euclidean"]["accuracy"]["folds"], expected)
