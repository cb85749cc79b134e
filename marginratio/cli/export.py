"""`marginratio export`."""

from argparse import Namespace

from ..problems.support.errors import TooLargeError
from ..solvers.reports.export import check_terms, to_sdpa
from .destinations import check_destinations
from .report import ExitCode, show
from .task import check_freezing, frozen, prepare


def run(args: Namespace) -> ExitCode:
    check_freezing(args)
    check_destinations(args, ".dat-s")
    task = prepare(args)
    check_terms(task.problem)
    if args.freeze:
        task = frozen(task, args)
    try:
        to_sdpa(task.problem, args.output)
    except TooLargeError as error:
        raise error if args.freeze else TooLargeError(f"{error} --freeze restricts it.") from None
    show(f"{task.heading}\nwritten to {args.output}")
    return ExitCode.DONE
