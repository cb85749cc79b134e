"""The examples print what they should, and the Python code of the README and the docs runs."""

import re
import runpy
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import marginratio as mr
from tests.samples import blobs

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

ROOT = Path(__file__).parents[1]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PYTHON_BLOCK = re.compile(r"^ *```python *\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def python_blocks(page):
    """Return each block, padded so that a traceback gives its lines in the page."""
    text = page.read_text(encoding="utf-8")
    blocks = [
        "\n" * text.count("\n", 0, match.start(1)) + textwrap.dedent(match[1])
        for match in PYTHON_BLOCK.finditer(text)
    ]
    assert len(blocks) == text.count("```python"), f"{page.name} has a malformed block."
    return blocks


@pytest.fixture(autouse=True)
def in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    monkeypatch.setattr(sys, "argv", sys.argv[:1])


def numbers(pattern, text):
    return [float(found) for found in re.findall(pattern, text, re.MULTILINE)]


def certified_lines(text):
    """Return the objective, bound and iterations of each optimal line in a comparison's table."""
    lines = re.findall(r"^(\S.*?) +optimal +(\S+) +(\S+) +\S+ +([\d,]+) ", text, re.MULTILINE)
    table = {name: [float(cell.replace(",", "")) for cell in cells] for name, *cells in lines}
    objectives, bounds, _ = zip(*table.values(), strict=True)
    assert max(objectives) * (1 - 2e-4) <= min(bounds) <= max(bounds) <= min(objectives)
    return table


def check_admm_penalty_sweep(text, _):
    iterations = {name: line[2] for name, line in certified_lines(text).items()}
    fixed = [f"fixed at {penalty}" for penalty in ("0.001", "0.01", "0.1", "1", "10")]
    assert list(iterations) == [*fixed, "adaptive"]
    assert iterations["fixed at 0.001"] > 5 * max(iterations["fixed at 1"], iterations["adaptive"])


def check_check_certificate(text, names):
    for end in (r"(\S+) <= optimum", r"optimum <= (\S+)"):
        claimed, checked = numbers(end, text)
        assert checked == pytest.approx(claimed, rel=1e-7)
    assert 0 <= numbers(r"^gap: (.+)", text)[0] <= 1e-6
    assert not re.search("(import|from) marginratio", Path(names["__file__"]).read_text())


def check_compare_solvers(text, _):
    table = certified_lines(text)
    assert list(table) == ["admm", "ipm", "clarabel", "scs"]
    optimum = pytest.approx(table["clarabel"][0], rel=1e-4)
    assert numbers(r"^<Result: optimal by auto, objective ([\d.]+)", text) == [optimum]
    assert numbers(r"^Certificate\(objective=([\d.]+)", text) == [optimum]
    assert 0 <= numbers(r"^Certificate.*gap=([^)]+)", text)[0] <= 1e-6


def check_nearest_neighbours(text, _):
    accuracy = {name: float(value) for name, value in map(str.split, text.splitlines())}
    assert list(accuracy) == ["Euclidean", "LMNN", "MetricTransfer"]
    assert 0.9 < accuracy["Euclidean"] < min(accuracy["LMNN"], accuracy["MetricTransfer"])


def check_own_loss(text, _):
    euclidean, learned = numbers(r"on new patients: (.+)", text)
    assert text.startswith("<Result: optimal") and 0 < euclidean < learned - 0.1


def check_own_terms_and_solver(text, _):
    (own,) = numbers(r"optimal by dual-ascent, objective ([\d.]+)", text)
    assert numbers(r"optimal by auto, objective ([\d.]+)", text) == [pytest.approx(own, rel=1e-4)]


def check_picture(text, _):
    before, after = numbers(r"accuracy (\d+)%", text)
    assert before + 5 < after and Path("digits.png").stat().st_size


def check_third_party_estimator(text, _):
    (euclidean,), (learned,) = (
        numbers(rf"^{n} +R\^2 = (.+)", text) for n in ("Euclidean", "learned")
    )
    assert 0.5 < euclidean < learned - 0.05


def check_trace_constraint(text, names):
    free_trace, trace = numbers(r"trace +([\d.]+)", text)
    free_objective, objective = numbers(r"objective ([\d.]+)", text)
    assert trace == pytest.approx(free_trace / 2, abs=2e-3)
    # Half the free metric also meets the constraint, and the optimum under it must beat that.
    assert free_objective < objective < names["problem"].objective(names["free"].metric / 2)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_example(example, capsys):
    """Each example needs a function `check_NAME(printed text, the example's variables)` above."""
    check = globals()[f"check_{example.stem}"]
    names = runpy.run_path(str(example), run_name="__main__")
    check(capsys.readouterr().out, names)


def test_the_plain_check_takes_dependent_columns_and_repeated_points(monkeypatch, capsys):
    X, y = blobs(60)
    X = np.column_stack([X, np.ones(60), X[:, 0] - X[:, 1]])[np.arange(60) % 48]
    y = y[np.arange(60) % 48]
    np.savez("data.npz", X=X, y=y)
    mr.solve(mr.problems.margin_ratio(X, y), tol=1e-7).save("result.npz")
    monkeypatch.setattr(sys, "argv", ["check", "data.npz", "result.npz"])
    names = runpy.run_path(str(ROOT / "examples/check_certificate.py"), run_name="__main__")
    check_check_certificate(capsys.readouterr().out, names)


@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=lambda path: path.name)
def test_page(page, monkeypatch):
    # Dataclasses and pickle look up the module in which a class was defined.
    script = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)
    for block in python_blocks(page):
        exec(compile(block, str(page), "exec"), vars(script))


def test_the_readme_and_the_manual_share_the_table_of_estimators():
    tables = (
        re.findall(r"^\| You have .*?\n\n", (ROOT / page).read_text("utf-8"), re.M | re.S)
        for page in ("README.md", "docs/getting-started.md")
    )
    (first,), (second,) = tables
    assert first == second


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.+)", target.read_text("utf-8").lower(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles}, anchor
