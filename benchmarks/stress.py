"""Solve seeded random problems, and check each result by brute force and by another solver."""

import argparse
import sys
import warnings
from collections import Counter
from collections.abc import Callable

import numpy as np

import marginratio as mr

from .common import markdown_table
from .random_mixes import random_mix, without_interior
from .random_problems import Case, random_case

ROUNDING = 1e-7
_LAST_DIGITS = 1e-12
SHORTFALLS = ("beyond float64", "not certified")
FAULTS = (
    *("false optimal", "false infeasible", "wrong objective"),
    *("invalid bound", "not confirmed", "crash"),
)
# With the least share of the cases that have an optimum in float64 which "auto" must certify
GENERATORS = {
    "builders": (random_case, 0.995),
    "mixes": (random_mix, 0.99),
    "faces": (without_interior, 0.99),
}
_MOST_FOR_CLARABEL = 13, 2500  # Features and constraints
_SECONDS = 20
# These causes are named to the user: no float64 metric has the answer, or there is none.
_NAMED_CAUSES = (
    "float64",
    "no minimum",
    "does not exist",
    "no optimum",
    "identical",
    "two points",
    "distance 0",
)


def attained(case: Case, tol: float) -> float:
    """Return the least objective, by brute force, of a tighter solve's metric and Clarabel's."""
    if not case.feasible:
        return np.inf
    if case.optimum is not None:
        return case.optimum
    problem = case.equivalent
    results = [mr.solve(problem, tol=tol / 100, time_limit=_SECONDS / 10)]
    count = sum(len(getattr(term, "rows", ())) for term in problem.terms)
    if np.less_equal((problem.X.shape[1], count), _MOST_FOR_CLARABEL).all():
        # Only its metric is used, so its first answer will do.
        results.append(mr.solve(problem, "clarabel", tol=1e-7, callback=lambda *_: True))
    return min(case.objective(problem, result.components) for result in results)


def outcome(case: Case, solver: str, least: float, tol: float) -> str:
    """Classify one solve, given an objective that some metric attains. No check has a floor."""
    problem = case.problem
    result = mr.solve(problem, solver, tol=tol, time_limit=_SECONDS)
    if result.status == "infeasible":
        proved = mr.certify(problem, result.metric, result.dual).lower_bound == np.inf
        return "false infeasible" if case.feasible else "infeasible" if proved else "not confirmed"
    objective = case.objective(problem, result.components)
    if objective == np.inf and result.status == "optimal":
        return "false optimal"
    slack = ROUNDING * objective
    if result.lower_bound > min(objective, least) * (1 + ROUNDING):
        return "invalid bound"
    if result.status != "optimal":
        claimed = result.objective
        if claimed < np.inf and objective > claimed * (1 + max(ROUNDING, result.gap)):
            return "wrong objective"
        if "float64" not in result.message:
            return "not certified"
        return "beyond float64" if case.representable else "no optimum"
    if result.objective < (case.optimum or 0.0) * (1 - ROUNDING):
        return "false optimal"
    again = mr.certify(problem, result.metric, result.dual)
    if again.gap > tol * (1 + 1e-6):
        return "not confirmed"
    if "0 to within its own rounding" in result.message:
        return "optimal" if _is_only_rounding(case, result.components) else "false optimal"
    if abs(result.objective - objective) > slack:
        return "wrong objective"
    of_matrix = case.objective(problem, result.components, result.metric)
    if max(objective, of_matrix) * (1 - tol) > min(least, of_matrix) + slack:
        return "false optimal"
    agreed = -slack <= of_matrix - result.lower_bound <= tol * objective + slack
    return "optimal" if agreed else "not confirmed"


def _is_only_rounding(case: Case, components: np.ndarray) -> bool:
    """Whether errors in M's last digits can double the objective, or else it is 0."""
    problem, p = case.problem, len(components)
    lengths, spread = np.linalg.norm(components, axis=0), np.ptp(problem.X, axis=0)
    leak = _LAST_DIGITS * (lengths @ spread) / np.where(spread > 0, spread, np.inf)
    errors = np.diag(np.sqrt(_LAST_DIGITS) * lengths + leak)
    nearby = [components * (1 + sign * _LAST_DIGITS) for sign in (1, -1)]
    nearby.append(np.linalg.qr(np.vstack([components, errors]), mode="r")[:p])
    objective, *others = (case.objective(problem, each) for each in (components, *nearby))
    return max(others) >= 2 * objective


def outcomes(
    seed: int, solvers: list[str], tol: float, generate: Callable[[int], Case] = random_case
) -> tuple[str, dict[str, str]]:
    """Return a case's name, and how each solver that takes it fared."""
    name, found = str(seed), {}
    try:
        case = generate(seed)
        name, least = case.name, attained(case, tol)
        for solver in solvers:
            found[solver] = outcome(case, solver, least, tol)
    except Exception as error:
        if "cannot take" not in str(error):
            named = isinstance(error, ValueError) and any(k in str(error) for k in _NAMED_CAUSES)
            kind = (
                "crash"
                if not named
                else "beyond float64"
                if "float64" in str(error)
                else "no optimum"
            )
            return f"{name}: {error!r}", dict.fromkeys(solvers, kind) | found
    return name, found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--tol", type=float, default=1e-4)
    parser.add_argument("--solvers", default="auto,admm")
    parser.add_argument("--draw", choices=GENERATORS, default="builders")
    arguments = parser.parse_args()
    warnings.simplefilter("error", RuntimeWarning)
    for category in (mr.DataWarning, mr.ConvergenceWarning):
        warnings.simplefilter("ignore", category)

    generate, least_share = GENERATORS[arguments.draw]
    counts: dict[str, Counter] = {solver: Counter() for solver in arguments.solvers.split(",")}
    for seed in range(arguments.first, arguments.first + arguments.count):
        name, found = outcomes(seed, list(counts), arguments.tol, generate)
        for solver, kind in found.items():
            counts[solver][kind] += 1
            if kind not in ("optimal", "infeasible"):
                print(f"{solver}: {kind}: {name}", file=sys.stderr)
    kinds = ("optimal", "infeasible", "no optimum", *SHORTFALLS, *FAULTS)
    rows = [[solver, *(tally[kind] for kind in kinds)] for solver, tally in counts.items()]
    print(markdown_table(["solver", *kinds], rows))
    sound = not any(tally[kind] for tally in counts.values() for kind in FAULTS)
    auto = counts.get("auto", Counter())
    proved = auto["optimal"] + auto["infeasible"]
    return int(not (sound and proved >= least_share * (auto.total() - auto["no optimum"])))


if __name__ == "__main__":
    sys.exit(main())
