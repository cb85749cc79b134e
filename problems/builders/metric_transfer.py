"""Metric transfer: a pair loss, regularised towards a reweighted source metric."""

import math
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..objective import centre
from ..problem import Problem, objective_of
from ..rows import AllPairs
from ..rows.distances import Embedding
from ..support import checks
from ..support.arrays import Floats, Ints
from ..support.jit import kernel
from ..support.memory import require_copies
from ..support.psd import multiple_of, scaled_factor, scaled_identity
from ..support.workers import Workers
from ..terms import Frobenius, Hinge, Term
from .budget import current_budget, sample_of
from .scale import inliers, mean_distance, tail_distances
from .tuples import as_margins

_DEFAULT_PENALTY_SHARE = 0.01
# This covers the source metric's points, and a scan of them.
_COPIES_OF_X = 10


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
    prior = scaled_identity(X.shape[1]) if prior is None else prior
    prior = checks.as_psd(prior, "prior", X.shape[1])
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


# The rest finds the source metric's exact weight, in memory that does not grow with the pairs.
# beta minimises C(beta) = sqrt(L(beta) / lam) + beta |M0|_F. The loss L is convex and piecewise
# linear, with a breakpoint at margin / distance for each pair, so C is concave between
# breakpoints and its minimum lies at one of them or at 0. A histogram of the breakpoints gives C
# exactly at one breakpoint per bin, and a bound inside each bin. Bins that might hide a lower
# value are split by another pass.

_INFINITY_BITS = int(np.array(np.inf).view(np.int64))
_PAIRS_PER_CALL = 2**27


class _Bins(NamedTuple):
    """Pairs by breakpoint. The last axis of the totals is (other class, same class)."""

    first: Floats  # (bins,)
    last: Floats
    counts: Floats  # (bins, 2)
    distances: Floats


def exact_beta(
    Z: Floats,
    labels: Ints,
    margins: tuple[float, float],
    lam: float,
    prior_norm: float,
    workers: Workers,
) -> float:
    """Return the smallest minimiser of C, for the (n, r) points Z of the source metric."""
    pairs = len(Z) * (len(Z) - 1) / 2

    def cost(beta: Floats, intercept: Floats, slope: Floats) -> Floats:
        return np.sqrt(np.maximum(intercept + slope * beta, 0) / (pairs * lam)) + beta * prior_norm

    dissimilar = pairs - sum(size * (size - 1) / 2 for size in np.bincount(labels))
    best = (float(np.sqrt(margins[1] * dissimilar / (pairs * lam))), 0.0)
    ranges = [(0, _INFINITY_BITS)]
    while ranges:
        low, high = ranges.pop()
        bins = _histogram(Z, labels, margins, low, high, workers)
        # Line k is the loss between bins k - 1 and k: past its breakpoint a similar pair
        # starts to cost, and a dissimilar one stops.
        intercept = margins[1] * _after(bins.counts[:, 0]) - margins[0] * _before(bins.counts[:, 1])
        slope = _before(bins.distances[:, 1]) - _after(bins.distances[:, 0])
        k = np.flatnonzero(np.isfinite(bins.last))
        for beta, line in ((bins.first[k], k), (bins.last[k], k + 1)):
            values = cost(beta, intercept[line], slope[line])
            if len(values):
                best = min(best, (float(values.min()), float(beta[values.argmin()])))

        first_bits, last_bits = bins.first.view(np.int64), bins.last.view(np.int64)
        k = k[(bins.first[k] < bins.last[k]) & (first_bits[k] >= low) & (last_bits[k] <= high)]
        k = k[slope[k + 1] > slope[k]]
        corner = (intercept[k] - intercept[k + 1]) / (slope[k + 1] - slope[k])
        corner = np.clip(corner, bins.first[k], bins.last[k])
        k = k[cost(corner, intercept[k], slope[k]) < best[0] * (1 - 1e-14)]
        for run in np.split(k, np.flatnonzero(np.diff(k) > 8) + 1) if len(k) else ():
            wide = last_bits[run[-1]] - first_bits[run[0]] > (high - low) // 2
            for part in np.array_split(run, 2 if wide and len(run) > 1 else 1):
                ranges.append((int(first_bits[part[0]]), int(last_bits[part[-1]])))
    return best[1]


def _before(totals: Floats) -> Floats:
    return np.concatenate([[0.0], np.cumsum(totals)])


def _after(totals: Floats) -> Floats:
    return _before(totals[::-1])[::-1]


def _histogram(
    Z: Floats, labels: Ints, margins: tuple[float, float], low: int, high: int, workers: Workers
) -> _Bins:
    """Bin the breakpoints whose bit patterns, which sort as they do, lie from `low` to `high`."""
    n = len(Z)
    resolution = 18 if n > 2000 else 12
    shift = max((high - low).bit_length() - resolution, 0)
    table = np.zeros((((high - low) >> shift) + 4, 6))
    table[:, 0] = np.inf
    columns, step = np.array(Z.T, order="C"), max(1, _PAIRS_PER_CALL // Z.size)
    # All calls add to one table, so this thread makes them. The workers only keep the time.
    for start in workers.map(int, range(0, n, step)):
        _count(columns, labels, start, min(start + step, n), *margins, low, high, shift, table)
    table = table[table[:, 2:4].any(axis=1)]
    return _Bins(table[:, 0].copy(), table[:, 1].copy(), table[:, 2:4], table[:, 4:])


@kernel
def _count(
    columns: Floats,
    labels: Ints,
    start: int,
    stop: int,
    similar: float,
    dissimilar: float,
    low: int,
    high: int,
    shift: int,
    table: Floats,
) -> None:
    n = len(labels)
    rho, breakpoints = np.empty(n), np.empty(n)
    bits = breakpoints.view(np.int64)
    for i in range(start, stop):
        later, others = n - i - 1, labels[i + 1 :]
        for j in range(later):
            rho[j] = 0.0
        for f in range(len(columns)):
            own, column = columns[f, i], columns[f, i + 1 :]
            for j in range(later):
                rho[j] += (own - column[j]) ** 2
        for j in range(later):
            margin = similar if others[j] == labels[i] else dissimilar
            breakpoints[j] = margin / rho[j] if rho[j] > 0 else np.inf
        for j in range(later):
            place = ((bits[j] - low) >> shift) + 1 if bits[j] >= low else 0
            if bits[j] > high or bits[j] == _INFINITY_BITS:
                place = len(table) - (1 if bits[j] == _INFINITY_BITS else 2)
            same = 1 if others[j] == labels[i] else 0
            table[place, 0] = min(table[place, 0], breakpoints[j])
            table[place, 1] = max(table[place, 1], breakpoints[j])
            table[place, 2 + same] += 1.0
            table[place, 4 + same] += rho[j]
