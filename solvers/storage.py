"""The file formats of a saved result and of retrieval maps, described in docs/files.md."""

import os
import zipfile
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..problems.support import checks, files
from ..problems.support.arrays import Floats
from .components import LowRank
from .dual import Dual, Multipliers
from .records import HISTORY, TRACE, Status

# The second holds a wide metric's low-rank form in place of the two matrices.
FULL_VERSION, LOW_RANK_VERSION = 1, 2
_MAPS_VERSION = 1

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
    files.write(path, files.RESULT, version, header, arrays)


def load(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a result's fields, or say why the file holds none."""
    return files.read(path, files.RESULT, LOW_RANK_VERSION, _assemble)


def _assemble(header: dict[str, Any], archive: Mapping[str, np.ndarray]) -> dict[str, Any]:
    header = {"method": None} | header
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
    if archive[files.RESULT] == FULL_VERSION:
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


class Maps(NamedTuple):
    """The (r, p) maps of both sides, and the fields of the file's header."""

    query_map: Floats
    document_map: Floats
    header: dict[str, Any]

    def save(self, path: str | os.PathLike[str]) -> None:
        arrays = {"query_map": self.query_map, "document_map": self.document_map}
        files.write(path, files.MAPS, _MAPS_VERSION, self.header, arrays)


def holds_maps(path: str) -> bool:
    """Say whether the file is meant to be one of maps."""
    try:
        with zipfile.ZipFile(path) as archive:
            return f"{files.MAPS}.npy" in archive.namelist()
    except zipfile.BadZipFile:
        return False


def load_maps(path: str | os.PathLike[str]) -> Maps:
    return files.read(path, files.MAPS, _MAPS_VERSION, _checked_maps)


def _checked_maps(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Maps:
    queries, documents = (checks.as_floats(arrays[name], name) for name in Maps._fields[:2])
    if queries.ndim != 2 or queries.shape != documents.shape or not queries.size:
        raise ValueError("its maps are not matrices of one shape")
    for names in (header["query_features"], header["document_features"]):
        if names is not None and len(names) != queries.shape[1]:
            raise ValueError("its features' names do not fit its maps")
    checks.check_choice(header["side"], "side", ("queries", "both"))
    if header["side"] == "queries" and len(queries) != queries.shape[1]:
        raise ValueError("its query map is not square")
    checks.as_flag(header["needs_length"], "needs_length")
    checks.as_count(header["iterations"], "iterations", least=0)
    checks.as_number(header["lam"] or 0, "lam")
    checks.as_number(header["beta"], "beta")
    return Maps(queries, documents, header)
