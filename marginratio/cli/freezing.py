"""--freeze, which restricts a command's problem to its working set."""

from argparse import Namespace
from dataclasses import replace

from ..problems.problem import objective_of
from ..problems.support import checks
from ..solvers.reports.restriction import check_restrictable, restrict
from ..solvers.solve import solve_quietly
from .task import Task

_LOOSEST_TOLERANCE = 1e-6  # Which constraints bind should not depend on a study's tolerance.


def check_freezing(args: Namespace) -> None:
    if args.extra is not None:
        checks.as_number(args.extra, "--extra")
        if not args.freeze:
            raise ValueError("--extra needs --freeze.")


def frozen(task: Task, args: Namespace) -> Task:
    """Solve the task's problem, and return the task on the constraints that matter there."""
    check_restrictable(task.problem)
    own = {"tol": min(args.tol, _LOOSEST_TOLERANCE), "max_iter": None}
    result = solve_quietly(task.problem, "auto", **task.options | own)
    small = restrict(task.problem, result, **{} if args.extra is None else {"extra": args.extra})
    kept, total = (objective_of(each).constraint_count for each in (small, task.problem))
    heading = f"{task.heading}, frozen to {kept:,} of {total:,} constraints"
    return replace(task, problem=small, heading=heading)
