"""Read a file of points for learning, for scoring or for a saved result."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...advice import warn_of_regression_target
from ...problems.support import checks
from ...problems.support.errors import DataWarning, warn
from ..report import counted, listing
from .comparisons import Comparisons, read_comparisons
from .features import Features, Known, choose_features, match_features
from .ids import distinct_ids
from .labels import (
    LABEL_NAMES,
    as_numbers,
    class_labels,
    label_texts,
    refuse_measurements,
    warn_of_slips,
)
from .links import Rows
from .opening import opened
from .source import Source
from .table import Table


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

    @property
    def known(self) -> Known:
        return Known(self.feature_names, self.X.shape[1])


def read_labelled(source: Source) -> Dataset:
    """Return the features and labels of a file."""
    with opened(source, dense=True) as table:
        if len(table.columns) < 2:
            raise ValueError(
                f"there is only {counted(len(table.columns), 'column')}, and a feature and a label "
                "are needed. Commas, semicolons or tabs separate the columns."
            )
        label = _label_column(table, table.source.label)
        texts = label_texts(table, label)
        X, names, rows, columns = choose_features(table, label, texts)
        texts = texts.loc[rows]
        if source.label is None and source.labels is None:
            refuse_measurements(table, label, texts)
            if not _is_named_as_label(table, label):
                _warn_of_label_among(table, columns)
        if (classes := texts.nunique()) == 1:
            raise ValueError(
                f"the label, {table.title(label)}, has the single class {texts.iloc[0]!r}, and at "
                "least 2 are needed. Name another column with --label."
            )
    warn_of_regression_target(as_numbers(texts), f"The label, {table.title(label)},")
    warn_of_slips(table, texts)
    if classes == 2:
        _warn_of_pairs(table, columns)
    summary = (
        f"{counted(len(rows), 'row')}, {counted(len(columns), 'feature')}, {classes:,} classes "
        f"in {table.title(label)}" + (", no header" if table.separator and not names else "")
    )
    return Dataset(X, class_labels(texts), names, table.names.get(label), summary)


def read_held_out(source: Source, training: Dataset) -> Dataset:
    """Return a file's labels, and the same features as the training points have."""
    with opened(source) as table:
        reference = table.source.label
        if not table.labelled and training.label_name and table.named(training.label_name):
            reference = training.label_name
        label = _label_column(table, reference)
        texts = label_texts(table, label)
        X, names, rows, columns = match_features(table, training.known, label, texts)
        if label in columns:
            raise ValueError(f"there is no label, as {table.title(label)} is a feature.")
    return Dataset(_dense(X), class_labels(texts.loc[rows]), names)


def read_compared(
    source: Source, path: str, noun: str, first: int | None, known: Known | None = None
) -> Dataset:
    """Return a file's points, with the pairs or triplets in `path`, which may number them."""
    features, rows, y = read_points(source, known)
    found, description = read_comparisons(path, noun, rows, first)
    X = _dense(features.X)
    summary = f"{counted(len(X), 'row')}, {counted(X.shape[1], 'feature')}, {description}"
    return Dataset(X, y, features.names, None, summary, found)


def read_points(source: Source, known: Known | None = None) -> tuple[Features, Rows, np.ndarray]:
    """Return points that another file names, how it can name them, and their labels or zeros."""
    with opened(source, dense=known is None) as table:
        ids, table = _split_off_ids(table)
        reference = table.source.label
        label = _label_column(table, reference) if reference or table.labelled else None
        if known is None:
            features = choose_features(table, label)
            _warn_of_label_among(table, features.columns)
        else:
            features = match_features(table, known, label)
    kept = table.cells.index.isin(features.rows)
    y = np.zeros(kept.sum(), int) if label is None else table.texts(label)[kept].to_numpy(str)
    return features, Rows(table.source, ids, kept), y


def read_for(source: Source, known: Known) -> tuple[Any, Table]:
    """Return the (n, p) features that a result was learned on, and the file's other columns."""
    with opened(source) as table:
        reference = table.source.label
        label = None if reference is None else table.find(reference, "--label")
        X, _, rows, columns = match_features(table, known, label)
    others = table.cells.drop(columns=columns).loc[rows]
    if label is None and (table.labelled or len(others.columns) == 1):
        label = table.columns[-1]
    names = {c: table.names.get(c, "label" if c == label else f"column_{c}") for c in others}
    stored = {span: each for span, each in table.stored.items() if all(c in names for c in span)}
    return X, Table(source, others, names, stored=stored)


def _dense(X: Any) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else checks.as_features(X)


def _label_column(table: Table, reference: str | None) -> int:
    if reference is not None:
        return table.find(reference, "--label")
    if table.labelled is False:
        raise ValueError(
            f"there is no label, such as an array y{table.source.part}. Give the labels' file "
            f"with {table.source.flags['labels']}, or pick a column with --label."
        )
    return table.columns[-1]


def _split_off_ids(table: Table) -> tuple[pd.Series | None, Table]:
    """Return the texts of --id and the other columns, or check that the rows can be numbered."""
    source, rows = table.source, table.cells.index
    if source.id is not None:
        column = table.find(source.id, source.flags["id"])
        if column not in table.cells:
            raise ValueError(f"a LIBSVM file has no column for {source.flags['id']}.")
        return distinct_ids(table, column), table.without([column])
    if table.unit == "line" and source.skip_lines:
        if any(rows[0] < span[-1] and span[0] < rows[-1] for span in source.skip_lines):
            raise ValueError(
                f"{source.flags['skip_lines']} leaves out lines among the data, which would change "
                "the numbers of the later points. Correct those lines, or name the points by a "
                f"column with {source.flags['id']}."
            )
        warn(f"The points are numbered from line {rows[0]} of {source.path} on.", DataWarning)
    return None, table


def _is_named_as_label(table: Table, column: int) -> bool:
    return table.names.get(column, "").lower() in LABEL_NAMES


def _warn_of_label_among(table: Table, features: list[int]) -> None:
    for column in (column for column in features if _is_named_as_label(table, column)):
        warn(
            f"The features include {table.title(column)}, which looks like a label. If it is the "
            f"label, pass --label {table.reference(column)}.",
            DataWarning,
        )


def _warn_of_pairs(table: Table, features: list[int]) -> None:
    """Warn if each row holds two vectors of one length, beside its label of two values."""
    vectors = {
        name: len(span)
        for span, (name, _) in table.stored.items()
        if len(span) > 1 and span[0] in features
    }
    if len(vectors) == 2 and len(set(vectors.values())) == 1:
        warn(
            f"Each row is read as one point, with the features of {listing(map(repr, vectors))}. "
            "If a row is a pair, put its points in rows of their own, and list the pairs in a file "
            "for --pairs.",
            DataWarning,
        )
