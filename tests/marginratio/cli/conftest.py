from typing import NamedTuple

import pytest
from sklearn.preprocessing import StandardScaler

import marginratio as mr
from marginratio.cli import main
from tests.marginratio.cli.trees import FRAME, X


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Run a command in a folder that holds data.csv."""
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("data.csv", index=False)
    return lambda line: Outcome(main(line.split()), *capfd.readouterr())


@pytest.fixture
def saved(run):
    assert run("solve data.csv --standardize --output saved.npz").code == 0
    return mr.Result.load("saved.npz")


@pytest.fixture
def mapped(saved):
    return StandardScaler().fit_transform(X) @ saved.components.T
