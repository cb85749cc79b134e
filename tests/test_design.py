"""The rules of the layout, read from the source."""

import ast
import graphlib
from pathlib import Path

import numpy as np
import pytest

import marginratio as mr
from marginratio import problems
from marginratio.problems.objective import Objective
from marginratio.problems.terms.smooth_loss import SmoothLoss
from marginratio.problems.terms.term import Loss
from tests.samples import assert_agree, blobs

ROOT = Path(__file__).parents[1]
SOURCES = [path for top in ("problems", "solvers") for path in (ROOT / top).rglob("*.py")]


def nodes(path, *kinds):
    return [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kinds)]


def imports(path):
    """Yield the modules that a file imports from this package, late imports included."""
    package = path.relative_to(ROOT).parts[:-1]
    for node in nodes(path, ast.ImportFrom):
        if node.level:
            start = package[: len(package) + 1 - node.level]
            for name in [node.module] if node.module else [each.name for each in node.names]:
                yield (*start, *name.split("."))


@pytest.mark.parametrize("depth", [1, 2, 3], ids=["packages", "folders", "files"])
def test_imports_run_one_way(depth):
    graph = {}
    for path in SOURCES:
        name = path.relative_to(ROOT).with_suffix("").parts[:depth]
        graph.setdefault(name, set()).update({each[:depth] for each in imports(path)} - {name})
    graphlib.TopologicalSorter(graph).prepare()
    assert any(graph.values())


def test_no_solver_knows_a_term_or_reads_a_private_field_of_a_problem():
    def fields(top, context):
        found = (n for path in (ROOT / top).rglob("*.py") for n in nodes(path, ast.Attribute))
        return {node.attr for node in found if context(ast.unparse(node.value))}

    private = {name for name in fields("problems", bool) if name[0] == "_" != name[1]}
    assert fields("solvers", lambda owner: owner != "self") & private <= {"_replace"}
    terms = {each.__name__ for each in descendants(problems.Term) | descendants(Loss)}
    terms -= {"Regulariser", "SmoothLoss"}
    used = {node.id for path in (ROOT / "solvers").rglob("*.py") for node in nodes(path, ast.Name)}
    assert "Hinge" in terms and not used & terms


def descendants(kind):
    return {found for each in kind.__subclasses__() for found in (each, *descendants(each))}


class Opaque:
    """A loss that has no type, and offers only what every loss does, or every smooth one."""

    def __init__(self, loss):
        offered = vars(Loss) | (vars(SmoothLoss) if loss.smooth else {})
        vars(self).update({name: getattr(loss, name) for name in offered if name[0] != "_"})


@pytest.mark.parametrize("solver", ["auto", "admm", "factored"])
@pytest.mark.parametrize("count", [1, 2, 5])
def test_solvers_ask_a_loss_only_what_any_loss_can_answer(solver, count, monkeypatch):
    X, y = blobs(18, 3)
    hinge, init = problems.lmnn(X, y).terms[1], Objective.__init__
    trace = problems.Hard(problems.Affine(np.eye(3), 2.0))
    losses = [problems.Softmax(hinge.rows), hinge, problems.L1(1.0), problems.PointSlack(y), trace]

    def solved():
        return mr.solve(problems.Problem(X, [problems.Frobenius(1.0), *losses[:count]]), solver)

    def hiding(objective, *arguments):
        init(objective, *arguments)
        objective.losses = {place: Opaque(loss) for place, loss in objective.losses.items()}

    expected = solved()
    monkeypatch.setattr(Objective, "__init__", hiding)
    assert_agree([solved(), expected], 1e-12)


def test_a_term_of_no_known_kind_is_never_skipped():
    class Trace(problems.Term):
        def check(self, n, p):
            pass

        def expression(self, M):
            return M.entries[0], []

    problem = problems.Problem([[0.0], [1.0]], [Trace(), problems.Frobenius(1.0)])
    for use in (mr.solve, mr.to_cvxpy, lambda problem: problem.objective([[1.0]])):
        with pytest.raises(TypeError, match="Trace"):
            use(problem)
