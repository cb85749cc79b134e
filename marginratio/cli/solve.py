"""`marginratio solve`."""

import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import plots
from ..learned import feature_shares
from ..problems.problem import Problem
from ..solvers.result import Interrupted, Result, Status
from ..solvers.storage import Maps, scalar_fields
from .destinations import check_destinations, save_picture
from .reading.dataset import Dataset
from .report import ExitCode, certificate_lines, counted, show_json, show_lines, tell
from .task import Task, component_count, prepare, scores_by_query, warn_if_few_points

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ..estimators import RetrievalAdapter

_MOST_SHARES = 5
_SHARES_NOTE = (
    "These describe the metric, not which features matter. For that, use --problem sparse-lmnn "
    "(MetricSelector)."
)
# By whether inner products need another feature
_INDEXES = {
    True: "L2, or inner product after transform --index dot",
    False: "L2, cosine or inner product, with the documents as they are",
}


class _Answer(NamedTuple):
    """A solve in each form that the flags can ask for."""

    fields: dict[str, Any]
    lines: dict[str, str]
    save: Callable[[str], None]
    draw: Callable[["Figure"], None]


def run(args: Namespace) -> ExitCode:
    if args.trace and args.output is None:
        raise ValueError("--trace is kept in the saved result, so it needs --output.")
    check_destinations(args, ".npz")
    task = prepare(args)
    learner = task.learner
    component_count(args, task.data.X.shape[1])
    if isinstance(learner, Problem):
        warn_if_few_points(args, args.problem, learner.X)
    try:
        # Some of cvxpy's solvers print, and standard output is for the result alone.
        with redirect_stdout(sys.stderr):
            result = task.solve(args.solver, trace=args.trace)
    except Interrupted as interruption:
        if not (isinstance(learner, Problem) or hasattr(learner, "lam_")):
            raise  # The result is that of a fold, for another problem.
        result = interruption.result
        tell("interrupted: this is the best result so far")
    if isinstance(learner, Problem):
        answer = _metric(result, task, args)
    else:
        answer = _maps(result, learner, task.data)
    # The files come first, and no output is lost because another cannot be written.
    with ExitStack() as outputs:
        if args.json:
            outputs.callback(show_json, answer.fields)
        else:
            outputs.callback(show_lines, task.heading, answer.lines)
        if args.plot is not None:
            outputs.callback(save_picture, args.plot, answer.draw)
        if args.output is not None:
            answer.save(args.output)
    return ExitCode.DONE if result.status == Status.OPTIMAL else ExitCode.FELL_SHORT


def _metric(result: Result, task: Task, args: Namespace) -> _Answer:
    data, (mean, scale) = task.data, task.scaling
    result = result._with(
        feature_names=data.feature_names, mean=mean, scale=scale, n_components=args.n_components
    )
    fields, lines = scalar_fields(result), {"solver": result.solver} | certificate_lines(result)
    if args.problem == "sparse-lmnn":
        kept = fields["kept_features"] = _kept_features(result)
        names = f": {', '.join(map(repr, kept))}" * bool(kept)
        lines["lam"] = f"{task.problem.parameters['lam']:.4g}"
        lines["kept"] = f"{len(kept):,} of {counted(len(result.metric), 'feature')}{names}"
    elif result.rank and len(result.feature_names or ()) > 1 and not args.json:
        largest = feature_shares(result, data.X).head(_MOST_SHARES).items()
        lines["top features"] = ", ".join(f"{name!r} {share:.0%}" for name, share in largest)
        lines[""] = _SHARES_NOTE

    def draw(figure: "Figure") -> None:
        figure.set_size_inches(plots.SUMMARY_INCHES)
        plots.summary(result, data.X, data.y, figure=figure)

    return _Answer(fields, lines, result.save, draw)


def _kept_features(result: Result) -> list[str | int]:
    """Return the names of the features that the metric uses, or else their numbers from 1."""
    kept = np.flatnonzero(np.diag(result.metric) > 0).tolist()
    return [result.feature_names[k] if result.feature_names else k + 1 for k in kept]


def _maps(result: Result, adapter: "RetrievalAdapter", data: Dataset) -> _Answer:
    side, lam = adapter.side, adapter.lam_
    fields = adapter._summary(result)
    names = {
        "query_features": data.feature_names,
        "document_features": data.documents.feature_names,
    }
    if hasattr(adapter, "query_map_"):
        maps = Maps(adapter.query_map_, adapter.document_map_, fields | names)
    else:  # The fit was interrupted.
        components = result.components[: adapter.n_components]
        documents = components if side == "both" else np.eye(len(components))
        maps = Maps(components, documents, fields | names)
    settings = {"side": side, "lam": f"{lam:g}", "beta": f"{adapter.beta_:.4g}"}
    lines = settings | certificate_lines(result) | {"index": _INDEXES[adapter.needs_length_]}
    return _Answer(fields, lines, maps.save, partial(_draw_ranking, data, maps, result))


def _draw_ranking(data: Dataset, maps: Maps, result: Result, figure: "Figure") -> None:
    queries, documents = data.X, data.documents.X
    vectors = {
        "untouched": (queries, documents),
        "learned": (queries @ maps.query_map.T, documents @ maps.document_map.T),
    }
    figure.set_size_inches(10, 4)
    left, right = figure.subplots(1, 2)
    for (name, sides), shift, colour in zip(
        vectors.items(), (-0.2, 0.2), ("0.6", "C0"), strict=True
    ):
        scores = scores_by_query(*sides, data)
        heights = [100 * values.mean() for values in scores.values()]
        bars = left.bar(np.arange(len(scores)) + shift, heights, 0.4, color=colour, label=name)
        left.bar_label(bars, fmt="{:.0f}")
    left.set_xticks(range(len(scores)), list(scores))
    left.set(title="The training queries, which flatter the map", ylabel="%", ylim=(0, 120))
    left.set_yticks(range(0, 101, 20))
    left.legend(loc="upper left", ncols=2, frameon=False)
    plots.draw_solve(right, result, maps.header["side"])
