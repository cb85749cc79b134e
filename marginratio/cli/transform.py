"""`marginratio transform`."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ..problems.support.arrays import Floats
from ..solvers.result import Result
from ..solvers.storage import replacing
from .reading.dataset import read_for
from .reading.features import Known
from .reading.source import Source
from .report import ExitCode, standard_output
from .task import component_count
from .writing.destinations import check_destinations
from .writing.formats import Mapped, write_csv, writer_for

_CELLS_PER_BATCH = 2**21


def run(args: Namespace) -> ExitCode:
    check_destinations(args)
    write = write_csv if args.output is None else writer_for(args.output)
    result = Result.load(args.result)
    count = component_count(args, result.components.shape[1], result.n_components)
    X, others = read_for(Source.of(args), Known(result.feature_names, result.components.shape[1]))
    names = [f"component_{number}" for number in range(1, count + 1)]
    mapped = Mapped(_batches(X, result, count), names, others, X.dtype)
    if args.output is None:
        write(mapped, standard_output().buffer)
    else:
        with replacing(args.output) as file:
            write(mapped, file)
    return ExitCode.DONE


def _batches(X: Any, result: Result, count: int) -> Iterator[tuple[slice, Floats]]:
    """Map a few rows at a time, so that neither sparse points nor the output are ever whole."""
    n, p = X.shape
    step = max(_CELLS_PER_BATCH // p, 1)
    for start in range(0, n, step):
        rows = slice(start, start + step)
        points = np.asarray(X[rows].toarray() if issparse(X) else X[rows], np.float64)
        if result.mean is not None:
            points = points - result.mean
        if result.scale is not None:
            points = points / result.scale
        yield rows, points @ result.components[:count].T
