"""`marginratio transform`."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from ..problems.support.arrays import Floats
from ..problems.support.errors import DataWarning, warn
from ..problems.support.files import replacing
from ..ranking import for_dot_index, have_one_length
from ..solvers.result import Result, feature_count, low_rank_of
from ..solvers.storage import holds_maps, load_maps
from .destinations import check_destinations
from .reading.dataset import read_for
from .reading.features import Known
from .reading.source import Source
from .report import ExitCode, standard_output
from .task import component_count
from .writing import Mapped, write_csv, writer_for

_CELLS_PER_BATCH = 2**21


class _Map(NamedTuple):
    """(X - mean) / scale @ matrix.T, and whether inner products need another feature after it."""

    matrix: Floats
    names: tuple[str, ...] | None
    mean: Floats | None = None
    scale: Floats | None = None
    needs_length: bool = True


def run(args: Namespace) -> ExitCode:
    check_destinations(args)
    if args.index == "dot" and args.role is None:
        raise ValueError("--index dot needs --as queries or --as documents.")
    write = write_csv if args.output is None else writer_for(args.output)
    saved = _adapter_map(args) if holds_maps(args.result) else _metric_map(args)
    X, others = read_for(Source.of(args), Known(saved.names, saved.matrix.shape[1]))
    role = args.role if args.index == "dot" and saved.needs_length else None
    is_as_stored = args.index == "dot" and args.role == "documents" and role is None
    if is_as_stored and not issparse(X) and not have_one_length(X):
        warn(
            "These documents' lengths differ, though those of the solve did not, so inner products "
            "will not give the learned order. Scale them alike, or use an L2 index.",
            DataWarning,
        )
    names = [f"component_{k + 1}" for k in range(len(saved.matrix) + (role is not None))]
    mapped = Mapped(_batches(X, saved, role), names, others, X.dtype)
    if args.output is None:
        write(mapped, standard_output().buffer)
    else:
        with replacing(args.output) as file:
            write(mapped, file)
    return ExitCode.DONE


def _metric_map(args: Namespace) -> _Map:
    result = Result.load(args.result)
    count = component_count(args, feature_count(result), result.n_components)
    rows = low_rank_of(result).components(count) if result.refitted is None else result.refitted
    if args.n_components is not None and count > len(rows):
        raise ValueError(f"--n-components {count} is more than the refitted map's {len(rows)}.")
    return _Map(rows[:count], result.feature_names, result.mean, result.scale)


def _adapter_map(args: Namespace) -> _Map:
    query_map, document_map, header = load_maps(args.result)
    if args.role is None:
        raise ValueError(f"{args.result} is for retrieval. Pass --as queries or --as documents.")
    if args.n_components is not None and header["side"] == "queries":
        raise ValueError("--n-components needs maps that were learned with --side both.")
    if (args.n_components or 0) > len(query_map):
        raise ValueError(
            f"--n-components is more than the {len(query_map)} that {args.result} has."
        )
    matrix = query_map if args.role == "queries" else document_map
    names = header["query_features" if args.role == "queries" else "document_features"]
    count = component_count(args, len(matrix))
    return _Map(matrix[:count], names and tuple(names), needs_length=header["needs_length"])


def _batches(X: Any, saved: _Map, role: str | None) -> Iterator[tuple[slice, np.ndarray]]:
    """Map a few rows at a time, so that neither sparse points nor the output are ever whole."""
    n, p = X.shape
    step = max(_CELLS_PER_BATCH // p, 1)
    for start in range(0, n, step):
        rows = slice(start, start + step)
        points = np.asarray(X[rows].toarray() if issparse(X) else X[rows], np.float64)
        if saved.mean is not None:
            points = points - saved.mean
        if saved.scale is not None:
            points = points / saved.scale
        points = points @ saved.matrix.T
        yield rows, points if role is None else for_dot_index(points, role)
