"""How far the objective of the matrix L'L, as rounded, may lie from that of its factor L."""

import numpy as np

from ...problems.maps.affine import Affine
from ...problems.objective import Objective
from ...problems.support.arrays import EPSILON
from ...problems.support.diagonal import Matrix, dense
from ...problems.support.workers import Workers
from ..components import is_wide
from .zero import random_root

_PROBES = 1000
_ULPS = 2.0  # About five standard deviations of the errors' sum


def metric_rounding(
    objective: Objective, factor: Matrix, value: float, negligible: float, workers: Workers
) -> float:
    """Estimate that distance from above, given the factor's `value`, by scans only if need be.

    Rounding M moves a squared distance by about eps * sum_f M_ff d_f^2. That matters where the
    features' contributions all but cancel, as they do along nearly dependent columns.
    """
    if objective.diagonal or not factor.size:
        return 0.0
    X, margin, factor = objective.X, objective.margin, dense(factor)
    errors = _ULPS * EPSILON * (factor**2).sum(axis=1)
    # The losses' multipliers times their margins add up to at most the objective at M = 0.
    sensitivity = objective.magnitude + value
    widths = np.ptp(X, axis=0)
    if objective.matrix_losses:
        # Presolve then keeps directions in which no points differ, and mixes them with the rest.
        widths = np.where(widths > 0, widths, objective.spread)
    if margin and (worst := errors @ np.square(widths) / margin) * sensitivity < negligible:
        return float(worst * sensitivity)
    first, second = np.random.default_rng(0).integers(len(X), size=(2, min(_PROBES, len(X) ** 2)))
    differences = X[first] - X[second]
    sizes = np.square(differences @ factor).sum(axis=1) + margin
    share = float((np.square(differences) @ errors / np.where(sizes > 0, sizes, 1.0)).max())
    share *= bool(objective.losses or objective.smooth_losses)
    if share * sensitivity < negligible and not objective.matrix_losses:
        return share * sensitivity
    shorter = np.sqrt(max(1 - share, 0.25)) * factor  # At M = 0 a loss may be infinite.
    if is_wide(max(len(X), factor.shape[1]), len(factor)):  # No (p, p) matrix is formed.
        nearby = [np.hstack([factor, random_root(errors)]), shorter]
    else:
        refactored = objective.factor(factor @ factor.T)  # What `certify` will see
        nearby = [np.hstack([factor, np.diag(np.sqrt(errors))]), shorter, refactored]
    changes = [sum(objective.parts(each, workers)) - value for each in nearby]
    # The linear cost sees every entry's error at once, so these add up as random ones do.
    root = objective.regularisation.root * np.sqrt(errors)
    cost = root @ root.T if len(root) < len(errors) else root.T @ root
    changes[0] = abs(changes[0] - np.trace(cost)) + np.linalg.norm(cost) / 2
    return float(np.abs(changes).max())


def cancellation(objective: Objective, factor: Matrix) -> float:
    """Return what rounding may hide of the losses on given matrices, which sum M's entries."""
    hidden = 0.0
    for loss in objective.matrix_losses.values():
        if isinstance(loss.map, Affine):
            residuals = loss.map.apply(factor)
            errors = _ULPS * EPSILON * loss.map.magnitudes(dense(factor @ factor.T))
            worst = max(loss.value(residuals + sign * errors) for sign in (1, -1))
            hidden += worst - loss.value(residuals)
    return hidden


def rounded_up(objective: Objective, factor: Matrix, value: float, of_metric: float) -> float:
    """Return the factor's `value`, raised to cover the rounding of the distances behind it.

    A distance errs by the root of eps times its square's error under the matrix, whose effect is
    `of_metric`. A hinge at its kink feels that in the first order, as a shorter factor shows.
    """
    second_order = EPSILON * of_metric
    if objective.matrix_losses:  # These read the matrix itself.
        value += of_metric
    share = min(np.sqrt(second_order / (objective.magnitude + value or 1.0)), 0.5)
    value = max(
        value, *(sum(objective.parts(scale * factor, Workers())) for scale in (1, 1 - share))
    )
    return float(np.square(np.sqrt(value) + np.sqrt(second_order)))
