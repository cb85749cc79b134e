"""The file format of a saved result: one .npz of plain arrays, described in docs/files.md."""

import json
import os
import secrets
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..problems import checks
from .dual import Dual, Multipliers
from .result import HISTORY, TRACE, Result, Status

FORMAT_VERSION = 1

_SCALARS = {
    "rank": int,
    "objective": float,
    "lower_bound": float,
    "gap": float,
    "status": Status,
    "message": str,
    "iterations": int,
    "timings": dict,
    "solver": str,
    "fingerprint": str,
}
_ARRAYS = ("metric", "components", "history", "trace", "mean", "scale")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, RuntimeError)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` once it is whole, and never before."""
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if draft.exists():
            draft.unlink()


def save(result: Result, path: str | os.PathLike[str]) -> None:
    """Write a result."""
    _check_shapes(result)
    header = {name: kind(getattr(result, name)) for name, kind in _SCALARS.items()}
    names = result.feature_names
    header["feature_names"] = None if names is None else [str(name) for name in names]
    arrays = {name: getattr(result, name) for name in _ARRAYS}
    arrays["dual_reference"] = result.dual.reference
    header["dual"] = [None if m is None else {"level": m.level} for m in result.dual.terms]
    for k, multipliers in enumerate(result.dual.terms):
        if multipliers is not None:
            arrays[f"dual_{k}_indices"] = multipliers.indices
            arrays[f"dual_{k}_values"] = multipliers.values
    arrays = {name: array for name, array in arrays.items() if array is not None}
    header["arrays"] = list(arrays)
    with replacing(path) as file:
        np.savez_compressed(
            file, allow_pickle=False, format_version=FORMAT_VERSION, header=json.dumps(header), **arrays
        )


def load(path: str | os.PathLike[str]) -> Result:
    """Read a result, or say why the file holds none."""
    with open(path, "rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            version = int(archive["format_version"])
            if version == FORMAT_VERSION:
                return _read(archive)
        except (*_DAMAGE, OSError) as error:
            raise ValueError(
                f"{os.fspath(path)} is damaged, or is not a saved marginratio result ({error})."
            ) from None
    raise ValueError(
        f"{os.fspath(path)} has format version {version}, and this release reads version "
        f"{FORMAT_VERSION}. A newer marginratio wrote it: upgrade to read it."
    )


def _read(archive: Mapping[str, Any]) -> Result:
    header = json.loads(str(archive["header"]))
    arrays = {name: archive[name] for name in header["arrays"]}
    terms = tuple(
        entry and Multipliers(arrays[f"dual_{k}_indices"], arrays[f"dual_{k}_values"], **entry)
        for k, entry in enumerate(header["dual"])
    )
    names = header["feature_names"]
    result = Result(
        **{name: kind(header[name]) for name, kind in _SCALARS.items()},
        **{name: arrays.get(name) for name in _ARRAYS},  # type: ignore[arg-type]
        dual=Dual(terms, arrays.get("dual_reference")),
        feature_names=None if names is None else tuple(names),
    )
    _check_shapes(result)
    return result


def _check_shapes(result: Result) -> None:
    p = len(checks.as_square(result.metric, "metric"))
    checks.as_square(result.components, "components", p)
    for name in ("mean", "scale"):
        if (values := getattr(result, name)) is not None:
            checks.as_floats(values, name)
    for name in ("feature_names", "mean", "scale"):
        if (values := getattr(result, name)) is not None and np.shape(values) != (p,):
            raise ValueError(f"{name} must have one entry for each of the {p} features")
    if getattr(result.history, "dtype", None) != HISTORY or getattr(result.trace, "dtype", None) != TRACE:
        raise ValueError("the history or the trace has the wrong fields")
