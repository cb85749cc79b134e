"""Choose a table's features and label, for learning or for a saved result."""

from argparse import Namespace
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..problems.support.arrays import Floats
from ..problems.support.errors import DataWarning, warn
from ..solvers.result import Result
from .labels import as_text, class_labels, label_texts, refuse_measurements
from .libsvm import with_features
from .numerals import first_true, numbers
from .report import counted, listing
from .sources import opened
from .table import Table

_LABEL_NAMES = ("label", "class", "target")


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows to learn from: X of shape (n, p), y of shape (n,), and how the file was read."""

    X: Floats
    y: np.ndarray
    feature_names: tuple[str, ...] | None
    summary: str


def read_labelled(args: Namespace) -> Dataset:
    """Return the features and labels of DATA."""
    with opened(args) as table:
        if len(table.columns) < 2:
            raise ValueError(
                f"there is only {counted(len(table.columns), 'column')}, and a feature and a label "
                "are needed. Commas, semicolons or tabs separate the columns."
            )
        label = _label_column(table, args.label)
        features = [column for column in table.columns if column != label]
        names = _feature_names(table, features)
        values, texts = numbers(table, features, args.decimal), label_texts(table, label)
        rows = _complete_rows(table, values.join(texts).isna(), args.drop_incomplete)
        values, texts = values.loc[rows], texts.loc[rows]
        if args.label is None:
            refuse_measurements(table, label, texts)
            _warn_of_likelier_label(table, label)
        if (classes := texts.nunique()) == 1:
            raise ValueError(
                f"the label, {table.title(label)}, has the single class {texts.iloc[0]!r}, and at "
                "least 2 are needed. Name another column with --label."
            )
    _warn_of_identifiers(table, values)
    summary = (
        f"{counted(len(rows), 'row')}, {counted(len(features), 'feature')}, {classes:,} classes "
        f"in {table.title(label)}" + (", no header" if table.separator and not names else "")
    )
    return Dataset(np.ascontiguousarray(values), class_labels(table, texts), names, summary)


def read_for(result: Result, args: Namespace) -> tuple[Floats, pd.DataFrame]:
    """Return the (n, p) features that a result was learned on, and DATA's other columns as text."""
    names, p = result.feature_names, len(result.metric)
    with opened(args) as table:
        if table.sparse:
            if not (names and all(map(str.isdecimal, names))):
                names = tuple(str(index) for index in range(1, p + 1))
            table = with_features(table, names)
        label = None if args.label is None else table.find(args.label, "--label")
        if names and table.names:
            features = _by_name(table, names)
        else:
            label, features = _by_position(table, label, p)
            if names or table.names:
                unnamed = "the data" if names else "the result"
                warn(f"Columns are matched by position, as {unnamed} has no names.", DataWarning)
        values = numbers(table, features, args.decimal)
        rows = _complete_rows(table, values.isna(), args.drop_incomplete)
    others = table.cells.drop(columns=features).loc[rows].apply(as_text)
    others.columns = [
        table.names.get(column, "label" if column == label else f"column_{column}")
        for column in others.columns
    ]
    return np.ascontiguousarray(values.loc[rows]), others


def _label_column(table: Table, reference: str | None) -> int:
    if reference is not None:
        return table.find(reference, "--label")
    if table.labelled is False:
        raise ValueError("there is no label, such as an array y. Pick a column with --label.")
    return table.columns[-1]


def _feature_names(table: Table, features: list[int]) -> tuple[str, ...] | None:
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
            f"there is no column {listing(map(repr, absent))}, which the result needs. The "
            f"columns are {listing(repr(table.names[column]) for column in table.columns)}."
        )
    return [column for column in columns if column is not None]


def _by_position(table: Table, label: int | None, p: int) -> tuple[int | None, list[int]]:
    one_to_spare = table.labelled is None and len(table.columns) == p + 1
    if label is None and (table.labelled or one_to_spare):
        label = table.columns[-1]
    features = [column for column in table.columns if column != label]
    if len(features) != p:
        raise ValueError(
            f"the result has {counted(p, 'feature')}, and the data has {len(features):,}. With no "
            "names to match, leave out any other column with --drop or --label."
        )
    return label, features


def _complete_rows(table: Table, missing: pd.DataFrame, drop_incomplete: bool) -> pd.Index:
    if (empty := missing.all(axis=0)).any():
        column = empty.idxmax()
        raise ValueError(
            f"{table.title(column)} has no values. Fill it in, or leave it out with --drop "
            f"{table.reference(column)}."
        )
    incomplete = missing.any(axis=1)
    rows = counted(incomplete.sum(), "incomplete row")
    if incomplete.any() and not drop_incomplete:
        row, column = first_true(missing)
        raise ValueError(
            f"{table.place(row, column)} has no value ({str(table.cells.at[row, column])!r}). "
            f"Fill it in, or leave out the {rows} with --drop-incomplete."
        )
    if incomplete.all():
        raise ValueError("every row is incomplete. Leave out the emptiest columns with --drop.")
    if incomplete.any():
        warn(f"Left out {rows}: {table.unit} {listing(missing.index[incomplete])}.", DataWarning)
    return missing.index[~incomplete]


def _warn_of_likelier_label(table: Table, label: int) -> None:
    likely = [c for c in table.columns if table.names.get(c, "").lower() in _LABEL_NAMES]
    if likely and label not in likely:
        warn(
            f"The label is the last column, and {table.title(likely[0])} is a feature. If it is "
            f"the label, pass --label {table.reference(likely[0])}.",
            DataWarning,
        )


def _warn_of_identifiers(table: Table, values: pd.DataFrame) -> None:
    counts_rows = (values.diff().iloc[1:] == 1).all() & (len(values) > 5)
    for column in values.columns:
        if counts_rows[column] or table.names.get(column, "").lower() == "id":
            warn(
                f"The features include {table.title(column)}, which looks like an id. Leave it "
                f"out with --drop {table.reference(column)}.",
                DataWarning,
            )
