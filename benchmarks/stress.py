"""Solve seeded random problems, and check the certified intervals against Clarabel's."""

import argparse
import sys
import warnings
from collections import Counter

import marginratio as mr

from .common import markdown_table
from .random_problems import Case, brute_force, random_case

ROUNDING = 1e-7
OUTCOMES = ("optimal", "not certified", "wrong objective", "invalid bound", "crash")


def outcome(case: Case, solver: object, reference: mr.Result, tol: float) -> str:
    """Classify one solve. A false `optimal` would need a wrong objective or an invalid bound."""
    try:
        result = mr.solve(case.problem, solver, tol=tol, time_limit=60)
    except Exception as error:
        print(f"{case.name}: {error!r}", file=sys.stderr)
        return "crash"
    objective = brute_force(case.problem, result.components)
    floor = 1e-9 * brute_force(case.problem, 0 * result.components)
    slack = ROUNDING * max(objective, floor) + 1e-6 * floor
    if abs(result.objective - objective) > slack or objective < reference.lower_bound - slack:
        return "wrong objective"
    if (
        result.lower_bound
        > min(objective, brute_force(case.equivalent, reference.components)) + slack
    ):
        return "invalid bound"
    return "optimal" if result.status == "optimal" else "not certified"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--tol", type=float, default=1e-4)
    arguments = parser.parse_args()
    warnings.simplefilter("error", RuntimeWarning)
    for category in (mr.DataWarning, mr.ConvergenceWarning):
        warnings.simplefilter("ignore", category)

    counts: dict[str, Counter] = {"auto": Counter(), "admm": Counter()}
    references = 0
    for seed in range(arguments.first, arguments.first + arguments.count):
        case = random_case(seed)
        reference = mr.solve(case.equivalent, "clarabel", tol=1e-6)
        references += reference.status == "optimal"
        for solver, tally in counts.items():
            tally[found := outcome(case, solver, reference, arguments.tol)] += 1
            if found != "optimal":
                print(f"{solver}: {found}: {case.name}", file=sys.stderr)
    rows = [[solver, *(tally[name] for name in OUTCOMES)] for solver, tally in counts.items()]
    print(markdown_table(["solver", *OUTCOMES], rows))
    print(f"\nClarabel certified {references} of {arguments.count} to 1e-6.")
    sound = not any(tally[name] for tally in counts.values() for name in OUTCOMES[2:])
    enough = counts["admm"]["optimal"] >= 0.99 * arguments.count
    return int(not (sound and enough and counts["auto"]["optimal"] == arguments.count))


if __name__ == "__main__":
    sys.exit(main())
