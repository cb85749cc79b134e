"""Metrics learned from labels, pairs or triplets, and the baselines that need no learning."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np

from ...advice import has_few_points
from ...problems.support import checks
from ...problems.support.arrays import Floats
from ...problems.support.clock import clock
from ...problems.support.errors import DataWarning, warn
from ...solvers.driver.log import ProgressLine
from ...solvers.result import low_rank_of
from ...solvers.solve import solve_quietly, warn_of_data
from ..arguments import EVALUATED_FOR
from ..reading.source import Source
from ..report import counted
from ..task import (
    Scaling,
    build,
    builder_arguments,
    component_count,
    load,
    solve_options,
    supervision,
    warn_if_few_points,
)
from .splits import choose_splits
from .summary import Outcome
from .tuple_splits import choose_tuple_splits

_EUCLIDEAN = "euclidean"


class MetricTrials:
    """See `Trials`."""

    def __init__(self, args: Namespace):
        checks.as_count(args.voters, "--voters")
        problems = args.problems or EVALUATED_FOR[supervision(args)]
        self._args, self._arguments = args, builder_arguments(args, problems)
        data = self._data = load(args, Source.of(args))
        splits = self._splits = (choose_tuple_splits if data.comparisons else choose_splits)(
            data, args
        )
        self._count = component_count(args, data.X.shape[1])
        training = splits.part(splits.folds[0][0])[0]
        if args.problems is None and has_few_points(training):
            # Those with a penalty overfit least, so the likeliest gain shows before the long waits.
            problems = sorted(problems, key=lambda name: name not in ("soft-lmnn", "lmml"))
        for name in problems:
            warn_if_few_points(args, name, training)

        baselines = [_EUCLIDEAN, *["z-scored"] * (not args.standardize)]
        self.methods = [*baselines, *["pca"] * (args.n_components is not None), *problems]
        self.folds, self.titles, self.gains = len(splits.folds), splits.titles, list(splits.titles)
        self.subject = f"{args.data}: {data.summary}" + ", standardized" * args.standardize
        self.held_out = splits.summary
        if args.n_components is not None:
            self.held_out += f", with {counted(self._count, 'component')} for pca and the problems"
        self.spread, self.note = "standard deviation between folds" * (self.folds > 1), ""
        if data.comparisons:
            self.note = (
                f"The AUC is on such {data.comparisons.noun}s alone, and does not measure "
                "retrieval. For that, use --documents and --matches."
            )
            if args.json:
                warn(self.note, DataWarning)

    def outcome(self, method: str, fold: int, line: ProgressLine) -> Outcome:
        args = self._args
        splits: Any = self._splits  # Each kind scores the labels or tuples that it gives.
        (X, y), (held, truth) = map(splits.part, splits.folds[fold])
        scaling = Scaling.of(X) if args.standardize else Scaling()
        X, held = scaling.apply(X), scaling.apply(held)
        if method not in self._arguments:
            mapped = self._baseline(method, X)
            return Outcome(splits.scores(mapped(X), y, mapped(held), truth))
        options = solve_options(args) | {"verbose": bool(args.verbose)}
        if line.is_shown:
            options["callback"] = lambda record, _: line.record(record)
        began = clock()
        problem = build(method, self._arguments[method], X, y, self._data, scaling, options)
        result = solve_quietly(problem, args.solver, **options)
        seconds = clock() - began
        warn_of_data(problem, result)
        factor = low_rank_of(result).components(min(self._count, max(result.rank, 1))).T
        scores = splits.scores(X @ factor, y, held @ factor, truth)
        return Outcome(scores, seconds, result.gap, result.status)

    def _baseline(self, method: str, X: Floats) -> Callable[[Floats], Floats]:
        """Return Euclidean distance's map, or one that might give the same gain with no labels."""
        if method == "pca":
            axes = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[2][: self._count]
            return lambda points: points @ axes.T
        return (Scaling() if method == _EUCLIDEAN else Scaling.of(X)).apply
