"""`marginratio solve`."""

import sys
from argparse import Namespace
from contextlib import ExitStack, redirect_stdout

import numpy as np

from .. import plots
from ..learned import feature_shares
from ..solvers.result import Interrupted, Result, Status
from ..solvers.solve import solve
from ..solvers.storage import scalar_fields
from .report import ExitCode, certificate_lines, counted, show_json, show_lines, tell
from .task import Task, component_count, prepare, warn_if_few_points
from .writing.destinations import check_destinations, picture

_MOST_SHARES = 5
_SHARES_NOTE = (
    "These describe the metric, not which features matter. For that, use --problem sparse-lmnn "
    "(MetricSelector)."
)


def run(args: Namespace) -> ExitCode:
    if args.trace and args.output is None:
        raise ValueError("--trace is kept in the saved result, so it needs --output.")
    check_destinations(args)
    if args.matches is not None:
        from . import solve_matches  # It imports scikit-learn's estimators, which takes a second.

        return solve_matches.run(args)
    task = prepare(args)
    kept = None if args.n_components is None else component_count(args, task.problem.X.shape[1])
    warn_if_few_points(args, args.problem, task.problem.X)
    try:
        # Some of cvxpy's solvers print, and standard output is for the result alone.
        with redirect_stdout(sys.stderr):
            result = solve(task.problem, args.solver, trace=args.trace, **task.options)
    except Interrupted as interruption:
        result = interruption.result
        tell("interrupted: this is the best result so far")
    result = task.described(result)._with(n_components=kept)
    # The files come first, and no output is lost because another cannot be written.
    with ExitStack() as outputs:
        outputs.callback(_show, result, task, args)
        if args.plot is not None:
            outputs.callback(_draw, result, task, args.plot)
        if args.output is not None:
            result.save(args.output)
    return ExitCode.DONE if result.status == Status.OPTIMAL else ExitCode.FELL_SHORT


def _show(result: Result, task: Task, args: Namespace) -> None:
    kept = _kept_features(result) if args.problem == "sparse-lmnn" else None
    if args.json:
        show_json(scalar_fields(result) | ({} if kept is None else {"kept_features": kept}))
        return
    lines = {"solver": result.solver} | certificate_lines(result)
    if kept is not None:
        names = f": {', '.join(map(repr, kept))}" * bool(kept)
        lines["lam"] = f"{task.problem.parameters['lam']:.4g}"
        lines["kept"] = f"{len(kept):,} of {counted(len(result.metric), 'feature')}{names}"
    elif result.rank and len(result.feature_names or ()) > 1:
        largest = feature_shares(result, task.data.X).head(_MOST_SHARES).items()
        lines["top features"] = ", ".join(f"{name!r} {share:.0%}" for name, share in largest)
        lines[""] = _SHARES_NOTE
    show_lines(task.heading, lines)


def _kept_features(result: Result) -> list[str | int]:
    """Return the names of the features that the metric uses, or else their numbers from 1."""
    kept = np.flatnonzero(np.diag(result.metric) > 0).tolist()
    return [result.feature_names[k] if result.feature_names else k + 1 for k in kept]


def _draw(result: Result, task: Task, path: str) -> None:
    with picture(path) as figure:
        figure.set_size_inches(plots.SUMMARY_INCHES)
        plots.summary(result, task.data.X, task.data.y, figure=figure)
