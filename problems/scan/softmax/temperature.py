"""The multiple of a metric at which the softmax loss is least.

A pass over the points gives each anchor's log sum exp(-s rho) and its slope at s = 1, 2, 4, ...
times its own scale, and cubics fill in the rest. The points must be centred, with a mean squared
distance of 1.
"""

import numpy as np

from ...rows import Impostors
from ...support.arrays import Floats
from ...support.workers import Workers
from .kernels import log_sums_by_scale
from .layout import Layout
from .tiles import DistanceTiles, Indexed, Points, SkippingTiles, Span, may_skip

LARGEST_MULTIPLE = 1000.0
# This many doublings lead from 1 to past the largest multiple.
_DOUBLINGS = 10
_DOUBLINGS_PER_PASS = 2
_DEPTH = 16.0  # Impostors this much farther than the targets do not move the best multiple.
# The search may spend this many multiplications, or this many cells a point if that is more.
_WORK, _CELLS_PER_POINT = 2e10, 4000
# A cell costs this many multiplications beside those of its distance.
_WORK_PER_CELL = 30


def best_multiple(Z: Floats, rows: Impostors, weights: Floats, workers: Workers) -> float:
    """Return the s from 1 to 1000 with the least loss at s times the distances of (n, r) points.

    The work is linear in n. The larger s is, the more a pass can skip, so passes go down from
    the top. If they reach the limit on their work first, a sample of the anchors decides.
    """
    layout = Layout.of(rows, weights)
    allowed = max(_WORK / (Z.shape[1] + _WORK_PER_CELL), _CELLS_PER_POINT * len(Z))
    dense = len(layout.anchors) * len(Z)
    importance, highest = np.ones(len(layout.anchors)), LARGEST_MULTIPLE
    if dense > allowed and may_skip(layout, Z):
        spent = 0.0
        for power in range(_DOUBLINGS - _DOUBLINGS_PER_PASS, -1, -_DOUBLINGS_PER_PASS):
            scale = 2.0**power
            indexed = Indexed(layout, Z, np.sqrt(scale) * np.eye(Z.shape[1]), workers)
            tiles = SkippingTiles(indexed, _DEPTH, rough=True)
            if (spent := spent + tiles.cost()) > 2 * allowed:
                break
            curves = _Curves(tiles, _DOUBLINGS_PER_PASS, workers)
            if (found := scale * curves.least(highest / scale)) > scale or scale == 1:
                return found
            layout, importance, highest = tiles.layout, curves.importance(), scale
    layout = _sampled(layout, importance, allowed / len(Z))
    return min(least_loss_multiple(layout, *Points.both_sides(layout, Z), workers), highest)


def least_loss_multiple(
    layout: Layout, anchors: Points, candidates: Points, workers: Workers
) -> float:
    """Return the s from 1 to 1000 with the least loss, from one pass over every pair."""
    tiles = DistanceTiles(layout, anchors, candidates, rough=True)
    return _Curves(tiles, _DOUBLINGS, workers).least(LARGEST_MULTIPLE)


def least_loss(Z: Floats, rows: Impostors, weights: Floats, workers: Workers) -> float:
    """Return the loss at the best multiple of the distances, from one pass over every pair."""
    layout = Layout.of(rows, weights)
    tiles = DistanceTiles(layout, *Points.both_sides(layout, Z), rough=True)
    curves = _Curves(tiles, _DOUBLINGS, workers)
    return curves.loss(curves.least(LARGEST_MULTIPLE))


def _sampled(layout: Layout, importance: Floats, count: float) -> Layout:
    """Keep about `count` anchors, by their importance, with weights that stand for all."""
    if len(importance) <= count:
        return layout
    shares = importance * layout.totals(layout.weights)
    chances = np.minimum(count * shares / shares.sum(), 1.0)
    drawn = np.random.default_rng(0).random(len(chances)) < chances
    return layout.reweighted(np.divide(1, chances, out=np.zeros(len(chances)), where=drawn))


class _Curves:
    """Each anchor's loss, as a function of the multiple s of the tiles' distances."""

    def __init__(self, tiles: DistanceTiles, doublings: int, workers: Workers):
        from scipy.interpolate import CubicHermiteSpline

        self._layout, count = tiles.layout, len(tiles.layout.anchors)
        log_sums, means = np.empty((2, count, doublings + 1))

        def scan(span: Span) -> None:
            tile, part = tiles.block(span).tile, slice(*span)
            log_sums_by_scale(tile, log_sums[part], means[part], np.empty_like(tile.cells[0]))

        workers.run(scan, tiles.spans)
        multiples = 2.0 ** np.arange(doublings + 1)
        self._log_sum = CubicHermiteSpline(multiples, log_sums, -means, axis=1)
        self._near, self._owners = tiles.near((0, count)), self._layout.owners

    def least(self, highest: float) -> float:
        """Return the s from 1 to `highest` with the least total loss."""
        from scipy.optimize import brentq
        from scipy.special import softmax

        def slope(s: float) -> float:
            """Return the loss's slope over its total weight, which cannot underflow."""
            log_sizes, rates = self._slopes(s)
            return float(softmax(log_sizes + np.log(self._layout.weights)) @ rates)

        if slope(1.0) >= 0:
            return 1.0
        return highest if slope(highest) <= 0 else brentq(slope, 1.0, highest, rtol=1e-6)

    def loss(self, s: float) -> float:
        """Return the total loss at s."""
        logits = s * self._near + self._log_sum(s)[self._owners]
        return float(self._layout.weights @ np.logaddexp(0, logits))

    def importance(self) -> Floats:
        """Return how much each anchor is likely to count at s under 1, for a unit of its weight.

        A few anchors, whose impostors are much nearer than their targets, can decide the sum.
        """
        log_sizes, rates = self._slopes(1.0)
        sizes = np.maximum.reduceat(np.exp(log_sizes) * np.abs(rates), self._layout.starts[:-1])
        return sizes + (sizes.mean() or 1.0)

    def _slopes(self, s: float) -> tuple[Floats, Floats]:
        """Return two factors of each target's slope in s: the log of one, and the other."""
        from scipy.special import log_expit

        log_sums, rates = (self._log_sum(s, order)[self._owners] for order in (0, 1))
        return log_expit(s * self._near + log_sums), self._near + rates
