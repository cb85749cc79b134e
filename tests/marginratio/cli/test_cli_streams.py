"""The program as a process, whose standard output or error fails, and on a terminal."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import marginratio as mr
from marginratio.solvers.driver.log import ProgressLine
from marginratio.solvers.records import HISTORY
from tests.marginratio.cli.trees import X, Y

resource = pytest.importorskip("resource")


def process(line, **streams):
    environment = {"PYTHONPATH": str(Path(mr.__file__).parents[1]), "PYTHONUNBUFFERED": "1"}
    command = [sys.executable, "-B", "-m", "marginratio", *line.split()]
    return subprocess.run(command, env=os.environ | environment, **streams)


@pytest.fixture
def abandoned_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb", buffering=0) as pipe:
        yield pipe


@pytest.mark.parametrize("line", ["transform saved.npz data.csv", "solve --help"])
def test_a_short_write_is_an_error(saved, line):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))

    with open("out", "wb") as out:
        ended = process(line, stdout=out, stderr=subprocess.PIPE, preexec_fn=limit_files)
    assert ended.returncode == 2
    assert ended.stderr.endswith(b"File too large\n") and ended.stderr.count(b"\n") == 1


def test_a_reader_that_has_left_is_no_error_to_report(saved, abandoned_pipe):
    ended = process("transform saved.npz data.csv", stdout=abandoned_pipe, stderr=subprocess.PIPE)
    assert (ended.returncode, ended.stderr) == (1, b"")


def test_the_result_is_saved_although_nothing_can_be_printed(run, abandoned_pipe):
    # The column named id draws a warning before the solve.
    Path("data.csv").write_text(Path("data.csv").read_text().replace("age", "id"))
    line = "solve data.csv --verbose --output r.npz"
    assert process(line, stdout=abandoned_pipe, stderr=abandoned_pipe).returncode == 1
    assert mr.Result.load("r.npz").status == "optimal"


@pytest.mark.parametrize("command", ["solve", "compare --solvers ipm", "evaluate --problems lmnn"])
def test_the_picture_is_saved_although_nothing_can_be_printed(run, monkeypatch, command):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr(sys, "stdout", None)
    code, _, err = run(f"{command} data.csv --plot a.svg")
    assert (code, Path("a.svg").exists()) == (2, True)
    assert "Standard output is closed" in err


def test_a_log_that_cannot_be_written_does_not_fail_a_solve(monkeypatch, abandoned_pipe):
    closed = io.StringIO()
    closed.close()
    for stream in (io.TextIOWrapper(abandoned_pipe, write_through=True), closed, None):
        monkeypatch.setattr(sys, "stderr", stream)
        assert mr.solve(mr.problems.lmnn(X, Y), verbose=True).status == "optimal"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_the_live_line_shows_the_gap_on_a_terminal_alone(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    record = np.zeros(1, HISTORY)[0]
    record["round"], record["gap"] = 3, 0.01
    for stream in (Terminal(), io.StringIO()):
        monkeypatch.setattr(sys, "stderr", stream)
        with ProgressLine(True, 1e-4) as line:
            line.begin("[red]")
            line.record(record)
        assert ("[red], round 3: gap 1.0e-02, aim 0.0001" in stream.getvalue()) == stream.isatty()
    assert stream.getvalue() == ""
