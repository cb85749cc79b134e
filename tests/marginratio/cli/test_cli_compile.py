"""`marginratio compile`."""

import subprocess
import sys

from marginratio.cli import compile, main

FITS = """
import marginratio as mr
from marginratio.estimators import LMNN, MetricSelector, SoftLMNN
from marginratio.problems.support import kernel_cache
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

kernel_cache._announcer.compiling = lambda: print("compiling")
X, y = load_wine(return_X_y=True)
mr.solve(mr.problems.margin_ratio(scale(X), y))
for model in (LMNN(), LMNN(solver="admm"), SoftLMNN(), MetricSelector()):
    model.fit(scale(X), y)
"""


def test_a_new_process_then_compiles_nothing(capsys):
    assert main(["compile"]) == 0
    assert "The kernels are under" in capsys.readouterr().out
    assert subprocess.check_output([sys.executable, "-c", FITS], text=True) == ""


def test_with_nowhere_to_write_it_says_what_to_set(monkeypatch, capsys):
    monkeypatch.setattr(compile, "folder_of", lambda _: None)
    assert main(["compile"]) == 2
    assert "NUMBA_CACHE_DIR" in capsys.readouterr().err
