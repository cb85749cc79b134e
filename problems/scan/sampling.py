"""Measure how near constraints are to their kinks, and keep a bounded sample of the nearest.

A constraint's key is its distance from its kink over its reach, which is how far a step of length
1 may move it, less `half_life` times a geometric draw. Those whose keys lie under a cutoff are
kept, and the cutoff falls until they fit. So constraints nearer than the cutoff are all kept, and
beyond it the chance halves with each half-life.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from ..rows.distances import Embedding, distances
from ..rows.listed import Listed
from ..support.arrays import Floats, Ints, Singles
from ..support.jit import inlined, kernel, subroutine
from .lanes import LANES, lowest_bit

NO_CUTOFF = 1e30
_MOST_DOUBLINGS = 20


class Sampling(NamedTuple):
    """How many constraints to keep, and how widely to spread them; half-life 0 keeps the nearest.

    With a stride above 1, a scan sees one in so many implicit constraints, and estimates its sums.
    """

    capacity: int = 0
    half_life: float = 0.0
    seed: int = 0
    stride: int = 1
    reach: float = NO_CUTOFF  # The highest cutoff that is wanted
    bias: float = 0.0  # Taken off the keys of violated constraints, which may be far the fewer


@inlined
def scramble(value: int) -> int:
    """Hash an integer to 31 even bits."""
    value = (value ^ (value >> 29)) * 0x2545F4914F6CDD1D
    value = (value ^ (value >> 32)) * 0x369DEA0F31A53F85
    return (value >> 33) & 0x7FFFFFFF


@inlined
def random_shift(sampling: Sampling, place: int) -> float:
    """Return the seeded amount by which the constraints at `place` count as nearer their kink."""
    return sampling.half_life * lowest_bit(scramble(place + (sampling.seed << 48)) | (1 << 31))


def _boost(sampling: Sampling, reach: Floats, margin: Floats | float) -> Floats:
    """Return what doubles a constraint's chance for each doubling of its reach over its margin.

    A step changes its residual, and so its loss, that much more than a usual one's.
    """
    ratio = reach / np.where(margin > 0, np.maximum(margin, reach / 2**_MOST_DOUBLINGS), np.inf)
    return sampling.half_life * np.maximum(np.frexp(ratio)[1] - 1, 0)


@inlined
def jitter(index: int) -> float:
    """Break ties between keys, of which whole-number data has many."""
    return 1e-22 * scramble(index + 1)


@kernel
def keys_of(nearness: Floats, indices: Ints, sampling: Sampling) -> Floats:
    """Return the keys of listed constraints."""
    keys = np.empty(len(indices))
    for k in range(len(indices)):
        keys[k] = nearness[k] - random_shift(sampling, indices[k] + 1) + jitter(indices[k])
    return keys


@inlined
def select(keys: Floats, indices: Ints, count: int, rank: int) -> None:
    """Reorder the first `count` entries by quickselect, so that they are split at `rank`."""
    low, high = 0, count - 1
    while low < high:
        pivot = keys[low + scramble(high) % (high - low + 1)]
        left, right = low, high
        while left <= right:
            while keys[left] < pivot:
                left += 1
            while keys[right] > pivot:
                right -= 1
            if left <= right:
                keys[left], keys[right] = keys[right], keys[left]
                indices[left], indices[right] = indices[right], indices[left]
                left, right = left + 1, right - 1
        if rank <= right:
            high = right
        elif rank >= left:
            low = left
        else:
            break


@subroutine
def thin(keys: Floats, indices: Ints, count: int, capacity: int) -> tuple[int, float]:
    """Move those of the first `count` that fit to the front; return how many, and the cutoff."""
    select(keys, indices, count, capacity)
    cutoff, kept = keys[capacity], 0
    for k in range(capacity):
        if keys[k] < cutoff:
            keys[kept], indices[kept] = keys[k], indices[k]
            kept += 1
    return kept, cutoff


class Reservoir:
    """Merges the constraints that a scan's tasks keep."""

    def __init__(self, sampling: Sampling):
        self.capacity = sampling.capacity
        self.cutoff = sampling.reach if sampling.capacity else -NO_CUTOFF
        self._keys = [np.empty(0)]
        self._indices = [np.empty(0, np.int64)]
        self._count = 0

    def add(self, keys: Floats, indices: Ints, cutoff: float = NO_CUTOFF) -> None:
        self._keys.append(keys)
        self._indices.append(indices)
        self._count += len(keys)
        self.cutoff = min(self.cutoff, cutoff)
        if self._count > 2 * self.capacity:
            self._merge()

    def indices(self) -> Ints:
        """Return the numbers of the kept constraints, in order, and settle the cutoff."""
        self._merge()
        return np.sort(self._indices[0])

    def _merge(self) -> None:
        keys, indices = np.concatenate(self._keys), np.concatenate(self._indices)
        if len(keys) > self.capacity:
            self.cutoff = min(self.cutoff, float(np.partition(keys, self.capacity)[self.capacity]))
        under = keys < self.cutoff
        self._keys, self._indices = [keys[under]], [indices[under]]
        self._count = len(self._keys[0])


def inverse_chances(nearness: Floats, cutoff: float, half_life: float) -> Floats:
    """Return how many constraints each kept constraint stands for."""
    halvings = np.floor((nearness - cutoff) / half_life) + 1 if half_life else 0 * nearness
    return np.exp2(np.clip(halvings, 0, 31))


class Measures(NamedTuple):
    """Listed constraints at one metric and level, as (m,) arrays."""

    residuals: Floats  # The excess over the level
    sizes: Floats  # Of the constraint's distances, at its kink
    reaches: Floats  # The size, or more if the constraint has an outlier
    nearness: Floats  # The distance from the kink, over the reach
    standing: Floats  # The key, before the random draw


def measure(constraints: Listed, at: Embedding, level: float, sampling: Sampling) -> Measures:
    """Place listed constraints relative to their kinks at `level`."""
    anchor, near, far, offset = constraints
    margin = offset - level
    kinks = margin + distances(at.Z, anchor, near)
    residuals = kinks - distances(at.Z, anchor, far)
    sizes = np.maximum(np.where(far == anchor, -margin, kinks), 0) + at.floor
    reaches = np.maximum(sizes, margin * np.maximum(at.remoteness[anchor], at.remoteness[far]))
    nearness = np.abs(residuals) / reaches
    bonus = _boost(sampling, reaches, margin) + sampling.bias * (residuals > 0)
    return Measures(residuals, sizes, reaches, nearness, nearness - bonus)


def point_reaches(
    kinks: Floats, remoteness: Floats, floor: float, margin: float, sampling: Sampling, unit: float
) -> tuple[Floats, Floats, Singles]:
    """Return what each point gives the constraints that it is in, from its (n, k) kinks.

    A constraint takes the larger of its anchor's entry for its slot and its partner's last entry,
    among the (n, k + 1) reaches and likewise the boosts. None is wanted beyond the larger of its
    points' radii times one plus the cutoff. Radii are in `unit`s, padded to whole panels.
    """
    sizes = np.zeros((len(kinks), kinks.shape[1] + 1))
    sizes[:, :-1] = np.maximum(kinks, 0) + floor
    reaches = np.maximum(sizes, margin * remoteness[:, None])
    boosts = _boost(sampling, reaches, margin)
    widest = reduce(np.maximum, (reaches * (1 + boosts)).T)
    radii = np.zeros(len(kinks) + -len(kinks) % LANES, np.float32)
    radii[: len(kinks)] = (unit * widest).clip(1e-30, 1e38)
    return reaches, boosts, radii
