"""Score with, and train, a linear map and its prototypes (Dong 2018, chapters 4 and 5).

The parameters are one (p + k, p) array: the p rows of the map L, then the k prototypes.

Throughout, `distances` holds the (n, k) squared distances from mapped rows to prototypes, and
`owners` the class of each prototype, in rising order. A loss returns its mean over the rows,
and writes its slope in each distance into `slopes`, which starts at zero.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from marginratio.problems.support.arrays import Floats, Ints
from marginratio.problems.support.checks import as_number
from marginratio.problems.support.jit import kernel

from .base import Report, clusters

_PUBLISHED_STEP = 1e-3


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


class Evaluation(NamedTuple):
    value: float
    gradient: Floats  # (p + k, p)
    distances: Floats  # (n, k)


class PrototypeLoss(NamedTuple):
    """The rule's mean loss, plus alpha times the sum of the squared parameters."""

    X: Floats
    codes: Ints
    owners: Ints
    rule: Rule
    alpha: float

    def evaluate(self, parameters: Floats) -> Evaluation:
        width = self.X.shape[1]
        mapped, prototypes = self.X @ parameters[:width].T, parameters[width:]
        distances = cdist(mapped, prototypes, "sqeuclidean")
        slopes = np.zeros_like(distances)
        loss = self.rule.loss(distances, self.owners, self.codes, slopes)
        row_forces = slopes.sum(axis=1)[:, None] * mapped - slopes @ prototypes
        prototype_forces = slopes.sum(axis=0)[:, None] * prototypes - slopes.T @ mapped
        forces = np.vstack([row_forces.T @ self.X, prototype_forces])
        value = loss + self.alpha * float(np.vdot(parameters, parameters))
        return Evaluation(value, 2 * (forces + self.alpha * parameters), distances)

    def count_errors(self, distances: Floats) -> int:
        predicted = self.rule.scores(distances, self.owners).argmax(axis=1)
        return int(np.count_nonzero(predicted != self.codes))


class Trained(NamedTuple):
    parameters: Floats
    value: float
    iterations: int


def starting_point(
    X: Floats, codes: Ints, per_class: int, random: np.random.RandomState
) -> tuple[Floats, Ints]:
    """Return the identity map above each class's k-means centres, and each centre's class."""
    centers, owners = [], []
    for code in range(codes.max() + 1):
        members = X[codes == code]
        for rows in clusters(members, per_class, random):
            centers.append(members[rows].mean(axis=0))
            owners.append(code)
    return np.vstack([np.eye(X.shape[1]), *centers]), np.array(owners, dtype=np.int64)


def train_lbfgs(objective: PrototypeLoss, start: Floats, steps: int, report: Report) -> Trained:
    """Minimise by L-BFGS. A line search that ends on a kink of the hinge is a normal stop."""

    def value_and_gradient(flat: Floats) -> tuple[float, Floats]:
        value, gradient, _ = objective.evaluate(flat.reshape(start.shape))
        return value, gradient.ravel()

    result = minimize(
        value_and_gradient,
        start.ravel(),
        jac=True,
        method="L-BFGS-B",
        callback=lambda intermediate_result: report(intermediate_result.fun),
        options={"maxiter": steps},
    )
    # After a failed line search, `result.fun` can belong to the rejected point.
    return Trained(result.x.reshape(start.shape), value_and_gradient(result.x)[0], result.nit)


def train_published(objective: PrototypeLoss, start: Floats, steps: int, report: Report) -> Trained:
    """Take small gradient steps, and return the earliest iterate with the fewest errors.

    Under the published penalty the minimiser is zero, so the last iterate would be useless.
    """
    # Beyond this, a step's shrinkage overshoots zero.
    as_number(objective.alpha, "alpha under the published schedule", most=0.5 / _PUBLISHED_STEP)
    parameters, current = start, objective.evaluate(start)
    best, fewest = Trained(start, current.value, steps), objective.count_errors(current.distances)
    for _ in range(steps):
        parameters = parameters - _PUBLISHED_STEP * current.gradient
        current = objective.evaluate(parameters)
        if (errors := objective.count_errors(current.distances)) < fewest:
            best, fewest = Trained(parameters, current.value, steps), errors
        report(current.value)
    return best
