"""The margin-ratio, LMNN and LMML problems, and their forms for given comparisons."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..problem import Problem
from ..rows import AllPairs, Impostors, Pairs, Triplets, as_similar
from ..scan.partners import Relation, nearest
from ..support import checks
from ..support.arrays import Floats, Ints
from ..support.errors import DataWarning, warn
from ..terms import Frobenius, Hinge, Largest, Linear, PointSlack, Term


def margin_ratio(
    X: ArrayLike,
    y: ArrayLike,
    *,
    dispersion: Literal["diameter", "intra"] = "diameter",
    c: float | None = None,
    tail: float = 0.0,
    slack: Literal["pair", "point"] = "pair",
    diagonal: bool = False,
) -> Problem:
    """Minimise c * dispersion + the sum of max(2 - rho, 0) over the between-class pairs.

    These are (2.11) and (2.13) of Dong (2018), for any number of classes.

    Parameters
    ----------
    X : array_like, shape (n, p)
    y : array_like, shape (n,)
        Class labels.
    dispersion : {"diameter", "intra"}, default "diameter"
        The largest rho over all pairs, or over the same-class pairs.
    c : float, optional
        The weight of the dispersion. The default is n / 2.
    tail : float in [0, 1], default 0
        Replace the largest rho by the mean of this share of the largest.
    slack : {"pair", "point"}, default "pair"
        One slack per pair, or one per point (at most 3,000 points).
    diagonal : bool, default False
        Learn one weight per feature.

    Returns
    -------
    Problem
    """
    checks.check_choice(dispersion, "dispersion", ("diameter", "intra"))
    checks.check_choice(slack, "slack", ("pair", "point"))
    X = checks.as_features(X)
    labels = checks.as_labels(y, len(X))[1]
    c = len(X) / 2 if c is None else checks.as_number(c, "c", positive=True)
    relation: Relation = "all" if dispersion == "diameter" else "within"
    spread = Largest(AllPairs(labels, relation, similar=True, margin=0.0), c, tail)
    between = AllPairs(labels, "between", similar=False, margin=2.0)
    loss = Hinge(between) if slack == "pair" else PointSlack(labels)
    problem = Problem(X, [spread, loss], diagonal=diagonal)
    return problem._described(dispersion=dispersion, c=c, tail=spread.tail, slack=slack)


def lmnn(
    X: ArrayLike,
    y: ArrayLike,
    *,
    n_neighbors: int = 3,
    targets: ArrayLike | None = None,
    loss_weight: float = 1.0,
    slack: Literal["triplet", "point"] = "triplet",
    diagonal: bool = False,
) -> Problem:
    """Minimise the sum of rho(point, target) + loss_weight * the impostors' hinge loss.

    Parameters
    ----------
    X : array_like, shape (n, p)
    y : array_like, shape (n,)
        Class labels.
    n_neighbors : int, default 3
        Each point's targets are this many nearest points of its class, ties to the lower index.
    targets : array_like of int with shape (n, k), optional
        The caller's own targets, in place of the nearest; -1 marks a missing one.
    loss_weight : float, default 1
    slack : {"triplet", "point"}, default "triplet"
        Add up every triplet's hinge, or only the largest of each point.
    diagonal : bool, default False
        Learn one weight per feature.

    Returns
    -------
    Problem
    """
    return _large_margin(X, y, "pull", n_neighbors, targets, loss_weight, slack, diagonal)


def lmml(
    X: ArrayLike,
    y: ArrayLike,
    *,
    n_neighbors: int = 3,
    targets: ArrayLike | None = None,
    loss_weight: float = 1.0,
    slack: Literal["triplet", "point"] = "triplet",
    diagonal: bool = False,
) -> Problem:
    """Minimise |M|_F^2 + loss_weight * the impostors' hinge loss.

    Parameters
    ----------
    X : array_like, shape (n, p)
        Its units matter: multiplying X by s divides the penalty's weight by s^4.
    y, n_neighbors, targets, loss_weight, slack, diagonal
        As for `lmnn`.

    Returns
    -------
    Problem
    """
    return _large_margin(X, y, "frobenius", n_neighbors, targets, loss_weight, slack, diagonal)


def from_pairs(
    X: ArrayLike,
    pairs: ArrayLike,
    similar: ArrayLike,
    *,
    margins: tuple[float, float],
    lam: float,
    prior: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    diagonal: bool = False,
) -> Problem:
    """Minimise the pairs' weighted mean hinge loss + lam * |M - prior|_F^2.

    Parameters
    ----------
    X : array_like, shape (n, p)
    pairs : array_like of int, shape (m, 2)
        Rows of X.
    similar : array_like, shape (m,)
        Boolean, 0/1 or -1/+1.
    margins : (float, float)
        Similar pairs should have rho under the first, and dissimilar pairs over the second.
    lam : float
    prior : array_like of shape (p, p), optional
        The default is the identity.
    weights : array_like of shape (m,), optional
    diagonal : bool, default False

    Returns
    -------
    Problem
    """
    X, pairs = checks.as_features(X), checks.as_indices(pairs, "pairs", 2)
    similar, margins = as_similar(similar, len(pairs)), as_margins(margins)
    lam = checks.as_number(lam, "lam", positive=True)
    shares = checks.as_weights(1.0 if weights is None else weights, "weights", len(pairs))
    shares = np.broadcast_to(shares, len(pairs))
    if not shares.any():
        raise ValueError("The weights are all 0, so they have no weighted mean.")
    rows = Pairs(pairs, similar=similar, margin=np.where(similar, *margins))
    penalty = Frobenius(lam, np.eye(X.shape[1]) if prior is None else prior)
    problem = Problem(X, [penalty, Hinge(rows, shares / shares.sum())], diagonal=diagonal)
    return problem._described(margins=margins, lam=lam, prior=penalty.prior)


def from_triplets(
    X: ArrayLike,
    triplets: ArrayLike,
    *,
    loss_weight: float = 1.0,
    regularizer: Literal["frobenius", "pull"] = "frobenius",
    weights: ArrayLike | None = None,
    diagonal: bool = False,
) -> Problem:
    """Minimise a regulariser + loss_weight * the triplets' weighted hinge loss.

    Parameters
    ----------
    X : array_like, shape (n, p)
    triplets : array_like of int, shape (m, 3)
        Rows of X as (anchor, near, far), with loss max(1 + rho(near) - rho(far), 0).
    loss_weight : float, default 1
    regularizer : {"frobenius", "pull"}, default "frobenius"
        |M|_F^2 as in LMML, or the sum of rho over the distinct (anchor, near) as in LMNN.
    weights : array_like of shape (m,), optional
    diagonal : bool, default False

    Returns
    -------
    Problem
    """
    checks.check_choice(regularizer, "regularizer", ("frobenius", "pull"))
    X, triplets = checks.as_features(X), checks.as_indices(triplets, "triplets", 3)
    checks.check_range(triplets, "triplets", len(X))
    loss_weight = checks.as_number(loss_weight, "loss_weight", positive=True)
    shares = checks.as_weights(1.0 if weights is None else weights, "weights", len(triplets))
    anchor, near = np.divmod(np.unique(triplets[:, 0] * len(X) + triplets[:, 1]), len(X))
    loss = Hinge(Triplets(triplets), loss_weight * shares)
    problem = Problem(X, [_regulariser(regularizer, X, anchor, near), loss], diagonal=diagonal)
    return problem._described(loss_weight=loss_weight, regularizer=regularizer)


def as_margins(margins: ArrayLike) -> tuple[float, float]:
    """Return the squared-distance margins for similar and dissimilar pairs."""
    if np.shape(margins) != (2,):
        raise ValueError(f"margins must be two numbers, (similar, dissimilar), not {margins!r}.")
    similar, dissimilar = checks.as_weights(margins, "margins", 2)
    return float(similar), float(dissimilar)


def _regulariser(kind: str, X: Floats, anchor: Ints, near: Ints) -> Term:
    return Linear._of_differences(X[anchor] - X[near]) if kind == "pull" else Frobenius(1.0)


def _large_margin(
    X: ArrayLike,
    y: ArrayLike,
    regulariser: str,
    n_neighbors: int,
    targets: ArrayLike | None,
    loss_weight: float,
    slack: str,
    diagonal: bool,
) -> Problem:
    checks.check_choice(slack, "slack", ("triplet", "point"))
    loss_weight = checks.as_number(loss_weight, "loss_weight", positive=True)
    X = checks.as_features(X)
    classes, labels = checks.as_labels(y, len(X))
    if targets is None:
        targets = _nearest_targets(X, classes, labels, checks.as_count(n_neighbors, "n_neighbors"))
    rows = Impostors(labels, targets)
    anchor, _, near = rows._target_pairs()
    loss: Term = Hinge(rows, loss_weight)
    if slack == "point":
        loss = Largest(rows, loss_weight, per_anchor=True)
    problem = Problem(X, [_regulariser(regulariser, X, anchor, near), loss], diagonal=diagonal)
    return problem._described(targets=rows.targets, loss_weight=loss_weight, slack=slack)


def _nearest_targets(X: Floats, classes: np.ndarray, labels: Ints, k: int) -> Ints:
    sizes = np.bincount(labels)
    if len(small := np.flatnonzero(sizes <= k)):
        names = classes[small].tolist()
        named = [f"{name!r} has {size}" for name, size in zip(names, sizes[small], strict=True)]
        more = f" and {len(named) - 10} more" if len(named) > 10 else ""
        warn(
            f"Some classes have too few rows for n_neighbors={k}, and keep the targets that they "
            f"have: class {', '.join(named[:10])}{more}.",
            DataWarning,
        )
    return nearest(X, labels, min(k, len(X)), "within")
