"""LMNN and LMML, which push impostors beyond each point's targets."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..problem import Problem
from ..rows import Impostors
from ..rows.distances import difference_root
from ..scan.partners import nearest
from ..support import checks
from ..support.arrays import Floats, Ints
from ..support.errors import DataWarning, warn
from ..support.memory import require_copies
from ..support.psd import rows_per_block
from ..support.workers import Workers
from ..terms import Frobenius, Hinge, Largest, Linear, Term
from .budget import current_budget

# The differences are held once here, and twice more by NumPy's QR.
_COPIES_OF_DIFFERENCES = 3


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


def regulariser_of(kind: str, X: Floats, anchor: Ints, near: Ints) -> Term:
    """Return LMNN's pull on these pairs, or LMML's penalty."""
    if kind != "pull":
        return Frobenius(1.0)
    held = min(len(anchor), rows_per_block(X.shape[1]))
    require_copies(X, _COPIES_OF_DIFFERENCES * held / len(X))
    return Linear._of_differences(difference_root(X, anchor, near))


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
        k = checks.as_count(n_neighbors, "n_neighbors")
        _warn_of_small_classes(classes, labels, k)
        targets = nearest_targets(X, labels, min(k, len(X)))
    rows = Impostors(labels, targets)
    anchor, _, near = rows._target_pairs()
    loss: Term = Hinge(rows, loss_weight)
    if slack == "point":
        loss = Largest(rows, loss_weight, per_anchor=True)
    problem = Problem(X, [regulariser_of(regulariser, X, anchor, near), loss], diagonal=diagonal)
    return problem._described(targets=rows.targets, loss_weight=loss_weight, slack=slack)


def _warn_of_small_classes(classes: np.ndarray, labels: Ints, k: int) -> None:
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


# Short of time, a point looks among about this many classmates, so the search is linear in n.
_CANDIDATES = 128


def nearest_targets(X: Floats, labels: Ints, k: int) -> Ints:
    """Return the (n, k) nearest points of each point's class; -1 where there are too few."""

    def among_all(workers: Workers) -> Ints:
        return nearest(X, labels, k, "within", workers)

    def among_some(workers: Workers) -> Ints:
        parts = np.maximum(np.bincount(labels) // max(_CANDIDATES, 2 * k), 1)
        order = np.lexsort((np.random.default_rng(0).random(len(X)), labels))
        part = (parts.cumsum() - parts)[labels] + order.argsort() % parts[labels]
        return nearest(X, part, k, "within", workers)

    return current_budget().attempt("finding the targets", among_all, among_some)
