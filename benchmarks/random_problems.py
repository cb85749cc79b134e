"""Seeded random problems of every kind, degenerate ones included, and a brute-force objective."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog

import marginratio as mr
from marginratio import problems

KINDS = ("margin_ratio", "margin_ratio", "lmnn", "lmml", "transfer", "from_pairs", "from_triplets")
FAULTS = (
    *("none", "none", "whole numbers", "repeated rows", "constant column", "repeated column"),
    *("wide", "class-constant column", "far classes", "outlier", "lone row", "units"),
)


@dataclass(frozen=True)
class Case:
    """A problem, and one with the same optimum that a general solver can take."""

    name: str
    problem: mr.Problem
    equivalent: mr.Problem


def random_case(seed: int) -> Case:
    """Return the case with this seed."""
    rng = np.random.default_rng(seed)
    kind, fault = str(rng.choice(KINDS)), str(rng.choice(FAULTS))
    X, y = _data(rng, fault)
    options = _options(rng, kind, X, y)
    # Only these problems keep their optimum when X changes units; the others get milder ones.
    invariant = kind in ("margin_ratio", "lmnn") or options.get("regularizer") == "pull"
    if fault in ("far classes", "outlier"):
        size = 10 ** rng.uniform(1, 6 if invariant else 1.5)
        X[y == 0 if fault == "far classes" else 0, 0] += size
    build: Callable[..., mr.Problem] = getattr(problems, kind)
    labels = () if kind.startswith("from") else (y,)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mr.DataWarning)
        problem = equivalent = build(X, *labels, **options)
        if kind == "lmnn":
            options["targets"] = problem.parameters["targets"]
        if fault == "units" and invariant:
            scales = 10 ** rng.uniform(-6, 6, X.shape[1]) * 10 ** rng.uniform(-10, 10)
            problem = build(X * scales, *labels, **options)
    shown = {name: value for name, value in options.items() if np.ndim(value) == 0}
    return Case(f"{seed}: {kind} {X.shape}, {fault}, {shown}", problem, equivalent)


def _data(rng: np.random.Generator, fault: str) -> tuple[np.ndarray, np.ndarray]:
    n, p = int(rng.integers(4, 36)), int(rng.integers(1, 7))
    if fault == "wide":
        n, p = int(rng.integers(3, 9)), int(rng.integers(8, 13))
    y = rng.integers(rng.integers(2, 5), size=n)
    y[:2] = 0, 1
    X = rng.normal(size=(n, p)) + rng.uniform(0, 2) * rng.normal(size=(4, p))[y]
    if fault == "whole numbers":
        X = np.round(X)
        X[1] += 1 + (X[0] == X[1] + 1)
    elif fault == "repeated rows":
        X[2 : 2 + n // 2] = X[rng.integers(n, size=n // 2)]
    elif fault == "constant column":
        X = np.column_stack([X, np.full(n, 0.1)])
    elif fault == "repeated column":
        X = np.column_stack([X, X @ rng.normal(size=p)])
    elif fault == "class-constant column":
        X = np.column_stack([X, y // rng.integers(1, 3) * 0.3])
    elif fault == "lone row":
        y[-1] = 4
    return X, y


def _options(rng: np.random.Generator, kind: str, X: np.ndarray, y: np.ndarray) -> dict:
    (n, p), trade_off = X.shape, float(10 ** rng.uniform(-1.5, 1))
    root = rng.normal(size=(p, rng.integers(1, p + 1)))
    prior = root @ root.T / p if rng.random() < 0.5 else None
    options: dict = {"diagonal": bool(rng.random() < 0.25)}
    if kind == "margin_ratio":
        options |= {
            "dispersion": str(rng.choice(["diameter", "intra"])),
            "c": trade_off * n / 2,
            "tail": float(rng.choice([0, 0, 0.05, 0.5, 1])),
            "slack": "point" if rng.random() < 0.2 else "pair",
        }
    elif kind in ("lmnn", "lmml"):
        slack = "point" if rng.random() < 0.3 else "triplet"
        options |= {
            "n_neighbors": int(rng.integers(1, 4)),
            "loss_weight": trade_off,
            "slack": slack,
        }
    elif kind == "transfer":
        options |= {"prior": prior, **({"lam": trade_off / 10} if rng.random() < 0.5 else {})}
    elif kind == "from_pairs":
        pairs = rng.integers(n, size=(3 * n, 2))
        options |= {"pairs": pairs, "similar": y[pairs[:, 0]] == y[pairs[:, 1]], "prior": prior}
        options |= {"margins": (1.0, 4.0), "lam": trade_off / 10, "weights": rng.random(3 * n)}
    else:
        options |= {
            "triplets": rng.integers(n, size=(3 * n, 3)),
            "loss_weight": trade_off,
            "regularizer": str(rng.choice(["frobenius", "pull"])),
            "weights": rng.integers(3, size=3 * n),
        }
    return options


def brute_force(problem: mr.Problem, components: np.ndarray) -> float:
    """Return the objective at L'L from every row, written out, with no scan."""
    total, metric = 0.0, components.T @ components
    for term in problem.terms:
        if isinstance(term, problems.Linear):
            total += np.square(term._root @ components.T).sum()
        elif isinstance(term, problems.Frobenius):
            total += (
                term.weight * np.square(metric - (0 if term.prior is None else term.prior)).sum()
            )
        elif len(term.rows):
            anchor, near, far, offset = term.rows.take(np.arange(len(term.rows)))
            close, distant = (
                np.square((problem.X[anchor] - problem.X[other]) @ components.T).sum(axis=1)
                for other in (near, far)
            )
            total += _loss(term, np.maximum(offset + close - distant, 0), anchor, far)
    return float(total)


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
