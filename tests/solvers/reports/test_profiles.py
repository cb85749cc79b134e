"""`profile`, its ratios and its plot."""

import dataclasses

import numpy as np
import pytest
from matplotlib.figure import Figure

import marginratio as mr
from marginratio.solvers.reports.comparison import Comparison
from marginratio.solvers.reports.profiles import Profile

# f = 9cm + max(2 - 4m, 0) + max(2 - 9m, 0) is least at m = 2/9 for c = 1, and 1/2 for c = 0.1.
LINES = {f"c={c}": mr.problems.margin_ratio([[0], [1], [3]], [0, 0, 1], c=c) for c in (1, 0.1)}


class Guess:
    name = "guess"

    def run(self, problem, options):
        yield [[2 / 9]], None


def test_each_solver_meets_each_problem_and_one_without_a_bound_can_solve_it():
    found = mr.profile(LINES, iter(["ipm", Guess(), "osqp"]), tol=1e-6)
    assert [each["ipm"].objective for each in found.values()] == pytest.approx([28 / 9, 0.45])
    frame = found.to_frame()
    assert frame.index.names == ["problem", "solver"]
    assert frame.index[np.isfinite(frame["ratio"])].tolist() == [
        *(("c=1", "ipm"), ("c=1", "guess"), ("c=0.1", "ipm"))
    ]
    assert [line.split()[:4] for line in str(found).splitlines()[1:4]] == [
        [name, solved, "of", "2"] for name, solved in (("ipm", "2"), ("guess", "1"), ("osqp", "0"))
    ]
    assert "c=0.1, osqp: OSQP has no semidefinite cone" in str(found)


def test_the_profile_worked_by_hand():
    result = mr.solve(LINES["c=1"])

    def run(seconds, status="optimal"):
        return dataclasses.replace(result, timings={"total": seconds}, status=mr.Status(status))

    runs = {
        "a": {"x": run(1.0), "_$y$": run(4.0)},
        "b": {"x": run(6.0), "_$y$": run(3.0)},
        "c": {"x": run(8.0), "_$y$": run(1.0, "time_limit")},
        "d": {"x": run(1.0, "inaccurate"), "_$y$": "refused"},
    }
    found = Profile({name: Comparison(each) for name, each in runs.items()}, 1e-4)
    assert found.to_frame()["ratio"].tolist() == [1, 4, 2, 1, 1, np.inf, np.inf, np.inf]
    assert str(found).splitlines()[1].split() == ["x", "3", "of", "4", "2", "1.3x"]
    ax = found.plot(Figure().subplots())
    assert [line.get_xydata().tolist() for line in ax.lines] == [
        [[1, 0.5], [2, 0.75], [10, 0.75]],
        [[1, 0.25], [4, 0.5], [10, 0.5]],
    ]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["x", "_$y$"]


def test_a_profile_of_iterations_worked_by_hand():
    result = mr.solve(LINES["c=1"])
    counts = {"a": {"x": 10, "y": 40}, "b": {"x": 3, "y": 0}}
    comparisons = {
        name: Comparison({k: dataclasses.replace(result, iterations=n) for k, n in each.items()})
        for name, each in counts.items()
    }
    found = Profile(comparisons, 1e-4)
    ax = found.plot(Figure().subplots(), cost="iterations")
    assert [line.get_xydata().tolist() for line in ax.lines] == [
        [[1, 0.5], [3, 1], [10, 1]],
        [[1, 0.5], [4, 1], [10, 1]],
    ]
    assert ax.get_xlabel().startswith("iterations")
    assert found.to_frame(repeats=True)["iterations"].tolist() == [10, 40, 3, 0]
    with pytest.raises(ValueError, match="cost"):
        found.plot(cost="rounds")


def test_every_repeat_has_a_row_and_a_refusal_has_none():
    frame = mr.profile(LINES, ["ipm", "osqp"], repeats=2).to_frame(repeats=True)
    assert frame.index.names == ["problem", "solver", "repeat"]
    assert frame.index.tolist() == [(name, "ipm", k) for name in LINES for k in (0, 1)]
    assert mr.profile(LINES, ["osqp"]).to_frame(repeats=True).empty


@pytest.mark.parametrize(
    ("problems", "options", "cause"),
    [
        ({}, {}, "empty"),
        (list(LINES.values()), {}, "map names"),
        (LINES | {"last": None}, {}, "must be a Problem"),
        (LINES, {"tolerance": 1}, "Unknown option"),
    ],
)
def test_a_mistake_is_found_before_any_solve(problems, options, cause, monkeypatch):
    monkeypatch.setattr("marginratio.solvers.reports.profiles.compare", None)
    with pytest.raises((TypeError, ValueError), match=cause):
        mr.profile(problems, ["ipm"], **options)
