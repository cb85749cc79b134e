"""The file format of a saved result: one .npz of plain arrays, described in docs/files.md."""

import errno
import json
import os
import secrets
import shutil
import signal
import tempfile
import threading
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..problems.support import checks
from .components import LowRank
from .dual import Dual, Multipliers
from .records import HISTORY, TRACE, Status

# The second holds a wide metric's low-rank form in place of the two matrices.
FULL_VERSION, LOW_RANK_VERSION = 1, 2

_SCALARS: dict[str, Any] = {
    "status": Status,
    "message": str,
    "solver": str,
    "method": lambda name: name and str(name),
    "objective": float,
    "lower_bound": float,
    "gap": float,
    "rank": int,
    "iterations": int,
    "timings": lambda timings: {phase: float(time) for phase, time in dict(timings).items()},
    "fingerprint": str,
}
_ARRAYS = ("history", "trace", "mean", "scale", "refitted")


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


def scalar_fields(result: Any) -> dict[str, Any]:
    """Return the fields that are not arrays, in types that JSON takes."""
    return {name: kind(getattr(result, name)) for name, kind in _SCALARS.items()}


def save(result: Any, low_rank: LowRank | None, path: str | os.PathLike[str]) -> None:
    """Write a result, whose metric may be held in a low-rank form."""
    header = scalar_fields(result)
    if low_rank is None:
        version, fields = FULL_VERSION, _checked_matrices(result.metric, result.components)
    else:
        # At least the rows that `transform` applies, so that NumPy alone can apply them too.
        rows = low_rank.components(max(len(low_rank.rows), result.n_components or 0))
        version, fields = LOW_RANK_VERSION, {"components": rows, "span": low_rank.span}
        header.update(rows=len(low_rank.rows), outside=low_rank.outside)
    p = fields["components"].shape[1]
    fields |= _checked({name: getattr(result, name) for name in (*_ARRAYS, "feature_names")}, p)
    count = _component_count(result.n_components, p)
    header.update(feature_names=fields.pop("feature_names"), n_components=count, dual=[])
    arrays = {name: array for name, array in fields.items() if array is not None}
    if result.dual.reference is not None:
        arrays["dual_reference"] = np.asarray(result.dual.reference, np.float64)
    for k, term in enumerate(result.dual.terms):
        if term is None:
            header["dual"].append(None)
            continue
        header["dual"].append({"level": _level(term.level)})
        arrays[f"dual_{k}_indices"] = np.asarray(term.indices, np.int64)
        arrays[f"dual_{k}_values"] = np.asarray(term.values, np.float64)
    header["arrays"] = list(arrays)
    with replacing(path) as file:
        # Every array has a plain type by now, so none is pickled. NumPy 2.0 has no switch for it.
        np.savez_compressed(file, format_version=version, header=json.dumps(header), **arrays)


def load(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a result's fields, or say why the file holds none."""
    with open(path, "rb") as file:
        try:
            arrays = read_arrays(file)
            version = checks.as_count(arrays["format_version"].item(), "format_version")
            if version <= LOW_RANK_VERSION:
                return _assemble(arrays, version)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise ValueError(
                f"{os.fspath(path)} is damaged, or is not a saved marginratio result: {cause}."
            ) from None
    raise ValueError(
        f"{os.fspath(path)} has format version {version}, and this release reads up to "
        f"version {LOW_RANK_VERSION}. A newer marginratio wrote it: upgrade to read it."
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


def _assemble(archive: Mapping[str, np.ndarray], version: int) -> dict[str, Any]:
    header = {"method": None} | json.loads(str(archive["header"]))
    arrays = {name: archive[name] for name in header["arrays"]}
    terms = tuple(
        None
        if entry is None
        else Multipliers(
            arrays[f"dual_{k}_indices"], arrays[f"dual_{k}_values"], _level(entry["level"])
        )
        for k, entry in enumerate(header["dual"])
    )
    metric: dict[str, Any]
    if version == FULL_VERSION:
        metric = _checked_matrices(arrays["metric"], arrays["components"])
    else:
        metric = {"_low_rank": _checked_low_rank(arrays, header)}
    fields, p = {name: arrays.get(name) for name in _ARRAYS}, arrays["components"].shape[1]
    result = dict(
        **{name: kind(header[name]) for name, kind in _SCALARS.items()},
        **_checked(fields | {"feature_names": header["feature_names"]}, p),
        **metric,
        n_components=_component_count(header.get("n_components"), p),
        dual=Dual(terms, arrays.get("dual_reference")),
    )
    if not 0 <= result["rank"] <= p or "total" not in result["timings"]:
        raise ValueError("its rank or its timings are wrong")
    return result


def _checked_matrices(metric: Any, components: Any) -> dict[str, Any]:
    metric = checks.as_square(metric, "metric")
    return {"metric": metric, "components": checks.as_square(components, "components", len(metric))}


def _checked_low_rank(arrays: Mapping[str, np.ndarray], header: dict[str, Any]) -> LowRank:
    rows = checks.as_floats(arrays["components"], "components")
    span = checks.as_floats(arrays["span"], "span") if "span" in arrays else None
    if rows.ndim != 2 or (span is not None and span.shape[1:] != rows.shape[1:]):
        raise ValueError("components and span must be matrices of one width.")
    rows = rows[: checks.as_count(header["rows"], "rows", least=0)]
    return LowRank(rows, span, checks.as_number(header["outside"], "outside"))


def _checked(fields: dict[str, Any], p: int) -> dict[str, Any]:
    """Return the arrays and the feature names in their stored types, or name the wrong one."""
    for name, records in (("history", HISTORY), ("trace", TRACE)):
        if getattr(fields[name], "dtype", None) != records or fields[name].ndim != 1:
            raise ValueError(f"{name} must be a vector with the fields {records.names}.")
    for name in ("feature_names", "mean", "scale"):
        if (values := fields[name]) is None:
            continue
        if np.shape(values) != (p,):
            raise ValueError(f"{name} must have one entry for each of the {p} features.")
        is_text = name == "feature_names"
        fields[name] = tuple(map(str, values)) if is_text else checks.as_floats(values, name)
    if (refitted := fields["refitted"]) is not None:
        if np.shape(refitted)[1:] != (p,) or not 1 <= len(refitted) <= p:
            raise ValueError(f"refitted must have from 1 to {p} rows, of {p} entries each.")
        fields["refitted"] = checks.as_floats(refitted, "refitted")
    if fields["scale"] is not None and not (fields["scale"] > 0).all():
        raise ValueError("scale must be positive.")
    return fields


def _component_count(count: Any, p: int) -> int | None:
    if count is not None and checks.as_count(count, "n_components") > p:
        raise ValueError(f"n_components must be at most {p}, not {count}.")
    return count and int(count)


def _level(level: Any) -> float | None:
    return None if level is None else float(level)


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
