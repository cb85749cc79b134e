"""Read a file of points, and any that go with it, for learning, for scoring or for a result."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...advice import warn_of_regression_target
from ...problems.support import checks
from ...problems.support.arrays import Bools
from ...problems.support.errors import DataWarning, warn
from ..arguments import BUNDLED
from ..report import counted, listing
from .arrays import read_bundled, read_npy, read_npz
from .features import Known, choose_features, match_features
from .labels import (
    as_numbers,
    class_labels,
    label_column,
    label_texts,
    refuse_measurements,
    warn_of_slips,
    with_labels,
)
from .libsvm import is_libsvm, made_dense, read_libsvm
from .links import Roster, distinct_ids, read_links
from .parquet import read_parquet
from .source import TEXT_OPTIONS, Source
from .table import Table, loose
from .text import read_delimited, read_lines, split_off_header


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows to learn from, and how their files were read.

    Attributes
    ----------
    X : ndarray, shape (n, p)
    y : ndarray, shape (n,)
        The labels. With `links`, they only colour a plot.
    roster : Roster or None
        How a file of links names these rows.
    links : Links or None
    documents : Dataset or None
        Set for matches, whose queries are X.
    own_documents : ndarray, shape (n,), or None
        For matches, the place of the document that has each query's id, or -1.
    """

    X: np.ndarray
    y: np.ndarray
    feature_names: tuple[str, ...] | None
    label_name: str | None = None
    summary: str = ""
    roster: Any = None
    links: Any = None
    documents: Any = None
    own_documents: Any = None

    @property
    def known(self) -> Known:
        return Known(self.feature_names, self.X.shape[1])

    def select(self, which: Bools) -> "Dataset":
        """Return some of the links, or else of the rows. Tuples keep only their own points."""
        if self.links is None:
            return replace(self, X=self.X[which], y=self.y[which])
        links = self.links.select(which)
        if self.documents is not None:
            return replace(self, links=links)
        used, indices = np.unique(links.indices, return_inverse=True)
        links = links._replace(indices=indices.reshape(links.indices.shape))
        return replace(self, X=self.X[used], y=self.y[used], links=links)


def read_labelled(source: Source) -> Dataset:
    """Return the features and labels of a file."""
    with _opened(source, dense=True) as table:
        if len(table.columns) < 2:
            raise ValueError(
                f"there is only {counted(len(table.columns), 'column')}, and a feature and a label "
                "are needed. Commas, semicolons or tabs separate the columns."
            )
        label = label_column(table)
        texts = label_texts(table, label)
        X, names, rows, columns = choose_features(table, label, texts)
        texts = texts.loc[rows]
        if source.label is None and source.labels is None:
            refuse_measurements(table, label, texts)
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
    with _opened(source) as table:
        same = not table.labelled and table.named(training.label_name or "")
        label = same or label_column(table)
        texts = label_texts(table, label)
        X, names, rows, columns = match_features(table, training.known, label, texts)
        if label in columns:
            raise ValueError(f"there is no label, as {table.title(label)} is a feature.")
    return Dataset(_dense(X), class_labels(texts.loc[rows]), names)


def linked(data: Dataset, args: Namespace, option: str, noun: str, first: int | None) -> Dataset:
    """Return the points with the pairs, triplets or matches in the file of this option."""
    sides = [data] if data.documents is None else [data, data.documents]
    links, description = read_links(args, option, noun, [side.roster for side in sides], first)
    sizes = [*(side.summary for side in sides), counted(data.X.shape[1], "feature")]
    if data.documents is not None:
        data = replace(data, own_documents=data.roster.places_in(data.documents.roster))
    return replace(data, links=links, summary=", ".join([*sizes, description]))


def read_points(
    source: Source, known: Known | None = None, noun: str = "point", id_file: str | None = None
) -> Dataset:
    """Return points that another file names, with their labels or zeros."""
    with _opened(source, dense=known is None) as table:
        ids, table = _split_off_ids(table)
        label = table.stated_label()
        features = match_features(table, known, label) if known else choose_features(table, label)
    kept = table.cells.index.isin(features.rows)
    y = np.zeros(kept.sum(), int) if label is None else table.texts(label)[kept].to_numpy(str)
    summary, roster = (
        counted(len(y), noun.replace("point", "row")),
        Roster(table.source, ids, kept, noun).with_ids(id_file),
    )
    return Dataset(_dense(features.X), y, features.names, summary=summary, roster=roster)


