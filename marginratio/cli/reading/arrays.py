"""NumPy's .npy and .npz files, and scikit-learn's bundled sets."""

import numpy as np
import pandas as pd

from ...problems.support.errors import DataWarning, warn
from ...problems.support.files import read_arrays
from ..report import counted, listing
from .source import Source
from .table import Table, canonical

_KNOWN_ARRAYS = ("X", "y", "X_test", "y_test", "feature_names")


def read_bundled(source: Source) -> Table:
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{source.path}")()
    return _table(source, bunch.data, bunch.target, bunch.feature_names)


def read_npy(source: Source) -> Table:
    return _table(source, _matrix(_mapped(source.path), "its array"), None, None)


def read_npy_labels(source: Source) -> Table:
    y = _mapped(source.path)
    if y.ndim == 0 or y.shape[1:] not in ((), (1,)):
        raise ValueError(f"its array must hold one label per row, not have shape {y.shape}.")
    return Table(source, pd.DataFrame({1: _labels(y)}))


def read_npz(source: Source) -> Table:
    """Return X and y or, with the part "_test", X_test and y_test."""
    path, part = source.path, source.part
    with open(path, "rb") as file:
        try:
            arrays = read_arrays(file)
        except ValueError as error:
            raise ValueError(f"this is not a whole .npz of numbers and text ({error}).") from None
    X, y, names = (arrays.get(name) for name in (f"X{part}", f"y{part}", "feature_names"))
    if X is None:
        kind = "is a saved result, with" if "format_version" in arrays else "has"
        raise ValueError(
            f"this file {kind} no array X{part}. Write data with numpy.savez(file, X=..., y=...)."
        )
    X = _matrix(X, f"X{part}")
    if y is not None and y.shape not in ((len(X),), (len(X), 1)):
        raise ValueError(f"X{part} has {counted(len(X), 'row')}, but y{part} has shape {y.shape}.")
    if names is not None and names.shape != X.shape[1:]:
        raise ValueError(f"X{part} has shape {X.shape}, but feature_names has shape {names.shape}.")
    if unused := [name for name in arrays if name not in _KNOWN_ARRAYS]:
        warn(f"{path}: these arrays are not used: {listing(map(repr, unused))}.", DataWarning)
    return _table(source, X, y, names)


def has_test_part(path: str) -> bool:
    """Say whether a file that has been read whole is an .npz with held-out points."""
    if Source(path).format != "npz":
        return False
    with np.load(path) as archive:
        return "X_test" in archive.files or "y_test" in archive.files


def _mapped(path: str) -> np.ndarray:
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except OSError:
        raise
    except Exception as error:  # NumPy's header parser lets those of Python's tokenizer through.
        raise ValueError(
            f"this is not a whole .npy of numbers or text ({str(error).rstrip('.')}). Python "
            "objects are pickles: save text with array.astype(str)."
        ) from None


def _matrix(X: np.ndarray, name: str) -> np.ndarray:
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must be a matrix of real numbers, not {X.dtype} of shape {X.shape}."
        )
    is_short = X.dtype.kind == "f" and X.dtype.itemsize <= 4
    return X.astype(np.float32 if is_short else np.float64, copy=False)


def _labels(y: np.ndarray) -> np.ndarray:
    if y.dtype.kind in "iuf":
        return y.ravel().astype(y.dtype.newbyteorder("="))
    return np.char.strip(_decoded(y.ravel()))


def _decoded(texts: np.ndarray) -> np.ndarray:
    return np.char.decode(texts, "utf-8") if texts.dtype.kind == "S" else texts.astype(str)


def _table(source: Source, X: np.ndarray, y: np.ndarray | None, names: np.ndarray | None) -> Table:
    n, p = X.shape
    cells = pd.DataFrame(X, range(1, n + 1), range(1, p + 1), copy=False)
    if y is not None:
        cells[p + 1] = _labels(y)
    titles = [] if names is None else [*map(canonical, _decoded(np.array(names)).tolist()), "label"]
    named = dict(zip(cells.columns, titles, strict=False))
    return Table(source, cells, named, labelled=y is not None)
