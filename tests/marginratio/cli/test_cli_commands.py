"""solve, compare and transform, from arguments to output and exit code."""

import csv
import io
import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.preprocessing import StandardScaler

import marginratio as mr
from marginratio.estimators import LMNN, SoftLMNN
from marginratio.solvers.driver.monitor import Monitor
from tests.marginratio.cli.trees import COMPONENTS, FRAME, X, Y


def replace_solve(monkeypatch, replacement):
    monkeypatch.setattr("marginratio.cli.task.solve", replacement)


def press_ctrl_c(monkeypatch, solver):
    """Interrupt this solver at the end of its first round on the data."""
    end_round = Monitor._end_round

    def interrupting(monitor, interval, rows):
        end_round(monitor, interval, rows)
        if monitor.solver == solver and len(interval.problem.X) == len(X):
            raise KeyboardInterrupt

    monkeypatch.setattr(Monitor, "_end_round", interrupting)


def table(outcome):
    assert outcome.code == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out))


def test_solve_prints_the_optimum_worked_by_hand(run):
    # f = 9m + max(2 - 4m, 0) + max(2 - 9m, 0) is least at m = 2/9.
    Path("line.csv").write_text("x,kind\n0,a\n1,a\n3,b\n")
    code, out, _ = run("solve line.csv --c 1 --tol 1e-7")
    heading, *lines = out.splitlines()
    fields = dict(line.rsplit(maxsplit=1) for line in lines)
    assert heading == "margin-ratio on line.csv: 3 rows, 1 feature, 2 classes in column 'kind'"
    assert (code, fields["status"]) == (0, "optimal")
    assert float(fields["objective"]) == pytest.approx(28 / 9, rel=1e-6)


@pytest.mark.parametrize(
    ("flags", "builder", "arguments"),
    [
        ("", "margin_ratio", {}),
        (
            "--dispersion intra --c 5 --tail 0.1 --diagonal",
            "margin_ratio",
            {"dispersion": "intra", "c": 5, "tail": 0.1, "diagonal": True},
        ),
        ("--problem lmnn --n-neighbors 2", "lmnn", {"n_neighbors": 2}),
        (
            "--problem lmml --loss-weight 3 --slack point",
            "lmml",
            {"loss_weight": 3, "slack": "point"},
        ),
        (
            "--problem soft-lmnn --n-neighbors 4 --lam 2 --beta 0.5",
            "soft_lmnn",
            {"n_neighbors": 4, "lam": 2, "beta": 0.5},
        ),
        ("--problem transfer --rule published", "transfer", {"rule": "published"}),
        (
            "--problem transfer --beta 0.5 --lam 2 --margins 1 9",
            "transfer",
            {"beta": 0.5, "lam": 2, "margins": (1, 9)},
        ),
    ],
)
def test_flags_build_the_problem_that_python_would(run, flags, builder, arguments):
    code, out, err = run(f"solve data.csv --json --output saved.npz {flags}")
    fields, saved = json.loads(out), mr.Result.load("saved.npz")
    assert (code, err, fields["status"]) == (0, "", "optimal")
    assert fields == {name: getattr(saved, name) for name in fields}
    problem = getattr(mr.problems, builder)(X, Y, **arguments)
    certificate = mr.certify(problem, saved.metric, saved.dual)
    assert certificate.objective == pytest.approx(fields["objective"], rel=1e-9)
    assert certificate.gap <= 1e-4


def test_solve_options_are_passed_on(run, monkeypatch):
    calls = []

    def recording(problem, solver, **options):
        calls.append((solver, options))
        return mr.solve(problem)

    replace_solve(monkeypatch, recording)
    run("solve data.csv")
    run("solve data.csv --solver IPM --tol 0.1 --time-limit 9 --max-iter 7 --n-jobs 1 --verbose")
    names = ("tol", "time_limit", "max_iter", "n_jobs", "verbose", "trace")
    assert calls == [
        ("auto", dict(zip(names, (1e-4, None, None, -1, False, False), strict=True))),
        ("ipm", dict(zip(names, (0.1, 9, 7, 1, True, False), strict=True))),
    ]


