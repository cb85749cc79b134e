"""Diagnostics of a metric: its margin ratios, and the bounds of metric transfer."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .objective import centre
from .problem import Problem
from .scan.partners import PartnerSearch, Relation
from .support import checks
from .support.arrays import Floats, Ints
from .support.psd import scaled_factor
from .support.workers import Workers
from .terms import Hinge


@dataclass(frozen=True)
class Diagnostics:
    """How well a metric separates classes.

    Attributes
    ----------
    margin : float
        The smallest distance between two classes.
    diameter : float
        The largest distance.
    class_diameters : dict
        The largest distance within each class, by its label.
    diameter_ratio, intra_ratio : float
        The margin over the diameter, and over the sum of the class diameters; 0/0 is 0.
    """

    margin: float
    diameter: float
    class_diameters: dict[Any, float]
    diameter_ratio: float
    intra_ratio: float


def diagnostics(
    X: ArrayLike,
    y: ArrayLike,
    metric: ArrayLike | None = None,
    *,
    subset: ArrayLike | None = None,
    squared: bool = False,
) -> Diagnostics:
    """Measure the margin, the diameters and both margin ratios of any metric.

    Parameters
    ----------
    X : array_like, shape (n, p)
    y : array_like, shape (n,)
    metric : array_like of shape (p, p), optional
        The default is the identity.
    subset : array_like, optional
        Point numbers or a boolean mask. On a subset, the ratios are the local ones.
    squared : bool, default False
        Measure in rho, as the problems do, and not in its root, which obeys the triangle
        inequality that Dong's propositions need.

    Returns
    -------
    Diagnostics
    """
    X = checks.as_features(X)
    classes, labels = checks.as_labels(y, len(X))
    if subset is not None:
        chosen = _chosen_rows(subset, len(X))
        X, (classes, labels) = X[chosen], checks.as_labels(classes[labels[chosen]])
    Z = centre(X)
    if metric is not None:
        Z = Z @ scaled_factor(checks.as_psd(metric, "metric", X.shape[1]))
    power = 1.0 if squared else 0.5
    margin = float(_extremes(Z, labels, "between").min()) ** power
    diameter = float(_extremes(Z, labels, "all").max()) ** power
    within = np.zeros(len(classes))
    np.maximum.at(within, labels, _extremes(Z, labels, "within"))
    within **= power
    return Diagnostics(
        margin,
        diameter,
        dict(zip(classes.tolist(), within.tolist(), strict=True)),
        _ratio(margin, diameter),
        _ratio(margin, float(within.sum())),
    )


@dataclass(frozen=True)
class TransferBounds:
    """The bounds of Perrot and Habrard (2015) on the optimum M* of a transfer problem.

    Attributes
    ----------
    source_loss, loss : float
        The training loss of beta * prior, which that of M* never exceeds, and of the metric.
    distance, norm : float
        Bounds on |M* - beta * prior|_F and on |M*|_F. They need no assumption.
    stability : float
        Replacing one point changes the loss of M* on any pair by at most this.
    expected_excess : float
        On average, the loss of M* on a fresh pair exceeds the source's by at most this.
    generalization : float
        With probability 1 - delta, the expected loss of M* on a fresh pair is at most this.
    assumptions : str
        What the last three need.
    """

    source_loss: float
    loss: float
    distance: float
    norm: float
    stability: float
    expected_excess: float
    generalization: float
    assumptions: str = (
        "Rows are i.i.d.; no squared Euclidean distance in their support exceeds k; and beta, "
        "the prior, lam and the margins do not depend on the sample. Either rule, a fitted beta "
        "or a k taken from the sample breaks this, and leaves a diagnostic but no guarantee."
    )


def transfer_bounds(
    problem: Problem, metric: ArrayLike, *, delta: float = 0.05, k: float | None = None
) -> TransferBounds:
    """Evaluate the stability and generalisation bounds of a problem built by `transfer`.

    Parameters
    ----------
    problem : Problem
    metric : array_like, shape (p, p)
        The problem's solution.
    delta : float in (0, 1], default 0.05
    k : float, optional
        The largest squared Euclidean distance of the support. The default is the sample's.

    Returns
    -------
    TransferBounds
    """
    if "beta" not in problem.parameters:
        raise ValueError("These bounds are for a problem built by transfer.")
    delta = checks.as_number(delta, "delta", positive=True, most=1)
    n, lam = len(problem.X), problem.parameters["lam"]
    if k is None:
        k = float(_extremes(centre(problem.X), np.zeros(n, np.int64), "all").max())
    k = checks.as_number(k, "k")
    source = problem.parameters["beta"] * problem.parameters["prior"]
    loss = Problem(problem.X, [term for term in problem.terms if isinstance(term, Hinge)]).objective
    source_loss, final_loss = loss(source), loss(metric)
    distance = math.sqrt(source_loss / lam)
    norm = distance + float(np.linalg.norm(source))
    stability = 4 * k**2 / lam
    spread = 2 * stability + 4 * max(problem.parameters["margins"]) + 4 * k * norm
    excess = 2 * stability / n
    risk = final_loss + excess + spread * math.sqrt(math.log(2 / delta) / (2 * n))
    return TransferBounds(source_loss, final_loss, distance, norm, stability / n, excess, risk)


def _extremes(Z: Floats, labels: Ints, relation: Relation) -> Floats:
    """Return each point's least squared distance to other classes, or else its greatest."""
    search = PartnerSearch(Z, labels, relation, farthest=relation != "between")
    return search.find(np.arange(len(Z)), 1, Workers())[1][:, 0]


def _chosen_rows(subset: ArrayLike, n: int) -> Ints:
    subset = np.asarray(subset)
    if subset.dtype == bool:
        if subset.shape != (n,):
            raise ValueError(f"A mask for subset must have shape ({n},), not {subset.shape}.")
        subset = np.flatnonzero(subset)
    chosen = checks.as_indices(subset.reshape(-1, 1), "subset", 1)[:, 0]
    checks.check_range(chosen, "subset", n)
    return chosen


def _ratio(margin: float, size: float) -> float:
    return margin / size if size else math.inf if margin else 0.0
