"""Turn what callers pass into validated arrays and numbers, or name what is wrong."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arrays import Floats, Ints
from .memory import require_memory
from .psd import is_diagonal, is_scaled_identity

# Fourth powers of the data appear in penalties and Newton systems, and must not overflow.
MAGNITUDE_LIMIT = 1e60
# Checking or centring X holds at most this many copies of it at once.
_COPIES_OF_X = 4
# Checking or factoring a (p, p) matrix holds at most this many.
_COPIES_OF_A_MATRIX = 6


def plain(value: Any) -> Any:
    """Return a 0-d array or tensor as the Python number in it, and anything else as it is."""
    if getattr(value, "shape", None) != () or not hasattr(value, "item"):
        return value
    is_time = getattr(value.dtype, "kind", "") in ("M", "m")  # Its item may be an integer.
    return value if is_time or np.ma.is_masked(value) else value.item()


def as_array(values: Any) -> NDArray:
    """Return an array or a tensor as NumPy's, maybe with the same memory."""
    if str(getattr(values := plain(values), "dtype", "")).endswith(".bfloat16"):
        raise TypeError("NumPy cannot read a tensor of bfloat16, so convert it to float64")
    # A tensor that records its gradient refuses to be read.
    return np.asarray(values.detach() if getattr(values, "requires_grad", None) is True else values)


def as_floats(values: Any, name: str) -> Floats:
    """Return a C-ordered float64 copy of `values`, which must be real and finite."""
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked (missing) values.")
    try:
        array = as_array(values)
        if array.dtype.kind in "cMm":
            raise ValueError(f"it holds {array.dtype.name} values")
        array = np.array(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers, none missing: {error}.") from None
    if not np.isfinite(array).all():
        where = tuple(int(i) for i in np.argwhere(~np.isfinite(array))[0])
        kind = "NaN" if np.isnan(array[where]) else "an infinite value"
        raise ValueError(f"{name} contains {kind}" + (f" at {list(where)}." if where else "."))
    return array


def as_features(X: Any, name: str = "X") -> Floats:
    """Return a dense float64 copy of the (n, p) data."""
    needed = 8.0 * _COPIES_OF_X * math.prod(getattr(X, "shape", ()))
    if hasattr(X, "toarray"):
        require_memory(
            needed,
            f"Making this sparse {name} of shape {X.shape} dense",
            "Reduce its columns first, for example with TruncatedSVD.",
        )
        X = X.toarray()
    elif hasattr(X, "shape"):
        require_memory(
            needed, f"Copying {name}, of shape {X.shape},", "Use fewer points or features."
        )
    X = as_floats(X, name)
    if X.size == 0:
        raise ValueError(f"{name} is empty: its shape is {X.shape}.")
    if X.ndim != 2:
        raise ValueError(f"{name} must have shape (rows, features), not {X.shape}.")
    size = np.maximum(X.max(axis=0), -X.min(axis=0))
    extreme = (size > MAGNITUDE_LIMIT) | ((size > 0) & (size < 1 / MAGNITUDE_LIMIT))
    if extreme.any():
        column = int(extreme.argmax())
        raise ValueError(
            f"Column {column} of {name} has magnitude {size[column]:.1e}, outside the supported "
            f"{1 / MAGNITUDE_LIMIT:.0e} to {MAGNITUDE_LIMIT:.0e}. Rescale it."
        )
    return X


def _is_missing(label: Any) -> bool:
    # NaN differs from itself, and pandas' NA compares to neither True nor False.
    same = label == label
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def as_labels(y: Any, n_points: int | None = None, *, min_classes: int = 2) -> tuple[NDArray, Ints]:
    """Return the sorted class names, and each row's position among them."""
    if y is None:
        raise ValueError("The labels y are missing.")
    # As objects, a NaN among a list's strings stays a NaN and does not become "nan".
    labels = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"y must hold one label per row, not have shape {labels.shape}.")
    if n_points is not None and len(labels) != n_points:
        raise ValueError(f"X and y differ in length: {n_points} rows and {len(labels)} labels.")
    if labels.dtype.kind in "OfcMm":
        for row, label in enumerate(labels):
            if _is_missing(label):
                raise ValueError(f"y has a missing label ({label}) in row {row}.")
            if isinstance(label, float | np.floating) and not float(label).is_integer():
                kind = "infinite" if np.isinf(label) else "continuous"
                raise ValueError(f"y must hold class labels, but row {row} is {kind}: {label}.")
            if isinstance(label, complex | np.complexfloating):
                raise ValueError(f"y must hold class labels, but row {row} is complex: {label}.")
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        raise ValueError("y mixes labels of different types, such as text and numbers.") from None
    if len(classes) < min_classes:
        raise ValueError(f"y has a single class, and at least {min_classes} classes are needed.")
    return classes, codes.astype(np.int64)


