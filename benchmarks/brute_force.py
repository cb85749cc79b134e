"""Objectives from their definitions, with every constraint written out and no scan."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import linprog
from scipy.special import logsumexp

import marginratio as mr
from marginratio import problems

SMOOTH_KINDS = ("soft_lmnn", "itml", "mmc", "lsml", "soft_pairs", "soft_triplets")
_CANCELLED = 1e-9  # Of its two distances. float64 leaves a smaller residual under seven digits.


def squared_distances(X: np.ndarray, components: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Return the (n, n) distances under L'L + excess, from each pair's own difference."""
    differences = X[:, None] - X
    rho = np.square(differences @ components.T).sum(axis=2)
    return rho + (differences @ excess * differences).sum(axis=2) if excess.any() else rho


def rounding_of(components: np.ndarray, metric: np.ndarray | None) -> np.ndarray:
    """Return metric - L'L, in extended precision."""
    if metric is None:
        return np.zeros((components.shape[1],) * 2)
    wide = components[components.any(axis=1)].astype(np.longdouble)
    return (metric - wide.T @ wide).astype(float)


def brute_force(
    problem: mr.Problem, components: np.ndarray, metric: np.ndarray | None = None
) -> float:
    """Return a piecewise-linear problem's objective at L'L, or at `metric`, its rounded value."""
    excess, total = rounding_of(components, metric), 0.0
    rho = squared_distances(problem.X, components, excess)
    for term in problem.terms:
        if isinstance(term, problems.Linear):
            total += np.square(term._root @ components.T).sum() + np.vdot(term.C, excess)
        elif isinstance(term, problems.Frobenius):
            prior = 0 if term.prior is None else term.prior
            total += term.weight * np.square(components.T @ components - prior).sum()
        elif isinstance(term, problems.LogDet):
            total += term.weight * _log_det(components, term.prior)
        elif len(term.rows):
            anchor, near, far, offset = term.rows.take(np.arange(len(term.rows)))
            residuals = offset + rho[anchor, near] - rho[anchor, far]
            lost = np.abs(residuals) < _CANCELLED * np.minimum(rho[anchor, near], rho[anchor, far])
            first, second = (
                _extended(problem.X, anchor[lost], end[lost], components, excess)
                for end in (near, far)
            )
            residuals[lost] = offset[lost] + first - second
            total += _loss(term, np.maximum(residuals, 0), anchor, far)
    return float(total)


def _extended(
    X: np.ndarray, first: np.ndarray, second: np.ndarray, components: np.ndarray, excess: np.ndarray
) -> np.ndarray:
    """Return the listed pairs' distances in extended precision, which is too slow for all."""
    differences = X[first].astype(np.longdouble) - X[second]
    rho = np.square(differences @ components[components.any(axis=1)].T).sum(axis=1)
    return rho + (differences.astype(float) @ excess * differences).sum(axis=1)


def smooth_brute_force(
    kind: str,
    given: dict,
    problem: mr.Problem,
    components: np.ndarray,
    metric: np.ndarray | None = None,
) -> float:
    """Do the same for a smooth builder, from the arguments `given` to it and those it resolved."""
    rho = np.maximum(squared_distances(problem.X, components, rounding_of(components, metric)), 0)
    found = given | dict(problem.parameters)
    if kind == "mmc":
        pairs = rho[tuple(found["pairs"].T)]
        spread = np.sqrt(pairs[~found["similar"]]).mean()
        return float(pairs[found["similar"]].mean() + spread**-2) if spread else np.inf
    penalty = found.get("lam", 1.0) * _log_det(components, found.get("beta", 1.0) * found["prior"])
    return (
        float(penalty + _SMOOTH_LOSSES[kind](rho, found, problem.X)) if penalty < np.inf else np.inf
    )


def _log_det(components: np.ndarray, prior: np.ndarray | None) -> float:
    root = components if prior is None else np.linalg.solve(np.linalg.cholesky(prior), components.T)
    squares = np.linalg.svd(root, compute_uv=False) ** 2
    return float((squares - 1 - np.log(squares)).sum()) if squares.all() else np.inf


def _softmax(rho: np.ndarray, found: dict, X: np.ndarray) -> float:
    y, total = found["y"], 0.0
    for i, targets in enumerate(found["targets"]):
        exponents = rho[i, targets[targets >= 0], None] - rho[i, y != y[i]]
        total += np.logaddexp(0, logsumexp(exponents, axis=1)).mean() if exponents.size else 0.0
    return total


def _broken_bounds(rho: np.ndarray, found: dict, X: np.ndarray) -> float:
    (first, second), similar = found["pairs"].T, found["similar"]
    ratios = rho[first, second] / np.where(similar, *found["bounds"])
    apart = (X[first] != X[second]).any(axis=1)
    broken = ratios[np.where(similar, ratios > 1, ratios < 1) & apart]
    return found["gamma"] * (broken - np.log(broken) - 1).sum()


def _squared_residuals(rho: np.ndarray, found: dict, X: np.ndarray) -> float:
    a, b, c, d = found["quadruplets"].T
    return np.square(np.maximum(np.sqrt(rho[a, b]) - np.sqrt(rho[c, d]), 0)).sum()


def _logistic_pairs(rho: np.ndarray, found: dict, X: np.ndarray) -> float:
    excess = rho[tuple(found["pairs"].T)] - found["threshold"]
    return np.logaddexp(0, np.where(found["similar"], excess, -excess)).sum()


def _logistic_triplets(rho: np.ndarray, found: dict, X: np.ndarray) -> float:
    anchor, near, far = found["triplets"].T
    return np.logaddexp(0, rho[anchor, near] - rho[anchor, far]).sum()


_SMOOTH_LOSSES: dict[str, Callable[[np.ndarray, dict, np.ndarray], float]] = {
    "soft_lmnn": _softmax,
    "itml": _broken_bounds,
    "lsml": _squared_residuals,
    "soft_pairs": _logistic_pairs,
    "soft_triplets": _logistic_triplets,
}


def _loss(term: object, hinges: np.ndarray, anchor: np.ndarray, far: np.ndarray) -> float:
    if isinstance(term, problems.Hinge):
        return float((term.weights * hinges).sum())
    if isinstance(term, problems.Largest):
        if term.per_anchor:
            return term.weight * sum(hinges[anchor == i].max() for i in set(anchor))
        shares = np.clip(term.k - np.arange(len(hinges)), 0, 1)
        return term.weight * float(shares @ np.sort(hinges)[::-1]) / term.k
    points = np.eye(max(anchor.max(), far.max()) + 1)
    ends = points[anchor] + points[far]
    exact = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    return float(linprog(ends.sum(axis=0), A_ub=-ends, b_ub=-hinges, options=exact).fun)
