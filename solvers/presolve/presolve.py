"""Choose the coordinates in which a problem is well scaled and its certificate can hold."""

import numpy as np

from ...problems.objective import Objective
from ...problems.problem import Problem, objective_of
from ...problems.resolution import arithmetic_units
from ...problems.support.arrays import EPSILON, Floats
from ...problems.support.diagonal import column_products, dense, identity
from .directions import islands_of, loses_whole_units, merged_points, split_directions
from .presolved import Presolved

_ISLAND_TOLERANCE = 1e-11  # Of a column's size: nearer points share an island.


def presolve(problem: Problem) -> Presolved:
    """Centre the points, drop the directions that do not matter, and whiten the rest."""
    objective = objective_of(problem)
    X, face = objective.X, objective.face
    if objective.regularisation.strict:
        for column in objective.wild:
            column.check(_heaviest(objective, column.number))
        return _with_every_direction(problem, objective)
    # A direction that a term on M depends on counts as one along which points differ.
    frame = np.vstack([X, objective.named_directions]) if objective.names_directions else X
    if problem.diagonal:
        return _with_scaled_columns(problem, objective, frame)

    spread = np.abs(frame).max(axis=0)
    varying = np.flatnonzero(spread)
    scale = np.maximum(arithmetic_units(problem.X, spread), spread / 2)[varying]
    axes = identity(X.shape[1], True)[:, varying] / scale
    if objective.resolved is not None:
        axes = axes @ np.linalg.qr(objective.resolved[0][varying] * scale[:, None])[0]
    constant, dimensions = np.flatnonzero(spread == 0), len(varying)
    if face is not None:
        axes, constant, dimensions = face.basis, constant[:0], face.size
    costed, free = split_directions(frame, axes, constant, *_costed_differences(objective))
    if costed.size:
        costed = costed / (frame @ costed).std(axis=0).min()

    points, size, merged, islands = X @ costed, costed.shape[1], None, None
    rounding_bound = 8 * EPSILON * float((np.abs(X) @ np.abs(costed)).max(initial=0.0))
    rounding_bound += face.error if face else 0.0
    for column in objective.wild:
        column.check(float(np.square(costed[column.number]).sum()))
    reduced = size < dimensions
    if reduced and objective.resolved is None:
        merged = merged_points(X[:, varying] / scale, costed[varying] * scale[:, None])
    if free.size and _gains_by_distance(objective):
        lengths = np.linalg.norm(costed[varying] * scale[:, None], axis=0)
        condition = lengths.max(initial=1.0) / lengths.min(initial=np.inf) + np.sqrt(len(varying))
        islands, apart, joined = islands_of(X @ free, _ISLAND_TOLERANCE, condition)
        width, merged = np.ptp(apart, axis=0), merged or joined
        apart, free = (each[:, width > 0] / width[width > 0] for each in (apart, free))
        islands = islands if free.size else None
        points, costed = np.ascontiguousarray(np.hstack([points, apart])), np.hstack([costed, free])
    obstacle = merged and "points {} and {} differ by too little for float64".format(*merged)
    if reduced and loses_whole_units(problem.X[:, varying], scale):
        obstacle = "some columns of whole numbers are independent, but by too little for float64"
    if reduced and objective.wild:
        obstacle = str(objective.wild[0])
    rounding_bound = 1.0 if obstacle else rounding_bound
    return Presolved(problem, points, costed, size, islands, rounding_bound, obstacle=obstacle)


def _with_every_direction(problem: Problem, objective: Objective) -> Presolved:
    """Keep a strict regulariser simple, which leaves the scaling to each round."""
    X, strict, face, unit = objective.X, objective.regularisation, objective.face, 1.0
    if face is not None and strict.divergence:
        raise ValueError(
            "This problem has no optimum: its Hard terms allow only singular matrices, at which "
            "LogDet is infinite. Use Frobenius, or margins above 0."
        )
    if strict.divergence and not strict.weight:
        basis, inverse = strict.divergence.whitening
    else:
        unit = float(np.exp2(np.round(np.log2(np.sqrt(np.square(X).mean()) or 1.0))))
        axes = identity(X.shape[1], True) if face is None else face.orthonormal()
        basis, inverse = axes / unit, axes.T * unit
    points, error = X @ basis, face.error if face else 0.0
    if not problem.diagonal:
        basis, inverse = dense(basis), dense(inverse)
    return Presolved(problem, points, basis, len(inverse), None, error, unit, inverse)


def _heaviest(objective: Objective, column: int) -> float:
    """Return about the largest diagonal entry that a strict regulariser allows the optimum."""
    strict = objective.regularisation
    if strict.divergence:
        return float((strict.divergence.whitening[0][column : column + 1, :] ** 2).sum())
    prior = strict.prior if isinstance(strict.prior, float) else strict.prior.diagonal().max()
    return float(prior + np.sqrt(objective.magnitude / strict.weight))


def _with_scaled_columns(problem: Problem, objective: Objective, frame: Floats) -> Presolved:
    """Scale a diagonal problem's columns to equal cost, and put those that cost nothing last."""
    X, root = objective.X, _costed_differences(objective)[0]
    spread, cost = np.ptp(frame, axis=0), np.sqrt(column_products(root, root, True).diagonal())
    if objective.face is not None:
        spread = spread * objective.face.axes.any(axis=1)
    costed = np.flatnonzero((spread > 0) & (cost > 0))
    free = np.flatnonzero((spread > 0) & (cost == 0) & _gains_by_distance(objective))
    units = cost[costed] * (frame.std(axis=0)[costed] / cost[costed]).min(initial=np.inf)
    basis = identity(X.shape[1], True)[:, np.append(costed, free)] / np.append(units, spread[free])
    for column in objective.wild:
        column.check(float(np.sum(units[costed == column.number] ** -2.0)))
    points, islands = np.ascontiguousarray(X @ basis), None
    if free.size:
        islands = np.unique(points[:, len(costed) :], axis=0, return_inverse=True)[1].ravel()
    obstacle = next((str(column) for column in objective.wild if column.number in free), None)
    return Presolved(
        problem, points, basis, len(costed), islands, float(bool(obstacle)), obstacle=obstacle
    )


def _gains_by_distance(objective: Objective) -> bool:
    """Whether a direction that costs nothing may satisfy some constraints."""
    return any(loss.sampled for loss in objective.losses.values())


def _costed_differences(objective: Objective) -> tuple[Floats, float]:
    """Return R whose null space is the free directions, and the total weight of its pairs."""
    # A constraint may get worse along any direction that separates its near pair.
    parts = [loss.costed_root(objective.X) for loss in objective.losses.values()]
    parts += [(objective.named_directions, 1.0)] * objective.names_directions
    roots, weights = zip((objective.regularisation.root, 0.0), *parts, strict=True)
    return np.vstack(roots), sum(weights)
