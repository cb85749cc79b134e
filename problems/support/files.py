"""Atomic writing, and the .npz files of a version, a JSON header and arrays with no pickle."""

import errno
import json
import os
import secrets
import shutil
import signal
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from . import checks
from .errors import TooLargeError

Content = TypeVar("Content")

# The name of the entry that holds a file's version also says what kind of file it is.
RESULT, PROBLEM, MAPS = "format_version", "problem_version", "retrieval_version"
_KINDS = {
    RESULT: ("result", "Result.load"),
    PROBLEM: ("problem", "Problem.load"),
    MAPS: ("retrieval adapter", "RetrievalAdapter.load or `marginratio transform`"),
}
# Building an object from fields of the wrong types or shapes raises one of these.
_MALFORMED = LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError


def write(
    path: str | os.PathLike[str], kind: str, version: int, header: Any, arrays: dict[str, Any]
) -> None:
    """Write a file of one kind. No array may hold objects, as NumPy 2.0 would pickle them."""
    entries: dict[str, Any] = {kind: version, "header": json.dumps(header), **arrays}
    with replacing(path) as file:
        np.savez_compressed(file, **entries)


def read(
    path: str | os.PathLike[str], kind: str, newest: int, build: Callable[[Any, Any], Content]
) -> Content:
    """Return `build(header, arrays)`, or say why the file holds nothing of this kind."""
    wanted = _KINDS[kind][0]
    with open(path, "rb") as file:
        try:
            arrays = read_arrays(file)
            found = next((each for each in _KINDS if each in arrays), kind)
            version = checks.as_count(arrays[found], found)
            if found == kind and version <= newest:
                return build(json.loads(str(arrays["header"])), arrays)
        except TooLargeError:
            raise
        except _MALFORMED as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise ValueError(
                f"{os.fspath(path)} is damaged, or is not a saved marginratio {wanted}: {cause}."
            ) from None
    if found != kind:
        held, opener = _KINDS[found]
        raise ValueError(f"{os.fspath(path)} is a saved {held}, not a {wanted}. {opener} opens it.")
    raise ValueError(
        f"{os.fspath(path)} has format version {version}, and this release reads up to "
        f"version {newest}. A newer marginratio wrote it: upgrade to read it."
    )


def read_arrays(file: IO[bytes]) -> dict[str, np.ndarray]:
    """Return the arrays of an .npz file. Damage of any kind, or a pickle, raises `ValueError`."""
    try:
        with zipfile.ZipFile(file) as archive:
            if (damaged := archive.testzip()) is not None:
                raise ValueError(f"{damaged!r} fails its checksum")
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(
                    archive.open(name), allow_pickle=False
                )
                for name in archive.namelist()
            }
    except Exception as error:  # zipfile, its codecs and NumPy's parser each have their own.
        raise ValueError(str(error) or type(error).__name__) from None


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """Raise `OSError` unless `replacing` can write this path."""
    with _blaming(path):
        target = Path(os.path.realpath(path))
        # Renaming would replace a device or a read-only file just as readily.
        if os.fspath(path).endswith(os.sep) or (os.path.exists(path) and not target.is_file()):
            raise OSError(errno.EINVAL, "Not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        tempfile.TemporaryFile(dir=target.parent).close()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` once it is whole, and never before."""
    check_replaceable(path)
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".marginratio-{secrets.token_hex(8)}.tmp")
    with _blaming(path), _removed_if_terminated(draft):
        try:
            with draft.open("xb") as file:
                with suppress(OSError):  # There is no old file, or the file system has no modes.
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def _blaming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Make system errors name the caller's path, and not a temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


@contextmanager
def _removed_if_terminated(draft: Path) -> Iterator[None]:
    """Remove the file on SIGTERM or SIGHUP, which end a process without running `finally`."""

    def terminate(number: int, _: object) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    # Only the main thread can set a handler, and one that the program has set must stay.
    unhandled = [
        number
        for number in signal.Signals
        if number.name in ("SIGTERM", "SIGHUP")
        and signal.getsignal(number) == signal.SIG_DFL
        and threading.current_thread() is threading.main_thread()
    ]
    try:
        for number in unhandled:
            signal.signal(number, terminate)
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
