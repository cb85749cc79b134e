"""Cached kernels are never stale, never fail a solve, and leave other numba code alone."""

import ast
import errno
import importlib
import os
import pkgutil
import sys
from importlib.util import resolve_name
from pathlib import Path

import numba
import pytest

import marginratio
from marginratio.problems.support import clock, kernel_cache

HEADER = """
from typing import NamedTuple
import numpy as np
from numba import types
from marginratio.problems.support.jit import emitted, inlined, kernel
"""
SOURCES = {
    "constants": """
SCALE = 2.0
SHIFT = 100.0
TABLE = np.array([1000.0])

@inlined
def same(x):
    return x
""",
    "plain": "UNUSED = 1",
    "apart": "@kernel\ndef one():\n    return 1",
    "records": "class Pair(NamedTuple):\n    first: float\n    second: float",
    "helpers": """
from .constants import SCALE, TABLE

def _combine(builder, value):
    return builder.fadd(value, value)

@emitted
def combined(_, x):
    return x(x), lambda context, builder, signature, args: _combine(builder, args[0])

@inlined
def offset(x, by=10.0):
    return x + by

@kernel
def scaled(x):
    return SCALE * x + TABLE[0]
""",
    "top": """
from . import constants, plain
from .helpers import combined, offset, scaled

@kernel
def total(pair):
    return scaled(pair.first) + offset(combined(pair.second)) + constants.SHIFT
""",
}
DECORATORS = {"kernel", "summing_kernel", "subroutine", "emitted", "inlined"}
TOTAL = (2 * 3 + 1000) + (5 + 5 + 10) + 100


class Package:
    """A small package of kernels, imported afresh for each run as a new process would."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "__init__.py").touch()
        for name, source in SOURCES.items():
            (folder / f"{name}.py").write_text(HEADER + source)

    def edit(self, name, old, new):
        path = self.folder / f"{name}.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def run(self):
        """Return the kernel's value, and whether it came from the cache."""
        importlib.invalidate_caches()
        try:
            importlib.import_module("sample_kernels.apart")
            total = importlib.import_module("sample_kernels.top").total
            pair = importlib.import_module("sample_kernels.records").Pair(first=3.0, second=5.0)
            return total(pair), bool(total.stats.cache_hits)
        finally:
            for name in [name for name in sys.modules if name.startswith("sample_kernels")]:
                del sys.modules[name]

    def cached(self):
        return sorted((self.folder / "__pycache__").iterdir())


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    package = Package(tmp_path / "sample_kernels")
    assert package.run() == (TOTAL, False)
    return package


@pytest.mark.parametrize(
    ("name", "old", "new", "change"),
    [
        ("helpers", "SCALE * x", "SCALE * x * x", 12),
        ("helpers", "x + by", "x - by", -20),
        ("helpers", "by=10.0", "by=11.0", 1),
        ("helpers", "fadd", "fmul", 15),
        ("constants", "SCALE = 2.0", "SCALE = 3.0", 3),
        ("constants", "SHIFT = 100.0", "SHIFT = 200.0", 100),
        ("constants", "1000.0", "1000.5", 0.5),
        ("records", "first: float\n    second", "second: float\n    first", 0),
    ],
)
def test_a_change_in_another_file_recompiles(package, name, old, new, change):
    package.edit(name, old, new)
    assert package.run() == (TOTAL + change, False)
    assert package.run() == (TOTAL + change, True)


def test_changes_that_cannot_reach_a_kernel_keep_its_cache(package):
    package.edit("plain", "UNUSED = 1", "UNUSED = 2")
    package.edit("apart", "return 1", "return 2")
    os.utime(package.folder / "top.py", (0, 0))
    assert package.run() == (TOTAL, True)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:],
    ],
    ids=["empty", "cut short", "one bit"],
)
def test_a_damaged_file_is_replaced(package, damage):
    for path in package.cached():
        path.write_bytes(damage(path.read_bytes()))
    assert package.run() == (TOTAL, False)
    assert package.run() == (TOTAL, True)


