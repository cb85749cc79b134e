"""Neighbour votes, which score a setting on held-out points and check a fit on its own."""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import mode
from sklearn.neighbors import NearestNeighbors

from marginratio.problems.support.arrays import Bools, Floats, Ints
from marginratio.problems.support.errors import DataWarning, warn

_VOTERS = 5
_MOST_PROBES = 1000  # They show a loss of 2 points, and cost little beside one scan.
_CLEAR_LOSS = 0.02
_STANDARD_ERRORS = 2.0


def embedded(X: Floats, components: Floats) -> Floats:
    """Return the mapped points, shifted so that a large offset costs their distances no digits."""
    return (X - np.median(X, axis=0)) @ components.T


def vote_accuracy(
    components: Floats,
    X: Floats,
    codes: Ints,
    fold: tuple[Ints, Ints],
    voters: int,
    weights: Floats | None = None,
) -> float:
    """Return the accuracy of a neighbour vote on the fold's held-out points; M = 0 scores 0."""
    if not components.any():
        return 0.0
    right = mode(_votes(components, X, codes, fold, voters), axis=1).mode == codes[fold[1]]
    return float(np.average(right, weights=None if weights is None else weights[fold[1]]))


def vote_brier(
    components: Floats, X: Floats, codes: Ints, fold: tuple[Ints, Ints], voters: int
) -> float:
    """Return minus the Brier score of the vote's shares, which is less noisy than its accuracy."""
    if not components.any():
        return -np.inf
    votes = _votes(components, X, codes, fold, voters)
    # The sum of the classes' squared shares is the chance that two votes agree.
    agreement = np.mean(votes[:, :, None] == votes[:, None, :])
    return float(2 * np.mean(votes == codes[fold[1], None]) - agreement - 1)


def _votes(
    components: Floats, X: Floats, codes: Ints, fold: tuple[Ints, Ints], voters: int
) -> Ints:
    """Return the classes of each held-out point's nearest training points."""
    (train, test), Z = fold, embedded(X, components)
    classmates = np.bincount(codes[train], minlength=codes.max() + 1)[codes[test]].max()
    search = NearestNeighbors(n_neighbors=_fair_count(voters, classmates, len(codes[train])))
    return codes[train][search.fit(Z[train]).kneighbors(Z[test], return_distance=False)]


def warn_if_worse(learner: str, X: Floats, y: NDArray, components: Floats) -> None:
    """Warn if the map gives the (n, p) training points clearly worse neighbours than they had."""
    if not components.any():
        return
    codes = np.unique(y, return_inverse=True)[1]
    probes = np.random.default_rng(0).permutation(len(X))[:_MOST_PROBES]
    voters = _fair_count(_VOTERS, np.bincount(codes).max() - 1, len(X) - 1)
    before, after = (
        _outvoted(Z, codes, probes, voters)
        for Z in (X - np.median(X, axis=0), embedded(X, components[components.any(axis=1)]))
    )
    # McNemar's test: only the points whose outcome changed say which metric is better.
    lost, changed = after.sum() - before.sum(), np.count_nonzero(before != after)
    if lost > max(_CLEAR_LOSS * len(probes), _STANDARD_ERRORS * np.sqrt(changed)):
        warn(
            f"{learner} gives the training points worse neighbours than Euclidean distance: a vote "
            f"of the nearest {voters} falls from {1 - before.mean():.1%} to {1 - after.mean():.1%}."
            " That is usual where a class has several clusters, which SoftLMNN leaves apart.",
            DataWarning,
        )


def _outvoted(Z: Floats, codes: Ints, probes: Ints, voters: int) -> Bools:
    """Return whether each probe's nearest other points vote for a wrong class."""
    found = NearestNeighbors(algorithm="brute").fit(Z).kneighbors(Z[probes], voters + 1, False)
    itself_last = np.argsort(found == probes[:, None], axis=1, kind="stable")
    neighbours = np.take_along_axis(found, itself_last[:, :voters], axis=1)
    return mode(codes[neighbours], axis=1).mode != codes[probes]


def _fair_count(voters: int, classmates: int, points: int) -> int:
    """Return the voters, or fewer if no point has enough classmates to win a majority of them."""
    return int(min(voters if 2 * classmates > voters else max(classmates, 1), points))