def as_indices(values: ArrayLike, name: str, width: int | None, *, lowest: int = 0) -> Ints:
    """Return a table of row numbers with `width` columns (any number, if None)."""
    table = as_floats(values, name)
    if table.ndim != 2 or (width is not None and table.shape[1] != width):
        raise ValueError(f"{name} must have shape (m, {width or 'k'}), not {table.shape}.")
    if table.size == 0:
        raise ValueError(f"{name} is empty.")
    if (table != np.round(table)).any():
        raise ValueError(f"{name} must hold whole row numbers.")
    for index in (table.min(), table.max()):
        if not lowest <= index < 2**53:
            raise ValueError(f"{name} has the index {index:.0f}, which is out of range.")
    return table.astype(np.int64)


def check_range(indices: Ints, name: str, n_points: int) -> None:
    """Raise unless every index names one of the points."""
    if indices.max() >= n_points:
        raise ValueError(
            f"{name} has the index {indices.max()}, which is out of range for {n_points} rows."
        )


def as_weights(values: ArrayLike, name: str, count: int) -> Floats:
    """Return one non-negative number (as a 0-d array), or `count` of them."""
    weights = as_floats(values, name)
    if weights.shape not in ((), (count,)):
        raise ValueError(f"{name} must be one number or {count}, not have shape {weights.shape}.")
    if (weights < 0).any():
        raise ValueError(f"{name} must not be negative, but holds {weights.min():g}.")
    return weights


def as_number(value: Any, name: str, *, positive: bool = False, most: float = math.inf) -> float:
    """Return a finite number from 0 (excluded if `positive`) to `most`."""
    if not isinstance(value := plain(value), Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    number = float(value)
    if not (math.isfinite(number) and 0 <= number <= most) or (positive and number == 0):
        wanted = "positive" if positive else "non-negative"
        limit = f"at most {most:g}" if most < math.inf else "finite"
        raise ValueError(f"{name} must be {wanted} and {limit}, not {value}.")
    return number


def as_real(value: Any, name: str) -> float:
    """Return a finite number of either sign."""
    number = as_floats(value, name)
    if number.size != 1:
        raise ValueError(f"{name} must be one number, not have shape {number.shape}.")
    return float(number.item())


def as_count(value: Any, name: str, *, least: int = 1) -> int:
    """Return a whole number that is at least `least`."""
    if not isinstance(value := plain(value), Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return int(value)


def as_flag(value: Any, name: str) -> bool:
    """Return a boolean; a string such as "false" is refused, not read as true."""
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_choice(value: Any, name: str, choices: Collection[str]) -> None:
    """Raise unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"Unknown {name} {value!r}. Choose from {', '.join(map(repr, choices))}.")


def as_square(values: ArrayLike, name: str, size: int | None = None) -> Floats:
    """Return a square matrix, with `size` rows if that is given."""
    shape = getattr(values, "shape", ())
    needed = 8.0 * _COPIES_OF_A_MATRIX * math.prod(shape)
    require_memory(needed, f"Checking {name}, of shape {shape},", "Use fewer features.")
    matrix = as_floats(values, name)
    check_square(matrix, name, size)
    return matrix


def check_square(matrix: Floats, name: str, size: int | None) -> None:
    """Raise unless an array is square, with `size` rows if that is given."""
    if matrix.ndim != 2 or matrix.shape != (size or matrix.shape[0],) * 2 or 0 in matrix.shape:
        side = size or "p"
        raise ValueError(f"{name} must have shape ({side}, {side}), not {matrix.shape}.")


def as_psd(values: ArrayLike, name: str, size: int | None = None) -> Floats:
    """Return a matrix that is symmetric and PSD up to float32 rounding, symmetrised."""
    if is_scaled_identity(values):
        check_square(np.asarray(values), name, size)
        return np.asarray(values)
    matrix = as_square(values, name, size)
    if is_diagonal(matrix) and (np.diag(matrix) >= 0).all():
        return matrix
    variances = np.abs(np.diag(matrix))
    # A diagonal entry at rounding level must not magnify the noise in its row.
    scale = np.sqrt(np.maximum(variances, 1e-9 * variances.max() or 1.0))
    unit = matrix / np.outer(scale, scale)
    if np.abs(unit - unit.T).max() > 1e-6:
        raise ValueError(f"{name} must be symmetric positive semidefinite, but is not symmetric.")
    if np.linalg.eigvalsh(unit)[0] < -1e-6 * np.sqrt(len(unit)):
        raise ValueError(
            f"{name} must be symmetric positive semidefinite, but has a negative eigenvalue."
        )
    return (matrix + matrix.T) / 2