def test_a_full_disk_after_an_upgrade_runs_the_new_code_and_leaves_no_litter(package, monkeypatch):
    def write_half(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    files = package.cached()
    package.edit("constants", "SCALE = 2.0", "SCALE = 3.0")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_half)
        assert package.run() == (TOTAL + 3, False)
    assert package.cached() == files
    assert package.run() == (TOTAL + 3, False)
    assert package.cached() == files


def test_an_edit_after_the_import_does_not_pass_old_code_off_as_new(package):
    top = importlib.import_module("sample_kernels.top")
    package.edit("constants", "SCALE = 2.0", "SCALE = 3.0")
    assert package.run() == (TOTAL, True) and top.total.stats.cache_hits
    assert package.run() == (TOTAL + 3, False)


def names_read_by_kernels(tree):
    """Return the names that a file's compiled functions read, also by way of its other names."""
    definitions, waiting, names = {}, [], set()
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            definitions[node.name] = node.body + node.args.defaults
            if DECORATORS & set(map(ast.unparse, node.decorator_list)):
                waiting += definitions[node.name]
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            targets = (each for each in ast.walk(node) if isinstance(each, ast.Name))
            definitions |= {
                each.id: [node.value] for each in targets if isinstance(each.ctx, ast.Store)
            }
    while waiting:
        for name in {
            each.id for each in ast.walk(waiting.pop()) if isinstance(each, ast.Name)
        } - names:
            names.add(name)
            waiting += definitions.get(name, [])
    return names


def test_kernels_read_only_from_the_files_that_their_cache_hashes():
    for module in pkgutil.walk_packages(marginratio.__path__, "marginratio."):
        if not module.name.startswith(("marginratio.cli", "marginratio.__main__")):
            importlib.import_module(module.name)
    modules = [
        sys.modules[name] for name in kernel_cache._SOURCES if name.startswith("marginratio.")
    ]
    assert len(modules) > 10
    for module in modules:
        tree = ast.parse(kernel_cache._SOURCES[module.__name__])
        read, hashed = names_read_by_kernels(tree), kernel_cache._reached(module.__name__)
        for node in (node for node in tree.body if isinstance(node, ast.ImportFrom)):
            origin = resolve_name("." * node.level + (node.module or ""), module.__package__)
            for name in {each.asname or each.name for each in node.names} & read:
                is_hashed = origin in hashed or f"{origin}.{name}" in hashed
                assert is_hashed or not origin.startswith("marginratio"), (module.__name__, name)


def test_other_numba_code_compiles_and_does_not_stop_the_clock(package):
    scope, before = {}, clock.compile_seconds()
    exec("def double(x): return 2 * x", scope)
    scope["double"].__module__ = None
    assert numba.njit(scope["double"])(4) == 8
    assert clock.compile_seconds() == before
    package.run()
    assert clock.compile_seconds() > before


def test_a_terminal_is_told_when_compiling_begins_or_resumes(package, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(kernel_cache, "_announcer", kernel_cache._Announcer())
    monkeypatch.setattr(kernel_cache, "clock", lambda: 0.0)
    package.run()
    assert capsys.readouterr().err == ""
    package.edit("constants", "SCALE = 2.0", "SCALE = 3.0")
    package.run()
    assert capsys.readouterr().err.count("compiling kernels") == 1
    monkeypatch.setattr(kernel_cache, "clock", lambda: 60.0)
    package.edit("constants", "SCALE = 3.0", "SCALE = 4.0")
    package.run()
    assert capsys.readouterr().err.count("compiling more kernels") == 1


def test_a_read_only_install_loads_the_kernels_that_it_holds(package, monkeypatch, capsys):
    def unwritable(_):
        raise RuntimeError("no locator available")

    monkeypatch.setattr(kernel_cache.caching, "CompileResultCacheImpl", unwritable)
    monkeypatch.setattr(kernel_cache._announcer, "compiling", lambda: pytest.fail("It compiled."))
    package.run()
