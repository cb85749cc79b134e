"""The file of a retrieval adapter's plain maps, described in docs/files.md."""

import json
import zipfile
from typing import Any, NamedTuple

import numpy as np

from ..problems.support import checks
from ..problems.support.arrays import Floats
from ..solvers.storage import read_arrays, replacing

_VERSION = 1
_MARK = "retrieval_version"


class Maps(NamedTuple):
    """The (r, p) maps of both sides, and the fields of the file's header."""

    query_map: Floats
    document_map: Floats
    header: dict[str, Any]

    def save(self, path: str) -> None:
        arrays: dict[str, Any] = self._asdict() | {
            "header": json.dumps(self.header),
            _MARK: _VERSION,
        }
        with replacing(path) as file:
            np.savez_compressed(file, **arrays)


def holds_maps(path: str) -> bool:
    """Say whether the file is meant to be one of maps."""
    try:
        with zipfile.ZipFile(path) as archive:
            return f"{_MARK}.npy" in archive.namelist()
    except zipfile.BadZipFile:
        return False


def load_maps(path: str) -> Maps:
    with open(path, "rb") as file:
        try:
            arrays = read_arrays(file)
            if arrays[_MARK].item() == _VERSION:
                return _checked(arrays)
        except (KeyError, TypeError, ValueError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise ValueError(f"{path} is damaged: {cause}.") from None
    raise ValueError(f"A newer marginratio wrote {path}: upgrade to read it.")


def _checked(arrays: dict[str, np.ndarray]) -> Maps:
    queries, documents = (checks.as_floats(arrays[name], name) for name in Maps._fields[:2])
    header = json.loads(str(arrays["header"]))
    if queries.ndim != 2 or queries.shape != documents.shape:
        raise ValueError("its maps are not matrices of one shape")
    for names in (header["query_features"], header["document_features"]):
        if names is not None and len(names) != queries.shape[1]:
            raise ValueError("its features' names do not fit its maps")
    checks.check_choice(header["side"], "side", ("queries", "both"))
    checks.as_flag(header["needs_length"], "needs_length")
    return Maps(queries, documents, header)
