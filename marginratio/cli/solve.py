"""`marginratio solve`."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout

from .. import plots
from ..solvers.result import Interrupted, Status
from ..solvers.solve import solve
from .destinations import check_destinations, picture
from .report import ExitCode, show_result, tell
from .task import prepare


def run(args: Namespace) -> ExitCode:
    if args.trace and args.output is None:
        raise ValueError("--trace is kept in the saved result, so it needs --output.")
    check_destinations(args)
    task = prepare(args)
    try:
        # Some of cvxpy's solvers print, and standard output is for the result alone.
        with redirect_stdout(sys.stderr):
            result = solve(task.problem, args.solver, trace=args.trace, **task.options)
    except Interrupted as interruption:
        result = interruption.result
        tell("interrupted: this is the best result so far")
    result = task.described(result)
    try:
        if args.output is not None:
            result.save(args.output)
    finally:
        show_result(result, task.heading, as_json=args.json)
    if args.plot is not None:
        with picture(args.plot) as figure:
            figure.set_size_inches(plots.SUMMARY_INCHES)
            plots.summary(result, task.data.X, task.data.y, figure=figure)
    return ExitCode.DONE if result.status == Status.OPTIMAL else ExitCode.FELL_SHORT
