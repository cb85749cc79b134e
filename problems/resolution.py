"""What the data cannot resolve: its own rounding, and values that float64 arithmetic erases.

With no penalty, a metric may stretch a direction that holds only rounding without limit, and so
learn the noise. A column is wild if a few values, such as a fill value of 1e20, dwarf the
differences of the others.
"""

from decimal import Decimal
from typing import NamedTuple

import numpy as np

from .support.arrays import EPSILON, Bools, Floats

# Rounding that is coarser than this share of a column's spread is taken as the data itself.
_COARSEST = 1e-3
# A direction is data if its singular value is this many times the largest that independent rounding
# errors give.
_MARGIN = 1.5
# A point that lies this many standard errors out is data. That is ten rounding steps, as one more
# digit before the decimal point makes a step tenfold.
_FARTHEST = 10 * 12**0.5
# One step of float32 is this many steps of float64.
_SINGLE_STEPS = float(np.finfo(np.float32).eps) / EPSILON
# The digits of this many values are read in each column.
_PROBES = 48
_GAPS_PER_WINDOW, _WINDOWS = 4, 7
_EXACT = 2.0**53  # float64 holds every whole number up to this.
# If a column's offset is over this many times its spread, the offset's rounding is the data's own,
# and the caller is told of it.
_LARGEST_OFFSET = 1e3
_OFFSET_SHARE = 1 / 16  # An offset is rounded once or twice, where the floor allows for 32 times.


def whole_columns(raw: Floats) -> Bools:
    """Return which columns hold only whole numbers, which are exact whatever their offset."""
    return ((raw == np.round(raw)) & (np.abs(raw) <= _EXACT)).all(axis=0)


def arithmetic_floor(columns: int) -> float:
    """Return the length, in `arithmetic_units`, under which a difference may be only rounding."""
    return 32 * EPSILON * float(np.sqrt(columns))


def arithmetic_units(raw: Floats, spread: Floats) -> Floats:
    """Return (p,) units in which arithmetic errs by about EPSILON, given the columns' spreads.

    A column that was computed from others has the rounding of its uncentred values.
    """
    size = np.abs(raw).max(axis=0)
    offset = np.minimum(_OFFSET_SHARE * size, _LARGEST_OFFSET * spread) * ~whole_columns(raw)
    return np.maximum(np.minimum(size, spread), offset)


def resolved_directions(raw: Floats, X: Floats) -> tuple[Floats, int] | None:
    """Return a (p, k) basis of the other directions and the number left out, if there are any.

    `X` is the (n, p) data `raw`, centred on one of its points.
    """
    varying = np.flatnonzero(X.any(axis=0))
    X = X[:, varying]
    (n, p), spread = X.shape, np.sqrt(np.square(X).mean(axis=0))
    if p < 2:
        return None
    standard, edge = X / spread, _MARGIN * (np.sqrt(n) + np.sqrt(p))
    squares = np.linalg.eigvalsh(standard.T @ standard if p < n else standard @ standard.T)
    if squares[int(p >= n)] > (_COARSEST * edge) ** 2:
        return None
    noise, usual = np.array([_noise(raw[:, column]) for column in varying]).T
    # Large values have large errors. Shrinking their points evens that, and keeps any dependence.
    weights = 1 / np.maximum((np.abs(raw[:, varying]) / usual).max(axis=1), 1.0)
    # The central point's own error is in every difference, and the mean's is not.
    standard = weights[:, None] * (standard - np.average(standard, axis=0, weights=weights**2))
    noise = noise / spread
    noise[noise > _COARSEST * standard.std(axis=0)] = 0.0
    if not noise.any():
        return None
    noise = np.maximum(noise, max(1e-3 * noise[noise > 0].min(), 64 * EPSILON))
    patterns, sizes, _ = np.linalg.svd(standard / noise, full_matrices=False)
    # A few points that lie many steps out are data too, however many others hide them in the sum.
    patterns = patterns[:, (sizes > edge) | (sizes * np.abs(patterns).max(axis=0) > _FARTHEST)]
    kept = patterns.shape[1]
    scale = arithmetic_units(raw[:, varying], np.abs(X).max(axis=0))
    rank = int(np.linalg.matrix_rank(X / scale, tol=arithmetic_floor(p) * np.sqrt(n)))
    if kept >= rank:
        return None
    basis = np.zeros((raw.shape[1], kept))
    basis[varying] = np.linalg.qr(standard.T @ patterns)[0] / spread[:, None]
    return basis, rank - kept


