"""How distances to prototypes become class scores and a loss, in MLIE and in smooth MLIE.

Throughout, `distances` holds the (n, k) squared distances from mapped rows to prototypes, and
`owners` the class of each prototype, in rising order. A loss returns its mean over the rows,
and writes its slope in each distance into `slopes`, which starts at zero.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from marginratio.problems.support.arrays import Floats, Ints
from marginratio.problems.support.jit import kernel


class Rule(NamedTuple):
    """All that tells the two models apart."""

    scores: Callable[[Floats, Ints], Floats]
    loss: Callable[[Floats, Ints, Ints, Floats], float]
    published_row_norm: float


@kernel
def _nearest_scores(distances: Floats, owners: Ints) -> Floats:
    scores = np.full((len(distances), owners[-1] + 1), -np.inf)
    for i in range(len(distances)):
        for k, owner in enumerate(owners):
            scores[i, owner] = max(scores[i, owner], -distances[i, k])
    return scores


@kernel
def _hinge_loss(distances: Floats, owners: Ints, codes: Ints, slopes: Floats) -> float:
    """The hinge on how much nearer a row's own class is than its nearest rival."""
    n, total = len(codes), 0.0
    for i in range(n):
        own = rival = -1
        for k, owner in enumerate(owners):
            if owner == codes[i]:
                if own < 0 or distances[i, k] < distances[i, own]:
                    own = k
            elif rival < 0 or distances[i, k] < distances[i, rival]:
                rival = k
        margin = distances[i, rival] - distances[i, own]
        if margin < 1.0:
            total += 1.0 - margin
            slopes[i, own], slopes[i, rival] = 1.0 / n, -1.0 / n
    return total / n


@kernel
def _log_kernel_scores(distances: Floats, owners: Ints) -> Floats:
    """The logarithm of each class's kernel sum, as the sums underflow far from the prototypes."""
    scores = np.full((len(distances), owners[-1] + 1), -np.inf)
    for i in range(len(distances)):
        for k, owner in enumerate(owners):
            first = k == 0 or owner != owners[k - 1]
            term = -distances[i, k]
            scores[i, owner] = term if first else np.logaddexp(scores[i, owner], term)
    return scores


@kernel
def _smooth_loss(distances: Floats, owners: Ints, codes: Ints, slopes: Floats) -> float:
    """A rounded hinge on the lead of a row's own kernel sum, averaged over the rival classes."""
    n_classes = owners[-1] + 1
    weight = 1.0 / (len(codes) * (n_classes - 1))
    kernels, sums, sum_slopes = np.empty(len(owners)), np.empty(n_classes), np.empty(n_classes)
    total = 0.0
    for i, own in enumerate(codes):
        sums[:] = 0.0
        for k, owner in enumerate(owners):
            kernels[k] = np.exp(-distances[i, k])
            sums[owner] += kernels[k]
        sum_slopes[own] = 0.0
        for rival in range(n_classes):
            if rival != own:
                lead = sums[own] - sums[rival]
                steepness = min(max(1.0 - lead / 2, 0.0), 1.0)
                total += steepness**2 + max(-lead, 0.0)
                sum_slopes[rival] = steepness
                sum_slopes[own] -= steepness
        for k, owner in enumerate(owners):
            slopes[i, k] = -weight * sum_slopes[owner] * kernels[k]
    return weight * total


NEAREST = Rule(_nearest_scores, _hinge_loss, published_row_norm=1.0)
SMOOTH = Rule(_log_kernel_scores, _smooth_loss, published_row_norm=20.0)
