"""Open DATA, whichever kind it is, as a table."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..arguments import BUNDLED, flag
from .arrays import read_bundled, read_npy, read_npz
from .delimited import read_delimited
from .label_file import BINARY_SUFFIXES, with_labels
from .libsvm import is_libsvm, read_libsvm
from .parquet import read_parquet
from .table import Table
from .text import is_named_as_table, read_lines

_LINE_OPTIONS = ("skip_lines", "encoding")
_TEXT_OPTIONS = ("header", *_LINE_OPTIONS)


@contextmanager
def opened(args: Namespace, part: str = "", *, strict: bool = True) -> Iterator[Table]:
    """Yield the table less the columns of --drop, and put the file's name on every complaint.

    `part` is the ending of an .npz file's array names. If `strict`, a flag that does not apply
    to this kind of file is an error.
    """
    try:
        table, kind, options = _read(args, part)
        if len(table.cells) == 0 or not table.columns:
            raise ValueError("there are no data rows.")
        if args.labels is not None and Path(args.labels).suffix.lower() not in BINARY_SUFFIXES:
            options += _TEXT_OPTIONS
        if getattr(args, "pairs", None) or getattr(args, "triplets", None):
            options += ("decimal", "encoding")
        for option in ("decimal", *_TEXT_OPTIONS):
            if strict and option not in options and getattr(args, option) is not None:
                raise ValueError(f"{flag(option)} does not apply to {kind}.")
        if args.labels is not None:
            # The flags that describe a text file are for DATA if it is one.
            theirs = {"header": None, "skip_lines": None} if table.unit == "line" else {}
            table = with_labels(table, Namespace(**vars(args) | theirs))
        yield table.without(args.drop)
    except ValueError as error:
        raise ValueError(f"{args.data}: {error}") from None


def _read(args: Namespace, part: str) -> tuple[Table, str, tuple[str, ...]]:
    """Return the table, what kind of file it is, and the options that apply to that kind."""
    path = Path(args.data)
    if args.data in BUNDLED and not path.is_file():
        return read_bundled(args.data), "a bundled set", ()
    if not path.exists():
        raise ValueError(f"no such file, and the bundled sets are {', '.join(BUNDLED)}.")
    match path.suffix.lower():
        case ".npz":
            return read_npz(path, part), "an .npz file", ()
        case ".npy":
            return read_npy(path), "an .npy file", ()
        case ".parquet":
            return read_parquet(path), "a Parquet file", ("decimal",)
    lines = read_lines(path, args.encoding, args.skip_lines or [])
    if not is_named_as_table(path) and is_libsvm(lines):
        return read_libsvm(lines), "a LIBSVM file", _LINE_OPTIONS
    return read_delimited(lines, args.header), "a table", ("decimal", *_TEXT_OPTIONS)
