"""The level that the k largest residuals of a constraint set exceed."""

import math

import numpy as np

from ..rows import AllPairs, DistanceSet, ExplicitSet
from ..support.arrays import Floats
from ..support.workers import Workers
from .embedding import Embedding
from .hinge import scan
from .sampling import Sampling

_PILOT_SIZE = 200_000
_BAND_SIZE = 1_000_000


def tail_level(
    constraints: DistanceSet, k: float, at: Embedding, workers: Workers, stride: int = 1
) -> float:
    """Return a t >= 0 that minimises k t + sum max(r - t, 0), exceeded by at most k constraints."""
    return _levels(constraints, k, at, workers, stride)[0]


def adjacent_levels(
    constraints: DistanceSet, k: float, at: Embedding, workers: Workers
) -> tuple[float, float]:
    """Return `tail_level` for k and for k - 1, which one scan usually settles."""
    level, *higher = _levels(constraints, k, at, workers, 1)
    return level, higher[0] if higher else tail_level(constraints, k - 1, at, workers)


def percentile(
    pairs: AllPairs, at: Embedding, share: float, power: float, workers: Workers
) -> float:
    """Return a linearly interpolated quantile of rho ** power."""
    rank, fraction = divmod(share * (len(pairs) - 1), 1)
    above = len(pairs) - 1 - rank
    # Half a point more makes the level one order statistic, and not the span between two.
    if not fraction:
        return tail_level(pairs, above + 0.5, at, workers) ** power
    lower, upper = adjacent_levels(pairs, above + 0.5, at, workers)
    return lower**power + fraction * (upper**power - lower**power)


def _levels(
    constraints: DistanceSet, k: float, at: Embedding, workers: Workers, stride: int
) -> list[float]:
    """Return the level for k, and then that for k - 1 if it comes to light."""
    if k >= len(constraints):
        return [0.0]
    if (len(constraints) <= _PILOT_SIZE and stride == 1) or isinstance(constraints, ExplicitSet):
        return _order_statistics(
            constraints.take(np.arange(len(constraints))).residuals(at.Z), math.floor(k)
        )

    draws = np.sort(np.random.default_rng(0).integers(len(constraints), size=_PILOT_SIZE))
    pilot = constraints.take(draws).residuals(at.Z)
    level = _order_statistics(pilot, math.floor(k / len(constraints) * _PILOT_SIZE))[0]
    # Three standard errors of the pilot's rank, on either side.
    band = 6 * math.sqrt(k * len(constraints) / _PILOT_SIZE) + 10 * len(constraints) / _PILOT_SIZE
    sampling = Sampling(min(int(band / stride), _BAND_SIZE), stride=stride)
    low: tuple[float, float, float] | None = None  # A probe's level, value and slope
    high: tuple[float, float, float] | None = None
    while True:
        found = scan(constraints, 1.0, at, level, sampling, workers)
        assert found.violated is not None
        slope = k - found.violated.mass
        residuals = constraints.take(found.indices).residuals(at.Z)
        rank = math.floor(slope / stride) + int((residuals > level).sum())
        if isinstance(constraints, AllPairs) and 0 <= rank < len(residuals):
            # All pairs share one kink, so the band holds every residual in its range.
            return _order_statistics(residuals, rank)
        if slope == 0 or (slope > 0 and level == 0):
            return [level]
        probe = (level, k * level + found.loss, slope)
        low, high = (low, probe) if slope > 0 else (probe, high)
        if low is None or high is None:
            density = len(residuals) / (np.ptp(residuals) or np.inf) if len(residuals) else 0.0
            step = 1.5 * abs(slope) / density if density else max(level, found.loss / k)
            step = max(step, 1e-12 * level)
            level = max(level - math.copysign(step, slope), 0.0)
            continue
        # The tangents meet at the minimum itself once a single kink lies between the probes.
        level = (high[1] - low[1] + low[2] * low[0] - high[2] * high[0]) / (low[2] - high[2])
        if high[1] - (low[1] + low[2] * (level - low[0])) <= 1e-12 * high[1]:
            return [high[0]]
        width = high[0] - low[0]
        if width <= 1e-14 * high[0]:
            return [high[0]]
        level = min(max(level, low[0] + 1e-3 * width), high[0] - 1e-3 * width)


def _order_statistics(residuals: Floats, above: int) -> list[float]:
    place = len(residuals) - 1 - above
    rising = np.partition(residuals, place)[place:]
    return [max(float(part.min()), 0.0) for part in (rising, rising[1:]) if len(part)]
