"""Set to 0 the entries that a penalty removes, which a solver only makes small."""

from functools import partial

import numpy as np

from ...problems.objective import Objective
from ...problems.rows.listed import Listed
from ...problems.support.arrays import Bools
from ...problems.support.diagonal import Matrix
from ...problems.support.psd import diagonal_factor, metric_of, scaled_factor
from ..dual import Dual, distinct

# An entry is 0 if its multiplier is further inside its set than this many times the entry's
# relative size. At the optimum one of the two is 0, so any factor finds the zeros in the end.
_ROOM_PER_SIZE = 3.0
# Of the gap's square root. The objective is flat at the optimum, so smaller weights are noise.
_LEAST_WEIGHT = 0.1


def removed_entries(objective: Objective, factor: Matrix, dual: Dual, gap: float) -> Bools | None:
    """Return the (p, p) entries that are 0 at the optimum, if any term penalises entries."""
    losses = {k: (loss, loss.entries) for k, loss in objective.losses.items() if loss.entries}
    if not losses:
        return None
    metric = metric_of(factor)
    spread, regularisation = objective.spread, objective.regularisation
    plain = all(k.entries or k.smooth or k.sampled for k in objective.losses.values())
    if plain and not (objective.feasible_set or regularisation.strict):
        # Then only the penalty sees a constant column, and it may be too slight to show.
        spread = spread * np.vstack([objective.X, regularisation.root]).any(axis=0)
    sizes = np.abs(metric) * np.outer(spread, spread)
    sizes /= sizes.max() or 1.0
    zeros, priced = sizes == 0, np.zeros(len(sizes), bool)
    for place, (loss, (row, column)) in losses.items():
        reach, multipliers = loss.reach(np.arange(len(row))), np.zeros(len(row))
        multipliers.put(*distinct(dual.terms[place], len(row)))
        project = partial(loss.feasible, Listed.of_constants(0 * reach))
        moved = project(multipliers)
        moved += _ROOM_PER_SIZE * np.sign(metric[row, column]) * sizes[row, column] * reach
        inside = (project(moved) == moved) & (reach > 0) & (row != column)
        zeros[row[inside], column[inside]] = zeros[column[inside], row[inside]] = True
        priced[row[(row == column) & (reach > 0)]] = True
    if regularisation.divergence is None:  # A divergence is infinite without every feature.
        alone = (zeros | np.eye(len(sizes), dtype=bool)).all(axis=1)
        faint = sizes.diagonal() < np.where(alone, _LEAST_WEIGHT * np.sqrt(gap), gap / len(sizes))
        zeros[priced & faint] = zeros[:, priced & faint] = True
    return zeros


def with_zeros(factor: Matrix, zeros: Bools, diagonal: bool) -> Matrix:
    """Zero these entries of M, and restore PSD by raising the diagonal, which keeps them 0."""
    metric = np.where(zeros, 0.0, metric_of(factor))
    if diagonal or not (kept := metric.diagonal() > 0).any():
        return diagonal_factor(metric.diagonal())
    scale = np.sqrt(metric.diagonal()[kept])
    least = np.linalg.eigvalsh(metric[np.ix_(kept, kept)] / np.outer(scale, scale))[0]
    return scaled_factor(metric + np.diag(max(-least, 0.0) * metric.diagonal()))