def test_standardizing_is_remembered_and_spares_a_constant_column(run):
    FRAME.assign(one=0.1).to_csv("data.csv", index=False)
    assert run("solve data.csv --label kind --standardize --trace --output saved.npz").code == 0
    saved, scaler = mr.Result.load("saved.npz"), StandardScaler().fit(np.c_[X, np.full(24, 0.1)])
    assert saved.feature_names == ("width", "dry_mass", "age", "one")
    assert_allclose([saved.mean, saved.scale], [scaler.mean_, scaler.scale_])
    assert len(saved.trace) == saved.iterations > 0


def test_a_prior_is_the_same_distance_in_other_units_and_column_order(run, saved, mapped):
    FRAME[["age", "width", "dry_mass", "kind"]].to_csv("other.csv", index=False)
    run("solve other.csv --problem transfer --prior saved.npz --beta 1 --lam 1e9 --output new.npz")
    step = (X[0] - X[1])[[2, 0, 1]]
    distance = step @ mr.Result.load("new.npz").metric @ step
    assert distance == pytest.approx(np.square(mapped[0] - mapped[1]).sum(), rel=1e-3)


def test_a_warm_start_saves_iterations(run, saved):
    command = "solve data.csv --standardize --solver admm --json"
    cold, warm = (json.loads(run(command + more).out) for more in ("", " --warm-start saved.npz"))
    assert warm["iterations"] < cold["iterations"]


def test_falling_short_is_exit_code_1_and_one_line(run):
    code, out, err = run("solve data.csv --max-iter 1 --tol 0 --json")
    assert (code, json.loads(out)["status"]) == (1, "iteration_limit")
    assert err.startswith("marginratio: warning: ") and err.count("\n") == 1


