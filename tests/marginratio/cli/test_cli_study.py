"""export, and compare with several sets or a frozen working set."""

import json
import re
from pathlib import Path

import pytest

import marginratio as mr
from marginratio.solvers.driver.monitor import Monitor
from tests.marginratio.cli.trees import X, Y
from tests.sdpa import solve_file


@pytest.fixture
def line(run):
    # f = 9m + max(2 - 4m, 0) + max(2 - 9m, 0) is least at m = 2/9, where it is 28/9.
    Path("line.csv").write_text("x,kind\n0,a\n1,a\n3,b\n")


def test_export_writes_the_problem_worked_by_hand(run, line):
    assert run("export line.csv --c 1 --output line.dat-s").code == 0
    optimum, x, _ = solve_file("line.dat-s")
    assert [optimum, x[0]] == pytest.approx([28 / 9, 2 / 9])


def test_a_frozen_export_is_smaller_and_has_the_same_optimum(run):
    code, out, _ = run("export data.csv --problem lmnn --freeze --extra 0.5 --output small.dat-s")
    kept, total = (int(k.replace(",", "")) for k in re.search(r"to (\S+) of (\S+) c", out).groups())
    optimum, x, _ = solve_file("small.dat-s")
    p = X.shape[1]
    assert code == 0 and len(x) - p * (p + 1) // 2 == kept < total
    assert optimum == pytest.approx(mr.solve(mr.problems.lmnn(X, Y), tol=1e-8).objective, rel=1e-6)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("export data.csv", "required: --output"),
        ("export data.csv --output data.csv", "would overwrite"),
        ("export data.csv --output a --problem soft-lmnn --n-neighbors 2", "cannot hold a"),
        ("export digits --output a", "--freeze restricts it"),
        ("export data.csv --output a --extra 2", "--extra needs --freeze"),
        ("compare data.csv --freeze --extra -1", "--extra must be non-negative"),
        ("compare data.csv --freeze --problem soft-lmnn --n-neighbors 2", "Softmax"),
        ("compare data.csv absent.csv", "absent.csv"),
        ("compare data.csv a.png --plot a.png", "would overwrite"),
    ],
)
def test_a_refusal_writes_nothing(run, command, cause):
    code, out, err = run(command)
    assert (code, out, [path.name for path in Path().iterdir()]) == (2, "", ["data.csv"])
    assert cause in err


def test_several_sets_give_a_table_each_and_a_profile(run, line):
    code, out, _ = run("compare line.csv data.csv --c 1 --solvers admm,ipm --plot profile.svg")
    first, second, summary = out.split("\n\n")
    assert code == 0 and "on line.csv" in first and "on data.csv" in second
    assert [row.split()[:4] for row in summary.splitlines()[1:]] == [
        [name, "2", "of", "2"] for name in ("admm", "ipm")
    ]
    assert "share of problems solved" in Path("profile.svg").read_text()

    code, out, _ = run("compare line.csv data.csv --c 1 --solvers ipm,osqp --json")
    fields = json.loads(out)
    assert (code, list(fields)) == (1, ["line.csv", "data.csv"])
    assert fields["line.csv"]["ipm"]["objective"] == pytest.approx(28 / 9, rel=1e-4)
    assert fields["line.csv"]["ipm"]["best_gap"] == pytest.approx(fields["line.csv"]["ipm"]["gap"])
    assert fields["data.csv"]["osqp"].keys() == {"status", "message"}


def test_frozen_solvers_all_list_the_same_constraints(run, monkeypatch):
    listed, end_round = {}, Monitor._end_round

    def noting(monitor, interval, constraints):
        listed[monitor.solver] = constraints
        end_round(monitor, interval, constraints)

    monkeypatch.setattr(Monitor, "_end_round", noting)
    code, out, _ = run("compare data.csv --standardize --freeze --solvers admm,ipm,clarabel")
    assert code == 0 and listed["admm"] == listed["ipm"] == listed["clarabel"]
    assert f"frozen to {listed['ipm']:,} of" in out


def test_ctrl_c_keeps_the_finished_sets(run, line, monkeypatch):
    end_round = Monitor._end_round

    def interrupting(monitor, interval, constraints):
        end_round(monitor, interval, constraints)
        if len(interval.problem.X) == len(X):
            raise KeyboardInterrupt

    monkeypatch.setattr(Monitor, "_end_round", interrupting)
    code, out, _ = run("compare line.csv data.csv iris --c 1 --solvers ipm,admm")
    tables = [part.splitlines() for part in out.split("\n\n")]
    assert (code, list(map(len, tables))) == (1, [4, 3, 3]) and "1 of 1" in tables[2][1]


@pytest.mark.parametrize(
    ("problem", "native"), [("lmnn", ["admm", "ipm"]), ("soft-lmnn", ["factored"])]
)
def test_the_default_solvers_are_those_that_take_the_problem(run, problem, native):
    Path("few.csv").write_text("x,z,kind\n0,1,a\n1,0,a\n3,1,a\n2,2,b\n4,0,b\n5,3,b\n")
    code, out, _ = run(f"compare few.csv --problem {problem} --n-neighbors 1 --json")
    assert (code, list(json.loads(out))) == (0, [*native, "clarabel", "scs"])
