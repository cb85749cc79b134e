"""Soft LMNN: LMNN with a softmax in place of the hinge, and LogDet in place of the pull."""

import numpy as np
from numpy.typing import ArrayLike

from ..problem import Problem
from ..rows import Impostors
from ..scan.partners import nearest
from ..scan.softmax.temperature import best_multiple
from ..support import checks
from ..support.arrays import Floats, Ints
from ..support.blas_threads import one_blas_thread
from ..support.psd import multiple_of, scaled_identity
from ..support.workers import Workers
from ..terms.logdet import LogDet, as_definite
from ..terms.softmax import Softmax


def soft_lmnn(
    X: ArrayLike,
    y: ArrayLike,
    *,
    n_neighbors: int = 10,
    targets: ArrayLike | None = None,
    lam: float = 1.0,
    prior: ArrayLike | None = None,
    beta: float | None = None,
    diagonal: bool = False,
) -> Problem:
    """Minimise a softmax loss over every impostor + lam * LogDet(M, beta * prior).

    Each point adds the mean, over its targets, of log(1 + the sum over the points of other
    classes of exp(rho(point, target) - rho(point, impostor))). The loss is the N-pair loss of
    Sohn (2016), and the penalty is that of Davis and others (2007).

    Parameters
    ----------
    X : array_like, shape (n, p)
        Its overall scale does not matter.
    y : array_like, shape (n,)
        Class labels. A point that is alone in its class is only an impostor.
    n_neighbors : int, default 10
        Each point's targets are this many nearest points of its class, or all that it has. As
        for `lmnn`, nearness is Euclidean, and ties go to the lower index.
    targets : array_like of int with shape (n, k), optional
        The caller's own targets, in place of the nearest; -1 marks a missing one.
    lam : float, default 1
        The weight of the penalty. A larger one keeps the metric nearer the prior.
    prior : array_like of shape (p, p), optional
        Symmetric and positive definite. The default is the identity.
    beta : float, optional
        The prior's scale. The default has the least loss at beta * prior, among those that make
        the mean squared distance between points from 1 to 1000.
    diagonal : bool, default False
        Learn one weight per feature.

    Returns
    -------
    Problem
    """
    return build_soft_lmnn(X, y, n_neighbors, targets, lam, prior, beta, diagonal, Workers())


def build_soft_lmnn(
    X: ArrayLike,
    y: ArrayLike,
    n_neighbors: int,
    targets: ArrayLike | None,
    lam: float,
    prior: ArrayLike | None,
    beta: float | None,
    diagonal: bool,
    workers: Workers,
) -> Problem:
    """Do as `soft_lmnn` does, with these workers for the scan that finds beta."""
    lam, X = checks.as_number(lam, "lam", positive=True), checks.as_features(X)
    n_neighbors = checks.as_count(n_neighbors, "n_neighbors")
    labels = checks.as_labels(y, len(X))[1]
    prior = None if prior is None else as_definite(prior, X.shape[1])
    check_some_class_has_two(labels)
    if targets is None:
        targets = nearest(X, labels, min(n_neighbors, np.bincount(labels).max() - 1), "within")
    rows = Impostors(labels, targets, margin=0.0)
    if not len(rows):
        raise ValueError("targets holds only -1, so no point has a target to be drawn towards.")
    if beta is None:
        with one_blas_thread():
            beta = _best_scale(X, rows, prior, workers)
    beta = checks.as_number(beta, "beta", positive=True)
    prior = scaled_identity(X.shape[1]) if prior is None else prior
    prior.flags.writeable = False
    problem = Problem(X, [LogDet(lam, multiple_of(prior, beta)), Softmax(rows)], diagonal=diagonal)
    return problem._described(
        n_neighbors=n_neighbors, targets=rows.targets, lam=lam, prior=prior, beta=beta
    )


def check_some_class_has_two(labels: Ints) -> None:
    """Raise unless some point can have a target."""
    if np.bincount(labels).max() < 2:
        raise ValueError("No class has two points, so no point has a target to be drawn towards.")


def _best_scale(X: Floats, rows: Impostors, prior: Floats | None, workers: Workers) -> float:
    Z = X - X[0]
    Z -= Z.mean(axis=0)
    if prior is not None:
        Z = Z @ np.linalg.cholesky(prior)
    if not (mean_distance := 2 * float(np.vdot(Z, Z)) / (len(Z) - 1)):
        return 1.0  # The points coincide, so every metric has the same loss.
    return best_multiple(rows, Z / np.sqrt(mean_distance), workers) / mean_distance
