"""The rules of the layout, read from the source."""

import ast
import graphlib
from pathlib import Path

import pytest

import marginratio as mr
from marginratio import problems
from marginratio.problems.terms.term import Structure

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
    terms = {name for name in problems.__all__ if hasattr(getattr(problems, name), "structure")}
    used = {node.id for path in (ROOT / "solvers").rglob("*.py") for node in nodes(path, ast.Name)}
    assert "Hinge" in terms and not used & terms


def test_a_term_of_no_known_kind_is_never_skipped():
    class Trace(problems.Term):
        structure = Structure.QUADRATIC

        def check(self, n, p):
            pass

        def expression(self, M):
            return M.entries[0], []

    problem = problems.Problem([[0.0], [1.0]], [Trace(), problems.Frobenius(1.0)])
    for use in (mr.solve, mr.to_cvxpy, lambda problem: problem.objective([[1.0]])):
        with pytest.raises(TypeError, match="Trace"):
            use(problem)
