"""Whether an objective is 0 to within its own rounding, so that no relative gap can close."""

import numpy as np

from ...problems.objective import Objective
from ...problems.support.arrays import EPSILON, Floats
from ...problems.support.diagonal import Matrix, dense
from ...problems.support.workers import Workers
from ..components import metric_fields

# What a change of basis, a product and a new factorisation can do to M's scale, and to one entry
_SCALE_ERROR, _ENTRY_ERROR = 256 * EPSILON, 16 * EPSILON
# Of the objective at M = 0. If rounding moves it by more, the metric is at fault and is no answer.
LARGEST_ZERO = 1e-9
_PROBES = 8  # Columns of random errors, which stand for a diagonal matrix of them


def random_root(errors: Floats) -> Floats:
    """Return a thin factor of a matrix that has these (p,) errors on its diagonal."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(errors), _PROBES))
    return signs * np.sqrt(errors / _PROBES)[:, None]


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
        rounded.append(np.hstack([dense(factor), random_root(_ENTRY_ERROR * weights + leak)]))
    parts, *others = (np.array(objective.parts(each, Workers())) for each in (factor, *rounded))
    changes = np.abs(np.array(others) - parts).max(axis=0)
    return bool((parts <= np.maximum(changes, changes[0])).all() and changes.sum() <= most)
