"""The examples run, and so does the Python code of the README and the docs."""

import re
import runpy
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest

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


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_example(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=lambda path: path.name)
def test_page(page, monkeypatch):
    # Dataclasses and pickle look up the module in which a class was defined.
    script = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)
    for block in python_blocks(page):
        exec(compile(block, str(page), "exec"), vars(script))
