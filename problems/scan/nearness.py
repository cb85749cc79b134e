"""How near constraints are to their kinks, by the same rule whether they are listed or in tiles."""

from typing import NamedTuple

import numpy as np

from ..rows.listed import Listed
from ..rows.pair_ops import cross_distance
from ..support.arrays import Floats, Singles
from ..support.jit import kernel
from .embedding import Embedding
from .lanes import LANES
from .sampling import Sampling, boost


class Measures(NamedTuple):
    """Listed constraints at one metric and level, as (m,) arrays."""

    residuals: Floats  # The excess over the level
    sizes: Floats  # Of the constraint's distances, at its kink
    reaches: Floats  # The size, or more if the constraint has an outlier
    nearness: Floats  # The distance from the kink, over the reach
    standing: Floats  # The key, before the random draw


def measure(constraints: Listed, at: Embedding, level: float, sampling: Sampling) -> Measures:
    """Place listed constraints relative to their kinks at `level`."""
    return Measures(*_measure(constraints, at.Z, at.remoteness, at.floor, level, sampling))


@kernel
def _measure(
    constraints: Listed,
    Z: Floats,
    remoteness: Floats,
    floor: float,
    level: float,
    sampling: Sampling,
) -> Floats:
    out = np.empty((5, len(constraints.anchor)))
    for k in range(len(constraints.anchor)):
        i, near, far = constraints.anchor[k], constraints.near[k], constraints.far[k]
        margin = constraints.offset[k] - level
        kink = margin + (0.0 if near == i else cross_distance(Z, Z, i, near))
        residual = kink - (0.0 if far == i else cross_distance(Z, Z, i, far))
        size = max(-margin if far == i else kink, 0.0) + floor
        reach = max(size, margin * max(remoteness[i], remoteness[far]))
        bonus = boost(sampling, reach, margin) + (sampling.bias if residual > 0.0 else 0.0)
        out[0, k], out[1, k], out[2, k] = residual, size, reach
        out[3, k], out[4, k] = abs(residual) / reach, abs(residual) / reach - bonus
    return out


@kernel
def point_reaches(
    kinks: Floats, remoteness: Floats, floor: float, margin: float, sampling: Sampling, unit: float
) -> tuple[Floats, Floats, Singles]:
    """Return what each point gives the constraints that it is in, from its (n, k) kinks.

    A constraint takes the larger of its anchor's entry for its slot and its partner's last entry,
    among the (n, k + 1) reaches and likewise the boosts. None is wanted beyond the larger of its
    points' radii times one plus the cutoff. Radii are in `unit`s, padded to whole panels.
    """
    n, slots = kinks.shape
    reaches, boosts = np.empty((n, slots + 1)), np.empty((n, slots + 1))
    radii = np.zeros((n + LANES - 1) // LANES * LANES, np.float32)
    for i in range(n):
        radius = 0.0
        for slot in range(slots + 1):
            size = max(kinks[i, slot], 0.0) + floor if slot < slots else 0.0
            reaches[i, slot] = max(size, margin * remoteness[i])
            boosts[i, slot] = boost(sampling, reaches[i, slot], margin)
            radius = max(radius, reaches[i, slot] * (1.0 + boosts[i, slot]))
        radii[i] = min(max(unit * radius, 1e-30), 1e38)
    return reaches, boosts, radii
