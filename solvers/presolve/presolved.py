"""Coordinates in which a problem is well scaled and its certificate can hold."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...problems.objective import Objective
from ...problems.problem import Problem, objective_of
from ...problems.rows.listed import ConstraintSum, Listed
from ...problems.scan.embedding import Embedding
from ...problems.scan.partners import PartnerSearch
from ...problems.support.arrays import EPSILON, Bools, Floats, Ints
from ...problems.support.axes import column_products, diagonal_matrix, identity
from ...problems.support.psd import diagonal_factor, is_diagonal, positive_factor, triangular_root
from ...problems.support.workers import Workers
from ...problems.terms.loss import PiecewiseLinear
from ...problems.terms.regulariser import Regularisation
from .merging import merged_points, snap

_ISLAND_TOLERANCE = 1e-11


@dataclass(frozen=True)
class Presolved:
    """The problem on the points X = (caller's X, centred) @ basis.

    Solvers see the first `size` coordinates. The others are free: they cost nothing, so the
    constraints that they separate are satisfied by adding enough of them. Points that they do not
    separate form an island.
    """

    problem: Problem
    X: Floats  # (n, size + free)
    basis: Floats  # (p, size + free)
    size: int
    islands: Ints | None = None
    rounding_bound: float = 0.0  # The relative error that rounding in X may cause
    unit: float = 1.0  # With a quadratic penalty, the basis is orthonormal over this
    inverse: Floats | None = None  # (size, p), of the basis, with a strict regulariser
    rest: Floats | None = None  # With a strict regulariser, the optimum's factor outside the basis
    obstacle: str | None = None  # What in the data rules out any bound

    @cached_property
    def objective(self) -> Objective:
        return objective_of(self.problem)

    @property
    def losses(self) -> dict[int, PiecewiseLinear]:
        return self.objective.losses

    @property
    def diagonal(self) -> bool:
        return self.problem.diagonal

    @cached_property
    def points(self) -> Floats:
        return np.ascontiguousarray(self.X[:, : self.size])

    @cached_property
    def scatter(self) -> Floats:
        return column_products(self.points, self.points, self.diagonal)

    @cached_property
    def regularisation(self) -> Regularisation:
        return self.objective.regularisation.in_basis(self.basis[:, : self.size], self.unit)

    @cached_property
    def even_pulls(self) -> dict[int, ConstraintSum]:
        """For each term that has pulling constraints, their sum under even, valid multipliers."""
        sums = {
            k: t.rows.pull_sum(self.points, t.even_multipliers(), self.diagonal)
            for k, t in self.losses.items()
        }
        return {place: total for place, total in sums.items() if total is not None}

    def embed(self, factor: Floats) -> Embedding:
        """Place the points at a (size, r) factor, with enough of the free directions."""
        free = self.X.shape[1] - self.size
        if not free:
            return Embedding(self.X, factor, self.diagonal)
        Z = self.points @ factor
        needed = max(term.rows.largest_kink(Z) for term in self.losses.values())
        amount = np.sqrt(needed / self._closest_islands) * (1 + 1e-6)
        if self.diagonal:
            weights = np.append(np.square(factor).sum(axis=1), np.full(free, amount**2))
            return Embedding(self.X, diagonal_factor(weights), True)
        whole = np.zeros((self.X.shape[1], factor.shape[1] + free))
        whole[: self.size, : factor.shape[1]] = factor
        whole[self.size :, factor.shape[1] :] = amount * np.eye(free)
        return Embedding(self.X, whole)

    def lift(self, at: Embedding) -> Floats:
        """Return an embedding's factor in the caller's coordinates."""
        factor = self.basis @ at.factor
        return factor if self.rest is None else np.hstack([factor, self.rest])

    def regularisation_at(self, at: Embedding, lifted: Floats) -> float:
        """Return the regularisers' value at an embedding. The rest of M, at the prior, adds 0."""
        if self.rest is None:
            return self.objective.regularisation.value(lifted)
        return self.regularisation.value(at.factor)

    def inside(self, constraints: Listed) -> Bools:
        """Return which constraints no free direction separates."""
        if self.islands is None:
            return np.ones(len(constraints.anchor), bool)
        return self.islands[constraints.anchor] == self.islands[constraints.far]

    def restrict(self, total: ConstraintSum | None) -> ConstraintSum:
        """Drop the free coordinates, on which constraints within islands are 0."""
        if total is None:
            return ConstraintSum.zero(self.size, self.diagonal)
        part = np.s_[: self.size, : self.size]
        offsets = total.pull_offset, total.push_offset
        return ConstraintSum(total.pull[part], total.push[part], *offsets, total.mass)

    def pull_back(self, factor: Floats) -> Floats:
        """Return the (size, r) factor that best matches a (p, r) factor of the caller's."""
        if self.diagonal:
            axes, weights = self.basis[:, : self.size], np.square(factor).sum(axis=1)
            roots = np.sqrt(weights) @ np.abs(np.sign(axes)) / np.abs(axes).sum(axis=0)
            return diagonal_matrix(roots)[:, roots > 0]
        if self.inverse is not None:
            return self.inverse @ factor
        scale, Z = np.abs(self.X).max(axis=0), self.objective.X @ factor
        if len(Z) < Z.shape[1]:  # The distances between n points need only n columns.
            Z = Z @ _spanning_axes(Z, len(Z))
        fit = np.linalg.lstsq(self.X / scale, Z, rcond=0)[0]
        return (fit / scale[:, None])[: self.size]

    @cached_property
    def _closest_islands(self) -> float:
        assert self.islands is not None
        members = np.unique(self.islands, return_index=True)[1]
        each = np.arange(len(members))
        search = PartnerSearch(self.X[members, self.size :], each, "all")
        return float(search.find(each, 1, Workers())[1].min())


def presolve(problem: Problem) -> Presolved:
    """Centre the points, drop the directions that do not matter, and whiten the rest."""
    objective = objective_of(problem)
    X = objective.X
    if objective.regularisation.strict:
        for column in objective.wild:
            column.check(_heaviest(objective, column.number))
        return _with_every_direction(problem, X, objective.regularisation)
    if problem.diagonal:
        return _with_scaled_columns(problem, objective)

    spread = np.abs(X).max(axis=0)
    varying = np.flatnonzero(spread)
    # In these units a value's rounding is at most EPSILON, whatever its column's offset.
    scale = np.minimum(np.abs(problem.X).max(axis=0), 1e10 * spread)[varying]
    axes = identity(X.shape[1], True)[:, varying] / scale
    if objective.resolved is not None:
        axes = axes @ np.linalg.qr(objective.resolved[0][varying] * scale[:, None])[0]
    root, weight = _costed_differences(objective)
    costed, free = _split_directions(X, axes, root, weight)
    if costed.size:
        costed = costed / (X @ costed).std(axis=0).min()

    points, size, merged, islands = X @ costed, costed.shape[1], None, None
    rounding_bound = 8 * EPSILON * float((np.abs(X) @ np.abs(costed)).max(initial=0.0))
    for column in objective.wild:
        column.check(float(np.square(costed[column.number]).sum()))
    reduced = size < len(varying)
    if reduced and objective.resolved is None:
        merged = merged_points(X[:, varying] / scale, costed[varying] * scale[:, None])
    if free.size and objective.losses:
        lengths = np.linalg.norm(costed[varying] * scale[:, None], axis=0)
        condition = lengths.max(initial=1.0) / lengths.min(initial=np.inf) + np.sqrt(len(varying))
        apart, joined = snap(X @ free, _ISLAND_TOLERANCE, condition)
        width, merged = np.ptp(apart, axis=0), merged or joined
        apart, free = (each[:, width > 0] / width[width > 0] for each in (apart, free))
        islands = np.unique(apart, axis=0, return_inverse=True)[1].ravel() if free.size else None
        points, costed = np.ascontiguousarray(np.hstack([points, apart])), np.hstack([costed, free])
    obstacle = merged and "points {} and {} differ by too little for float64".format(*merged)
    if reduced and objective.wild:
        obstacle = str(objective.wild[0])
    rounding_bound = 1.0 if obstacle else rounding_bound
    return Presolved(problem, points, costed, size, islands, rounding_bound, obstacle=obstacle)


def _heaviest(objective: Objective, column: int) -> float:
    """Return about the largest diagonal entry that a strict regulariser allows the optimum."""
    strict = objective.regularisation
    if strict.divergence:
        return float(np.square(strict.divergence.whitening[0][column]).sum())
    return float(np.max(strict.prior) + np.sqrt(objective.magnitude / strict.weight))


def _with_scaled_columns(problem: Problem, objective: Objective) -> Presolved:
    """Scale a diagonal problem's columns to equal cost, and put those that cost nothing last."""
    X, root = objective.X, _costed_differences(objective)[0]
    spread, cost = np.ptp(X, axis=0), np.sqrt(np.diag(column_products(root, root, True)))
    costed = np.flatnonzero((spread > 0) & (cost > 0))
    free = np.flatnonzero((spread > 0) & (cost == 0) & bool(objective.losses))
    units = cost[costed] * (X.std(axis=0)[costed] / cost[costed]).min(initial=np.inf)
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


def _with_every_direction(problem: Problem, X: Floats, strict: Regularisation) -> Presolved:
    """Keep the regulariser simple, which leaves the scaling to each round, and drop nothing."""
    (n, p), unit, alone = X.shape, 1.0, not (strict.weight and strict.divergence)
    # These stay vectors until the end, as with few points no (p, p) basis is needed.
    if alone and strict.divergence:
        (basis, inverse), prior = strict.divergence.whitening, identity(p, True)
    else:
        unit = float(np.exp2(np.round(np.log2(np.sqrt(np.square(X).mean()) or 1.0))))
        basis, inverse = identity(p, True) / unit, identity(p, True) * unit
        prior = np.dot(strict.prior, identity(p, True) * unit**2)
    X = X @ basis
    if n < p and alone and not problem.diagonal and not strict.root.size:
        axes = _spanning_axes(X, p if prior.any() else n)
        span = np.ascontiguousarray(axes[:, :n])
        if (kept := _prior_outside(span, axes[:, n:], prior)) is not None:
            rest, rounding = basis @ kept if kept.size else None, 8 * EPSILON * _range(X)
            return Presolved(
                problem, X @ span, basis @ span, n, None, rounding, unit, span.T @ inverse, rest
            )
    if not problem.diagonal:
        basis, inverse, used = np.asarray(basis), np.asarray(inverse), X.any(axis=0)
        if alone and strict.divergence and not strict.root.size and 0 < used.sum() < p:
            # On a constant feature, such as the border of an image, M keeps the prior.
            points, rest = X.compress(used, axis=1), basis[:, ~used]
            basis, inverse = basis[:, used], inverse[used]
            return Presolved(problem, points, basis, len(inverse), inverse=inverse, rest=rest)
    return Presolved(problem, X, basis, p, unit=unit, inverse=inverse)


def _spanning_axes(X: Floats, count: int) -> Floats:
    """Return (p, count) orthonormal columns, of which the first n span the n < p points."""
    from scipy.linalg import lapack

    # The recursive QR takes a third of the time of NumPy's, and no time limit can cut it short.
    reflectors, blocks, _ = lapack.dgeqrt(min(len(X), 64), X.T)
    return lapack.dgemqrt(reflectors, blocks, np.eye(X.shape[1], count, order="F"), overwrite_c=1)[
        0
    ]


def _prior_outside(span: Floats, unused: Floats, prior: Floats) -> Floats | None:
    """Factor the prior's block on the directions that no point uses, which M keeps.

    Return None if the prior ties those directions to the points' span.
    """
    weights = np.diag(prior)
    if is_diagonal(prior) and (weights == weights[0]).all():
        return unused * np.sqrt(weights[0])
    if np.linalg.norm(span.T @ prior @ unused) > 8 * len(prior) * EPSILON * np.linalg.norm(prior):
        return None
    return unused @ positive_factor(unused.T @ prior @ unused)


def _range(X: Floats) -> float:
    """Return how much larger the largest column is than the smallest that varies."""
    spread = np.abs(X).max(axis=0)
    return float(spread.max() / spread[spread > 0].min(initial=np.inf))


def _split_directions(
    X: Floats, axes: Floats, root: Floats, weight: float
) -> tuple[Floats, Floats]:
    """Return whitened directions that cost something, and the free ones that the data spans."""
    noise = 32 * EPSILON * np.sqrt(axes.shape[1])
    inner, scaled = _row_space(X @ axes, noise * np.sqrt(len(X)))[0], root @ axes
    spanned, length = axes @ inner, float(np.linalg.norm(scaled))
    floor = noise * max(np.sqrt(weight), length)
    constant = np.flatnonzero(~axes.any(axis=1) & root.any(axis=0))
    # A few random directions outside the span show, at little cost, that none of them costs.
    probes = np.random.default_rng(0).normal(size=(len(inner), 4))
    if len(constant) or np.linalg.norm(scaled @ (probes - inner @ (inner.T @ probes))) > floor:
        # A caller's cost may couple the data to directions that it does not span: use them.
        lengths = length / np.linalg.norm(root[:, constant], axis=0)
        outside = np.hstack([scaled - (scaled @ inner) @ inner.T, root[:, constant] * lengths])
        coupled, size = _row_space(outside, 1e3 * floor)
        unused, flat = np.split(coupled / size, [len(inner)])
        lever = axes @ (unused - inner @ (inner.T @ unused))
        lever[constant] = lengths[:, None] * flat
        spanned = spanned - lever @ ((root @ lever).T @ (root @ spanned))
    costed, size, free = _right_singular(root @ spanned, floor)
    return spanned @ costed / size, spanned @ free


def _row_space(matrix: Floats, floor: float) -> tuple[Floats, Floats]:
    """Return the right singular vectors above `floor` and their values, and none of the others."""
    if not 0 < len(matrix) < matrix.shape[1]:
        return _right_singular(matrix, floor)[:2]
    span = _spanning_axes(matrix, len(matrix))
    vectors, values, _ = _right_singular(matrix @ span, floor)
    return span @ vectors, values


def _right_singular(matrix: Floats, floor: float) -> tuple[Floats, Floats, Floats]:
    """Return the right singular vectors above `floor`, their values, and the other vectors."""
    if len(matrix) > matrix.shape[1] > 0:
        matrix = triangular_root(matrix)
    _, values, vectors = np.linalg.svd(matrix)
    rank = int((values > floor).sum())
    return vectors[:rank].T, values[:rank], vectors[rank:].T


def _costed_differences(objective: Objective) -> tuple[Floats, float]:
    """Return R whose null space is the free directions, and the total weight of its pairs."""
    # A constraint may get worse along any direction that separates its near pair.
    parts = [t.rows.near_root(objective.X, t.even_multipliers()) for t in objective.losses.values()]
    parts += [(term.pair_root(objective.X), 1.0) for term in objective.smooth_losses.values()]
    roots, weights = zip((objective.regularisation.root, 0.0), *parts, strict=True)
    return np.vstack(roots), sum(weights)
