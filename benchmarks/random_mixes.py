"""Seeded builders' problems with more terms: penalties, other losses and hard constraints.

Each added term comes with its value, written from its definition. Hard constraints are drawn
around a matrix that meets them, or so that a known combination of them cannot hold.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space
from scipy.special import logsumexp

import marginratio as mr
from marginratio import problems

from .brute_force import brute_force
from .random_problems import HINGE_KINDS, KINDS, Case, random_case

_FAULTS = (
    *("none", "none", "none", "whole numbers", "repeated rows", "constant column"),
    *("repeated column", "class-constant column", "outlier", "lone row", "unscaled", "wide"),
)
_MOST_FEATURES = 13
_THIN = 0.1  # The share of the cases without interior that have a very thin one instead
_FEASIBILITY = 1e-9  # Of |b| + sum |A * M|, as `Hard` defines it


class Added(NamedTuple):
    name: str
    term: problems.Term
    value: Callable[[np.ndarray], float]  # At a (p, p) metric


def random_mix(seed: int) -> Case:
    """Return the case with this seed: a quarter have no interior, and an eighth are infeasible."""
    if seed % 4 == 0:
        return without_interior(seed)
    if seed % 40 == 10:
        return _softmax_beside_a_hinge(seed)
    rng = np.random.default_rng([seed, 1])
    base = _narrow_case(seed, rng, KINDS)
    draw, family = _Draws(rng, base.problem), rng.choice(3, p=[1 / 3, 1 / 2, 1 / 6])
    added = [draw.soft() for _ in range(rng.integers(1, 3) - (family > 0))]
    added += [draw.feasible() for _ in range(rng.integers(1, 3) * (family > 0) - (family > 1))]
    added += draw.contradiction() if family > 1 else ()
    return replace(_joined(seed, base, added), feasible=family < 2)


def without_interior(seed: int) -> Case:
    """Return a case that is feasible, but only at singular matrices or very near them."""
    rng = np.random.default_rng([seed, 2])
    if rng.random() < _THIN:
        return _thin_case(seed, rng)
    base = _narrow_case(seed, rng, HINGE_KINDS)
    draw = _Draws(rng, base.problem)
    added = [draw.face() for _ in range(rng.integers(1, 3))]
    added += [draw.feasible() for _ in range(rng.integers(3))]
    return _joined(seed, base, added + [draw.soft() for _ in range(rng.random() < 0.3)])


def _thin_case(seed: int, rng: np.random.Generator) -> Case:
    """Ask for a long v and a very short u, where the two are nearly parallel."""
    p, most = int(rng.integers(2, 7)), 10 ** rng.uniform(-12, -4)
    u, turn = np.linalg.qr(rng.normal(size=(p, 2)))[0].T
    v = u + (angle := 10 ** rng.uniform(-2, 0)) * turn
    hard = _hard("thin", None, np.array([np.outer(u, u), -np.outer(v, v)]), np.array([most, -1]))
    problem = mr.Problem(rng.normal(size=(5, p)), [problems.Linear(np.eye(p))])
    base = Case(f"the trace of {p} features", problem, problem, brute_force)
    # With two constraints some optimum is f f', for the shortest f that meets them both.
    return replace(_joined(seed, base, [hard]), optimum=most + ((1 - most**0.5) / angle) ** 2)


def _softmax_beside_a_hinge(seed: int) -> Case:
    """Return both losses of the same triplets, on correlated features of unequal sizes."""
    rng, y = np.random.default_rng([seed, 3]), np.arange(60) % 3
    X = rng.normal(size=(60, 7)) + rng.uniform(0, 2) * rng.normal(size=(3, 7))[y]
    X = X @ (rng.normal(size=(7, 7)) * 10 ** rng.uniform(-1, 1, (7, 1))) * 10 ** rng.uniform(-1, 1)
    hinge = problems.lmnn(X, y, n_neighbors=int(rng.integers(1, 4))).terms[1]
    problem, differences = mr.Problem(X, [problems.LogDet(1.0), hinge]), X[:, None] - X

    def softmax(M: np.ndarray) -> float:
        rho = (differences @ M * differences).sum(axis=2)
        log_sums = logsumexp(np.where(y[:, None] != y, -rho, -np.inf), axis=1, keepdims=True)
        near = np.take_along_axis(rho, hinge.rows.targets, axis=1)
        return np.logaddexp(0, hinge.rows.margin + near + log_sums).mean(axis=1).sum()

    base = Case("LogDet and a hinge on correlated features", problem, problem, brute_force)
    return _joined(seed, base, [Added("Softmax", problems.Softmax(hinge.rows), softmax)])


def _narrow_case(seed: int, rng: np.random.Generator, kinds: tuple[str, ...]) -> Case:
    base = random_case(seed, kinds, _FAULTS)
    while base.problem.X.shape[1] > _MOST_FEATURES:
        base = random_case(int(rng.integers(2**40)), kinds, _FAULTS)
    return base


def _joined(seed: int, base: Case, added: list[Added]) -> Case:
    terms = [*base.problem.terms, *(each.term for each in added)]
    problem = mr.Problem(base.problem.X, terms, diagonal=base.problem.diagonal)

    def objective(_: mr.Problem, components: np.ndarray, metric: np.ndarray | None = None) -> float:
        rest = base.objective(base.problem, components, metric)
        metric = _without_rounding(components.T @ components) if metric is None else metric
        return rest + sum(each.value(metric) for each in added)

    name = f"{base.name} + {', '.join(each.name for each in added)}"
    return Case(f"mix {seed}, on {name}", problem, problem, objective)


def _without_rounding(metric: np.ndarray) -> np.ndarray:
    """Return a product of factors with 0 where it cancels, as a factor holds no exact zeros."""
    scale = np.sqrt(metric.diagonal())
    return np.where(np.abs(metric) > 1e-12 * np.outer(scale, scale), metric, 0.0)


def _hard(name: str, rows: object, A: np.ndarray, b: np.ndarray, equal: bool = False) -> Added:
    def value(M: np.ndarray) -> float:
        residuals, sizes = (A * M).sum(axis=(1, 2)) - b, np.abs(A * M).sum(axis=(1, 2)) + np.abs(b)
        met = (np.abs(residuals) if equal else residuals) <= _FEASIBILITY * sizes
        return 0.0 if met.all() else np.inf

    return Added(name, problems.Hard(rows or problems.Affine(A, b), equal=equal), value)


class _Draws:
    """Terms on the scale of one problem's data."""

    def __init__(self, rng: np.random.Generator, problem: mr.Problem):
        self.rng, self.X, self.p = rng, problem.X, problem.X.shape[1]
        spread = np.where(np.ptp(self.X, axis=0) > 0, self.X.std(axis=0), 1.0)
        self.units = np.outer(spread, spread)
        self.diagonal, self.normals = problem.diagonal, np.empty((0, self.p))
        inside = self._psd(self.p) + 0.1 * np.eye(self.p)
        inside = np.diag(inside.diagonal()) if problem.diagonal else inside
        self.inside = self.definite = inside / self.units * 10 ** rng.uniform(-1, 1)

    def face(self) -> Added:
        """Return constraints that allow only singular matrices, and make `inside` one of those."""
        rng, equal = self.rng, bool(self.rng.random() < 0.3)
        kinds = ["banned feature", "protected directions", "must-links", "linked class", "chain"]
        # On a diagonal, any of the others would ban nearly every feature.
        kind = kinds[0] if self.diagonal and rng.random() < 0.8 else str(rng.choice(kinds))
        count, rows = int(rng.integers(1, max(self.p // 2, 1) + 1)), None
        if kind in kinds[:2]:
            normals = np.eye(self.p)[rng.integers(self.p, size=count)]
            normals = normals if kind == kinds[0] else rng.normal(size=normals.shape)
            normals = normals * np.sqrt(self.units.diagonal())
            A = (normals.T @ normals)[None]
        else:
            pairs, A = self._pairs(count)
            rows = problems.Pairs(pairs, similar=True, margin=0)
            if kind == "linked class":
                y, members = np.arange(len(self.X)), np.unique(pairs)[: count + 1]
                y[members], pairs = -1, np.array(list(combinations(members, 2)))
                rows = problems.AllPairs(y, "within", similar=True, margin=0)
                A = self._squares(*pairs.T)
            elif kind == "chain":  # The second triplet only pulls once the first has held.
                (a, b), c = pairs[0], rng.integers(len(self.X))
                pairs, rows = (
                    np.array([[a, b], [a, c]]),
                    problems.Triplets([[a, b, a], [a, c, b]], margin=0),
                )
                A = np.diff(self._squares(*pairs.T), axis=0, prepend=0.0)
            normals = self.X[pairs[:, 0]] - self.X[pairs[:, 1]]
        self._confine(normals)
        return _hard(kind, rows, A, np.zeros(len(A)), equal)

    def _confine(self, normals: np.ndarray) -> None:
        self.normals, spread = np.vstack([self.normals, normals]), self.units.diagonal() ** 0.5
        if self.diagonal:
            self.inside = self.definite * ~self.normals.any(axis=0)
            return
        axes = null_space(self.normals / spread, rcond=1e-10)
        axes[np.abs(axes) < 1e-12] = 0.0
        projector = axes @ axes.T
        self.inside = projector @ (self.definite * self.units) @ projector / self.units

    def soft(self) -> Added:
        rng, weight = self.rng, float(10 ** self.rng.uniform(-1.5, 1))
        kind = str(rng.choice(["L1", "L1", "Hinge(Affine)", "Largest(Affine)", "Hinge", "Smooth"]))
        if kind == "L1":
            weights = weight * self.units * (1 - np.eye(self.p) * (rng.random() < 0.3))
            return Added(kind, problems.L1(weights), lambda M: (weights * np.abs(M)).sum())
        if kind == "Smooth":
            pairs, A = self._pairs(8)
            term = problems.Smooth(pairs, _squares, expression=_squares_expression)
            return Added(kind, term, lambda M: _squares((A * M).sum(axis=(1, 2)))[0])
        if kind == "Hinge":
            rows, A, b = self._distances(rng.uniform(0.3, 3, 8), 8)
        else:
            A = self._matrices(rng.integers(1, 5))
            b = self._at_inside(A) * rng.uniform(0, 2, len(A))
            rows = problems.Affine(A, b)
        total, loss = (np.max, problems.Largest) if "Largest" in kind else (np.sum, problems.Hinge)
        return Added(
            kind,
            loss(rows, weight),
            lambda M: weight * total(np.maximum((A * M).sum(axis=(1, 2)) - b, 0)),
        )

    def feasible(self) -> Added:
        """Return hard constraints that `inside` meets, and strictly if they are inequalities."""
        rng = self.rng
        kind = str(rng.choice(["Affine", "Affine", "equalities", "Pairs", "AllPairs"]))
        if kind == "Pairs":
            return _hard(f"Hard({kind})", *self._distances(rng.uniform(1.05, 2, 6), 6))
        if kind == "AllPairs":
            # Equal points share a class, as no metric could part them.
            y = np.unique(self.X, axis=0, return_inverse=True)[1].ravel() % 2
            A = self._squares(*np.nonzero(np.triu(y[:, None] != y)))
            margin = self._at_inside(A).min() * rng.uniform(0.3, 0.95)
            rows = problems.AllPairs(y, "between", similar=False, margin=margin)
            return _hard(f"Hard({kind})", rows, -A, np.full(len(A), -margin))
        A = self._matrices(rng.integers(1, 4))
        if kind == "Affine":
            room = np.abs(A * self.inside).sum(axis=(1, 2)) * 10 ** rng.uniform(-2, 0, len(A))
            return _hard(f"Hard({kind})", None, A, self._at_inside(A) + room)
        if rng.random() < 0.3:
            A = np.concatenate([A, [A[0], A.sum(axis=0)]])
        return _hard(kind, None, A, self._at_inside(A), equal=True)

    def contradiction(self) -> Iterator[Added]:
        """Yield hard constraints of which a positive combination is positive at every PSD M."""
        rng, miss = self.rng, 10 ** self.rng.uniform(-2, 0)
        kind = str(rng.choice(["combination", "unequal equalities", "trace under a margin"]))
        if kind == "combination":
            A = self._matrices(rng.integers(1, 4))
            b, total = self._at_inside(A), self._psd(rng.integers(1, self.p + 1)) * self.units
            last = -b.sum() - miss * np.abs(b).sum()
            yield _hard(
                kind, None, np.concatenate([A, [total - A.sum(axis=0)]]), np.append(b, last)
            )
        elif kind == "unequal equalities":
            A = self._matrices(1).repeat(2, axis=0)
            yield _hard(kind, None, A, self._at_inside(A) * [1, 1 + miss], equal=True)
        else:
            pairs, A = self._pairs(4)
            rows = problems.Pairs(pairs, similar=False, margin=1.0)
            yield _hard(kind, rows, -A, -np.ones(len(A)))
            # A distance is at most the trace times the squared length of its difference.
            most = 1 / (1 + miss) / (A / self.units).trace(axis1=1, axis2=2).min()
            yield _hard("trace", None, np.diag(self.units.diagonal())[None], np.array([most]))

    def _psd(self, rank: int) -> np.ndarray:
        root = self.rng.normal(size=(self.p, rank))
        return root @ root.T / rank

    def _matrices(self, count: int) -> np.ndarray:
        kinds = (
            lambda: np.eye(self.p),
            lambda: self._psd(1),
            lambda: -self._psd(2),
            lambda: self._psd(2) - self._psd(2),
        )
        return np.array([kinds[k]() for k in self.rng.integers(4, size=count)]) * self.units

    def _at_inside(self, A: np.ndarray) -> np.ndarray:
        values, sizes = (
            (A * self.inside).sum(axis=(1, 2)),
            np.abs(A * self.definite).sum(axis=(1, 2)),
        )
        return np.where(
            np.abs(values) > 1e-13 * sizes, values, 0.0
        )  # On a face, the rest is rounding.

    def _squares(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        differences = self.X[first] - self.X[second]
        return differences[:, :, None] * differences[:, None]

    def _pairs(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return pairs of points that differ, and the matrices that give their distances."""
        pairs = self.rng.choice(np.argwhere((self.X[:, None] != self.X).any(axis=2)), count)
        return pairs, self._squares(*pairs.T)

    def _distances(self, room: np.ndarray, count: int) -> tuple[object, np.ndarray, np.ndarray]:
        """Return pairs whose margins lie this many times beyond their distances at `inside`."""
        (pairs, A), signs = self._pairs(count), self.rng.choice([1.0, -1.0], count)
        margins = self._at_inside(A) * room**signs
        rows = problems.Pairs(pairs, similar=signs, margin=margins)
        return rows, A * signs[:, None, None], margins * signs


def _squares(distances: np.ndarray) -> tuple[float, np.ndarray]:
    return float(np.square(distances - 1).sum()), 2 * (distances - 1)


def _squares_expression(distances: object) -> object:
    import cvxpy as cp

    return cp.sum_squares(distances - 1)
