"""LIBSVM files: a label, then index:value for each feature that is not 0."""

import io
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..problems.support.memory import require_memory
from .table import Table

_ROW = re.compile(r"\s*[-+\d.,eE]+\s+(qid|\d+):\S")


def is_libsvm(lines: list[str]) -> bool:
    return any(map(_ROW.match, lines))


def read_libsvm(lines: list[str]) -> Table:
    """Return the table. Features are named by index, which fixes their meaning across files."""
    rows = {n: line for n, line in enumerate(lines, 1) if line.partition("#")[0].strip()}
    try:
        X, y = _load("\n".join(rows.values()))
    except (ValueError, OverflowError):
        # scikit-learn does not say where it failed.
        for number, line in rows.items():
            _check_line(number, line)
        raise
    require_memory(
        32.0 * X.shape[0] * X.shape[1],
        f"Making its {X.shape[0]:,} rows of {X.shape[1]:,} features dense",
        "Reduce the features first, for example with TruncatedSVD.",
    )
    first = 0 if 0 in X.indices else 1
    names = dict(enumerate([*map(str, range(first, X.shape[1])), "label"], 1))
    cells = pd.DataFrame(np.column_stack([X[:, first:].toarray(), y]), list(rows), list(names))
    return Table(cells, names, "line", sparse=True, labelled=True)


def with_features(table: Table, indices: tuple[str, ...]) -> Table:
    """Return the table with these features, adding zeros for those that it never mentions."""
    known = {*indices, "label"}
    for column in table.columns:
        if (index := table.names[column]) not in known and table.cells[column].any():
            raise ValueError(
                f"the result was learned without feature {index}. Leave it out with --drop {index}."
            )
    mentioned = set(table.names.values())
    added = dict(enumerate((i for i in indices if i not in mentioned), len(table.names) + 1))
    columns = [column for column in table.columns if table.names[column] in known]
    cells = table.cells.reindex(columns=[*columns, *added], fill_value=0.0)
    return replace(table, cells=cells, names=table.names | added)


def _load(text: str) -> tuple[Any, np.ndarray]:
    from sklearn.datasets import load_svmlight_file

    return load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)


def _check_line(number: int, line: str) -> None:
    try:
        _load(line)
    except (ValueError, OverflowError) as error:
        raise ValueError(
            f"line {number} is not in LIBSVM's format ({error}). Correct it, or leave it out with "
            f"--skip-lines {number}."
        ) from None
