"""`marginratio compare`."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout
from typing import Any

from ..problems.problem import objective_of
from ..solvers.backends import ADMM, AnySolver, InteriorPoint
from ..solvers.reports.comparison import Comparison, Outcome, compare, table_rows
from ..solvers.reports.profiles import Profile
from ..solvers.result import Interrupted, Status
from ..solvers.storage import scalar_fields
from .arguments import SOLVERS_OF_SMOOTH_LOSSES, Unchosen
from .destinations import check_destinations, save_picture
from .report import ExitCode, show, show_json, tell
from .task import Task, check_freezing, frozen, prepare

# On a frozen problem, these must not pick working sets of their own.
_ON_EVERY_CONSTRAINT = {"admm": ADMM(working_set=False), "ipm": InteriorPoint(working_set=False)}


def run(args: Namespace) -> ExitCode:
    check_freezing(args)
    check_destinations(args)
    # All are read first, so that a bad file costs no solve.
    names = dict.fromkeys([args.data, *args.more_data])
    tasks = {name: prepare(args, name) for name in names}
    if isinstance(args.solvers, Unchosen):
        smooth = objective_of(tasks[args.data].problem).has_smooth_loss
        args.solvers = SOLVERS_OF_SMOOTH_LOSSES if smooth else args.solvers.split(",")
    # Some of cvxpy's solvers print, and standard output is for the tables alone.
    with redirect_stdout(sys.stderr):
        comparisons = _comparisons(tasks, args)
    rows = {name: table_rows(comparison) for name, comparison in comparisons.items()}
    whole = {name: comparisons[name] for name in rows if len(rows[name]) == len(args.solvers)}
    profile = Profile(whole, args.tol) if args.more_data and whole else None
    try:
        if args.plot is not None and (profile or not args.more_data):
            shown = profile or comparisons[args.data]
            save_picture(args.plot, lambda figure: shown.plot(figure.subplots()))
    finally:
        if args.json:
            fields = {name: _fields(comparison) for name, comparison in comparisons.items()}
            show_json(fields if args.more_data else fields[args.data])
        else:
            tables = [f"{tasks[name].heading}\n{each}" for name, each in comparisons.items()]
            show("\n\n".join([*tables, *[str(profile)] * bool(profile)]))
    solved = sum(row["status"] == Status.OPTIMAL for each in rows.values() for row in each.values())
    return ExitCode.DONE if solved == len(tasks) * len(args.solvers) else ExitCode.FELL_SHORT


def _comparisons(tasks: dict[str, Task], args: Namespace) -> dict[str, Comparison]:
    """Run the solvers one by one, so that Ctrl-C keeps the rows that are done."""
    outcomes: dict[str, dict[str, Outcome]] = {}
    try:
        for name in tasks:
            rows = outcomes[name] = {}
            task = tasks[name] = frozen(tasks[name], args) if args.freeze else tasks[name]
            for label in args.solvers:
                solver: AnySolver = _ON_EVERY_CONSTRAINT.get(label, label) if args.freeze else label
                try:
                    row = compare(
                        task.problem, {label: solver}, repeats=args.repeats, **task.options
                    )
                except Interrupted as interruption:
                    rows[label] = interruption.result
                    raise
                rows |= {**row, **row.refusals}
    except KeyboardInterrupt:
        tell("interrupted: these are the results so far")
    return {name: Comparison(rows) for name, rows in outcomes.items()}


def _fields(comparison: Comparison) -> dict[str, Any]:
    return {
        label: scalar_fields(comparison[label]) | {"best_gap": row["best_gap"]}
        if label in comparison
        else row
        for label, row in table_rows(comparison).items()
    }
