"""Solve seeded random problems, and check each result by brute force and by another solver."""

import argparse
import sys
import warnings
from collections import Counter

import numpy as np

import marginratio as mr
from marginratio.solvers.certificate.certify import gap_scale

from .common import markdown_table
from .random_problems import Case, random_case

ROUNDING = 1e-7
SHORTFALLS = ("beyond float64", "not certified")
FAULTS = ("wrong objective", "invalid bound", "not confirmed", "crash")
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


def reference_for(case: Case, tol: float) -> mr.Result:
    """Return a second opinion: Clarabel's where that is quick, and else a tighter solve's."""
    problem = case.equivalent
    count = sum(len(getattr(term, "rows", ())) for term in problem.terms)
    small = np.less_equal((problem.X.shape[1], count), _MOST_FOR_CLARABEL).all()
    # Only its metric is used, so its first answer will do.
    if small:
        return mr.solve(problem, "clarabel", tol=1e-7, callback=lambda *_: True)
    return mr.solve(problem, tol=tol / 10, time_limit=_SECONDS / 4)


def outcome(case: Case, solver: str, attained: float, tol: float) -> str:
    """Classify one solve, given an objective that some metric attains."""
    problem = case.problem
    result = mr.solve(problem, solver, tol=tol, time_limit=_SECONDS)
    objective = case.objective(problem, result.components)
    floor = gap_scale(problem, 0.0)
    slack = ROUNDING * max(objective, floor) + 1e-5 * floor
    if result.lower_bound > min(objective, attained) + slack:
        return "invalid bound"
    if result.status != "optimal":
        if abs(result.objective - objective) > max(slack, result.objective - result.lower_bound):
            return "wrong objective"
        return "beyond float64" if "float64" in result.message else "not certified"
    if abs(result.objective - objective) > slack + tol * floor:
        return "wrong objective"
    of_matrix = case.objective(problem, result.components, result.metric)
    allowed = tol * max(objective, floor) + slack
    agreed = -slack <= of_matrix - result.lower_bound <= allowed
    again = mr.certify(problem, result.metric, result.dual)
    return "optimal" if agreed and again.gap <= tol * (1 + 1e-6) else "not confirmed"


def outcomes(seed: int, solvers: list[str], tol: float) -> tuple[str, dict[str, str]]:
    """Return a case's name, and how each solver that takes it fared."""
    name, found = str(seed), {}
    try:
        case = random_case(seed)
        name, reference = case.name, reference_for(case, tol)
        attained = case.objective(case.equivalent, reference.components)
        for solver in solvers:
            found[solver] = outcome(case, solver, attained, tol)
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
    arguments = parser.parse_args()
    warnings.simplefilter("error", RuntimeWarning)
    for category in (mr.DataWarning, mr.ConvergenceWarning):
        warnings.simplefilter("ignore", category)

    counts: dict[str, Counter] = {solver: Counter() for solver in arguments.solvers.split(",")}
    for seed in range(arguments.first, arguments.first + arguments.count):
        name, found = outcomes(seed, list(counts), arguments.tol)
        for solver, kind in found.items():
            counts[solver][kind] += 1
            if kind != "optimal":
                print(f"{solver}: {kind}: {name}", file=sys.stderr)
    kinds = ("optimal", "no optimum", *SHORTFALLS, *FAULTS)
    rows = [[solver, *(tally[kind] for kind in kinds)] for solver, tally in counts.items()]
    print(markdown_table(["solver", *kinds], rows))
    sound = not any(tally[kind] for tally in counts.values() for kind in FAULTS)
    auto = counts.get("auto", Counter())
    return int(not (sound and auto["optimal"] >= 0.995 * (auto.total() - auto["no optimum"])))


if __name__ == "__main__":
    sys.exit(main())
