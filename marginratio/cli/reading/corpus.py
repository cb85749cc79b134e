"""Queries, documents and matches, from a file each."""

from argparse import Namespace
from dataclasses import dataclass, replace

from ...problems.support.arrays import Floats, Ints
from ...problems.support.errors import DataWarning, warn
from ..report import counted, listing
from .dataset import read_points
from .features import Features
from .links import Rows
from .matches import read_matches
from .source import TEXT_OPTIONS, Source


@dataclass(frozen=True, eq=False)
class Corpus:
    """Vectors of one width, their (m, 2) matches with (m,) grades, and how the files were read."""

    queries: Features
    documents: Features
    query_rows: Rows
    document_rows: Rows
    matches: Ints
    grades: Floats
    first_number: int | None
    summary: str


def read_corpus(args: Namespace) -> Corpus:
    """Read QUERIES, --documents and --matches."""
    source = replace(Source.of(args), shared=(*TEXT_OPTIONS, "drop"))
    queries, query_rows = read_queries(source)
    documents, document_rows, _ = read_points(_documents(source, args))
    for value in args.drop:
        dropped = {*query_rows.source.drop, *document_rows.source.drop}
        if value not in dropped and (unknown := set(value.split(",")) - dropped):
            raise ValueError(f"--drop {min(unknown)!r} matches no column of either file.")
    document_rows = replace(document_rows, noun="document")
    documents = aligned(documents, args.documents, queries, args.data)
    matches, grades, first, how = read_matches(
        args.matches, query_rows, document_rows, args.numbered_from
    )
    sizes = counted(len(queries.X), "query"), counted(len(documents.X), "document")
    summary = ", ".join([*sizes, counted(queries.X.shape[1], "feature"), how])
    return Corpus(queries, documents, query_rows, document_rows, matches, grades, first, summary)


def read_queries(source: Source) -> tuple[Features, Rows]:
    queries, rows, _ = read_points(source)
    return queries, replace(rows, noun="query")


def aligned(features: Features, path: str, queries: Features, queries_path: str) -> Features:
    """Return the features in the order of the queries': by name if they have the same names."""
    if features.X.shape[1] != queries.X.shape[1]:
        raise ValueError(
            f"The widths differ: {queries_path} has {counted(queries.X.shape[1], 'feature')}, and "
            f"{path} has {features.X.shape[1]:,}. Embed both with the same model, and leave out "
            "other columns with --id or --drop."
        )
    ours, theirs = features.names or (), queries.names or ()
    if ours != theirs and set(ours) == set(theirs):
        return features._replace(X=features.X[:, list(map(ours.index, theirs))], names=theirs)
    if ours != theirs and set(ours) & set(theirs):
        own = listing(repr(name) for name in ours if name not in theirs)
        warn(f"Columns are matched by position, as only {path} has {own}.", DataWarning)
    return features


def _documents(queries: Source, args: Namespace) -> Source:
    """Return --documents. The queries' flags apply to it, but for --skip-lines."""
    flags = {name: flag for name, flag in queries.flags.items() if name != "skip_lines"}
    source = replace(queries, path=args.documents, skip_lines=None, flags=flags)
    # A NumPy file has no ids, whatever the queries have.
    if args.document_id is not None or source.format in ("npy", "npz"):
        return replace(source, id=args.document_id, flags=flags | {"id": "--document-id"})
    return source
