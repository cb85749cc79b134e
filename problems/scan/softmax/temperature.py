"""The multiple of a metric at which the softmax loss is least, from one pass over the points."""

import numpy as np

from ...rows import Impostors
from ...support.arrays import Floats
from ...support.workers import Workers
from .kernels import climb_ladder
from .tiles import DistanceTiles, Span, spans

LARGEST_MULTIPLE = 1000.0
_RUNGS = 2.0 ** np.arange(11)


def best_multiple(constraints: Impostors, Z: Floats, workers: Workers) -> float:
    """Return the s from 1 to 1000 with the least loss at s times the distances in Z.

    Z must be centred, with a mean squared distance of 1. The pass gives each point's
    log sum exp(-s rho) and its slope at s = 1, 2, 4, ..., and cubics fill in the rest.
    """
    from scipy.interpolate import CubicHermiteSpline
    from scipy.optimize import brentq
    from scipy.special import log_expit, softmax

    tiles = DistanceTiles(constraints, Z, rough=True)
    crowds, means = np.empty((2, len(Z), len(_RUNGS)))

    def climb(span: Span) -> None:
        climb_ladder(*tiles.tile(span), crowds[slice(*span)], means[slice(*span)])

    for _ in workers.map(climb, spans(*Z.shape)):
        pass
    crowd = CubicHermiteSpline(_RUNGS, crowds, -means, axis=1)
    anchor, slot = np.nonzero(np.arange(tiles.near.shape[1]) < tiles.targets[:, None])
    near, log_shares = tiles.near[anchor, slot], -np.log(tiles.targets[anchor])

    def slope(s: float) -> float:
        """Return the loss's slope over its total weight, which cannot underflow."""
        weights = softmax(log_shares + log_expit(s * near + crowd(s)[anchor]))
        return float(weights @ (near + crowd(s, 1)[anchor]))

    if slope(1.0) >= 0:
        return 1.0
    if slope(LARGEST_MULTIPLE) <= 0:
        return LARGEST_MULTIPLE
    return brentq(slope, 1.0, LARGEST_MULTIPLE, rtol=1e-6)
