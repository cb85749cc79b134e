"""CPU seconds of `solve` with a general solver, against a plain cvxpy model of the same problem.

The exit code is 1 if `solve` takes more than twice as long where the plain model is as accurate.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

import marginratio as mr
from marginratio.problems import Hinge, Linear, Triplets

from .common import cpu_timed, data_parser, load, markdown_table, standardize
from .study.__main__ import SETS

TARGET = 2.0
ITEMS = {"30 items": (30, 600), "200 items": (200, 8000)}
_SHORT_SECONDS = 0.3  # A run this short is repeated, as the machine's noise would decide it.
_TIGHTENINGS = 4

# Given the PSD variable, a model returns its objective and its constraints.
Model = Callable[[cp.Variable], tuple[cp.Expression, list[cp.Constraint]]]


def squared_distances(M: cp.Variable, X: np.ndarray, first: np.ndarray, second: np.ndarray):
    """Return the squared distances of pairs of points, with no zero coefficient stored."""
    row, column = np.triu_indices(X.shape[1])
    differences = X[first] - X[second]
    products = differences[:, row] * differences[:, column] * np.where(row == column, 1, 2)
    return csr_array(products) @ M[row, column]


def items_model(triplets: np.ndarray, M: cp.Variable):
    anchor, near, far = triplets.T
    residuals = 1 + M[near, near] - 2 * M[anchor, near] - M[far, far] + 2 * M[anchor, far]
    return 2 * cp.trace(M) + cp.sum(cp.pos(residuals)), []


def margin_ratio_model(X: np.ndarray, y: np.ndarray, M: cp.Variable):
    first, second = np.triu_indices(len(X), 1)
    between, diameter = y[first] != y[second], cp.Variable()
    hinges = cp.pos(2 - squared_distances(M, X, first[between], second[between]))
    within_diameter = squared_distances(M, X, first, second) <= diameter
    return len(X) / 2 * diameter + cp.sum(hinges), [within_diameter]


def lmnn_model(X: np.ndarray, y: np.ndarray, targets: np.ndarray, M: cp.Variable):
    anchor, near = np.nonzero(targets >= 0)[0], targets[targets >= 0]
    pair, far = np.nonzero(y[anchor, None] != y)
    pull = squared_distances(M, X, anchor, near)
    hinges = cp.pos(1 + pull[pair] - squared_distances(M, X, anchor[pair], far))
    return cp.sum(pull) + cp.sum(hinges), []


def instances(folder: Path, name: str, points: int) -> Iterator[tuple[str, mr.Problem, Model]]:
    """Yield an embedding of items from random triplets, or margin ratio and LMNN on a set."""
    random = np.random.default_rng(0)
    if name in ITEMS:
        n, count = ITEMS[name]
        triplets = random.random((count, n)).argsort()[:, :3]
        terms = [Linear(2 * np.eye(n)), Hinge(Triplets(triplets))]
        yield name, mr.Problem(np.eye(n), terms), partial(items_model, triplets)
        return
    X, y = load(folder, name)
    drawn = random.permutation(len(X))[:points]
    X, y = standardize(X[drawn]), y[drawn]
    yield f"{name}, margin ratio", mr.problems.margin_ratio(X, y), partial(margin_ratio_model, X, y)
    lmnn = mr.problems.lmnn(X, y)
    yield f"{name}, LMNN", lmnn, partial(lmnn_model, X, y, lmnn.parameters["targets"])


def plain_solve(model: Model, size: int, solver: str, accuracy: float, limit: float):
    """Write the model out, and return the solver's M at its own tolerance, or None."""
    cost, constraints = model(M := cp.Variable((size, size), PSD=True))
    settings = {"eps_abs": accuracy, "eps_rel": accuracy, "use_indirect": False}
    settings["time_limit_secs"] = limit
    if solver == "clarabel":
        settings = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), accuracy)
        settings |= {"max_threads": 1, "time_limit": limit}
    try:
        cp.Problem(cp.Minimize(cost), constraints).solve(solver.upper(), **settings)
    except cp.SolverError:
        return None
    return M.value


def plain_seconds(problem: mr.Problem, model: Model, solver: str, tol: float, limit: float):
    """Return the time of the first run whose M is within tol of the optimum, or infinity.

    The solver's own tolerance is tightened until one is. Runs that fall short cost it nothing.
    """
    bound = mr.solve(problem, tol=tol / 100).lower_bound
    for accuracy in tol / 10.0 ** np.arange(_TIGHTENINGS):
        run = partial(plain_solve, model, problem.X.shape[1], solver, accuracy, limit)
        seconds, metric = least_seconds(run)
        if metric is not None and 1 - bound / problem.objective(metric) <= tol:
            return seconds
        if seconds >= limit:
            break
    return np.inf


def least_seconds(run: Callable):
    seconds, outcome = cpu_timed(run)
    return min(seconds, cpu_timed(run)[0]) if seconds < _SHORT_SECONDS else seconds, outcome


def main() -> int:
    parser = data_parser(__doc__)
    add = parser.add_argument
    add("--sets", default=f"30 items,{SETS}", help='also "200 items" (default: %(default)s)')
    add("--solvers", nargs="+", choices=["scs", "clarabel"], default=["scs", "clarabel"])
    add("--points", type=int, default=70, help="drawn from each set (default: %(default)s)")
    add("--tol", type=float, default=1e-4, help="the relative gap (default: %(default)s)")
    add("--limit", type=float, default=10.0, help="seconds for a plain run (default: %(default)s)")
    given, ratios = parser.parse_args(), []
    warnings.simplefilter("ignore")  # Each run's accuracy is judged here.
    print(markdown_table(["problem", "solver", "plain model", "solve", "ratio"], []))
    for name in given.sets.split(","):
        for label, problem, model in instances(given.data, name, given.points):
            for solver in given.solvers:
                plain = plain_seconds(problem, model, solver, given.tol, given.limit)
                cells = "not accurate | | "
                if plain < np.inf:
                    run = partial(mr.solve, problem, solver, tol=given.tol)
                    ours, result = least_seconds(run)
                    ratios.append(ours / plain if result.status == "optimal" else np.inf)
                    cells = f"{plain:.3f} | {ours:.3f} | {ratios[-1]:.2f}"
                print(f"| {label} | {solver} | {cells} |", flush=True)
    worst = max(ratios, default=0.0)
    print(f"\nThe worst of {len(ratios)} ratios is {worst:.2f}, and the target is {TARGET:g}.")
    return int(worst > TARGET)


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main())
