"""Metric transfer: a pair loss, regularised towards a reweighted source metric."""

import math
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..objective import centre
from ..problem import Problem, objective_of
from ..rows import AllPairs
from ..scan.embedding import Embedding
from ..support import checks
from ..support.arrays import Floats, Ints
from ..support.memory import require_copies
from ..support.psd import multiple_of, scaled_factor, scaled_identity
from ..support.workers import Workers
from ..terms import Frobenius, Hinge, Term
from .budget import current_budget, sample_of
from .comparisons import as_margins
from .scale import inliers, mean_distance, tail_distances
from .source_weight import exact_beta

_DEFAULT_PENALTY_SHARE = 0.01
_COPIES_OF_X = 10  # The source metric's points, and a scan of them


def transfer(
    X: ArrayLike,
    y: ArrayLike,
    *,
    prior: ArrayLike | None = None,
    rule: Literal["default", "published"] = "default",
    beta: float | None = None,
    lam: float | None = None,
    margins: tuple[float, float] | None = None,
    diagonal: bool = False,
) -> Problem:
    """Minimise the mean hinge loss of all pairs + lam * |M - beta * prior|_F^2.

    This is the problem of Perrot and Habrard (2015).

    Parameters
    ----------
    X : array_like, shape (n, p)
    y : array_like, shape (n,)
        Class labels.
    prior : array_like of shape (p, p), optional
        The source metric. The default is the identity.
    rule : {"default", "published"}, default "default"
        How `margins` and `lam` are set when they are None. The default rule takes the 5th
        and 95th percentiles of the prior's squared distances, and 0.01 times their mean, without
        outliers, over |prior|_F^2. The published rule takes percentiles of the unsquared
        distances, and the prior's loss over |prior|_F^2.
    beta : float, optional
        The default is the exact minimiser of the generalisation bound.
    lam : float, optional
    margins : (float, float), optional
        Same-class pairs should have rho under the first, and other pairs over the second.
    diagonal : bool, default False
        Learn one weight per feature.

    Returns
    -------
    Problem
    """
    checks.check_choice(rule, "rule", ("default", "published"))
    X = checks.as_features(X)
    labels = checks.as_labels(y, len(X))[1]
    prior = checks.as_psd(
        scaled_identity(X.shape[1]) if prior is None else prior, "prior", X.shape[1]
    )
    prior_norm = math.sqrt(np.einsum("fg,fg->", prior, prior))
    if prior_norm == 0:
        raise ValueError("The prior is 0, so there is no source metric to transfer.")
    margins = None if margins is None else as_margins(margins)
    lam = None if lam is None else checks.as_number(lam, "lam", positive=True)
    beta = None if beta is None else checks.as_number(beta, "beta")

    factor = scaled_factor(prior)
    require_copies(X, _COPIES_OF_X)
    Z = centre(X) @ factor
    if margins is None or lam is None or beta is None:
        some = sample_of(len(Z))
        resolve = partial(_resolved, rule, margins, lam, beta, prior_norm)
        margins, lam, beta = current_budget().attempt(
            "choosing the margins, lam and beta",
            partial(resolve, Z, labels),
            partial(resolve, Z[some], labels[some]),
        )
    losses = pair_losses(labels, margins)
    problem = Problem(X, [Frobenius(lam, multiple_of(prior, beta)), *losses], diagonal=diagonal)
    prior.flags.writeable = False
    return problem._described(prior=prior, rule=rule, beta=beta, lam=lam, margins=margins)


def pair_losses(labels: Ints, margins: tuple[float, float]) -> list[Term]:
    """Return the two terms whose sum is the mean hinge loss of all pairs."""
    share = 1 / math.comb(len(labels), 2)
    return [
        Hinge(AllPairs(labels, "within", similar=True, margin=margins[0]), share),
        Hinge(AllPairs(labels, "between", similar=False, margin=margins[1]), share),
    ]


def _resolved(
    rule: str,
    margins: tuple[float, float] | None,
    lam: float | None,
    beta: float | None,
    prior_norm: float,
    Z: Floats,
    labels: Ints,
    workers: Workers,
) -> tuple[tuple[float, float], float, float]:
    """Return the margins, lam and beta, by the rule where they are None, for the source's Z."""
    if margins is None:
        margins = as_margins(tail_distances(Z, 1.0 if rule == "default" else 0.5, workers))
    if lam is None:
        lam = _penalty_scale(rule, Z, pair_losses(labels, margins), workers) / prior_norm**2
    if beta is None:
        beta = exact_beta(Z, labels, margins, lam, prior_norm, workers)
    return margins, lam, beta


def _penalty_scale(rule: str, Z: Floats, losses: list[Term], workers: Workers) -> float:
    if (usual := mean_distance(Z[inliers(Z)])) == 0:
        raise ValueError("The prior puts all rows at distance 0, so no rule sets lam. Pass lam.")
    if rule == "default":
        return _DEFAULT_PENALTY_SHARE * usual
    loss = objective_of(Problem(Z, losses)).value(Embedding.of(Z).factor, workers)
    if loss == 0:
        raise ValueError("The prior's loss is 0, so the published rule gives lam = 0. Pass lam.")
    return loss
