"""LIBSVM files: a label, then index:value for each feature that is not 0."""

import io
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ...problems.support.memory import require_memory
from .source import Source
from .table import Table

_ROW = re.compile(r"\s*[-+\d.,eE]+\s+(qid|\d+):\S")
_BYTES_PER_NAME = 300.0
_FEWER_FEATURES = "Reduce the features first, for example with TruncatedSVD."


def is_libsvm(lines: list[str]) -> bool:
    return any(map(_ROW.match, lines))


def read_libsvm(source: Source, lines: list[str]) -> Table:
    """Return the table. Features are named by index, which fixes their meaning across files."""
    rows = {n: line for n, line in enumerate(lines, 1) if line.partition("#")[0].strip()}
    try:
        X, y = _load("\n".join(rows.values()))
    except (ValueError, OverflowError):
        # scikit-learn does not say where it failed.
        for number, line in rows.items():
            _check_line(source, number, line)
        raise
    require_memory(
        _BYTES_PER_NAME * X.shape[1], f"Naming its {X.shape[1]:,} features", _FEWER_FEATURES
    )
    first = 0 if 0 in X.indices else 1
    names = dict(enumerate([*map(str, range(first, X.shape[1])), "label"], 1))
    *features, label = names
    cells = pd.DataFrame({label: y}, list(rows))
    sparse = {"entries": X[:, first:], "sparse_columns": tuple(features)}
    return Table(source, cells, names, "line", labelled=True, **sparse)


def made_dense(table: Table, columns: Sequence[int]) -> Table:
    """Return the table with these of its sparse columns as cells, and without the others."""
    n = len(table.cells)
    require_memory(
        32.0 * n * len(columns),
        f"Making its {n:,} rows of {len(columns):,} features dense",
        _FEWER_FEATURES,
    )
    block = table.entries[:, np.array(columns, int) - 1].toarray()
    cells = pd.concat([pd.DataFrame(block, table.cells.index, list(columns)), table.cells], axis=1)
    return replace(table, cells=cells, entries=None, sparse_columns=())


def sparse_features(table: Table, indices: Sequence[str]) -> tuple[Any, list[int]]:
    """Return these features as a CSR array, and the columns that hold a NaN or an infinity.

    A feature that the file never mentions is 0.
    """
    places = {index: place for place, index in enumerate(indices)}
    entries = table.entries.tocoo()
    used = set((entries.col[entries.data != 0] + 1).tolist()) & set(table.sparse_columns)
    place_of = np.full(entries.shape[1], -1)
    for column in sorted(used):
        if (index := table.names[column]) not in places:
            raise ValueError(
                f"the metric is learned without feature {index}. Leave it out with --drop {index}."
            )
        place_of[column - 1] = places[index]
    kept = place_of[entries.col] >= 0
    values, rows, columns = entries.data[kept], entries.row[kept], entries.col[kept]
    X = csr_array((values, (rows, place_of[columns])), (entries.shape[0], len(indices)))
    return X, (np.unique(columns[~np.isfinite(values)]) + 1).tolist()


def _load(text: str) -> tuple[Any, np.ndarray]:
    from sklearn.datasets import load_svmlight_file

    return load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)


def _check_line(source: Source, number: int, line: str) -> None:
    try:
        _load(line)
    except (ValueError, OverflowError) as error:
        remedy = source.remedy(skip_lines=number)
        raise ValueError(f"line {number} is not in LIBSVM's format ({error}). {remedy}") from None
