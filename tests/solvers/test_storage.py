"""Saved results: what comes back, what is refused, and what a failed write leaves."""

import dataclasses
import errno
import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import marginratio as mr
from marginratio.problems.support import files

VERSION_1 = Path(__file__).with_name("result_version_1.npz")


def lattice_problem():
    """The problem behind VERSION_1. Its rows are whole numbers, the same on every machine."""
    i = np.arange(120)
    X = np.column_stack([7 * i % 11 + 4 * (i % 2), 5 * i % 13, 3 * i % 17 + 2 * (i % 2)])
    return mr.problems.margin_ratio((X - [1.0, 2.0, 3.0]) / [2.0, 4.0, 8.0], i % 2, c=600)


@pytest.fixture(scope="module")
def result():
    return dataclasses.replace(
        mr.solve(lattice_problem(), trace=True),
        feature_names=("größe", '=a,"b"', "1"),
        mean=np.array([1.0, 2.0, 3.0]),
        scale=np.array([2.0, 4.0, 8.0]),
    )


@pytest.fixture
def path(result, tmp_path):
    result.save(tmp_path / "result.npz")
    return tmp_path / "result.npz"


def assert_same(first, second):
    assert type(first) is type(second) or isinstance(first, float)
    if dataclasses.is_dataclass(first):
        for field in dataclasses.fields(first):
            assert_same(getattr(first, field.name), getattr(second, field.name))
    elif isinstance(first, tuple):
        for pair in zip(first, second, strict=True):
            assert_same(*pair)
    elif isinstance(first, np.ndarray):
        assert_array_equal(first, second, strict=True)
    else:
        assert first == second


def rewrite(path, header=None, **changes):
    with np.load(path) as archive:
        arrays = dict(archive) | changes
    arrays["header"] = json.dumps(json.loads(str(arrays["header"])) | (header or {}))
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})


def test_every_field_comes_back(result, path):
    assert len(result.history) and len(result.trace)
    assert_same(result, mr.Result.load(path))


def test_a_result_with_nothing_optional_comes_back(tmp_path):
    bare = mr.solve(lattice_problem(), tol=1.0, max_iter=0)
    bare.save(tmp_path / "no-suffix")
    assert_same(bare, mr.Result.load(tmp_path / "no-suffix"))


def test_the_file_holds_plain_arrays_and_not_the_data(result, tmp_path):
    mixed = dataclasses.replace(result, mean=np.array([1, 2.0, 3], dtype=object))
    mixed.save(tmp_path / "result.npz")
    with np.load(tmp_path / "result.npz", allow_pickle=False) as archive:
        listed = json.loads(str(archive["header"]))["arrays"]
        assert set(archive) == {"format_version", "header", *listed}
        assert all(archive[name].shape != (120, 3) for name in archive)


def test_a_loaded_result_certifies(result, path):
    loaded = mr.Result.load(path)
    certificate = mr.certify(lattice_problem(), loaded.metric, loaded.dual)
    assert certificate.objective == pytest.approx(result.objective, rel=1e-9)
    assert certificate.gap <= 1e-4


def test_a_loaded_result_warm_starts(path):
    cold = mr.solve(lattice_problem(), "admm")
    warm = mr.solve(lattice_problem(), "admm", warm_start=mr.Result.load(path))
    assert warm.status == "optimal"
    assert warm.iterations < cold.iterations


def test_version_1_is_still_read():
    """Never write this file again: it stands for the results that users have saved."""
    saved, problem = mr.Result.load(VERSION_1), lattice_problem()
    assert saved.fingerprint == "2db810b53ec4ef8b33657c9662c85e94a231a9f2155153959656b74c5d4fd74d"
    assert mr.solve(problem, tol=1.0).fingerprint == saved.fingerprint
    assert (saved.status, saved.solver, saved.rank) == ("optimal", "ipm", 3)
    assert saved.feature_names == ("width", "höhe", "depth")
    assert (saved.mean.tolist(), saved.scale.tolist()) == ([1, 2, 3], [2, 4, 8])
    assert saved.history["gap"][-1] == saved.gap
    assert len(saved.trace) == saved.iterations > 0
    assert set(saved.timings) == {"compile", "setup", "scan", "solve", "certify", "total"}
    assert saved.components.T @ saved.components == pytest.approx(saved.metric)
    # The bound depends on the rule for the folded rows, so that is read too.
    assert any(term.level is not None for term in saved.dual.terms)

    objective, lower_bound, gap = mr.certify(problem, saved.metric, saved.dual)
    assert (objective, lower_bound) == pytest.approx((saved.objective, saved.lower_bound), 1e-9)
    assert gap <= 1e-6
    # The optimum, by Clarabel on a model written straight from the equation.
    assert objective == pytest.approx(5845.70903, rel=1e-6)