def test_progress_shows_on_a_terminal_and_never_among_the_json(run, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    _, out, err = run("solve data.csv --json")
    assert json.loads(out)["status"] == "optimal"
    assert "lower bound" in err
    assert "lower bound" not in run("solve data.csv --no-verbose").err


def test_a_solver_that_prints_does_not_spoil_the_json(run, monkeypatch):
    replace_solve(monkeypatch, lambda problem, *_, **__: print("chatter") or mr.solve(problem))
    assert json.loads(run("solve data.csv --json").out)["status"] == "optimal"


def test_ctrl_c_still_writes_the_output(run, monkeypatch):
    press_ctrl_c(monkeypatch, "admm")
    code, out, err = run("solve data.csv --solver admm --tol 0 --standardize --json --output s.npz")
    saved = mr.Result.load("s.npz")
    assert (code, saved.status, json.loads(out)["objective"]) == (1, "stopped", saved.objective)
    assert saved.rank > 0 and saved.scale is not None
    assert "interrupted" in err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "required"),
        ("solve absent.csv", "absent.csv: no such file"),
        ("solve .", "directory"),
        ("solve iris --skip-lines 1", "--skip-lines does not apply to a bundled set"),
        ("solve data.csv --skip-lines 3-1", "not a list of lines"),
        ("solve data.csv --solver simplex", "choose from auto, admm"),
        ("solve data.csv --stand", "unrecognized"),
        ("solve data.csv --c 0", "c must be positive"),
        ("solve data.csv --trace", "needs --output"),
        (
            "solve data.csv --loss-weight 1",
            "--loss-weight does not apply to --problem margin-ratio",
        ),
        ("solve data.csv --problem lmnn --tail 0", "--tail does not apply"),
        ("solve data.csv --problem transfer --slack point", "--slack does not apply"),
        ("solve data.csv --prior saved.npz", "--prior does not apply"),
        ("solve data.csv --warm-start data.csv", "not a saved marginratio result"),
        ("solve data.csv --drop age --warm-start saved.npz", "has 3 features, and the data has 2"),
        ("solve saved.npz", "is a saved result"),
        ("solve data.csv --output ./data.csv", "would overwrite data.csv"),
        ("solve data.csv --warm-start saved.npz --output saved.npz", "would overwrite"),
        ("solve data.csv --output a.png --plot a.png", "would overwrite a.png"),
        ("solve data.csv --output absent/a.npz", "absent/a.npz: No such file"),
        ("solve data.csv --output .", "Not a regular file"),
        ("solve data.csv --output absent/", "Not a regular file"),
        ("solve data.csv --plot absent/a.png", "absent/a.png: No such file"),
        ("solve data.csv --plot a.doc", "must end in .png"),
        ("compare data.csv --tol -1", "tol must be non-negative"),
        ("compare data.csv --solvers admm,", "unknown solver"),
        ("transform saved.npz data.csv --output data.csv", "would overwrite data.csv"),
        ("transform saved.npz data.csv --output saved.npz", "would overwrite saved.npz"),
        ("transform saved.npz data.csv --drop age", "no column 'age'"),
        ("transform saved.npz data.csv --n-components 4", "more than the 3 features"),
        ("transform saved.npz iris --labels data.csv --output data.csv", "would overwrite"),
        ("transform data.csv saved.npz", "not a saved marginratio result"),
    ],
)
def test_bad_input_is_exit_code_2_before_any_solve(run, saved, monkeypatch, line, cause):
    replace_solve(monkeypatch, lambda *_, **__: pytest.fail("It began to solve."))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    code, out, err = run(line)
    assert (code, out) == (2, "")
    assert cause in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_missing_matplotlib_is_named_before_the_solve(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    code, out, err = run("solve data.csv --plot a.png")
    assert (code, out) == (2, "")
    assert "pip install matplotlib" in err


@pytest.mark.parametrize(
    ("failure", "outcome"),
    [
        (KeyError("x"), (2, "", "marginratio: error: unexpected KeyError: 'x'\n")),
        (KeyboardInterrupt(), (1, "", "marginratio: interrupted\n")),
    ],
)
def test_no_traceback_reaches_the_user(run, monkeypatch, failure, outcome):
    def fail(*_, **__):
        raise failure

    replace_solve(monkeypatch, fail)
    assert run("solve data.csv") == outcome


def test_compare_prints_a_row_for_each_solver(run):
    code, out, _ = run("compare data.csv --solvers admm,clarabel")
    rows = [line.split() for line in out.splitlines()[2:]]
    assert (code, [row[:2] for row in rows]) == (0, [["admm", "optimal"], ["clarabel", "optimal"]])
    assert float(rows[0][2]) == pytest.approx(float(rows[1][2]), rel=1e-4)


def test_compare_reports_a_refusal_in_json(run):
    code, out, _ = run("compare data.csv --solvers osqp,ipm --json")
    statuses = {name: row["status"] for name, row in json.loads(out).items()}
    assert (code, statuses) == (1, {"osqp": "refused", "ipm": "optimal"})


def test_ctrl_c_keeps_the_rows_that_compare_has(run, monkeypatch):
    press_ctrl_c(monkeypatch, "admm")
    code, out, _ = run("compare data.csv --solvers ipm,admm,scs --json")
    assert (code, list(json.loads(out))) == (1, ["ipm", "admm"])


def test_plots_are_written_in_the_format_of_their_suffix(run):
    pytest.importorskip("matplotlib")
    assert run("solve data.csv --standardize --plot a.PNG").code == 0
    assert run("compare data.csv --solvers admm,ipm --plot b.svg").code == 0
    assert Path("a.PNG").read_bytes().startswith(b"\x89PNG")
    assert "<!-- ipm -->" in Path("b.svg").read_text()


def test_transform_matches_columns_by_name_and_carries_the_others(run, mapped):
    other = FRAME.iloc[:5, ::-1].set_axis(["Kind", "AGE ", "Dry mass", "Width"], axis=1)
    other.assign(note=["a,b", "", 'say "hi"', "two\nlines", "NA"]).to_csv(
        "other.csv", sep=";", decimal=",", index=False
    )
    assert run("transform saved.npz other.csv --output out.csv") == (0, "", "")
    written = pd.read_csv("out.csv", keep_default_na=False)
    assert list(written) == [*COMPONENTS, "Kind", "note"]
    assert_allclose(written[COMPONENTS], mapped[:5])
    assert list(written["note"]) == ["a,b", "", 'say "hi"', "two\nlines", "NA"]


def test_transform_needs_no_label_and_no_second_row(run, mapped):
    FRAME.iloc[:1, :3].to_csv("other.csv", index=False)
    assert_allclose(table(run("transform saved.npz other.csv")), mapped[:1])


@pytest.mark.parametrize(
    ("order", "flags"), [([0, 1, 2], ""), ([0, 1, 2, 3], ""), ([3, 0, 1, 2], "--label 1")]
)
def test_transform_without_names_goes_by_position_and_says_so(run, mapped, order, flags):
    FRAME.iloc[:, order].to_csv("other.csv", index=False, header=False)
    outcome = run(f"transform saved.npz other.csv {flags}")
    assert "matched by position" in outcome.err
    assert list(table(outcome)) == [*COMPONENTS, "label"][: len(order)]
    assert_allclose(table(outcome)[COMPONENTS], mapped)


def test_transform_does_not_read_two_features_from_one_column(run):
    FRAME.set_axis(["x", "X", "age", "kind"], axis=1).to_csv("data.csv", index=False)
    run("solve data.csv --output saved.npz")
    assert run("transform saved.npz data.csv").code == 0
    assert "no column 'X'" in run("transform saved.npz data.csv --drop X").err


def test_transform_keeps_libsvm_indices_that_a_file_leaves_out(run):
    lines = (f"{int(y == 'oak')} 0:{a} 1:{b} 2:{c}\n" for (a, b, c), y in zip(X, Y, strict=True))
    Path("train").write_text("".join(lines))
    Path("test").write_text("1 1:2\n")
    Path("wider").write_text("1 1:2 7:1\n")
    run("solve train --output saved.npz")
    expected = [[*2 * mr.Result.load("saved.npz").components[:, 1], 1]]
    assert_allclose(table(run("transform saved.npz test")), expected)
    assert "--drop 7" in run("transform saved.npz wider").err
    assert_allclose(table(run("transform saved.npz wider --drop 7")), expected)


def test_only_formulas_are_guarded_for_a_spreadsheet(run, saved):
    at_risk = ["=1+1", "+A1", "-x", "@home", "-1+1"]
    safe = [
        "oak",
        "-1",
        "+1",
        "-",
        "007",
        "2024-01-05",
        "1e-05",
        "-1e-05",
        "SEPT2",
        "chêne",
        "a;=b",
    ]
    labels = [*at_risk, *safe]
    FRAME.iloc[: len(labels), :3].assign(**{"=kind": labels}).to_csv("other.csv", index=False)
    assert "'=1+1'" in run("transform saved.npz other.csv --output out.csv").err
    text = Path("out.csv").read_text(encoding="utf-8")
    assert text.startswith("\ufeff")
    # This reader takes unquoted cells for floats, so a label that comes back as text was quoted.
    rows = csv.reader(text[1:].splitlines(), quoting=csv.QUOTE_NONNUMERIC)
    assert [row[-1] for row in rows] == ["'=kind", *(f"'{label}" for label in at_risk), *safe]


def test_version(run):
    assert run("--version") == (0, f"marginratio {mr.__version__}\n", "")


def test_solve_names_the_largest_shares_and_says_what_they_are_not(run, saved):
    shares = mr.feature_shares(saved, FRAME)
    *_, line, note = run("solve data.csv --standardize").out.splitlines()
    assert "not which features matter" in note and "MetricSelector" in note
    assert line.startswith(f"top features {shares.index[0]!r} {shares.iloc[0]:.0%}, ")


def test_an_estimators_saved_result_maps_reordered_columns(run):
    fitted = LMNN().fit(FRAME.iloc[:, :3], Y)
    fitted.result_.save("saved.npz")
    FRAME.iloc[:, ::-1].to_csv("other.csv", index=False)
    mapped = table(run("transform saved.npz other.csv"))[COMPONENTS]
    assert_allclose(mapped, X @ fitted.components_.T)


def test_a_name_saved_with_a_byte_order_mark_still_matches(run, saved, mapped):
    replace(saved, feature_names=("\ufeffwidth", "dry_mass", "age")).save("saved.npz")
    assert_allclose(table(run("transform saved.npz data.csv"))[COMPONENTS], mapped)
    assert run("solve data.csv --warm-start saved.npz").code == 0


def test_a_prior_without_names_goes_by_position_and_says_so(run, saved):
    replace(saved, feature_names=None).save("saved.npz")
    assert "by position" in run("solve data.csv --problem transfer --prior saved.npz").err


@pytest.mark.parametrize(
    ("flags", "warns"),
    [("", True), ("--problem lmnn", True), ("--problem lmml", False), ("--diagonal", False)],
)
def test_few_points_per_feature_are_pointed_out(run, flags, warns):
    FRAME[::2].to_csv("data.csv", index=False)
    assert ("SoftLMNN" in run(f"solve data.csv {flags}").err) == warns


def test_solve_remembers_how_many_components_to_keep(run):
    assert run("solve data.csv --n-components 2 --output cut.npz")[0] == 0
    for flag, count in (("", 2), ("--n-components 3", 3)):
        assert run(f"transform cut.npz data.csv --output o.npy {flag}")[0] == 0
        assert_allclose(np.load("o.npy"), X @ mr.Result.load("cut.npz").components[:count].T)


def test_transform_applies_an_estimators_refitted_map(run):
    model = SoftLMNN(n_components=2, refit=True).fit(X, Y)
    model.result_.save("refit.npz")
    np.save("points.npy", X)
    assert run("transform refit.npz points.npy --output o.npy")[0] == 0
    assert_allclose(np.load("o.npy"), model.transform(X))
    assert "refitted map's 2" in run("transform refit.npz points.npy --n-components 3")[2]


def test_json_has_null_for_an_objective_that_no_scan_has_valued(run, monkeypatch):
    unvalued = replace(mr.solve(mr.problems.lmnn(X, Y)), objective=np.inf, gap=np.inf)
    replace_solve(monkeypatch, lambda *_, **__: unvalued)
    fields = json.loads(run("solve data.csv --json")[1])
    assert (fields["objective"], fields["gap"]) == (None, None)


@pytest.mark.parametrize("prior", ["auto", "identity"])
def test_soft_lmnn_takes_the_estimators_defaults(run, prior):
    points = np.c_[X, np.random.default_rng(9).normal(scale=1000, size=len(X))]
    np.savez("raw.npz", X=points, y=Y)
    flags = "--problem soft-lmnn --json" + " --prior identity" * (prior != "auto")
    expected = SoftLMNN(prior="variance" if prior == "auto" else prior).fit(points, Y).result_
    found = json.loads(run(f"solve raw.npz {flags}").out)
    assert found["objective"] == pytest.approx(expected.objective, rel=2e-4)


def test_sparse_lmnn_prints_the_features_that_it_keeps(run):
    labels, points = np.arange(90) % 3, np.random.default_rng(0).normal(size=(90, 5))
    points[:, [1, 3]] += 4 * np.eye(3)[labels, :2]
    np.savez("bare.npz", X=points, y=labels)
    np.savez("named.npz", X=points, y=labels, feature_names=list("abcde"))
    code, out, err = run("solve named.npz --problem sparse-lmnn")
    assert (code, err) == (0, "") and out.endswith("2 of 5 features: 'b', 'd'\n")
    flags = "--problem sparse-lmnn --lam 40 --random-state 1 --json"
    fields = json.loads(run(f"solve bare.npz {flags}").out)
    assert fields["kept_features"] == [2, 4]
    problem = mr.problems.sparse_lmnn(points, labels, lam=40, random_state=1)
    assert fields["objective"] == pytest.approx(mr.solve(problem).objective, rel=1e-4)
    _, out, err = run("solve named.npz --problem sparse-lmnn --lam 1e9")
    assert out.endswith("0 of 5 features\n") and "lower" in err.lower() and "lam" in err
    assert run("evaluate named.npz --problems sparse-lmnn --lam 40 --folds 2").code == 0
