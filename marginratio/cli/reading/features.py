"""Choose a table's features: afresh, or as those that a metric was learned on."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...problems.support.errors import DataWarning, warn
from ..report import counted, listing
from .libsvm import made_dense, sparse_features
from .numerals import is_fraction, is_word, numbers, whole_number
from .table import Table, first_true

_FEWEST_ROWS_OF_AN_ID = 6  # In fewer rows, a feature may count up by chance.


class Known(NamedTuple):
    """The features of a metric or of the training points: their names if any, and how many."""

    names: tuple[str, ...] | None
    p: int


class Features(NamedTuple):
    """X of shape (n, p), and the table's rows and columns that it holds.

    X is a CSR array for a sparse table, and float32 if the file is no more precise.
    """

    X: Any
    names: tuple[str, ...] | None
    rows: pd.Index
    columns: list[int]


def choose_features(table: Table, label: int | None, labels: pd.Series | None = None) -> Features:
    """Return every column but the label and ids, in the rows that have these and `labels`."""
    columns = [column for column in table.columns if column != label and column not in table.index]
    ids = table.ids.intersection(columns)
    values = numbers(table, [column for column in columns if column not in ids])
    # Rows are often sorted by class, so that their numbers would give the label away.
    counters = [column for column in values if _numbers_rows(values[column].to_numpy())]
    if ids := ids.union(counters):
        titles = listing(map(table.title, sorted(ids)))
        warn(f"{table.source.path}: left out {titles}, as an id is no feature.", DataWarning)
    if not (columns := [column for column in columns if column not in ids]):
        raise ValueError("no column is left to be a feature.")
    names, values = _names(table, columns), values[columns]
    rows = _complete_rows(table, values, labels)
    return Features(np.ascontiguousarray(values.loc[rows]), names, rows, columns)


def match_features(
    table: Table, known: Known, label: int | None, labels: pd.Series | None = None
) -> Features:
    """Return the known features: by name if both sides have names, and else by position."""
    names, p = known
    if table.entries is not None:
        if not (names and all(map(str.isdecimal, names))):
            if names:
                warn("Columns are matched by position, as the data has no names.", DataWarning)
            names = tuple(str(index) for index in range(1, p + 1))
        X, faulty = sparse_features(table, names)
        table = made_dense(table, faulty)
        rows = _complete_rows(table, numbers(table, faulty), labels)
        return Features(X[table.cells.index.get_indexer(rows)], known.names, rows, [])
    if names and table.names:
        columns = _by_name(table, names)
    else:
        columns = _by_position(table, label, p)
        if names or table.names:
            unnamed = "the data" if names else "the metric"
            warn(f"Columns are matched by position, as {unnamed} has no names.", DataWarning)
    values = numbers(table, columns)
    rows = _complete_rows(table, values, labels)
    return Features(values.loc[rows].to_numpy(), names, rows, columns)


def _names(table: Table, features: list[int]) -> tuple[str, ...] | None:
    """Return names by which `transform` can find the features again, if the file has any."""
    if not table.names:
        return None
    for column in features:
        if not table.names[column]:
            raise ValueError(
                f"column {column} has no name, like a saved row index. Name it, or leave it out "
                f"with --drop {column}."
            )
        table.named(table.names[column])  # Raises if the name is repeated.
    return tuple(table.names[column] for column in features)


def _by_name(table: Table, names: tuple[str, ...]) -> list[int]:
    """Return each name's column. Features "x" and "X" must not both be read from one."""
    columns = [table.named(name) for name in names]
    absent = [
        name
        for name, column in zip(names, columns, strict=True)
        if column is None or (columns.count(column) > 1 and table.names[column] != name)
    ]
    if absent:
        raise ValueError(
            f"there is no column {listing(map(repr, absent))}, which the metric needs. The "
            f"columns are {listing(repr(table.names[column]) for column in table.columns)}."
        )
    return [column for column in columns if column is not None]


def _by_position(table: Table, label: int | None, p: int) -> list[int]:
    others = table.index | table.ids | {label or table.stated_label()}
    features = [column for column in table.columns if column not in others]
    if len(features) == p + 1 and None in others and table.labelled is None:
        first, last = table.texts(features[0]), table.texts(features[-1])
        # The spare column may as well be an id in front, unless the last can be no feature.
        may_be_id = first.is_unique and first.map(whole_number).notna().all()
        if any(map(is_word, last)) or not (may_be_id or any(map(is_fraction, last))):
            features.pop()
    if len(features) != p:
        raise ValueError(
            f"the metric has {counted(p, 'feature')}, and the data has {len(features):,}. With no "
            "names to match, leave out any other column with --drop or --label."
        )
    return features


def _complete_rows(table: Table, values: pd.DataFrame, labels: pd.Series | None) -> pd.Index:
    missing = values.isna() if labels is None else pd.concat([values.isna(), labels.isna()], axis=1)
    if (empty := missing.all(axis=0).astype(bool)).any():
        column = empty.idxmax()
        raise ValueError(
            f"{table.title(column)} has no values. Fill it in, or leave it out with --drop "
            f"{table.reference(column)}."
        )
    incomplete = missing.any(axis=1)
    rows = counted(incomplete.sum(), "incomplete row")
    if incomplete.any() and not table.source.drop_incomplete:
        row, column = first_true(missing)
        raise ValueError(
            f"{table.place(row, column)} has no value ({table.texts(column)[row]!r}). "
            f"Fill it in, or leave out the {rows} with --drop-incomplete."
        )
    if incomplete.all():
        raise ValueError("every row is incomplete. Leave out the emptiest columns with --drop.")
    if incomplete.any():
        warn(f"Left out {rows}: {table.unit} {listing(missing.index[incomplete])}.", DataWarning)
    return missing.index[~incomplete]


def _numbers_rows(values: np.ndarray) -> bool:
    """Say whether these are consecutive whole numbers, in any order."""
    is_possible = len(values) >= _FEWEST_ROWS_OF_AN_ID and values[0] % 1 == 0
    return is_possible and bool((np.diff(np.sort(values)) == 1).all())