def read_for(source: Source, known: Known) -> tuple[Any, Table]:
    """Return the (n, p) features that a result was learned on, and the file's other columns."""
    with _opened(source) as table:
        label = table.stated_label() if table.source.label or table.labelled else None
        X, _, rows, columns = match_features(table, known, label)
    others = table.cells.drop(columns=columns).loc[rows]
    if label is None and len(others.columns) == 1:
        label = table.columns[-1]
    names = {c: table.names.get(c, "label" if c == label else f"column_{c}") for c in others}
    stored = {span: each for span, each in table.stored.items() if all(c in names for c in span)}
    return X, Table(source, others, names, stored=stored)


def _dense(X: Any) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else checks.as_features(X)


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


def read_corpus(args: Namespace) -> Dataset:
    """Return the queries of DATA, with --documents."""
    source = replace(Source.of(args), shared=(*TEXT_OPTIONS, "drop"))
    queries = read_points(source, noun="query", id_file=args.query_ids)
    documents = read_points(_documents(source, args), noun="document", id_file=args.document_ids)
    dropped = {*queries.roster.source.drop, *documents.roster.source.drop}
    for value in args.drop:
        if value not in dropped and (unknown := set(value.split(",")) - dropped):
            raise ValueError(f"--drop {min(unknown)!r} matches no column of either file.")
    return replace(queries, documents=aligned(documents, queries))


def aligned(features: Dataset, queries: Dataset) -> Dataset:
    """Return the features in the order of the queries': by name if they have the same names."""
    path, queries_path = features.roster.source.path, queries.roster.source.path
    if features.X.shape[1] != queries.X.shape[1]:
        raise ValueError(
            f"The widths differ: {queries_path} has {counted(queries.X.shape[1], 'feature')}, and "
            f"{path} has {features.X.shape[1]:,}. Embed both with the same model, and leave out "
            "other columns with --id or --drop."
        )
    ours, theirs = features.feature_names or (), queries.feature_names or ()
    if len(set(map(loose, ours))) == len(ours) and set(ours) != set(theirs):
        spelled = {loose(name): name for name in theirs}
        ours = tuple(spelled.get(loose(name), name) for name in ours)
    if ours != theirs and set(ours) == set(theirs):
        order = list(map(ours.index, theirs))
        return replace(features, X=features.X[:, order], feature_names=theirs)
    if ours != theirs and set(ours) & set(theirs):
        own = listing(repr(name) for name in ours if name not in theirs)
        raise ValueError(f"Only some columns match by name, as {queries_path} lacks {own}.")
    return features


def _documents(queries: Source, args: Namespace) -> Source:
    """Return --documents. The queries' flags apply to it, but for --skip-lines."""
    flags = {name: flag for name, flag in queries.flags.items() if name != "skip_lines"}
    source = replace(queries, path=args.documents, skip_lines=None, flags=flags)
    # A NumPy file has no ids, whatever the queries have.
    if args.document_id is not None or source.format in ("npy", "npz"):
        return replace(source, id=args.document_id, flags=flags | {"id": "--document-id"})
    return source


@contextmanager
def _opened(source: Source, *, dense: bool = False) -> Iterator[Table]:
    """Yield the table less the columns of --drop, and put the file's name on every complaint."""
    with source.named_in_errors():
        table, kind, options = _read(source)
        if len(table.cells) == 0 or not table.columns:
            raise ValueError("there are no data rows.")
        if source.labels is not None and Source(source.labels).format in ("table", "text"):
            options += ("header", "skip_lines", "encoding")
        for option in TEXT_OPTIONS:
            if option not in (*options, *source.shared) and getattr(source, option) is not None:
                raise ValueError(f"{source.flags[option]} does not apply to {kind}.")
        if "drop" in source.shared:
            found = [part for part in table.references(source.drop) if table.columns_of(part)]
            table = replace(table, source=replace(table.source, drop=found))
        labelled = table if source.labels is None else with_labels(table, source.labels)
        table = labelled.without(table.dropped)
        yield made_dense(table, table.sparse_columns) if dense and table.sparse_columns else table


def _read(source: Source) -> tuple[Table, str, tuple[str, ...]]:
    """Return the table, what kind of file it is, and the options that apply to that kind."""
    if source.path in BUNDLED and not Path(source.path).is_file():
        return read_bundled(source), "a bundled set", ()
    if not Path(source.path).exists():
        raise ValueError(f"no such file, and the bundled sets are {', '.join(BUNDLED)}.")
    match source.format:
        case "npz":
            return read_npz(source), "an .npz file", ()
        case "npy":
            return read_npy(source), "an .npy file", ()
        case "parquet":
            return read_parquet(source), "a Parquet file", ("decimal",)
    lines = read_lines(source)
    if source.format == "text" and is_libsvm(lines):
        return read_libsvm(source, lines), "a LIBSVM file", ("skip_lines", "encoding")
    table = read_delimited(source, lines, look_for_titles=source.header is None)
    return split_off_header(table), "a table", TEXT_OPTIONS
