"""Choose a table's features: afresh, or as those that a metric was learned on."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...problems.support.errors import DataWarning, warn
from ..report import counted, listing
from .libsvm import made_dense, sparse_features
from .numerals import numbers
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
    """Return every column but the label, in the rows that have all of them and of `labels`."""
    columns = [column for column in table.columns if column != label and column not in table.index]
    if not columns:
        raise ValueError("no column is left to be a feature.")
    names, values = _names(table, columns), numbers(table, columns)
    rows = _complete_rows(table, values, labels)
    _warn_of_identifiers(table, values)
    return Features(np.ascontiguousarray(values.loc[rows]), names, rows, columns)


def match_features(
    table: Table, known: Known, label: int | None, labels: pd.Series | None = None
) -> Features:
    """Return the known features: by name if both sides have names, and else by position."""
    names, p = known
    if table.is_sparse:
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
    columns = [column for column in table.columns if column not in table.index]
    one_to_spare = table.labelled is None and len(columns) == p + 1
    if label is None and (table.labelled or one_to_spare):
        label = table.columns[-1]
    features = [column for column in columns if column != label]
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


def _warn_of_identifiers(table: Table, values: pd.DataFrame) -> None:
    counts_rows = (values.diff().iloc[1:] == 1).all() & (len(values) >= _FEWEST_ROWS_OF_AN_ID)
    for column in values.columns:
        if counts_rows[column] or table.names.get(column, "").lower() == "id":
            warn(
                f"The features include {table.title(column)}, which looks like an id. Leave it "
                f"out with --drop {table.reference(column)}.",
                DataWarning,
            )
