"""`marginratio solve` with --matches."""

import math
import sys
from argparse import Namespace
from contextlib import ExitStack, redirect_stdout
from typing import Any

import numpy as np

from .. import plots
from ..solvers.result import Interrupted, Status
from .maps_file import Maps
from .reading.corpus import Corpus
from .report import ExitCode, certificate_lines, show_json, show_lines, tell
from .retrieval import adapter_for, load_corpus, scores_by_query
from .writing.destinations import picture

_FIELDS = ("status", "message", "objective", "lower_bound", "gap", "iterations", "timings")


def run(args: Namespace) -> ExitCode:
    side = args.side or "queries"
    corpus, adapter = load_corpus(args, side), adapter_for(args, side)
    try:
        with redirect_stdout(sys.stderr):
            adapter.fit(corpus.queries.X, corpus.documents.X, corpus.matches, corpus.grades)
        result = adapter.result_
    except Interrupted as interruption:
        if not hasattr(adapter, "lam_"):  # The result is that of a fold, for another problem.
            raise
        result = interruption.result
        tell("interrupted: this is the best result so far")
    lam = adapter.lam_
    fields = {name: getattr(result, name) for name in _FIELDS} | {
        "side": side,
        "lam": lam if lam < math.inf else None,
        "beta": adapter.beta_,
        "needs_length": adapter.needs_length_,
    }
    names = {"query_features": corpus.queries.names, "document_features": corpus.documents.names}
    if hasattr(adapter, "query_map_"):
        maps = Maps(adapter.query_map_, adapter.document_map_, fields | names)
    else:
        components = result.components[: args.n_components]
        documents = components if side == "both" else np.eye(len(components))
        maps = Maps(components, documents, fields | names)
    # The files come first, and no output is lost because another cannot be written.
    with ExitStack() as outputs:
        if args.json:
            outputs.callback(show_json, fields)
        else:
            settings = {"side": side, "lam": f"{lam:g}", "beta": f"{adapter.beta_:.4g}"}
            lines = settings | certificate_lines(result) | {"index": _index(adapter.needs_length_)}
            outputs.callback(show_lines, f"retrieval on {args.data}: {corpus.summary}", lines)
        if args.plot is not None:
            outputs.callback(_draw, corpus, maps, result, args.plot)
        if args.output is not None:
            maps.save(args.output)
    return ExitCode.DONE if result.status == Status.OPTIMAL else ExitCode.FELL_SHORT


def _index(needs_length: bool) -> str:
    if needs_length:
        return "L2, or inner product after transform --index dot"
    return "L2, cosine or inner product, with the documents as they are"


def _draw(corpus: Corpus, maps: Maps, result: Any, path: str) -> None:
    queries, documents = corpus.queries.X, corpus.documents.X
    vectors = {
        "untouched": (queries, documents),
        "learned": (queries @ maps.query_map.T, documents @ maps.document_map.T),
    }
    with picture(path) as figure:
        figure.set_size_inches(10, 4)
        left, right = figure.subplots(1, 2)
        for (name, sides), shift, colour in zip(
            vectors.items(), (-0.2, 0.2), ("0.6", "C0"), strict=True
        ):
            scores = scores_by_query(*sides, corpus.matches, corpus.grades)
            heights = [100 * values.mean() for values in scores.values()]
            bars = left.bar(np.arange(len(scores)) + shift, heights, 0.4, color=colour, label=name)
            left.bar_label(bars, fmt="{:.0f}")
        left.set_xticks(range(len(scores)), list(scores))
        left.set(title="The training queries, which flatter the map", ylabel="%", ylim=(0, 120))
        left.set_yticks(range(0, 101, 20))
        left.legend(loc="upper left", ncols=2, frameon=False)
        plots.draw_solve(right, result, maps.header["side"])
