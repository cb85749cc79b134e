"""Keep a bounded sample of the constraints near their kink, whatever order they arrive in.

A constraint's key is its distance from its kink over its reach, which is how far a step of length
1 may move it, less `half_life` times a geometric draw. Those whose keys lie under a cutoff are
kept, and the cutoff falls until they fit. So constraints nearer than the cutoff are all kept, and
beyond it the chance halves with each half-life.
"""

from typing import NamedTuple

import numpy as np

from ..support.arrays import Floats, Ints
from ..support.jit import inlined, kernel
from .lanes import lowest_bit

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


@inlined
def boost(sampling: Sampling, reach: float, margin: float) -> float:
    """Return what doubles a constraint's chance for each doubling of its reach over its margin.

    A step changes its residual, and so its loss, that much more than a usual one's.
    """
    doublings = 0
    while 0.0 < 2.0 * margin <= reach and doublings < _MOST_DOUBLINGS:
        margin, doublings = 2.0 * margin, doublings + 1
    return sampling.half_life * doublings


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


@kernel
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
        under = keys < self.cutoff
        keys, indices = keys[under], indices[under]
        self._count = len(keys)
        if self._count > self.capacity:
            self._count, self.cutoff = thin(keys, indices, self._count, self.capacity)
        self._keys, self._indices = [keys[: self._count]], [indices[: self._count]]


@kernel
def inverse_chances(nearness: Floats, cutoff: float, half_life: float) -> Floats:
    """Return how many constraints each kept constraint stands for."""
    counts = np.ones(len(nearness))
    for k in range(len(nearness) if half_life else 0):
        if nearness[k] >= cutoff:
            counts[k] = 2 << int(min((nearness[k] - cutoff) / half_life, 30.0))
    return counts
