"""A sample of a softmax's pairs, and the loss over it, which a solver can call often."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...rows.distances import distances
from ...support.arrays import Floats, Ints
from ...support.jit import flat, inlined, summing_kernel
from .kernels import decay, softplus
from .layout import Layout

_NEGLIGIBLE_SLOPE = 1e-20  # Smaller ones would make slow subnormal products.
# So many anchors are worked on together, which fills vectors and still fits in the cache.
_BATCH, _WIDE_BATCH = 256, 4
# This many candidates share an anchor's loads, and wait for memory together.
_GROUP = 4


class Draws(NamedTuple):
    """A sample as kernels take it. Anchor i owns the pairs from starts[i] to starts[i + 1]."""

    target_starts: Ints
    targets: Ints  # Columns
    weights: Floats
    impostor_starts: Ints
    impostors: Ints  # Columns
    log_counts: Floats  # Of the impostors that each drawn one stands for
    margin: float


class Sample(NamedTuple):
    """Each anchor's targets, and drawn impostors that stand for all."""

    layout: Layout
    draws: Draws

    def pairs(self) -> tuple[Ints, Ints]:
        """Return the rows of X in each pair, in the order that `loss` takes."""
        layout, counts = self.layout, np.diff(self.draws.impostor_starts)
        first = np.concatenate([layout.anchors[layout.owners], layout.anchors.repeat(counts)])
        return first, layout.candidates[np.concatenate([layout.targets, self.draws.impostors])]

    def merged(self) -> tuple[Ints, Ints, Callable[[Floats], tuple[float, Floats]]]:
        """Do as `pairs` and `loss` do, but list two points that drew each other only once."""
        rows, places = self.layout.candidates, np.argsort(self.layout.candidates)
        first, second = (places[each] for each in self.pairs())
        keys = np.minimum(first, second) * len(rows) + np.maximum(first, second)
        distinct, copies = np.unique(keys, return_inverse=True)

        def loss(lengths: Floats) -> tuple[float, Floats]:
            value, slopes = self.loss(lengths[copies])
            return value, np.bincount(copies, slopes).astype(np.float64, copy=False)

        return rows[distinct // len(rows)], rows[distinct % len(rows)], loss

    def loss(self, lengths: Floats) -> tuple[float, Floats]:
        """Return the loss at the pairs' squared distances, and its slopes."""
        slopes = np.array(lengths, np.float64)
        return _pair_loss(self.draws, slopes, np.empty(_BATCH)), slopes

    def rivals(self, Z: Floats) -> Floats:
        """Return the (d, d) sum of the covariances of each anchor's candidates, by their odds."""
        first, second = self.pairs()
        odds = -self.loss(distances(Z, first, second))[1]
        odds[: len(self.layout.weights)] += self.layout.weights
        by_anchor = csr_array((odds.astype(Z.dtype), (first, second)), (len(Z), len(Z)))
        by_anchor = by_anchor[self.layout.anchors]
        means = by_anchor @ Z / np.sqrt(by_anchor.sum(axis=1))[:, None]
        spread = Z[self.layout.candidates]
        spread *= np.sqrt(np.abs(by_anchor.sum(axis=0)))[self.layout.candidates, None]
        return spread.T @ spread - means.T @ means


@inlined
def _run(starts: Ints, first: int, i: int) -> range:
    """Return the places of anchor i's pairs in a batch. Unsigned ones need no test for wrapping."""
    return range(np.uint64(starts[i] - starts[first]), np.uint64(starts[i + 1] - starts[first]))


@inlined
def _batch_loss(
    draws: Draws, first: int, last: int, near: Floats, far: Floats, sums: Floats
) -> float:
    """Return some anchors' loss, and replace their targets' and impostors' distances by slopes.

    An anchor has few pairs, so the costly functions run in loops over those of all.
    """
    targets, impostors = draws.target_starts, draws.impostor_starts
    weights, log_counts = draws.weights[targets[first] :], draws.log_counts[impostors[first] :]
    for i in range(first, last):
        least = np.inf
        for k in _run(impostors, first, i):
            far[k] -= log_counts[k]
            least = min(least, far[k])
        for k in _run(impostors, first, i):
            far[k] -= least
        sums[i - first] = least
    for k in range(len(far)):
        far[k] = decay(far[k])
    for i in range(first, last):
        mass = 0.0
        for k in _run(impostors, first, i):
            mass += far[k]
        shift, sums[i - first] = draws.margin + math.log(mass) - sums[i - first], mass
        for k in _run(targets, first, i):
            near[k] += shift
    total = 0.0
    for k in range(len(near)):
        loss, slope = softplus(near[k])
        total, near[k] = total + weights[k] * loss, weights[k] * slope
    for i in range(first, last):
        pull = 0.0
        for k in _run(targets, first, i):
            pull += near[k]
        scale = -pull / sums[i - first]
        for k in _run(impostors, first, i):
            far[k] *= scale
    return total


@flat
@summing_kernel
def _pair_loss(draws: Draws, values: Floats, sums: Floats) -> float:
    near, far, total = draws.target_starts, draws.impostor_starts, 0.0
    for first in range(0, len(near) - 1, _BATCH):
        last = min(first + _BATCH, len(near) - 1)
        others = values[near[-1] + far[first] : near[-1] + far[last]]
        total += _batch_loss(draws, first, last, values[near[first] : near[last]], others, sums)
    return total


@summing_kernel
def anchor_loss(
    draws: Draws, top: int, anchors: Floats, candidates: Floats, lengths: Floats, gradient: Floats
) -> float:
    """Return the loss of the anchors from `top` on, and fill in its gradient in them.

    One pass does both, so that an anchor's candidates are still in the cache for its gradient.
    """
    near, far, bottom = draws.target_starts, draws.impostor_starts, top + len(anchors)
    own, others = np.empty(near[bottom] - near[top]), np.empty(far[bottom] - far[top])
    total, sums = 0.0, np.empty(_WIDE_BATCH)
    gradient[:] = 0
    for first in range(top, bottom, _WIDE_BATCH):
        last = min(first + _WIDE_BATCH, bottom)
        for i in range(first, last):
            anchor = anchors[i - top]
            for k in range(near[i], near[i + 1]):
                own[k - near[first]] = _distance(anchor, candidates, lengths, draws.targets[k])
            drawn = draws.impostors[far[i] : far[i + 1]]
            _distances(anchor, candidates, lengths, drawn, others[far[i] - far[first] :])
        to_targets, to_impostors = own[: near[last] - near[first]], others[: far[last] - far[first]]
        total += _batch_loss(draws, first, last, to_targets, to_impostors, sums)
        for i in range(first, last):
            row, targets = gradient[i - top], draws.targets[near[i] : near[i + 1]]
            drawn = draws.impostors[far[i] : far[i + 1]]
            _add_slopes(row, candidates, targets, own[near[i] - near[first] :])
            _add_slopes(row, candidates, drawn, others[far[i] - far[first] :])
    return total


@inlined
def _distance(anchor: Floats, candidates: Floats, lengths: Floats, column: int) -> float:
    """Return a squared distance less the anchor's squared length, which cancels in the loss."""
    product = anchor.dtype.type(0)
    for f in range(len(anchor)):
        product += anchor[f] * candidates[column, f]
    return lengths[column] - 2 * product


@inlined
def _distances(
    anchor: Floats, candidates: Floats, lengths: Floats, columns: Ints, out: Floats
) -> None:
    """Do as `_distance` does for many. The last group repeats a column to fill its places."""
    end = len(columns) - 1
    for k in range(0, len(columns), _GROUP):
        k1, k2, k3 = min(k + 1, end), min(k + 2, end), min(k + 3, end)
        c0, c1, c2, c3 = columns[k], columns[k1], columns[k2], columns[k3]
        p0 = p1 = p2 = p3 = anchor.dtype.type(0)
        for f in range(len(anchor)):
            p0, p1 = p0 + anchor[f] * candidates[c0, f], p1 + anchor[f] * candidates[c1, f]
            p2, p3 = p2 + anchor[f] * candidates[c2, f], p3 + anchor[f] * candidates[c3, f]
        out[k], out[k1] = lengths[c0] - 2 * p0, lengths[c1] - 2 * p1
        out[k2], out[k3] = lengths[c2] - 2 * p2, lengths[c3] - 2 * p3


@inlined
def _add_slopes(gradient: Floats, candidates: Floats, columns: Ints, slopes: Floats) -> None:
    """Add the gradient, in their anchor, of the distances times their slopes."""
    real, end = gradient.dtype.type, len(columns) - 1
    for k in range(0, len(columns), _GROUP):
        c0, c1 = columns[k], columns[min(k + 1, end)]
        c2, c3 = columns[min(k + 2, end)], columns[min(k + 3, end)]
        w0, w1 = real(_weight(slopes, k, end)), real(_weight(slopes, k + 1, end))
        w2, w3 = real(_weight(slopes, k + 2, end)), real(_weight(slopes, k + 3, end))
        for f in range(len(gradient)):
            gradient[f] += (w0 * candidates[c0, f] + w1 * candidates[c1, f]) + (
                w2 * candidates[c2, f] + w3 * candidates[c3, f]
            )


@inlined
def _weight(slopes: Floats, k: int, end: int) -> float:
    return -2 * slopes[k] if k <= end and abs(slopes[k]) > _NEGLIGIBLE_SLOPE else 0.0


# An anchor that lies far from all other points gets every one of its impostors, as no sample stands
# for them. At this squared distance, a step of one part in as many changes a weight e-fold.
_REMOTE = 30.0
# Only an anchor with this many times the median squared length can be remote.
_OUTLYING = 20.0


def with_remote_anchors_whole(sample: Sample, Z: Floats) -> Sample:
    """Return the sample of the (n, r) mapped points, at most doubled by the remotest anchors."""
    layout, draws = sample
    lengths = np.einsum("if,if->i", Z, Z)[layout.anchors]
    middle = np.quantile(lengths, 0.5, method="lower")  # A mean of two could overflow.
    remote = np.flatnonzero((lengths > _REMOTE) & (lengths / _OUTLYING > middle))
    if not len(remote):
        return sample
    nearest = layout.candidates[layout.targets[layout.starts[remote]]]
    apart = distances(Z, layout.anchors[remote], nearest)
    most = min(len(draws.impostors) // len(layout.candidates), np.count_nonzero(apart > _REMOTE))
    if not most:
        return sample
    impostors, log_counts = (
        np.split(each, draws.impostor_starts[1:-1]) for each in (draws.impostors, draws.log_counts)
    )
    for a in remote[np.argsort(-apart)[:most]]:
        kept = np.ones(len(layout.candidates), bool)
        kept[layout.class_start[a] : layout.class_stop[a]] = False
        kept[layout.targets[layout.starts[a] : layout.starts[a + 1]]] = False
        impostors[a], log_counts[a] = np.flatnonzero(kept), np.zeros(np.count_nonzero(kept))
    return Sample(
        layout,
        draws._replace(
            impostor_starts=np.cumsum([0, *map(len, impostors)]),
            impostors=np.concatenate(impostors),
            log_counts=np.concatenate(log_counts),
        ),
    )
