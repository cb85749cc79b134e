"""Score one method after another, and show each one's line as it ends."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout

from ...problems.support.errors import TooLargeError
from ...solvers.driver.log import ProgressLine
from ...solvers.result import Status
from ..destinations import check_destinations, save_picture
from ..report import ExitCode, show, show_json, tell
from .summary import Fields, draw, heading, summarise, table_line
from .trials import UNSEEN, Outcome, Trials


def run(args: Namespace) -> ExitCode:
    check_destinations(args)
    trials = Trials(args)
    rows: dict[str, Fields] = {}
    failures: list[OSError] = []

    def report(text: str) -> None:
        try:
            if not args.json and not failures:
                show(text)
        except OSError as error:
            if args.plot is None:
                raise
            failures.append(error)  # The picture is still worth the wait.

    report(heading(trials))
    try:
        for method in trials.methods:
            rows[method] = _row(trials, method, rows.get(trials.methods[0]), args)
            report(table_line(trials, method, rows[method]))
    except KeyboardInterrupt:
        if not rows:
            raise
        tell("interrupted: these are the results so far")
    try:
        if args.plot is not None:
            save_picture(args.plot, lambda figure: draw(rows, trials.titles, figure))
    finally:
        if args.json:
            show_json(rows)
    if failures:
        raise failures[0]
    lines = [line for row in rows.values() for line in (row, row.get(UNSEEN, {}))]
    statuses = [line["status"] for line in lines if "status" in line]
    solved = len(rows) == len(trials.methods) and all(each == Status.OPTIMAL for each in statuses)
    return ExitCode.DONE if solved else ExitCode.FELL_SHORT


def _row(trials: Trials, method: str, baseline: Fields | None, args: Namespace) -> Fields:
    outcomes: list[Outcome] = []
    # Some of cvxpy's solvers print, and standard output is for the table alone.
    with ProgressLine(args.verbose is None, args.tol) as line, redirect_stdout(sys.stderr):
        for fold in range(trials.folds):
            line.begin(method + f", fold {fold + 1} of {trials.folds}" * (trials.folds > 1))
            try:
                outcomes.append(trials.outcome(method, fold, line))
            except TooLargeError as error:
                return {"status": "refused", "message": str(error)}
    return summarise(outcomes, baseline)
