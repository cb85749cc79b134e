"""Seeded random problems of every kind, degenerate ones included."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import marginratio as mr
from marginratio import problems

from .brute_force import SMOOTH_KINDS, brute_force, smooth_brute_force

HINGE_KINDS = (
    "margin_ratio",
    "margin_ratio",
    "lmnn",
    "lmml",
    "transfer",
    "from_pairs",
    "from_triplets",
)
KINDS = (*HINGE_KINDS, *HINGE_KINDS, "lmnn with LogDet", *SMOOTH_KINDS)
PLAIN_FAULTS = (
    *("none", "none", "whole numbers", "repeated rows", "constant column", "repeated column"),
    *("wide", "class-constant column", "far classes", "outlier", "lone row", "units"),
)
ROUNDING_FAULTS = (
    *PLAIN_FAULTS,
    *("grid", "float32 columns", "rounded columns", "fill value", "near-duplicates", "unscaled"),
)
FAULTS = (*ROUNDING_FAULTS, "separable", "timestamps", "wild cell")
_MORE_FAULTS = ("distant groups", "cents")  # Each of these is as likely as each of those.
_MANY_POINTS = 2400  # From about here a softmax is sampled, and scanned in float32.
_LONGEST_SPANS = {"timestamps": 1e6, "cents": 1e5}  # About 30,000 times the difference that matters
_MANY_FEATURES = 0.04  # The share of cases with 14 to 200 features, which take far longer


@dataclass(frozen=True)
class Case:
    """A problem, one with the same optimum that a general solver can take, and their objective."""

    name: str
    problem: mr.Problem
    equivalent: mr.Problem
    objective: Callable[..., float]  # Of a problem, components, and perhaps their rounded metric
    feasible: bool = True
    optimum: float | None = None  # If it is known by hand
    representable: bool = True  # False if the optimum may need more digits than a float64 M has


def random_case(
    seed: int, kinds: tuple[str, ...] = KINDS, faults: tuple[str, ...] = FAULTS
) -> Case:
    """Return the case with this seed. A builder may refuse its data, with `ValueError`."""
    rng = np.random.default_rng(seed)
    kind, fault = str(rng.choice(kinds)), str(rng.choice(faults))
    # This has a generator of its own, so that the other seeds keep their cases.
    place = int(np.random.default_rng([seed, 1]).random() * len(FAULTS + _MORE_FAULTS))
    fault = _MORE_FAULTS[place] if faults == FAULTS and place < len(_MORE_FAULTS) else fault
    X, y = _data(rng, fault, large=fault == "distant groups" and kind == "soft_lmnn")
    options = _options(rng, kind, X, y)
    if fault == "separable" and "loss_weight" in options and rng.random() < 0.5:
        options["loss_weight"] *= 10 ** rng.uniform(3, 10)
    # Only these problems keep their optimum when X changes units; the others get milder ones.
    invariant = kind in ("margin_ratio", "lmnn", "mmc") or options.get("regularizer") == "pull"
    if fault in ("far classes", "outlier"):
        size = 10 ** rng.uniform(1, 6 if invariant else 1.5)
        X[y == 0 if fault == "far classes" else 0, 0] += size
    build = _lmnn_with_log_det if kind == "lmnn with LogDet" else getattr(problems, kind)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mr.DataWarning)
        problem = equivalent = build(X, **options)
        if kind == "lmnn":
            options["targets"] = problem.parameters["targets"]
        if fault in _LONGEST_SPANS and invariant and not options["diagonal"]:
            # The same problem on the durations, which presolve cannot mistake for rounding
            durations = np.column_stack([X[:, 0] - X[0, 0], X[:, 1] - X[:, 0], X[:, 2:]])
            equivalent = build(durations, **options)
        if fault == "units" and invariant:
            scales = 10 ** rng.uniform(-6, 6, X.shape[1]) * 10 ** rng.uniform(-10, 10)
            problem = build(X * scales, **options)
    shown = {name: value for name, value in options.items() if np.ndim(value) == 0}
    objective = partial(smooth_brute_force, kind, options) if kind in SMOOTH_KINDS else brute_force
    name = f"{seed}: {kind} {X.shape}, {fault}, {shown}"
    # Against the square of a long span of start times, the durations vanish in M's last digits.
    representable = np.ptp(X[:, 0]) < _LONGEST_SPANS.get(fault, np.inf)
    return Case(name, problem, equivalent, objective, representable=bool(representable))


def _lmnn_with_log_det(X: np.ndarray, diagonal: bool, **options: object) -> mr.Problem:
    loss = problems.lmnn(X, **options).terms[1]
    return mr.Problem(X, [problems.LogDet(1.0), loss], diagonal=diagonal)


def _data(rng: np.random.Generator, fault: str, *, large: bool) -> tuple[np.ndarray, np.ndarray]:
    n, p = int(rng.integers(4, 36)), int(rng.integers(1, 7))
    if fault == "wide":
        n, p = int(rng.integers(3, 9)), int(rng.integers(8, 13))
    if rng.spawn(1)[0].random() < _MANY_FEATURES:
        n, p = int(rng.integers(10, 80)), round(np.exp(rng.uniform(np.log(14), np.log(200))))
    if large:
        n, p = _MANY_POINTS, min(p, 3)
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
    elif fault == "grid":
        X = rng.integers(rng.integers(2, 4), size=(int(rng.integers(30, 120)), max(p, 2))) * 1.0
        y = (X[:, 0] + X[:, 1] + rng.normal(size=len(X)) > X.max()) * 1
        y[:2], X[:2, 0] = (0, 1), (0, 1)
    elif fault == "float32 columns":
        mixing = rng.normal(size=(-(-p // 4), p + 1)).astype(np.float32)
        X = (X[:, : len(mixing)].astype(np.float32) @ mixing).astype(float)
    elif fault == "rounded columns":
        form = f".{rng.integers(6, 11)}g"
        X = np.column_stack([X, X @ rng.normal(size=(p, 2))])
        X = np.vectorize(lambda value: float(format(value, form)))(X)
    elif fault == "fill value":
        X[rng.random(n) < rng.uniform(0.1, 0.7), 0] = rng.choice([-1, -99, -999, -9999, 1e6, 1e20])
    elif fault == "near-duplicates":
        X[-1] = X[-2] * (1 + 10 ** rng.uniform(-15, -3) * rng.normal(size=p))
    elif fault == "unscaled":
        X = (X + rng.uniform(0, 5, p)) * 10 ** rng.uniform(-2, 3, p)
    elif fault == "separable":  # A penalty is then so weak that the margins are all but hard.
        X = (X + 4 * rng.normal(size=(4, p))[y]) * 10 ** rng.uniform(1, 6)
    elif fault == "timestamps":  # Start and end times, of which only the difference matters
        starts = float(rng.choice([1.7e9, 1.7e12, 1.7e15])) + rng.integers(
            10 ** rng.integers(2, 10), size=n
        )
        X = np.column_stack([starts, starts + 10 + 30 * y + rng.integers(10, size=n), X[:, 2:]])
    elif fault == "cents":  # Two amounts of 7 to 9 digits, likewise
        cents = rng.integers(10 ** rng.integers(7, 10), size=n)
        X = np.column_stack([cents, cents + 300 * y + rng.integers(10, size=n)]) / 100
    elif fault == "wild cell":
        X[rng.integers(n), rng.integers(p)] = rng.choice([-999, 9999])
    elif fault == "distant groups":  # Each holds every class, so no neighbour is in another.
        X = np.column_stack([X, 10 ** rng.uniform(2, 4) * (np.arange(n) % rng.integers(2, 4))])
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
    elif kind in SMOOTH_KINDS:
        options |= _smooth_options(rng, kind, y, trade_off)
        if kind != "mmc" and prior is not None:
            options["prior"] = prior + 0.1 * np.eye(p)
    elif kind in ("lmnn", "lmml", "lmnn with LogDet"):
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
    labelled = kind.startswith(("margin", "lm", "transfer", "soft_lmnn"))
    return options | {"y": y} if labelled else options


def _smooth_options(rng: np.random.Generator, kind: str, y: np.ndarray, trade_off: float) -> dict:
    tuples = rng.integers(len(y), size=(3 * len(y), 4))
    tuples[:2, :2] = (0, 1), (2, 2)  # One pair of each kind
    pairs = {"pairs": tuples[:, :2], "similar": y[tuples[:, 0]] == y[tuples[:, 1]]}
    return {
        "soft_lmnn": {"n_neighbors": int(rng.integers(1, 11)), "lam": trade_off},
        "itml": pairs | {"gamma": trade_off},
        "mmc": pairs,
        "lsml": {"quadruplets": tuples},
        "soft_pairs": pairs | {"lam": trade_off},
        "soft_triplets": {"triplets": tuples[:, :3], "lam": trade_off},
    }[kind]
