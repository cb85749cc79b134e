"""Choose a table's features and label, for learning, for scoring or for a saved result."""

import re
from argparse import Namespace
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ...problems.support import checks
from ...problems.support.errors import DataWarning, warn
from ...solvers.result import Result
from ..report import counted, listing
from .comparisons import Comparisons, among, read_comparisons
from .labels import (
    as_text,
    class_labels,
    label_texts,
    refuse_measurements,
    warn_of_measurements,
    warn_of_slips,
)
from .libsvm import made_dense, sparse_features
from .numerals import first_true, numbers
from .sources import opened
from .table import Table, canonical

_LABEL_NAMES = ("label", "class", "target")


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows to learn from: X of shape (n, p), y of shape (n,), and how the file was read.

    With pairs or triplets, y only colours a plot.
    """

    X: np.ndarray
    y: np.ndarray
    feature_names: tuple[str, ...] | None
    label_name: str | None = None
    summary: str = ""
    comparisons: Comparisons | None = None


def read_labelled(args: Namespace) -> Dataset:
    """Return the features and labels of DATA."""
    with opened(args) as table:
        if table.entries is not None:
            table = made_dense(table, table.sparse_columns)
        if len(table.columns) < 2:
            raise ValueError(
                f"there is only {counted(len(table.columns), 'column')}, and a feature and a label "
                "are needed. Commas, semicolons or tabs separate the columns."
            )
        label = _label_column(table, _label_reference(args))
        features = [column for column in table.columns if column != label]
        names = _feature_names(table, features)
        values, texts = numbers(table, features, args.decimal), label_texts(table, label)
        rows = _complete_rows(table, values.join(texts).isna(), args)
        values, texts = values.loc[rows], texts.loc[rows]
        if args.label is None and args.labels is None:
            refuse_measurements(table, label, texts)
            _warn_of_likelier_label(table, label)
        if (classes := texts.nunique()) == 1:
            raise ValueError(
                f"the label, {table.title(label)}, has the single class {texts.iloc[0]!r}, and at "
                "least 2 are needed. Name another column with --label."
            )
    _warn_of_identifiers(table, values)
    warn_of_measurements(table, label, texts)
    warn_of_slips(table, texts)
    summary = (
        f"{counted(len(rows), 'row')}, {counted(len(features), 'feature')}, {classes:,} classes "
        f"in {table.title(label)}" + (", no header" if table.separator and not names else "")
    )
    X, y = np.ascontiguousarray(values), class_labels(texts)
    return Dataset(X, y, names, table.names.get(label), summary)


def read_held_out(training: Dataset, args: Namespace) -> Dataset:
    """Return the rows of --test, or else DATA's X_test and y_test, with the same features."""
    own = {"labels": args.test_labels, "skip_lines": args.test_skip_lines}
    held = Namespace(**vars(args) | own | {"data": args.test or args.data})
    part = "_test" if args.test is None else ""
    try:
        with opened(held, part, strict=False) as table:
            reference = _label_reference(held)
            if not table.labelled and training.label_name and table.named(training.label_name):
                reference = training.label_name
            label = _label_column(table, reference, f"y{part}")
            texts = label_texts(table, label)
            X, rows, features = _matched(
                table, training.feature_names, training.X.shape[1], label, held, texts
            )
            if label in features:
                raise ValueError(f"there is no label, as {table.title(label)} is a feature.")
    except ValueError as error:
        # The readers' advice names DATA's flags, and --test has two of its own.
        raise ValueError(re.sub(r"--(labels|skip-lines)\b", r"--test-\1", str(error))) from None
    X = X if isinstance(X, np.ndarray) else checks.as_features(X)
    return Dataset(X, class_labels(texts.loc[rows]), training.feature_names)


def read_compared(args: Namespace, path: str, training: Dataset | None = None) -> Dataset:
    """Return the points of DATA, with the pairs or triplets in a file.

    Given the training points, return those of --test if there is one, with the same features.
    """
    if training and args.test is not None:
        own = {"data": args.test, "labels": None, "skip_lines": args.test_skip_lines}
        args = Namespace(**vars(args) | own | {"label": _label_reference(args)})
    with opened(args, strict=training is None) as table:
        if table.entries is not None and not training:
            table = made_dense(table, table.sparse_columns)
        ids, table = _split_off_ids(table, args)
        reference = _label_reference(args)
        label = _label_column(table, reference) if reference or table.labelled else None
        if training:
            names, p = training.feature_names, training.X.shape[1]
            X, rows, _ = _matched(table, names, p, label, args)
        else:
            features = [column for column in table.columns if column != label]
            if not features:
                raise ValueError("no column is left to be a feature.")
            names, values = (
                _feature_names(table, features),
                _numbers_beside(ids, table, features, args),
            )
            rows = _complete_rows(table, values.isna(), args)
            X = np.ascontiguousarray(values.loc[rows])
            _warn_of_identifiers(table, values)
            _warn_of_label_among(table, features)
    noun = "triplet" if args.pairs is None else "pair"
    found, description = read_comparisons(path, noun, len(table.cells), ids, args)
    found = among(found, table.cells.index.isin(rows), path)
    X = X if isinstance(X, np.ndarray) else checks.as_features(X)
    y = np.zeros(len(X), int) if label is None else as_text(table.cells[label][rows]).to_numpy(str)
    summary = f"{counted(len(X), 'row')}, {counted(X.shape[1], 'feature')}, {description}"
    return Dataset(X, y, names, None, summary, found)


