"""What rounding M = L'L to a matrix can do to its objective, and when that is all there is."""

import numpy as np

from ...problems.objective import Objective
from ...problems.support.arrays import EPSILON, Floats
from ...problems.support.diagonal import Matrix, dense
from ...problems.support.workers import Workers
from ..components import is_wide, metric_fields

_PROBES = 1000
_ULPS = 2.0  # About five standard deviations of the errors' sum
# What a change of basis, a product and a new factorisation can do to M's scale, and to one entry
_SCALE_ERROR, _ENTRY_ERROR = 256 * EPSILON, 16 * EPSILON
# Of the objective at M = 0. If rounding moves it by more, the metric is at fault and is no answer.
LARGEST_ZERO = 1e-9
_COLUMNS = 8  # Columns of random errors, which stand for a diagonal matrix of them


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
    if objective.names_directions:
        # Presolve then keeps directions in which no points differ, and mixes them with the rest.
        widths = np.where(widths > 0, widths, objective.spread)
    if margin and (worst := errors @ np.square(widths) / margin) * sensitivity < negligible:
        return float(worst * sensitivity)
    first, second = np.random.default_rng(0).integers(len(X), size=(2, min(_PROBES, len(X) ** 2)))
    differences = X[first] - X[second]
    sizes = np.square(differences @ factor).sum(axis=1) + margin
    share = float((np.square(differences) @ errors / np.where(sizes > 0, sizes, 1.0)).max())
    share *= any(loss.smooth or loss.sampled for loss in objective.losses.values())
    if share * sensitivity < negligible and not objective.names_directions:
        return share * sensitivity
    shorter = np.sqrt(max(1 - share, 0.25)) * factor  # At M = 0 a loss may be infinite.
    if is_wide(max(len(X), factor.shape[1]), len(factor)):  # No (p, p) matrix is formed.
        nearby = [np.hstack([factor, _random_root(errors)]), shorter]
    else:
        refactored = objective.factor(factor @ factor.T)  # What `certify` will see
        nearby = [np.hstack([factor, np.diag(np.sqrt(errors))]), shorter, refactored]
    changes = [sum(objective.parts(each, workers)) - value for each in nearby]
    # The linear cost sees every entry's error at once, so these add up as random ones do.
    root = objective.regularisation.root * np.sqrt(errors)
    cost = root @ root.T if len(root) < len(errors) else root.T @ root
    changes[0] = abs(changes[0] - np.trace(cost)) + np.linalg.norm(cost) / 2
    return float(np.abs(changes).max())


def rounded_up(objective: Objective, factor: Matrix, value: float, of_metric: float) -> float:
    """Return the factor's `value`, raised to cover the rounding of the distances behind it.

    A distance errs by the root of eps times its square's error under the matrix, whose effect is
    `of_metric`. A hinge at its kink feels that in the first order, as a shorter factor shows.
    """
    second_order = EPSILON * of_metric
    if objective.names_directions:  # These read the matrix itself.
        value += of_metric
    share = min(np.sqrt(second_order / (objective.magnitude + value or 1.0)), 0.5)
    value = max(
        value, *(sum(objective.parts(scale * factor, Workers())) for scale in (1, 1 - share))
    )
    return float(np.square(np.sqrt(value) + np.sqrt(second_order)))


def _random_root(errors: Floats) -> Floats:
    """Return a thin factor of a matrix that has these (p,) errors on its diagonal."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(errors), _COLUMNS))
    return signs * np.sqrt(errors / _COLUMNS)[:, None]


def is_zero(objective: Objective, factor: Matrix, value: float) -> bool:
    """Whether `is_rounding` holds of a factor, and of what `certify` reads from its matrix."""
    if not is_rounding(objective, factor, value):
        return False
    if objective.diagonal or (metric := metric_fields(factor, objective).get("metric")) is None:
        return True
    read = objective.factor(metric)
    return is_rounding(objective, read, objective.value(read, Workers()))


def is_rounding(objective: Objective, factor: Matrix, value: float) -> bool:
    """Whether rounding M = factor factor' can change each term by as much as the term's value.

    The regularisation is judged alone: the rounding of a hinge at its kink must not excuse a tiny
    penalty.
    """
    most = LARGEST_ZERO * objective.magnitude
    if not (0 <= value <= most and factor.any()):
        return value == 0
    rounded = [np.sqrt(1 + sign * _SCALE_ERROR) * factor for sign in (1, -1)]
    if not objective.diagonal:
        # A change of basis leaks a little of the heaviest feature into each of the others.
        weights, spread = (factor**2).sum(axis=1), (objective.X**2).max(axis=0)
        leak = _SCALE_ERROR**2 * (weights @ spread) / np.where(spread > 0, spread, np.inf)
        rounded.append(np.hstack([dense(factor), _random_root(_ENTRY_ERROR * weights + leak)]))
    parts, *others = (np.array(objective.parts(each, Workers())) for each in (factor, *rounded))
    changes = np.abs(np.array(others) - parts).max(axis=0)
    return bool((parts <= np.maximum(changes, changes[0])).all() and changes.sum() <= most)
