"""The largest residual, overall or per anchor, and the constraints that come closest."""

import math

import numpy as np

from ..rows import AllPairs, DistanceSet, Impostors
from ..rows.distances import distances
from ..support.arrays import Bools, Floats, Ints, sorted_set
from ..support.jit import kernel
from ..support.workers import Workers
from .embedding import Embedding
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