def left_out(count: int) -> str:
    """Return what the caller is told of the directions that `resolved_directions` leaves out."""
    return (
        f"X varies by no more than its own rounding along {count} of its directions, so "
        "some columns count as dependent. The certificate is for the data without these."
    )


def _noise(column: Floats) -> tuple[float, float]:
    """Return the standard error of a column's rounding, or 0, and the size of its usual values."""
    distinct = np.unique(column)
    values = distinct[:: -(-len(distinct) // _PROBES)]
    usual = float(np.quantile(np.abs(distinct), 0.9))
    # Half an ulp from each of the few operations that made the values
    last_bit = float(np.spacing(usual)) if usual > _LARGEST_OFFSET * np.ptp(distinct) / 2 else 0.0
    if (values == np.round(values)).all():
        return last_bit * (usual > _EXACT), usual
    written = [Decimal(repr(value)).normalize().as_tuple() for value in values.tolist()]
    digits = max(len(each.digits) for each in written)
    places = 10.0 ** np.array([each.exponent for each in written])
    step = max(places.min(), 10.0 ** (np.floor(np.log10(usual)) + 1 - digits))
    with np.errstate(over="ignore"):  # A float32 value stays one to the last digit that is written.
        misses = np.abs(values - values.astype(np.float32)) - np.spacing(np.abs(values))
    single = (misses <= places / 2).all()
    if not single and digits >= np.finfo(float).precision and len(distinct) > _GAPS_PER_WINDOW + 2:
        step = _hidden_step(distinct)
    # A float32 sum is rounded at each addition, which comes to about one whole step.
    return max(step / np.sqrt(12), single * _SINGLE_STEPS * np.spacing(usual), last_bit), usual


def _hidden_step(distinct: Floats) -> float:
    """Return the step of rounded values that were then shifted and scaled, or 0.

    Neighbouring values still lie whole steps apart, so the step is their gaps' common divisor.
    """
    steps = []
    for first in np.linspace(0, len(distinct) - _GAPS_PER_WINDOW - 1, _WINDOWS).astype(int):
        window = distinct[first : first + _GAPS_PER_WINDOW + 1]
        error = 2 * EPSILON * float(np.abs(window).max())
        steps.append(_common_divisor(np.sort(np.diff(window)).tolist(), error))
    found = [step for step in steps if step]
    return max(found) if len(found) > 1 else 0.0


def _common_divisor(gaps: list[float], error: float) -> float:
    """Run Euclid's algorithm on inexact numbers; return 0 once their errors swamp the remainder."""
    step, step_error = gaps[0], error
    for gap in gaps[1:]:
        larger, its_error = gap, error
        while True:
            times = round(larger / step)
            rest, rest_error = abs(larger - times * step), its_error + times * step_error
            if rest_error > step / 10:
                return 0.0
            if rest <= rest_error:
                break
            larger, its_error, step, step_error = step, step_error, rest, rest_error
        times = round(gap / step)
        step, step_error = gap / times, error / times
    return step


# At this many times the usual spread, float64 keeps only 7 digits of the usual differences.
_WILD_RANGE = 1e9
# An error of this size in the coordinates shows beside margins of about 1.
_VISIBLE = 1e-6
_PROBED_POINTS = 512  # These few rule out most columns, which then need no full sort.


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
    gaps = np.diff(np.sort(X[:: -(-len(X) // _PROBED_POINTS)], axis=0), axis=0)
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