def _split_off_ids(table: Table, args: Namespace) -> tuple[pd.Series | None, Table]:
    """Return the texts of --id and the other columns, or check that the rows can be numbered."""
    rows = table.cells.index
    if args.id is None:
        skipped = args.skip_lines if table.unit == "line" and args.skip_lines else []
        if any(rows[0] < span[-1] and span[0] < rows[-1] for span in skipped):
            raise ValueError(
                "--skip-lines leaves out lines among the data, which would change the numbers of "
                "the later points. Correct those lines, or name the points by a column with --id."
            )
        if skipped:
            warn(f"The points are numbered from line {rows[0]} of {args.data} on.", DataWarning)
        return None, table
    column = table.find(args.id, "--id")
    if column not in table.cells:
        raise ValueError("a LIBSVM file has no column for --id.")
    ids = as_text(table.cells[column]).map(canonical)
    if (repeated := ids.duplicated() & (ids != "")).any():
        text = ids[repeated].iloc[0]
        raise ValueError(
            f"{table.title(column)} has the id {text!r} more than once, in {table.unit} "
            f"{listing(rows[ids == text])}."
        )
    labelled = table.labelled and column != table.columns[-1]
    return ids, replace(table, cells=table.cells.drop(columns=column), labelled=labelled)


def _numbers_beside(
    ids: pd.Series | None, table: Table, features: list[int], args: Namespace
) -> pd.DataFrame:
    """Return the features as numbers. A column of text is more likely the ids than a label."""
    try:
        return numbers(table, features, args.decimal)
    except ValueError as error:
        if ids is not None:
            raise
        advice = "name the points by it with --id"
        raise ValueError(str(error).replace("make it the label with --label", advice)) from None


def _warn_of_label_among(table: Table, features: list[int]) -> None:
    for column in features:
        if table.names.get(column, "").lower() in _LABEL_NAMES:
            warn(
                f"The features include {table.title(column)}, which looks like a label. Leave it "
                f"out with --label {table.reference(column)}.",
                DataWarning,
            )


def read_for(result: Result, args: Namespace) -> tuple[Any, pd.DataFrame]:
    """Return the (n, p) features that a result was learned on, and DATA's other columns.

    The features are a CSR array for LIBSVM, and float32 if the file's are no more precise.
    """
    with opened(args) as table:
        reference = _label_reference(args)
        label = None if reference is None else table.find(reference, "--label")
        X, rows, features = _matched(
            table, result.feature_names, result.components.shape[1], label, args
        )
    others = table.cells.drop(columns=features).loc[rows]
    if label is None and (table.labelled or len(others.columns) == 1):
        label = table.columns[-1]
    others.columns = [
        table.names.get(column, "label" if column == label else f"column_{column}")
        for column in others.columns
    ]
    return X, others


def _matched(
    table: Table,
    names: tuple[str, ...] | None,
    p: int,
    label: int | None,
    args: Namespace,
    labels: pd.Series | None = None,
) -> tuple[Any, pd.Index, list[int]]:
    """Return the p features of a metric, the rows that are complete, and the cells' columns."""
    if table.entries is not None:
        if not (names and all(map(str.isdecimal, names))):
            if names:
                warn("Columns are matched by position, as the data has no names.", DataWarning)
            names = tuple(str(index) for index in range(1, p + 1))
        X, faulty = sparse_features(table, names)
        table = made_dense(table, faulty)
        missing = numbers(table, faulty, None).isna()
        rows = _complete_rows(table, pd.concat([missing, _missing(labels)], axis=1), args)
        return X[table.cells.index.get_indexer(rows)], rows, []
    if names and table.names:
        features = _by_name(table, names)
    else:
        features = _by_position(table, label, p)
        if names or table.names:
            unnamed = "the data" if names else "the metric"
            warn(f"Columns are matched by position, as {unnamed} has no names.", DataWarning)
    values = numbers(table, features, args.decimal)
    rows = _complete_rows(table, pd.concat([values.isna(), _missing(labels)], axis=1), args)
    return values.loc[rows].to_numpy(), rows, features


def _missing(labels: pd.Series | None) -> pd.Series | None:
    return None if labels is None else labels.isna()


def _label_reference(args: Namespace) -> str | None:
    """Return --label, unless it picks a column of --labels, which has become the last."""
    return args.label if args.labels is None else None


def _label_column(table: Table, reference: str | None, array: str = "y") -> int:
    if reference is not None:
        return table.find(reference, "--label")
    if table.labelled is False:
        raise ValueError(
            f"there is no label, such as an array {array}. Give the labels' file with --labels, "
            "or pick a column with --label."
        )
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
            f"there is no column {listing(map(repr, absent))}, which the metric needs. The "
            f"columns are {listing(repr(table.names[column]) for column in table.columns)}."
        )
    return [column for column in columns if column is not None]


def _by_position(table: Table, label: int | None, p: int) -> list[int]:
    one_to_spare = table.labelled is None and len(table.columns) == p + 1
    if label is None and (table.labelled or one_to_spare):
        label = table.columns[-1]
    features = [column for column in table.columns if column != label]
    if len(features) != p:
        raise ValueError(
            f"the metric has {counted(p, 'feature')}, and the data has {len(features):,}. With no "
            "names to match, leave out any other column with --drop or --label."
        )
    return features


def _complete_rows(table: Table, missing: pd.DataFrame, args: Namespace) -> pd.Index:
    if (empty := missing.all(axis=0).astype(bool)).any():
        column = empty.idxmax()
        raise ValueError(
            f"{table.title(column)} has no values. Fill it in, or leave it out with --drop "
            f"{table.reference(column)}."
        )
    incomplete = missing.any(axis=1)
    rows = counted(incomplete.sum(), "incomplete row")
    if incomplete.any() and not args.drop_incomplete:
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
