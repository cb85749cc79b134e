"""What a type checker makes of a caller's program."""

import inspect
import re
from pathlib import Path

from mypy import api

import marginratio as mr
from marginratio.solvers.options import SolveOptions

PROGRAM = """
import marginratio as mr
from marginratio.problems import Frobenius, Hinge, Largest, Linear, Pairs

pairs = Pairs([[0, 1]], similar=False, margin=1.0)
terms = [Linear([[1.0]]), Frobenius(1.0), Hinge(pairs), Largest(pairs, 1.0)]
problem = mr.Problem([[0.0], [1.0]], terms)
mr.compare(problem, ["ipm", mr.solvers.ADMM()], repeats=2, tol=1e-6, time_limit=None)
solvers: list[mr.AnySolver] = [mr.solvers.ADMM(working_set=False), "clarabel"]
mr.profile({"a": problem}, solvers)
rows: list[mr.problems.ConstraintSet] = [pairs, mr.problems.Triplets([[0, 1, 2]])]
Hinge(rows[1])
wrong: mr.solvers.AnySolver = 3  # assignment
mr.solve_path([problem], "ipm", max_iter=10, warm_start=mr.solve(problem))
mr.compare(problem, ["ipm"], tolerance=1e-6)  # call-arg
mr.compare(problem, ["ipm"], tol="1e-6")  # arg-type
mr.solve_path([problem], max_iters=10)  # call-arg
mr.profile({"a": problem}, ["ipm"], time_limt=1)  # call-arg
mr.Problem([[0.0], [1.0]], [pairs])  # list-item
"""


def test_strict_mypy_takes_mixed_terms_and_catches_mistyped_options(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    # Reading the dependencies would take half a minute, and none of these types come from them.
    quick = ["--no-site-packages", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    report = api.run(["--strict", "--config-file=", *quick, "-c", PROGRAM])[0]
    found = re.findall(r"^<string>:(\d+): error: .*\[(.+)\]$", report, re.MULTILINE)
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert found == [(str(k), line.split("# ")[1]) for k, line in lines if "#" in line], report


def test_the_typed_options_are_those_of_solve():
    options = list(inspect.signature(mr.solve).parameters.values())[2:]
    assert SolveOptions.__annotations__ == {option.name: option.annotation for option in options}