def test_a_truncated_file_is_refused(path):
    whole = path.read_bytes()
    for size in range(0, len(whole), len(whole) // 40):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"result\.npz is damaged"):
            mr.Result.load(path)


def test_a_changed_byte_is_refused_or_harmless(result, path):
    whole, refused = path.read_bytes(), 0
    # The zip directory at the end has no checksum, so it gets the closer look.
    places = [*range(0, len(whole), len(whole) // 100), *range(len(whole) - 700, len(whole), 3)]
    for place in places:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x0E]) + whole[place + 1 :])
        try:
            assert_same(result, mr.Result.load(path))
        except ValueError as error:
            assert "is damaged" in str(error)
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write(b"a,b,label\n1,2,3\n"),
        lambda file: np.save(file, np.eye(2)),
        lambda file: np.savez(file, X=np.eye(2), y=[0, 1]),
        lambda file: pickle.dump({"metric": np.eye(2)}, file),
    ],
    ids=["text", "npy", "other-npz", "pickle"],
)
def test_a_foreign_file_is_refused(write, tmp_path):
    with open(tmp_path / "other.npz", "wb") as file:
        write(file)
    with pytest.raises(ValueError, match="is not a saved marginratio result"):
        mr.Result.load(tmp_path / "other.npz")


def test_a_pickled_array_is_refused_though_its_values_are_right(result, path):
    rewrite(path, metric=result.metric.astype(object))
    with pytest.raises(ValueError, match=r"is damaged.*pickle"):
        mr.Result.load(path)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 3, "metric": None}, "format version 3.*upgrade"),
        ({"format_version": 0}, "damaged.*format_version"),
        ({"format_version": 1.5}, "damaged.*format_version"),
        ({"scale": None}, "has no 'scale'"),
        ({"scale": np.zeros(3)}, "scale must be positive"),
        ({"mean": np.zeros(2)}, "mean must have one entry"),
        ({"metric": np.full((3, 3), np.nan)}, "metric contains NaN"),
        ({"components": np.eye(2)}, "components must have shape"),
        ({"history": np.zeros(3)}, "history must be"),
        ({"header": {"status": "fine"}}, "'fine' is not a valid Status"),
        ({"header": {"rank": 4}}, "rank"),
        ({"header": {"timings": {}}}, "timings"),
        ({"header": {"dual": [3]}}, "damaged"),
    ],
)
def test_wrong_contents_are_named(path, changes, cause):
    rewrite(path, **changes)
    with pytest.raises(ValueError, match=cause):
        mr.Result.load(path)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_whole(result, path, monkeypatch, failure):
    def write_half(file, **_):
        file.write(b"PK half")
        raise failure

    before = path.read_bytes()
    monkeypatch.setattr(np, "savez_compressed", write_half)
    with pytest.raises(type(failure)):
        result.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_result_that_could_not_be_read_back_is_not_written(result, tmp_path):
    with pytest.raises(ValueError, match="feature_names must have one entry"):
        dataclasses.replace(result, feature_names=("a",)).save(tmp_path / "result.npz")
    assert not list(tmp_path.iterdir())


def test_an_error_names_the_callers_path(result, tmp_path):
    with pytest.raises(FileNotFoundError) as raised:
        result.save(tmp_path / "absent" / "result.npz")
    assert raised.value.filename == str(tmp_path / "absent" / "result.npz")


@pytest.mark.skipif(os.name != "posix", reason="needs links, modes and pipes")
def test_replacing_keeps_links_modes_and_special_files(path, tmp_path):
    path.chmod(0o600)
    (link := tmp_path / "link").symlink_to(path)
    with files.replacing(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)

    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(OSError, match="Not a regular file"), files.replacing(pipe):
        pass
    assert pipe.is_fifo()


@pytest.mark.skipif(os.name != "posix", reason="It needs POSIX signals.")
def test_sigterm_during_a_write_leaves_the_old_file_alone(tmp_path):
    (path := tmp_path / "old").write_text("whole")
    code = (
        "import signal, sys; from marginratio.problems.support.files import replacing\n"
        "with replacing(sys.argv[1]): signal.raise_signal(signal.SIGTERM)"
    )
    ended = subprocess.run([sys.executable, "-c", code, path], cwd=Path(mr.__file__).parents[1])
    assert ended.returncode == -signal.SIGTERM
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "whole")


def test_a_write_leaves_the_signal_handlers_as_they_were(result, path):
    first = signal.getsignal(signal.SIGTERM)
    for handler in (signal.SIG_IGN, signal.SIG_DFL, first):
        signal.signal(signal.SIGTERM, handler)
        result.save(path)
        assert signal.getsignal(signal.SIGTERM) == handler
