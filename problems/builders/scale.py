"""The points' usual distances, which no outlier moves, and the limits that they set on beta."""

import numpy as np

from ..rows import AllPairs
from ..rows.distances import Embedding
from ..scan.levels import percentile
from ..scan.softmax.temperature import LARGEST_MULTIPLE
from ..support.arrays import Bools, Floats
from ..support.errors import DataWarning, warn
from ..support.workers import Workers

TAIL = 0.05  # ITML and metric transfer both publish margins at the 5th and 95th percentiles.
# An outlier is over ten times as far from the middle as the median point, which Gaussian points
# never are, even in one dimension.
_OUTLYING_SQUARE = 100.0


def inliers(Z: Floats) -> Bools:
    """Return which of the (n, p) points are not outliers."""
    offsets = Z - np.median(Z, axis=0)
    squares = np.einsum("if,if->i", offsets, offsets)
    if not squares.any():
        return np.ones(len(Z), bool)
    return squares <= _OUTLYING_SQUARE * np.median(squares[squares > 0])


def mean_distance(Z: Floats) -> float:
    """Return the mean squared distance between the (n, p) points."""
    return 2 * float(Z.var(axis=0).sum()) * len(Z) / max(len(Z) - 1, 1)


def tail_distances(Z: Floats, power: float, workers: Workers) -> tuple[float, float]:
    """Return the 5th and 95th percentiles of rho ** power, over all pairs of the (n, p) points."""
    at, everyone = Embedding.of(Z), AllPairs(np.arange(len(Z)), "all", similar=True, margin=0.0)
    low, high = (percentile(everyone, at, share, power, workers) for share in (TAIL, 1 - TAIL))
    return low, high


class BetaAtLimit(DataWarning):
    """The loss is least at a multiple of the prior that lies outside beta's limits."""


def warn_if_at_limit(multiple: float, examples: str, remedy: str) -> None:
    """Warn if the mean squared distance under beta * prior, `multiple`, is at one of its limits."""
    if multiple <= 1:
        warn(
            f"beta ended at its lower limit: the prior's distances do not agree with the {examples}"
            f", so the metric may give worse neighbours than the prior does. {remedy}",
            BetaAtLimit,
        )
    elif multiple >= LARGEST_MULTIPLE:
        warn(
            f"beta ended at its upper limit: the prior's distances already agree with nearly all "
            f"the {examples}, so there may be little to learn. To choose the scale, pass beta.",
            BetaAtLimit,
        )
