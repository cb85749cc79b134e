"""Open a file of points, whichever format it has, as a table."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ..arguments import BUNDLED
from .arrays import read_bundled, read_npy, read_npz
from .labels import with_labels
from .libsvm import is_libsvm, made_dense, read_libsvm
from .parquet import read_parquet
from .source import TEXT_OPTIONS, Source
from .table import Table
from .text import read_delimited, read_lines, split_off_header


@contextmanager
def opened(source: Source, *, dense: bool = False) -> Iterator[Table]:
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
        if source.labels is not None:
            table = with_labels(table, source.labels)
        if "drop" in source.shared:
            found = [part for part in table.references(source.drop) if table.columns_of(part)]
            table = replace(table, source=replace(table.source, drop=found))
        table = table.without(table.dropped)
        yield made_dense(table, table.sparse_columns) if dense and table.is_sparse else table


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
