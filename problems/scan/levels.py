"""The largest residuals of a constraint set, and the level that its k largest exceed."""

import math

import numpy as np

from ..rows import AllPairs, DistanceSet, ExplicitSet, Impostors
from ..rows.distances import Embedding, distances
from ..support.arrays import Bools, Floats, Ints, sorted_set
from ..support.jit import kernel
from ..support.workers import Workers
from .hinge import scan
from .partners import PartnerSearch
from .sampling import Sampling

_PER_ANCHOR = 3
_CAPACITY_PER_OUTLIER = 40
_LEAST_REMOTENESS = 0.3


def largest(
    constraints: DistanceSet, at: Embedding, sampling: Sampling, workers: Workers
) -> tuple[float, Ints]:
    """Return the largest max(r, 0), and large constraints from many different points.

    The few outermost points are in all the largest pairs, and a long step would only bring out
    others. So the wider the sample, the more its points' larger pairs hold a pair back.
    """
    remote = _remotest(at, sampling.capacity)
    indices = _candidates(constraints, at, sampling.capacity, remote, workers)
    anchor, near, far, _ = listed = constraints.take(indices)
    residuals = listed.residuals(at.Z)
    falling = (-residuals).argsort(kind="stable")
    top = float(residuals[falling[0]])
    partner = np.where(far == anchor, near, far)
    shortfall = (top - residuals) / (abs(top) + at.floor)
    # A pair that is longer than the largest, before the metric, can gain on it that much faster.
    lengths = distances(at.X, anchor, partner)
    pace = np.maximum(lengths / (lengths[falling[0]] or np.inf), 1.0)
    falling = falling[(shortfall <= sampling.reach * pace)[falling]]
    if len(falling) > sampling.capacity > 0:
        shortfall[remote[anchor] | remote[partner]] *= 1e-3
        repeats = _earlier_pairs(anchor[falling], partner[falling], len(at.Z))
        keys = shortfall[falling] + 40 * sampling.half_life * np.log1p(repeats)
        falling = falling[keys.argpartition(sampling.capacity)]
    return max(top, 0.0), np.sort(indices[falling[: sampling.capacity]])


def _remotest(at: Embedding, capacity: int) -> Bools:
    """Mark a few outliers, which a short step can bring out from among the usual points."""
    last = max(len(at.Z) - 1 - capacity // _CAPACITY_PER_OUTLIER, 0)
    return at.remoteness > max(np.partition(at.remoteness, last)[last], _LEAST_REMOTENESS)


@kernel
def _earlier_pairs(first: Ints, second: Ints, n: int) -> Floats:
    """Return, for each pair in turn, how many before it hold the busier of its two points."""
    seen, counts = np.zeros(n), np.empty(len(first))
    for k in range(len(first)):
        counts[k] = max(seen[first[k]], seen[second[k]])
        seen[first[k]] += 1.0
        seen[second[k]] += 1.0
    return counts


def largest_per_anchor(
    constraints: DistanceSet, at: Embedding, workers: Workers
) -> tuple[Floats, Ints]:
    """Return each point's largest max(r, 0), and its few largest constraints if they are near 0."""
    indices = _candidates(constraints, at, 0, _remotest(at, 0), workers)
    listed = constraints.take(indices)
    residuals = listed.residuals(at.Z)
    slacks = np.zeros(len(at.Z))
    np.maximum.at(slacks, listed.anchor, residuals)
    order = np.lexsort((-residuals, listed.anchor))
    anchors = listed.anchor[order]
    rank = np.arange(len(order)) - np.searchsorted(anchors, anchors)
    near = residuals > -0.5 * np.abs(listed.kinks(at.Z))
    return slacks, np.sort(indices[order[(rank < _PER_ANCHOR) & near[order]]])


def _candidates(
    constraints: DistanceSet, at: Embedding, capacity: int, remote: Bools, workers: Workers
) -> Ints:
    if isinstance(constraints, AllPairs):
        return _extreme_pairs(constraints, at, capacity, remote, workers)
    if isinstance(constraints, Impostors):
        search = PartnerSearch(at.Z, constraints.labels, "between")
        rivals = search.find(np.arange(len(at.Z)), _PER_ANCHOR, workers)[0]
        anchor, slot, _ = constraints._target_pairs()
        pair, which = np.nonzero(rivals[anchor] >= 0)
        return constraints._index_of(anchor[pair], slot[pair], rivals[anchor[pair], which])
    return np.arange(len(constraints))


def _extreme_pairs(
    constraints: AllPairs, at: Embedding, capacity: int, remote: Bools, workers: Workers
) -> Ints:
    """Take several partners of each outermost point; of the rest, only those that beat them."""
    search = PartnerSearch(
        at.Z, constraints.labels, constraints.relation, farthest=constraints.similar
    )
    partners = max(1, round(0.5 * math.sqrt(capacity)), math.ceil(2 * capacity / len(at.Z)))
    count = max(8, 4 * capacity // partners)
    edge = np.partition(search.radius, place := max(len(at.Z) - count, 0))[place]
    outer = np.flatnonzero(remote | (search.radius >= edge))
    leaders = outer[np.lexsort((-search.radius[outer], ~remote[outer]))[:count]]
    rest = np.delete(np.arange(len(at.Z)), leaders)
    found, rho = search.find(leaders, partners, workers)
    beyond: float | None = float(rho.max() if constraints.similar else rho.min())
    anchors, partner = leaders.repeat(partners), found.ravel()
    if len(rest) < capacity:
        beyond = None  # There is room for a constraint of every point.
    elif constraints.similar:
        rest = rest[(search.radius[rest] + search.radius.max()) ** 2 * (1 + 1e-9) >= beyond]
    if len(rest):
        anchors = np.concatenate([anchors, rest])
        partner = np.concatenate([partner, search.find(rest, 1, workers, beyond)[0].ravel()])
    return sorted_set(constraints._index_of(anchors[partner >= 0], partner[partner >= 0]))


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
        return _order_statistics(constraints.written_out().residuals(at.Z), math.floor(k))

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
