"""`marginratio compare`."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout
from typing import Any

from ..solvers.reports.comparison import Comparison, compare
from ..solvers.result import Interrupted, Result, Status
from ..solvers.storage import scalar_fields
from .report import ExitCode, show, show_json, tell
from .task import Task, prepare
from .writing.destinations import check_destinations, picture


def run(args: Namespace) -> ExitCode:
    check_destinations(args)
    task = prepare(args)
    # Some of cvxpy's solvers print, and standard output is for the table alone.
    with redirect_stdout(sys.stderr):
        outcomes = _outcomes(task, args.solvers, args.repeats)
    comparison = Comparison(outcomes)
    try:
        if args.plot is not None:
            with picture(args.plot) as figure:
                comparison.plot(figure.subplots())
    finally:
        if args.json:
            show_json({name: _fields(outcome) for name, outcome in outcomes.items()})
        else:
            show(f"{task.heading}\n{comparison}")
    solved = sum(result.status == Status.OPTIMAL for result in comparison.values())
    return ExitCode.DONE if solved == len(args.solvers) else ExitCode.FELL_SHORT


def _outcomes(task: Task, solvers: list[str], repeats: int) -> dict[str, Result | str]:
    """Run the solvers one by one, so that Ctrl-C keeps the rows that are done."""
    outcomes: dict[str, Result | str] = {}
    for name in solvers:
        try:
            row = compare(task.problem, {name: name}, repeats=repeats, **task.options)
        except KeyboardInterrupt as interruption:
            if isinstance(interruption, Interrupted):
                outcomes[name] = interruption.result
            tell("interrupted: these are the results so far")
            break
        outcomes |= {**row, **row.refusals}
    return outcomes


def _fields(outcome: Result | str) -> dict[str, Any]:
    if isinstance(outcome, Result):
        return scalar_fields(outcome)
    return {"status": "refused", "message": outcome}
