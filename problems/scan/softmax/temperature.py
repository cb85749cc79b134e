"""The multiple of a metric at which the softmax loss is least, from one pass over the points."""

import numpy as np

from ...rows import Impostors
from ...support.arrays import Floats
from ...support.workers import Workers
from .kernels import log_sums_by_scale
from .layout import Layout
from .tiles import DistanceTiles, Points, Span, spans

LARGEST_MULTIPLE = 1000.0
_SCALES = 2.0 ** np.arange(11)


def best_multiple(Z: Floats, rows: Impostors, weights: Floats, workers: Workers) -> float:
    """Do as `least_loss_multiple` does, for (n, r) points with classes."""
    layout = Layout.of(rows, weights)
    return least_loss_multiple(layout, *Points.both_sides(layout, Z), workers)


def least_loss_multiple(
    layout: Layout, anchors: Points, candidates: Points, workers: Workers
) -> float:
    """Return the s from 1 to 1000 with the least loss at s times the points' distances.

    The points must be centred, with a mean squared distance of 1. The pass gives each anchor's
    log sum exp(-s rho) and its slope at s = 1, 2, 4, ..., and cubics fill in the rest.
    """
    from scipy.interpolate import CubicHermiteSpline
    from scipy.optimize import brentq
    from scipy.special import log_expit, softmax

    tiles = DistanceTiles(layout, anchors, candidates, rough=True)
    log_sums, means = np.empty((2, len(layout.anchors), len(_SCALES)))

    def scan(span: Span) -> None:
        log_sums_by_scale(tiles.tile(span), log_sums[slice(*span)], means[slice(*span)])

    workers.run(scan, spans(layout, anchors.doubles.shape[1]))
    log_sum = CubicHermiteSpline(_SCALES, log_sums, -means, axis=1)
    near, owners = tiles.near((0, len(log_sums))), layout.owners
    log_weights = np.log(layout.weights)

    def slope(s: float) -> float:
        """Return the loss's slope over its total weight, which cannot underflow."""
        weights = softmax(log_weights + log_expit(s * near + log_sum(s)[owners]))
        return float(weights @ (near + log_sum(s, 1)[owners]))

    if slope(1.0) >= 0:
        return 1.0
    if slope(LARGEST_MULTIPLE) <= 0:
        return LARGEST_MULTIPLE
    return brentq(slope, 1.0, LARGEST_MULTIPLE, rtol=1e-6)
