"""Seeded builders' problems with more terms: penalties, other losses and hard constraints.

Each added term comes with its value, written from its definition. Hard constraints are drawn
around a definite matrix that meets them, or so that a known combination of them cannot hold.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

import marginratio as mr
from marginratio import problems

from .random_problems import Case, random_case

_FAULTS = (
    *("none", "none", "none", "whole numbers", "repeated rows", "constant column"),
    *("repeated column", "class-constant column", "outlier", "lone row", "unscaled", "wide"),
)
_MOST_FEATURES = 13
_FEASIBILITY = 1e-9  # Of |b| + sum |A * M|, as `Hard` defines it


class Added(NamedTuple):
    name: str
    term: problems.Term
    value: Callable[[np.ndarray], float]  # At a (p, p) metric


def random_mix(seed: int) -> Case:
    """Return the case with this seed: a third have no hard term, and a sixth are infeasible."""
    rng = np.random.default_rng([seed, 1])
    base = random_case(seed, faults=_FAULTS)
    while base.problem.X.shape[1] > _MOST_FEATURES:
        base = random_case(int(rng.integers(2**40)), faults=_FAULTS)
    draw, family = _Draws(rng, base.problem), rng.choice(3, p=[1 / 3, 1 / 2, 1 / 6])
    added = [draw.soft() for _ in range(rng.integers(1, 3) - (family > 0))]
    added += [draw.feasible() for _ in range(rng.integers(1, 3) * (family > 0) - (family > 1))]
    added += draw.contradiction() if family > 1 else ()
    terms = [*base.problem.terms, *(each.term for each in added)]
    problem = mr.Problem(base.problem.X, terms, diagonal=base.problem.diagonal)

    def objective(_: mr.Problem, components: np.ndarray, metric: np.ndarray | None = None) -> float:
        rest = base.objective(base.problem, components, metric)
        metric = _without_rounding(components.T @ components) if metric is None else metric
        return rest + sum(each.value(metric) for each in added)

    name = f"{base.name} + {', '.join(each.name for each in added)}"
    return Case(f"mix {seed}, on {name}", problem, problem, objective, feasible=family < 2)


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
        inside = self._psd(self.p) + 0.1 * np.eye(self.p)
        inside = np.diag(inside.diagonal()) if problem.diagonal else inside
        self.inside = inside / self.units * 10 ** rng.uniform(-1, 1)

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
        return (A * self.inside).sum(axis=(1, 2))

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
