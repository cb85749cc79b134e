"""Columns in which a few values, such as a fill value of 1e20, dwarf the others' differences."""

from typing import NamedTuple

import numpy as np

from ..support.arrays import EPSILON, Floats

_WILD_RANGE = 1e9  # Times the usual spread: float64 then keeps 7 digits of the usual differences.
_VISIBLE = 1e-6  # An error in the coordinates, beside margins of about 1
_PROBES = 512


class WildColumn(NamedTuple):
    number: int
    extent: float
    usual: float
    crowded: bool  # Whether several points lie on each side of its widest gap

    def __str__(self) -> str:
        return (
            f"column {self.number} of X spans {self.extent:.0e}, beside usual differences of "
            f"{self.usual:.0e}, which is beyond float64's reach"
        )

    def check(self, weight: float) -> None:
        """Raise if, with this diagonal entry of M, rounding moves points within their crowds."""
        if self.crowded and EPSILON * self.extent * np.sqrt(weight) > _VISIBLE:
            raise ValueError(
                f"The distances cannot be computed: {self}. If it holds a fill value for missing "
                "data, replace that; if not, take its logarithm."
            )


def dwarfed_column(X: Floats) -> WildColumn | None:
    """Return the worst column that is wild once squared, as a gradient and a bound square it."""
    found = wild_columns(X, _WILD_RANGE**0.5)
    return max(found, key=lambda column: column.extent / column.usual, default=None)


def wild_columns(X: Floats, least_range: float = _WILD_RANGE) -> list[WildColumn]:
    """Find the wild columns of the (n, p) data."""
    extent = X.max(axis=0) - X.min(axis=0)
    gaps = np.diff(np.sort(X[:: -(-len(X) // _PROBES)], axis=0), axis=0)
    least = gaps.min(axis=0, initial=np.inf, where=gaps > 0)
    found = []
    for number in np.flatnonzero((extent > least_range * least) | (extent > 0) & (least == np.inf)):
        every = np.diff(np.sort(X[:, number]))
        positive = np.sort(every[every > 0])
        usual = float(positive[(len(positive) - 1) // 2]) * len(positive)
        if extent[number] > least_range * usual:
            crowded = 0 < int(every.argmax()) < len(every) - 1
            found.append(WildColumn(int(number), float(extent[number]), usual, crowded))
    return found
