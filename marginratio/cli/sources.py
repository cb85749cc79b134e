"""Open DATA, whichever kind it is, as a table."""

import gzip
import zlib
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from ..problems.support.errors import DataWarning, warn
from ..solvers.storage import read_arrays
from .arguments import BUNDLED, flag
from .delimited import read_delimited
from .libsvm import is_libsvm, read_libsvm
from .report import counted, listing
from .table import Table, canonical

_DELIMITED_OPTIONS = ("header", "decimal")
_TEXT_OPTIONS = (*_DELIMITED_OPTIONS, "skip_lines", "encoding")


@contextmanager
def opened(args: Namespace) -> Iterator[Table]:
    """Yield the table less the columns of --drop, and put the file's name on every complaint."""
    try:
        table = _read(args)
        if table.cells.empty:
            raise ValueError("there are no data rows.")
        yield table.without(args.drop)
    except ValueError as error:
        raise ValueError(f"{args.data}: {error}") from None


def _read(args: Namespace) -> Table:
    path = Path(args.data)
    if args.data in BUNDLED and not path.is_file():
        _refuse_options(args, _TEXT_OPTIONS, "a bundled set")
        return _bundled(args.data)
    if not path.exists():
        raise ValueError(f"no such file, and the bundled sets are {', '.join(BUNDLED)}.")
    if path.suffix.lower() == ".npz":
        _refuse_options(args, _TEXT_OPTIONS, "an .npz file")
        return _npz(path)
    lines = _lines(path, args.encoding, args.skip_lines or [])
    if not path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv")) and is_libsvm(lines):
        _refuse_options(args, _DELIMITED_OPTIONS, "a LIBSVM file")
        return read_libsvm(lines)
    return read_delimited(lines, args.header)


def _refuse_options(args: Namespace, options: Sequence[str], kind: str) -> None:
    for option in options:
        if getattr(args, option) is not None:
            raise ValueError(f"{flag(option)} does not apply to {kind}.")


def _lines(path: Path, encoding: str | None, skipped: list[range]) -> list[str]:
    """Return the file's lines. Skipped ones are blanked, so that the others keep their numbers."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding or "utf-8-sig") as file:
            lines = file.read().split("\n")
    except UnicodeError:
        raise ValueError(
            f"this is not {encoding or 'UTF-8'} text. Save it as CSV in UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known text encoding.") from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise ValueError(f"this is not a whole gzip file ({error}).") from None
    for number, line in enumerate(lines, 1):
        if any(number in span for span in skipped):
            lines[number - 1] = ""
        elif "\0" in line:  # pandas would cut the cell short there, and say nothing.
            raise ValueError(
                f"line {number} has a NUL character. Remove it, or leave the line out with "
                f"--skip-lines {number}."
            )
    return lines


def _bundled(name: str) -> Table:
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name}")()
    return _from_arrays(bunch.data, bunch.target, bunch.feature_names)


def _npz(path: Path) -> Table:
    with path.open("rb") as file:
        try:
            arrays = read_arrays(file)
        except ValueError as error:
            raise ValueError(f"this is not a whole .npz of numbers and text ({error}).") from None
    X, y, names = (arrays.pop(name, None) for name in ("X", "y", "feature_names"))
    if X is None:
        kind = "is a saved result, with" if "format_version" in arrays else "has"
        raise ValueError(
            f"this file {kind} no array X. Write data with numpy.savez(file, X=..., y=...)."
        )
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"X must be a matrix of real numbers, not {X.dtype} of shape {X.shape}.")
    if y is not None and y.shape not in ((len(X),), (len(X), 1)):
        raise ValueError(f"X has {counted(len(X), 'row')}, but y has shape {y.shape}.")
    if names is not None and names.shape != X.shape[1:]:
        raise ValueError(f"X has shape {X.shape}, but feature_names has shape {names.shape}.")
    if arrays:
        warn(f"{path}: these arrays are not used: {listing(map(repr, arrays))}.", DataWarning)
    return _from_arrays(X, y, names)


def _from_arrays(X: np.ndarray, y: np.ndarray | None, names: np.ndarray | None) -> Table:
    n, p = X.shape
    cells = pd.DataFrame(X.astype(float), range(1, n + 1), range(1, p + 1))
    if y is not None:
        cells[p + 1] = y.ravel() if y.dtype.kind in "iuf" else np.char.strip(y.ravel().astype(str))
    titles = [] if names is None else [*map(canonical, np.array(names, str).tolist()), "label"]
    return Table(cells, dict(zip(cells.columns, titles, strict=False)), labelled=y is not None)
