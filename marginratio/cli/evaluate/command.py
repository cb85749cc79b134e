"""Fit each method on each split, and report."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from ...problems.support import checks
from ...problems.support.arrays import Floats
from ...problems.support.clock import clock
from ...problems.support.errors import TooLargeError
from ...solvers.monitor.log import ProgressLine
from ...solvers.result import Status
from ...solvers.solve import solve_quietly, warn_of_data
from ..arguments import EVALUATED_FOR
from ..reading.dataset import Dataset
from ..reading.source import Source
from ..report import ExitCode, counted, show, show_json, tell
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
from ..writing.destinations import check_destinations, picture
from .splits import Splits, choose_splits
from .summary import BASELINE, Fields, Outcome, as_table, draw, summarise
from .tuple_splits import TupleSplits, choose_tuple_splits


def run(args: Namespace) -> ExitCode:
    check_destinations(args)
    checks.as_count(args.voters, "--voters")
    args.problems = args.problems or EVALUATED_FOR[supervision(args)]
    arguments = builder_arguments(args, args.problems)
    data = load(args, Source.of(args))
    splits = choose_tuple_splits(data, args) if data.comparisons else choose_splits(data, args)
    trials = _Trials(args, arguments, data, splits)
    finished = True
    try:
        # Some of cvxpy's solvers print, and standard output is for the table alone.
        with redirect_stdout(sys.stderr):
            trials.run()
    except KeyboardInterrupt:
        if not trials.outcomes:
            raise
        finished = False
        tell("interrupted: these are the results so far")

    rows, titles = trials.rows(), splits.titles
    try:
        if args.plot is not None:
            with picture(args.plot) as figure:
                draw(rows, titles, figure)
    finally:
        if args.json:
            show_json(rows)
        else:
            show(f"{trials.heading()}\n{as_table(rows, titles)}")
    solved = finished and all(rows[name]["status"] == Status.OPTIMAL for name in args.problems)
    return ExitCode.DONE if solved else ExitCode.FELL_SHORT


class _Trials:
    """The outcomes of the baselines and the problems, one split after another."""

    def __init__(
        self,
        args: Namespace,
        arguments: dict[str, dict[str, Any]],
        data: Dataset,
        splits: Splits | TupleSplits,
    ):
        self.args, self.arguments, self.data, self.splits = args, arguments, data, splits
        self.count = component_count(args, data.X.shape[1])
        self.outcomes: dict[str, list[Outcome]] = {}
        self.refusals: dict[str, str] = {}

    def run(self) -> None:
        args, folds = self.args, self.splits.folds
        for name in args.problems:
            warn_if_few_points(args, name, self.splits.part(folds[0][0])[0])
        with ProgressLine(args.verbose is None, args.tol) as line:
            for number, (train, test) in enumerate(folds, 1):
                place = f", fold {number} of {len(folds)}" if len(folds) > 1 else ""
                (X, y), (held, truth) = self.splits.part(train), self.splits.part(test)
                scaling = Scaling.of(X) if args.standardize else Scaling()
                split = scaling.apply(X), y, scaling.apply(held), truth
                line.begin(BASELINE + place)
                self._score_baselines(*split)
                for name in [name for name in args.problems if name not in self.refusals]:
                    line.begin(name + place)
                    try:
                        outcome = self._fit(name, scaling, line, *split)
                    except TooLargeError as error:
                        self.refusals[name] = str(error)
                        self.outcomes.pop(name, None)
                    else:
                        self.outcomes.setdefault(name, []).append(outcome)

    def rows(self) -> dict[str, Fields]:
        """Return each method's fields, over the splits that all of them have finished."""
        done = self._splits_done()
        baseline = self.outcomes[BASELINE][:done]
        rows = {name: summarise(each[:done], baseline) for name, each in self.outcomes.items()}
        return rows | {
            name: {"status": "refused", "message": why} for name, why in self.refusals.items()
        }

    def heading(self) -> str:
        args, done, planned = self.args, self._splits_done(), len(self.splits.folds)
        first = f"{args.data}: {self.data.summary}" + ", standardized" * args.standardize
        second = f"Percent on {f'{done} of ' * (done < planned)}{self.splits.summary}"
        if args.n_components is not None:
            second += f", with {counted(self.count, 'component')} for pca and the problems"
        return f"{first}\n{second}" + " (standard deviation between folds)" * (done > 1)

    def _splits_done(self) -> int:
        return min(map(len, self.outcomes.values()))

    def _score_baselines(self, X: Floats, y: Any, held: Floats, truth: Any) -> None:
        """Score Euclidean distance, and what would give the same gain with no labels."""
        maps = {BASELINE: lambda points: points}
        if not self.args.standardize:
            maps["z-scored"] = Scaling.of(X).apply
        if self.args.n_components is not None:
            axes = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[2][: self.count]
            maps["pca"] = lambda points: points @ axes.T
        for name, mapped in maps.items():
            scores = self.splits.scores(mapped(X), y, mapped(held), truth)
            self.outcomes.setdefault(name, []).append(Outcome(scores))

    def _fit(
        self,
        name: str,
        scaling: Scaling,
        line: ProgressLine,
        X: Floats,
        y: Any,
        held: Floats,
        truth: Any,
    ) -> Outcome:
        options = solve_options(self.args) | {"verbose": bool(self.args.verbose)}
        if line.is_shown:
            options["callback"] = lambda record, _: line.record(record)
        began = clock()
        problem = build(name, self.arguments[name], X, y, self.data, scaling)
        result = solve_quietly(problem, self.args.solver, **options)
        seconds = clock() - began
        warn_of_data(problem, result)
        factor = result.components[: min(self.count, max(result.rank, 1))].T
        scores = self.splits.scores(X @ factor, y, held @ factor, truth)
        return Outcome(scores, seconds, result.gap, result.status)
