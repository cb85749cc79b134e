"""Start and train a linear map and its prototypes (Dong 2018, chapters 4 and 5).

The parameters are one (p + k, p) array: the p rows of the map L, then the k prototypes.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from marginratio.problems.support.arrays import Floats, Ints
from marginratio.problems.support.checks import as_number

from .clustering import clusters
from .progress import Report
from .prototype_rules import Rule

_PUBLISHED_STEP = 1e-3


class Evaluation(NamedTuple):
    value: float
    gradient: Floats  # (p + k, p)
    distances: Floats  # (n, k)


class Objective(NamedTuple):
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


def train_lbfgs(objective: Objective, start: Floats, steps: int, report: Report) -> Trained:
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


def train_published(objective: Objective, start: Floats, steps: int, report: Report) -> Trained:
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
