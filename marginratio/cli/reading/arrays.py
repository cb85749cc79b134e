"""NumPy's .npy and .npz files, and scikit-learn's bundled sets."""

from pathlib import Path

import numpy as np
import pandas as pd

from ...problems.support.errors import DataWarning, warn
from ...solvers.storage import read_arrays
from ..report import counted, listing
from .table import Table, canonical

_KNOWN_ARRAYS = ("X", "y", "X_test", "y_test", "feature_names")


def read_bundled(name: str) -> Table:
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name}")()
    return _table(bunch.data, bunch.target, bunch.feature_names)


def read_npy(path: Path) -> Table:
    return _table(_matrix(_mapped(path), "its array"), None, None)


def read_npy_labels(path: Path) -> pd.Series:
    y = _mapped(path)
    if y.ndim == 0 or y.shape[1:] not in ((), (1,)):
        raise ValueError(f"its array must hold one label per row, not have shape {y.shape}.")
    return pd.Series(_labels(y))


def read_npz(path: Path, part: str = "") -> Table:
    """Return X and y or, with the part "_test", X_test and y_test."""
    with path.open("rb") as file:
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
    return _table(X, y, names)


def has_test_part(path: str) -> bool:
    """Say whether a file that has been read whole is an .npz with held-out points."""
    if Path(path).suffix.lower() != ".npz":
        return False
    with np.load(path) as archive:
        return "X_test" in archive.files or "y_test" in archive.files


def _mapped(path: Path) -> np.ndarray:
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
    return np.char.strip(y.ravel().astype(str))


def _table(X: np.ndarray, y: np.ndarray | None, names: np.ndarray | None) -> Table:
    n, p = X.shape
    cells = pd.DataFrame(X, range(1, n + 1), range(1, p + 1), copy=False)
    if y is not None:
        cells[p + 1] = _labels(y)
    titles = [] if names is None else [*map(canonical, np.array(names, str).tolist()), "label"]
    return Table(cells, dict(zip(cells.columns, titles, strict=False)), labelled=y is not None)
